"""The dock: data and camera, calibrate, train or load, localize, view, export."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from qtpy.QtCore import QEvent, QTimer
from qtpy.QtWidgets import QComboBox, QFileDialog, QPushButton, QScrollArea, QVBoxLayout, QWidget

from napari_oriencode import pipeline, sample
from napari_oriencode.calibration.settings import CalibrationSettings
from napari_oriencode.camera import Camera
from napari_oriencode.device import device_names
from napari_oriencode.errors import InputError
from napari_oriencode.gui import layers
from napari_oriencode.gui.forms import SettingsForm, StackChooser, form_layout
from napari_oriencode.gui.step import Outcome, box, button_row
from napari_oriencode.gui.worker import JobPanel
from napari_oriencode.io.atomic import check_output
from napari_oriencode.io.camera_file import load_camera, save_camera
from napari_oriencode.io.store import load_psf, save_psf
from napari_oriencode.localization.model import Model, load_model, save_model
from napari_oriencode.progress import Job
from napari_oriencode.psf.spline import PSF
from napari_oriencode.settings import DEVICE_HELP
from napari_oriencode.training.settings import TrainingSettings

# The movie is drawn at this scale until the pixel size is typed in.
_UNKNOWN_PIXEL_NM = 100.0


class Dock(QWidget):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self._viewer, self._queue = napari_viewer, list[Callable[[], None]]()
        self.movie, self.beads = StackChooser("movie"), StackChooser("bead z-stack")
        self.camera = SettingsForm(Camera)
        self.calibration, self.training = SettingsForm(CalibrationSettings), SettingsForm(TrainingSettings)
        self.device, self.colouring, self.jobs = QComboBox(), QComboBox(), JobPanel()
        self.psf = Outcome[PSF](
            "Calibrate or load a PSF first.",
            lambda: (self.beads.text, self.camera.typed, self.calibration.typed),
        )
        self.model = Outcome[Model](
            "Train or load a model first.", lambda: (self.psf.value, self.camera.typed, self.training.typed)
        )
        self.table = Outcome[pd.DataFrame](
            "Localize a movie first.", lambda: (self.movie.text, self.model.value, self.camera.typed)
        )
        self.buttons: dict[str, QPushButton] = {}
        self._lay_out()

        self.jobs.busy_changed.connect(self._refresh)
        self.movie.changed.connect(lambda: self._attempt(self._show_movie))
        self.beads.changed.connect(self._refresh)
        for form in self.camera, self.calibration, self.training:
            form.on_change(self._refresh)
        self.colouring.currentTextChanged.connect(self._recolour)
        napari_viewer.layers.events.inserted.connect(self._take_up_sample)
        self._sample: sample.Sample | None = None
        self._take_up_sample()

    def _lay_out(self) -> None:
        def buttons(*actions: tuple[str, str, Callable[[], None]]) -> QWidget:
            for text, tooltip, action in actions:
                self.buttons[text] = button = QPushButton(text)
                button.setToolTip(tooltip)
                button.clicked.connect(lambda _=False, action=action: self._attempt(action))
            return button_row(*(self.buttons[text] for text, _, _ in actions))

        view = QWidget()
        form_layout(view).addRow("Colour by", self.colouring)
        self.training.layout.addRow("Device", self.device)
        self.device.addItems(["auto", *device_names()])
        self.device.setToolTip(DEVICE_HELP)
        self.colouring.addItems(list(layers.COLOURINGS))
        camera_buttons = buttons(
            ("Load camera…", "Fill these fields from a TOML file", self._load_camera),
            ("Save camera…", "Keep these fields, also for the command line", self._save_camera),
        )
        psf_buttons = buttons(
            ("Calibrate", "Fit a spline PSF to the beads", self._calibrate),
            ("Load PSF…", "Use an earlier calibration", self._load_psf),
            (
                "Save PSF…",
                "Keep this calibration",
                lambda: self._save(save_psf, self.psf.get(), "PSF", ".psf"),
            ),
        )
        model_buttons = buttons(
            ("Train", "Train a network on frames simulated to look like the movie", self._train),
            ("Load model…", "Use a network trained earlier; it needs no beads", self._load_model),
            (
                "Save model…",
                "Keep this network",
                lambda: self._save(save_model, self.model.get(), "model", ".model"),
            ),
        )
        table_buttons = buttons(
            ("Localize", "Find the molecules in every frame", self._localize),
            ("Export CSV…", "Write every localization in ThunderSTORM's format", self._choose_and_export),
        )
        steps = QWidget()
        column = QVBoxLayout(steps)
        column.setContentsMargins(0, 0, 4, 0)
        for title, *widgets in (
            ("1  Movie and camera", self.movie, self.camera.widget, camera_buttons),
            ("2  PSF", self.beads, self.calibration.widget, psf_buttons, self.psf.label),
            (
                "3  Network",
                self.training.widget,
                model_buttons,
                self.model.label,
            ),
            ("4  Localizations", table_buttons, view, self.table.label),
        ):
            column.addWidget(box(title, *widgets))
        column.addStretch()
        self._scroll = QScrollArea()
        self._scroll.setWidgetResizable(True)
        self._scroll.setWidget(steps)
        self._scroll.setMinimumWidth(steps.minimumSizeHint().width() + 40)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 4, 4, 0)
        layout.addWidget(self._scroll, stretch=1)
        layout.addWidget(self.jobs)

    def demonstrate(self, files: sample.Sample, training: TrainingSettings, device: str, output: Path) -> None:
        """Press the buttons in turn, on the sample data."""
        self._use_sample(files)
        self.training.fill(training)
        if self.device.findText(device) < 0:
            self.device.addItem(device)
        self.device.setCurrentText(device)
        self._attempt(self._calibrate, self._train, self._localize, lambda: self._export(output))

    def event(self, event: QEvent | None) -> bool:
        # napari does not close a removed dock's widget; it only takes its parent away.
        if event and event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.jobs.cancel()
        return super().event(event)

    def _attempt(self, action: Callable[[], None], *afterwards: Callable[[], None]) -> None:
        if not self.jobs.busy:
            self._queue = list(afterwards)
            self.jobs.say("")
        try:
            action()
        except Exception as error:
            self.jobs.complain(error)
        self._refresh()

    def _refresh(self) -> None:
        for button in self.buttons.values():
            button.setEnabled(not self.jobs.busy)
        for outcome in self.psf, self.model, self.table:
            outcome.refresh()

    def _start(self, job: Job[Any], outcome: Outcome[Any], keep: Callable[[Any], tuple[object, str]]) -> None:
        """`keep` turns the job's result into the outcome's value and summary."""
        made_from = outcome.inputs()

        def then(result: object) -> None:
            outcome.set(*keep(result), made_from)
            self._refresh()
            QTimer.singleShot(0, self._scroll_on)
            if self._queue:
                self._attempt(*self._queue)

        self.jobs.start(job, then)

    def _scroll_on(self) -> None:
        """Once there is a PSF, what is left to do lies at the foot of the dock."""
        self._scroll.ensureWidgetVisible(self.table.label if self.table.label.isVisible() else self.colouring)

    def _calibrate(self) -> None:
        beads, camera, settings = self.beads.read(), self.camera.read(), self.calibration.read()
        job = pipeline.calibrate(beads, camera, device=self.device.currentText(), **dict(settings))
        self._start(job, self.psf, lambda calibration: (calibration.psf, str(calibration)))

    def _train(self) -> None:
        inputs, settings = (self.movie.read(), self.psf.get(), self.camera.read()), self.training.read()
        job = pipeline.train(*inputs, device=self.device.currentText(), **dict(settings))
        self._start(job, self.model, lambda model: (model, str(model)))

    def _localize(self) -> None:
        movie, model, camera = self.movie.read(), self.model.get(), self.camera.read()

        def show(rows: pd.DataFrame) -> tuple[object, str]:
            layers.place_movie(self._viewer, camera.pixel_size_nm)
            layers.show_points(self._viewer, rows, self.colouring.currentText())
            return rows, f"{len(rows):,} localizations in {Path(movie).name}."

        self._start(pipeline.localize(movie, model, camera, device=self.device.currentText()), self.table, show)

    def _choose_and_export(self) -> None:
        self.table.get()
        if path := self._ask_where("table", ".csv"):
            self._export(path)

    def _export(self, path: Path) -> None:
        self.jobs.start(pipeline.export(self.table.get(), path), lambda _: self.jobs.say(f"Wrote {path}."))

    def _recolour(self, colouring: str) -> None:
        if self.table.value is not None:
            layers.colour_points(self._viewer, self.table.value, colouring)

    def _show_movie(self) -> None:
        pixel_size_nm = _UNKNOWN_PIXEL_NM
        with suppress(InputError):
            pixel_size_nm = self.camera.read().pixel_size_nm
        if self.movie.text and not (self._sample and self.movie.text == str(self._sample.movie)):
            layers.show_movie(self._viewer, self.movie.text, pixel_size_nm)

    def _take_up_sample(self, _event: object = None) -> None:
        opened = [layer.metadata["sample"] for layer in self._viewer.layers if layers.is_sample(layer)]
        if opened and opened[-1] != self._sample:
            self._sample = opened[-1]
            self._use_sample(opened[-1])

    def _use_sample(self, files: sample.Sample) -> None:
        self.camera.fill(sample.CAMERA)
        self.calibration.fill(sample.CALIBRATION)
        self.beads.choose(files.beads)
        self.movie.choose(files.movie)

    def _load_camera(self) -> None:
        if path := self._ask_which("camera", ".toml"):
            self.camera.fill(load_camera(path))

    def _save_camera(self) -> None:
        self._save(save_camera, self.camera.read(), "camera", ".toml")

    def _load_psf(self) -> None:
        if path := self._ask_which("PSF", ".psf"):
            self.psf.set(load_psf(path), f"Loaded {Path(path).name}.")

    def _load_model(self) -> None:
        if path := self._ask_which("model", ".model"):
            model = load_model(path)
            if not self.camera.typed:
                self.camera.fill(model.camera)
            self.psf.set(model.psf, f"The PSF in {Path(path).name}.")
            self.model.set(model, f"Loaded {Path(path).name}. {model}")

    def _save(self, save: Callable[[Any, Path], None], value: object, what: str, suffix: str) -> None:
        if path := self._ask_where(what, suffix):
            check_output(path)
            save(value, path)
            self.jobs.say(f"Wrote {path}.")

    def _ask_which(self, what: str, suffix: str) -> str:
        folder = str(Path(self.movie.text).parent)
        return QFileDialog.getOpenFileName(self, f"Load a {what}", folder, f"{what} (*{suffix});;All files (*)")[0]

    def _ask_where(self, what: str, suffix: str) -> Path | None:
        movie = Path(self.movie.text)
        suggested = str(movie.parent / f"{movie.stem or what}{suffix}")
        path = QFileDialog.getSaveFileName(self, f"Save the {what}", suggested, f"{what} (*{suffix})")[0]
        return Path(path) if path else None
