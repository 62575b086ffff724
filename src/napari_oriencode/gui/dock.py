"""The dock: four tabs, from raw frames to a figure."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari.qt.threading import create_worker
from pydantic import ValidationError
from qtpy.QtCore import QEvent, Qt, QTimer
from qtpy.QtWidgets import QScrollArea, QTabWidget, QVBoxLayout, QWidget

from napari_oriencode import sample
from napari_oriencode.errors import InputError
from napari_oriencode.gui import movie_layer
from napari_oriencode.gui.analysis_steps import Changes, Measures
from napari_oriencode.gui.controls import Action, Controls
from napari_oriencode.gui.data_step import DataStep
from napari_oriencode.gui.dialogs import ask_which
from napari_oriencode.gui.display import Display
from napari_oriencode.gui.export_step import ExportStep
from napari_oriencode.gui.filters import Filters
from napari_oriencode.gui.network_step import NetworkStep
from napari_oriencode.gui.psf_step import PsfStep
from napari_oriencode.gui.result import Result
from napari_oriencode.gui.section import Section
from napari_oriencode.gui.step import text_label
from napari_oriencode.gui.table_step import TableStep
from napari_oriencode.io.camera_file import config_folder
from napari_oriencode.job_settings import JobSettings, load_settings, save_settings
from napari_oriencode.training.settings import TrainingSettings

if TYPE_CHECKING:
    from napari_oriencode.pipeline.forecast import Pace

_LAST_SETTINGS = "last-settings.toml"


def _column(*widgets: QWidget) -> QScrollArea:
    scroll, holder = QScrollArea(), QWidget()
    column = QVBoxLayout(holder)
    column.setContentsMargins(0, 0, 4, 0)
    column.setSpacing(2)
    for widget in widgets:
        column.addWidget(widget)
    column.addStretch()
    scroll.setWidgetResizable(True)
    scroll.setWidget(holder)
    scroll.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    scroll.setMinimumWidth(holder.minimumSizeHint().width() + 30)
    return scroll


def _duration(seconds: float) -> str:
    return f"{max(round(seconds, -1), 5):.0f} s" if seconds < 55 else f"{seconds / 60:.0f} min"


class Dock(QWidget):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self._viewer, self.controls, self.result = napari_viewer, Controls(napari_viewer), Result()
        controls, result = self.controls, self.result
        self.jobs, self.buttons, self.forecast = controls.jobs, controls.buttons, text_label()
        self._sample: sample.Sample | None = None
        self._pace: Pace | None = None
        self.data = DataStep(controls)
        self.psf = PsfStep(controls, self.data)
        self.network = NetworkStep(controls, self.data, self.psf)
        self.table = TableStep(controls, self.data, self.psf, self.network, result)
        self.display, self.filters = Display(controls, result), Filters(controls, result)
        self.section = Section(controls, result)
        self.changes, self.measures = Changes(controls, result), Measures(controls, result)
        self.export = ExportStep(controls, result, self.display)

        top = controls.row(
            ("Run all", "Do each step that is not done, or is out of date", self.run_all),
            ("Load settings…", "Fill in the steps from a file", self._load_settings),
            ("Save settings…", "Write a file for the command line's --settings", self._save_settings),
        )
        steps, self.tabs = _column(self.data, self.psf, self.network, self.table), QTabWidget()
        run = QWidget()
        column = QVBoxLayout(run)
        column.setContentsMargins(0, 4, 0, 0)
        for widget in top, self.forecast, steps:
            column.addWidget(widget)
        self.tabs.addTab(run, "Localize")
        self.tabs.addTab(_column(self.display, self.filters, self.section), "View")
        self.tabs.addTab(_column(self.changes, self.measures), "Analyse")
        self.tabs.addTab(_column(self.export), "Export")
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 4, 4, 0)
        layout.addWidget(self.tabs, stretch=1)
        layout.addWidget(self.jobs)

        controls.refreshed.connect(self._refresh)
        controls.spotlit.connect(self._scroll_to)
        result.changed.connect(self._turn_to_view)
        self.jobs.busy_changed.connect(self._remember)
        self.data.device.currentTextChanged.connect(self._measure_pace)
        napari_viewer.layers.events.inserted.connect(self._take_up_sample)
        with suppress(InputError, OSError):
            self.fill(load_settings(config_folder() / _LAST_SETTINGS))
        self._take_up_sample()
        self.forecast.setText("Loading PyTorch…")
        # Loading would slow the first drawing of the dock.
        QTimer.singleShot(100, lambda: None if self.jobs.closed else self._measure_pace())
        controls.refresh()

    def run_all(self, *afterwards: Action) -> None:
        self.controls.attempt(
            self.data.movie.read,
            lambda: self.psf.calibrate() if self.psf.wanted else None,
            lambda: self.network.train() if self.network.outcome.wanted else None,
            lambda: self.table.localize() if self._must_localize else self.jobs.say("Every step is up to date."),
            *afterwards,
        )

    @property
    def _must_localize(self) -> bool:
        return self.table.outcome.wanted or self.table.outcome.loaded

    def demonstrate(self, files: sample.Sample, training: TrainingSettings, device: str, output: Path) -> None:
        """Run all the steps on the sample data, and export."""
        self.use_sample(files)
        self.network.settings.fill(training)
        self.data.offer_devices(device)
        self.data.device.setCurrentText(device)
        self.run_all(lambda: self.export.export(output))

    def event(self, event: QEvent | None) -> bool:
        # napari does not close a removed dock's widget; it only takes its parent away.
        if event and event.type() == QEvent.Type.ParentChange:
            if self.parent() is None:
                self.jobs.shut()
            elif self.jobs.closed:
                self.jobs.closed = False
                self._measure_pace()
        return super().event(event)

    def _refresh(self) -> None:
        for step in self.psf, self.network, self.table:
            step.outcome.refresh()
            step.mark(step.outcome.state)
        if self._pace:
            times, training = [], self.psf.wanted or self.network.outcome.wanted
            with suppress(InputError):
                times += [f"{_duration(self._pace.training_seconds(self.network.settings.read()))} to train"] * training
            if self.data.pixels and (training or self._must_localize):
                times.append(f"{_duration(self._pace.localizing_seconds(self.data.pixels))} to localize")
            self.forecast.setText(self._pace.device + f" About {' and '.join(times)}." * bool(times))

    def _measure_pace(self) -> None:
        def measure() -> "Pace":
            for name in "api", "pipeline.previewing":
                import_module(f"napari_oriencode.{name}")
            from napari_oriencode.pipeline.forecast import pace_of

            return pace_of(device)

        def keep(pace: "Pace") -> None:
            self._pace = pace

        def get_ready() -> None:
            if not self.jobs.closed:
                if not self.controls.ready:
                    self.controls.ready = True
                    self.controls.readied.emit()
                self.controls.refresh()

        device = self.data.device.currentText()
        create_worker(measure, _connect={"returned": keep, "errored": self.jobs.complain, "finished": get_ready})

    def _scroll_to(self, widget: QWidget) -> None:
        for scroll in self.findChildren(QScrollArea):
            if scroll.isAncestorOf(widget):
                # The layout makes room only after a turn of the event loop.
                QTimer.singleShot(50, lambda scroll=scroll: self.jobs.closed or scroll.ensureWidgetVisible(widget))

    def _turn_to_view(self) -> None:
        if self.tabs.currentIndex() == 0 and len(self.result.rows):
            self.tabs.setCurrentIndex(1)

    def settings(self) -> JobSettings:
        return JobSettings(
            camera=self.data.camera(),
            bead_camera=self.psf.camera.read(),
            part=self.data.part.read(),
            calibration=self.psf.settings.read(),
            training=self.network.settings.read(),
        )

    def fill(self, settings: JobSettings) -> None:
        self.data.fill(settings.camera)
        self.data.part.fill(settings.part)
        self.psf.camera.fill(settings.bead_camera)
        self.psf.settings.fill(settings.calibration)
        self.network.settings.fill(settings.training)

    def _load_settings(self) -> None:
        if path := ask_which(self, self.controls.near, "settings file", ".toml"):
            self.fill(load_settings(path))
            self.data.show_movie()

    def _save_settings(self) -> None:
        self.controls.save(save_settings, self.settings(), "settings", "-settings.toml")

    def _remember(self, busy: bool) -> None:
        """Not the sample's settings, nor the part of one file, which would silently crop the next."""
        if busy and not (self._sample and self.data.movie.text == str(self._sample.movie)):
            with suppress(InputError, ValidationError, OSError):
                config_folder().mkdir(parents=True, exist_ok=True)
                save_settings(
                    self.settings().model_copy(update={"part": JobSettings().part}), config_folder() / _LAST_SETTINGS
                )

    def _take_up_sample(self, _event: object = None) -> None:
        files = movie_layer.opened_sample(self._viewer)
        if files and files != self._sample:
            self.use_sample(files, already_shown=True)

    def use_sample(self, files: sample.Sample, already_shown: bool = False) -> None:
        self._sample = files
        self.fill(JobSettings(calibration=sample.CALIBRATION))
        self.psf.beads.choose(files.beads)
        self.data.use_sample(files, already_shown)
