"""The dock: data and camera, calibrate, train or load, localize, view, export."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from threading import Event
from typing import Any

import pandas as pd
from qtpy.QtCore import QEvent, QTimer
from qtpy.QtWidgets import QComboBox, QPushButton, QScrollArea, QVBoxLayout, QWidget

from napari_oriencode import sample
from napari_oriencode.calibration.result import Calibration
from napari_oriencode.calibration.settings import CalibrationSettings
from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.device import device_names
from napari_oriencode.gui import movie_layer
from napari_oriencode.gui.data_step import STACKS, DataStep
from napari_oriencode.gui.dialogs import ReportDialog, ask_where, ask_which
from napari_oriencode.gui.forms import SettingsForm, StackChooser
from napari_oriencode.gui.step import Outcome, Step, row
from napari_oriencode.gui.view_step import ViewStep
from napari_oriencode.gui.worker import JobPanel
from napari_oriencode.io.atomic import check_output
from napari_oriencode.io.camera_file import load_camera, save_camera
from napari_oriencode.io.store import load_psf, save_psf
from napari_oriencode.localization.model import Model, load_model, save_model
from napari_oriencode.pipeline import calibrating, localizing, scoring, tables, training
from napari_oriencode.progress import Job
from napari_oriencode.psf.spline import PSF
from napari_oriencode.settings import DEVICE_HELP
from napari_oriencode.table import Format
from napari_oriencode.training.settings import TrainingSettings

_FORMATS: dict[str, tuple[Format, str]] = {
    "ThunderSTORM CSV": ("thunderstorm", ".csv"),
    "Picasso HDF5": ("picasso", ".hdf5"),
    "SMAP CSV": ("smap", ".csv"),
}


class Dock(QWidget):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self._viewer, self._queue = napari_viewer, list[Callable[[], None]]()
        self._sample: sample.Sample | None = None
        self.buttons: dict[str, QPushButton] = {}
        self.data, self.jobs = DataStep(napari_viewer), JobPanel()
        self._scroll, steps = QScrollArea(), QWidget()
        column = QVBoxLayout(steps)
        column.setContentsMargins(0, 0, 4, 0)
        for step in self._data_step(), self._psf_step(), self._network_step(), self._table_step(), self._view_step():
            column.addWidget(step)
        column.addStretch()
        self._scroll.setWidgetResizable(True)
        self._scroll.setWidget(steps)
        self._scroll.setMinimumWidth(steps.minimumSizeHint().width() + 40)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 4, 4, 0)
        layout.addWidget(self._scroll, stretch=1)
        layout.addWidget(self.jobs)

        self.jobs.busy_changed.connect(self._refresh)
        for form in self.data.figures, self.data.optics, self.data.part:
            form.on_change(self._refresh)
        napari_viewer.layers.events.inserted.connect(self._take_up_sample)
        self._take_up_sample()

    def _buttons(self, *actions: tuple[str, str, Callable[[], None]]) -> QWidget:
        for text, tooltip, action in actions:
            self.buttons[text] = button = QPushButton(text)
            button.setToolTip(tooltip)
            button.clicked.connect(lambda _=False, action=action: self._attempt(action))
        return row(*(self.buttons[text] for text, _, _ in actions))

    def _data_step(self) -> Step:
        data = self.data
        data.movie.changed.connect(lambda: self._attempt(data.show_movie))
        data.part.on_entry(lambda: self._attempt(data.show_movie))
        data.figures.on_entry(lambda: self._attempt(data.place_movie))
        buttons = self._buttons(
            ("Remember", "Keep these settings under the name in the Camera field", self._remember),
            ("Load camera…", "Fill these fields from a TOML file", self._load_camera),
            ("Save camera…", "Write them as TOML", lambda: self._save(save_camera, data.camera(), "camera", ".toml")),
        )
        data.add(buttons)
        return data

    def _psf_step(self) -> Step:
        step = Step("2  PSF", "Bead size, and the beads' own camera")
        self.beads = StackChooser("bead z-stack", f"{STACKS} *.mat", several=True)
        self.beads.edit.setPlaceholderText("The bead z-stack; none for 2D")
        step.form.addRow(self.beads)
        self.calibration = SettingsForm(CalibrationSettings, step, ("z_step_nm",))
        self.calibration.on_change(self._refresh)
        self.bead_camera = SettingsForm(CameraSettings, step, title="Beads: {}")
        self.psf = Outcome[Calibration](
            "Calibrate or load a PSF first.",
            lambda: (self.beads.text, self.data.figures.typed.get("pixel_size_nm"), self.calibration.typed),
        )
        # Emptying the field is how a user goes back to 2D.
        self.beads.changed.connect(lambda: self._refresh() if self.beads.text else self.psf.clear())
        buttons = self._buttons(
            ("Calibrate", "Fit a spline PSF to the beads", self._calibrate),
            ("Report…", "Show the beads, the PSF and its precision", self._report),
            ("Load PSF…", "Use an earlier calibration", self._load_psf),
            ("Save PSF…", "Keep this one", lambda: self._save(save_psf, self.psf.get().psf, "PSF", ".psf")),
        )
        step.add(buttons, self.psf.label)
        return step

    def _network_step(self) -> Step:
        step, self.device = Step("3  Network", "Training time, z range, moving molecules, device"), QComboBox()
        self.training = SettingsForm(TrainingSettings, step)
        self.training.on_change(self._refresh)
        self.device.addItems(["auto", *device_names()])
        self.device.setToolTip(DEVICE_HELP)
        step.more.addRow("Device", self.device)
        self.model = Outcome[Model](
            "Train or load a model first.", lambda: (self.psf.value, self.data.figures.typed, self.training.typed)
        )
        buttons = self._buttons(
            ("Train", "Train a network on frames simulated to look like the movie", self._train),
            ("Train on", "Train the present model further, on this movie", lambda: self._train(self.model.get())),
            ("Load model…", "Use a network trained earlier; it needs no beads", self._load_model),
            ("Save model…", "Keep this one", lambda: self._save(save_model, self.model.get(), "model", ".model")),
        )
        step.add(buttons, self.model.label)
        return step

    def _table_step(self) -> Step:
        step, data = Step("4  Localizations"), self.data
        self.table = Outcome[pd.DataFrame](
            "Localize a movie first.", lambda: (data.movie.text, data.part.typed, data.camera_typed, self.model.value)
        )
        buttons = self._buttons(
            ("Localize", "Find the molecules in every frame, with their WIF confidence", self._localize),
            ("Score a table…", "Give another program's table of this movie its WIF confidence", self._score),
        )
        step.add(buttons, self.table.label)
        return step

    def _view_step(self) -> Step:
        self.view, self.format = ViewStep(self._viewer), QComboBox()
        self.format.addItems(list(_FORMATS))
        self.format.setToolTip("The program that is to read the export")
        self.view.form.addRow("Export as", self.format)
        buttons = self._buttons(
            ("Confidence map", "Show the mean WIF in each 20 nm pixel", self.view.show_map),
            ("Export…", "Write every localization, not only those drawn", self._choose_and_export),
        )
        self.view.add(buttons)
        return self.view

    def demonstrate(self, files: sample.Sample, training: TrainingSettings, device: str, output: Path) -> None:
        """Press the buttons in turn, on the sample data."""
        self._use_sample(files, already_shown=False)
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

    def _start(
        self, job: Job[Any], outcome: Outcome[Any], summarise: Callable[[Any], str] = str, stop: Event | None = None
    ) -> None:
        made_from = outcome.inputs()

        def then(result: object) -> None:
            outcome.set(result, " ".join([*self.jobs.notes, summarise(result)]), made_from)
            self._refresh()
            QTimer.singleShot(0, self._scroll_on)
            if self._queue:
                self._attempt(*self._queue)

        self.jobs.start(job, then, stop)

    def _scroll_on(self) -> None:
        """Once there is a PSF, what is left to do lies at the foot of the dock."""
        self._scroll.ensureWidgetVisible(self.buttons["Export…" if self.table.value is not None else "Localize"])

    def _calibrate(self) -> None:
        beads, settings, camera = self.beads.read_several(), self.calibration.read(), self.data.camera()
        camera, part = calibrating.like_the_movies(beads, camera, self.bead_camera.read(), self.data.part.read())
        camera = camera.model_copy(update={"pixel_size_nm": camera.pixel_size_nm or self.data.pixel_size_found})
        job = calibrating.calibrate(beads, camera, selection=part, device=self.device.currentText(), **dict(settings))
        self._start(job, self.psf)

    def _report(self) -> None:
        def draw(calibration: Calibration) -> Job[bytes]:
            with tempfile.TemporaryDirectory() as folder:
                yield from calibrating.save_report(calibration, Path(folder, "report.png"))
                return Path(folder, "report.png").read_bytes()

        self.jobs.start(draw(self.psf.get()), lambda png: ReportDialog(self, png, self.data.movie.text).show())

    def _inputs(self) -> tuple[str, PSF | None, CameraSettings]:
        """With beads chosen but not calibrated, a job must not fall back to 2D."""
        psf = self.psf.get().psf if self.psf.value or self.beads.text else None
        return self.data.movie.read(), psf, self.data.camera()

    def _train(self, start: Model | None = None) -> None:
        stop, options = Event(), self.data.options() | dict(self.training.read())
        job = training.train(*self._inputs(), start=start, stop=stop, device=self.device.currentText(), **options)
        self._start(job, self.model, stop=stop)

    def _localize(self) -> None:
        movie, model, camera = self.data.movie.read(), self.model.get(), self.data.camera()
        job = localizing.localize(movie, model, camera, device=self.device.currentText(), **self.data.options())
        self._start(job, self.table, lambda rows: self._show(rows, Path(movie).name))

    def _score(self) -> None:
        movie, psf, camera = self._inputs()
        if path := ask_which(self, movie, "table", ".csv *.hdf5 *.h5 *.txt"):
            job = scoring.wif(movie, path, psf, camera, device=self.device.currentText(), **self.data.options())
            self._start(job, self.table, lambda rows: self._show(rows, path.name))

    def _show(self, rows: pd.DataFrame, source: str) -> str:
        movie_layer.place_movie(self._viewer, rows.attrs["camera"]["pixel_size_nm"])
        self.view.show_table(rows)
        return f"{len(rows):,} localizations in {source}."

    def _choose_and_export(self) -> None:
        self.table.get()
        if path := ask_where(self, self.data.movie.text, "table", _FORMATS[self.format.currentText()][1]):
            self._export(path)

    def _export(self, path: Path) -> None:
        job = tables.export(self.table.get(), path, _FORMATS[self.format.currentText()][0])
        self.jobs.start(job, lambda _: self.jobs.say(f"Wrote {path}."))

    def _take_up_sample(self, _event: object = None) -> None:
        files = movie_layer.opened_sample(self._viewer)
        if files and files != self._sample:
            self._sample = files
            self._use_sample(files, already_shown=True)

    def _use_sample(self, files: sample.Sample, already_shown: bool) -> None:
        self.calibration.fill(sample.CALIBRATION)
        self.beads.choose(files.beads)
        self.data.use_sample(files, already_shown)

    def _remember(self) -> None:
        self.data.remember()
        self.jobs.say(f"Remembered {self.data.preset.currentText()}.")

    def _load_camera(self) -> None:
        if path := ask_which(self, self.data.movie.text, "camera", ".toml"):
            self.data.fill(load_camera(path))
            self.data.place_movie()

    def _load_psf(self) -> None:
        if path := ask_which(self, self.data.movie.text, "PSF", ".psf"):
            calibration = Calibration(load_psf(path))
            self.psf.set(calibration, f"Loaded {path.name}. {calibration}")

    def _load_model(self) -> None:
        if path := ask_which(self, self.data.movie.text, "model", ".model"):
            model = load_model(path)
            if not self.data.camera_typed:
                self.data.fill(model.camera)
            self.psf.set(Calibration(model.psf), f"The PSF in {path.name}.")
            self.model.set(model, f"Loaded {path.name}. {model}")

    def _save(self, save: Callable[[Any, Path], None], value: object, what: str, suffix: str) -> None:
        if path := ask_where(self, self.data.movie.text, what, suffix):
            check_output(path)
            save(value, path)
            self.jobs.say(f"Wrote {path}.")
