"""The dock: four tabs, from raw frames to a figure."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from napari.qt.threading import create_worker
from napari.utils.notifications import show_info
from pydantic import ValidationError
from qtpy.QtCore import QEvent, Qt, QTimer
from qtpy.QtWidgets import QMainWindow, QScrollArea, QTabWidget, QVBoxLayout, QWidget

from napari_oriencode import sample
from napari_oriencode.errors import InputError
from napari_oriencode.gui import movie_layer
from napari_oriencode.gui.analysis_steps import Changes, Measures
from napari_oriencode.gui.closing import CloseGuard, main_window_of
from napari_oriencode.gui.controls import Action, Controls
from napari_oriencode.gui.data_step import DataStep
from napari_oriencode.gui.dialogs import ask_which
from napari_oriencode.gui.display import Display
from napari_oriencode.gui.export_step import ExportStep
from napari_oriencode.gui.filters import Filters
from napari_oriencode.gui.forms import Origin
from napari_oriencode.gui.heading import TableHeading
from napari_oriencode.gui.loading import load_and_measure
from napari_oriencode.gui.network_step import NetworkStep
from napari_oriencode.gui.psf_step import PsfStep
from napari_oriencode.gui.result import Result
from napari_oriencode.gui.section import Section
from napari_oriencode.gui.step import text_label
from napari_oriencode.gui.table_step import TableStep
from napari_oriencode.gui.wheel import WheelGuard
from napari_oriencode.io.camera_file import config_folder
from napari_oriencode.job_settings import JobSettings, load_settings, save_settings
from napari_oriencode.training.settings import TrainingSettings

if TYPE_CHECKING:
    from napari_oriencode.pipeline.forecast import Pace

_LAST_SETTINGS = "last-settings.toml"
_VIEW_TAB = 1
# Docks that have been closed, by the hash of their viewer, which napari may hand over in a proxy.
_CLOSED: dict[int, "Dock"] = {}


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
    """Closing it loses nothing: it lasts as long as its window, and is what napari gets when it makes the next."""

    def __new__(cls, napari_viewer: Any) -> "Self | Dock":
        closed = _CLOSED.get(hash(napari_viewer))
        return super().__new__(cls) if closed is None else closed

    def __init__(self, napari_viewer: Any) -> None:
        if _CLOSED.get(hash(napari_viewer)) is self:
            return
        super().__init__()
        self._guarded = False
        self._viewer, self.controls, self.result = napari_viewer, Controls(napari_viewer), Result()
        controls, result = self.controls, self.result
        self.jobs, self.buttons, self.forecast = controls.jobs, controls.buttons, text_label()
        self._sample: sample.Sample | None = None
        self._pace: Pace | None = None
        self.data = DataStep(controls)
        self.psf = PsfStep(controls, self.data)
        self.network = NetworkStep(controls, self.data, self.psf)
        self.table = TableStep(controls, self.data, self.psf, self.network, result)
        self.display, self.filters = Display(controls, self.data, result), Filters(controls, result)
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
        self.tabs.addTab(_column(TableHeading(result), self.display, self.filters, self.section), "View")
        self.tabs.addTab(_column(TableHeading(result), self.changes, self.measures), "Analyse")
        self.tabs.addTab(_column(TableHeading(result), self.export), "Export")
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 4, 4, 0)
        layout.addWidget(self.tabs, stretch=1)
        layout.addWidget(self.jobs)
        WheelGuard(self)

        controls.refreshed.connect(self._refresh)
        controls.spotlit.connect(self._scroll_to)
        result.changed.connect(self._turn_to_view)
        self.display.brought_back.connect(self.section.show_line)
        self.tabs.tabBarClicked.connect(self._show_table)
        self.jobs.busy_changed.connect(self._remember)
        self.jobs.complained.connect(self._unfold_for)
        self.data.movie.changed.connect(self._leave_sample)
        self.data.device.currentTextChanged.connect(self._measure_pace)
        napari_viewer.layers.events.inserted.connect(self._take_up_sample)
        with suppress(InputError, OSError):
            self.fill(load_settings(config_folder() / _LAST_SETTINGS), Origin.LAST_TIME)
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

    def unsaved(self) -> list[str]:
        """What would be lost with the window."""
        work = {
            "the job that is running": self.jobs.busy,
            "the PSF": self.psf.outcome.unsaved,
            "the model": self.network.outcome.unsaved,
            "the table": self.result.unsaved,
        }
        return [name for name, is_unsaved in work.items() if is_unsaved]

    def event(self, event: QEvent | None) -> bool:
        if event and event.type() == QEvent.Type.Show and not self._guarded:
            self._guard(main_window_of(self))
        # napari does not close a removed dock's widget; it only takes its parent away.
        if event and event.type() == QEvent.Type.ParentChange:
            if self.parent() is None:
                self._put_away()
            else:
                _CLOSED.pop(hash(self._viewer), None)
        return super().event(event)

    def _guard(self, window: QMainWindow | None) -> None:
        def let_go() -> None:
            self.jobs.shut()
            _CLOSED.pop(hash(self._viewer), None)

        if window is not None:
            self._guarded = True
            CloseGuard(window, self.unsaved)
            window.destroyed.connect(let_go)

    def _put_away(self) -> None:
        self.controls.wind_up()
        if self._guarded:
            _CLOSED[hash(self._viewer)] = self
            if self.unsaved():
                show_info("Your work is kept while this window is open. Plugins > 3D localization brings it back.")

    def _unfold_for(self, failure: str) -> None:
        for step in self.data, self.psf, self.network:
            if self.tabs.currentIndex() == 0 and (field := step.unfold_for(failure)):
                self._scroll_to(field)
                return

    def _show_table(self, tab: int) -> None:
        if tab == _VIEW_TAB:
            self.controls.explaining(self.display.bring_back)()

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
        def keep(pace: "Pace") -> None:
            self._pace = pace

        def fail(error: Exception) -> None:
            if not self.jobs.closed:
                self.forecast.clear()
                self.jobs.complain(error)

        def get_ready() -> None:
            # Without torch no button would work, and the first press would wipe out the reason.
            if not self.jobs.closed and "torch" in sys.modules:
                if not self.controls.ready:
                    self.controls.ready = True
                    self.controls.readied.emit()
                self.controls.refresh()

        device = self.data.device.currentText()
        create_worker(load_and_measure, device, _connect={"returned": keep, "errored": fail, "finished": get_ready})

    def _scroll_to(self, widget: QWidget) -> None:
        for scroll in self.findChildren(QScrollArea):
            if scroll.isAncestorOf(widget):
                # The layout makes room only after a turn of the event loop.
                QTimer.singleShot(50, lambda scroll=scroll: self.jobs.closed or scroll.ensureWidgetVisible(widget))

    def _turn_to_view(self) -> None:
        if self.tabs.currentIndex() == 0 and len(self.result.rows):
            self.tabs.setCurrentIndex(_VIEW_TAB)

    def settings(self) -> JobSettings:
        return JobSettings(
            camera=self.data.camera(),
            bead_camera=self.psf.camera.read(),
            part=self.data.part.read(),
            calibration=self.psf.settings.read(),
            training=self.network.settings.read(),
        )

    def fill(self, settings: JobSettings, origin: Origin = Origin.FOR_NEXT_FILE) -> None:
        self.data.fill(settings.camera, origin)
        self.data.part.fill(settings.part, origin)
        self.psf.camera.fill(settings.bead_camera, origin)
        self.psf.settings.fill(settings.calibration, origin)
        self.network.settings.fill(settings.training, origin)

    def _load_settings(self) -> None:
        if path := ask_which(self, self.controls.near, "settings file", ".toml"):
            self.fill(load_settings(path))
            self.data.show_movie()

    def _save_settings(self) -> None:
        self.controls.save(save_settings, self.settings(), "settings", self.controls.near, "-settings.toml")

    def _remember(self, busy: bool) -> None:
        """Only the user's own settings, and not the part of one file, which would silently crop the next."""
        if busy:
            data = self.data
            for form in data.figures, data.optics, data.part, self.psf.settings, self.psf.camera, self.network.settings:
                form.mark_used()
        if busy and not (self._sample and self.data.movie.text == str(self._sample.movie)):
            with suppress(InputError, ValidationError, OSError):
                config_folder().mkdir(parents=True, exist_ok=True)
                own = {"camera": self.data.camera(Origin.FILE, Origin.MODEL), "part": JobSettings().part}
                save_settings(self.settings().model_copy(update=own), config_folder() / _LAST_SETTINGS)

    def _take_up_sample(self, _event: object = None) -> None:
        files = movie_layer.opened_sample(self._viewer)
        if files and files != self._sample:
            self.use_sample(files, already_shown=True)

    def use_sample(self, files: sample.Sample, already_shown: bool = False) -> None:
        self._sample = files
        self.psf.beads.choose(files.beads)
        self.fill(JobSettings(calibration=sample.CALIBRATION), Origin.SAMPLE)
        self.data.use_sample(files, already_shown)

    def _leave_sample(self) -> None:
        """The sample's beads are no PSF for the user's own movie."""
        if self._sample and self.psf.beads.text == str(self._sample.beads):
            self.psf.beads.display("")
            self.psf.beads.changed.emit()
