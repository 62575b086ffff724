"""The dock's third box: training, watched as it goes."""

from __future__ import annotations

from threading import Event
from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_oriencode.gui import layers, movie_layer, psf_step
from napari_oriencode.gui.controls import Controls
from napari_oriencode.gui.data_step import DataStep
from napari_oriencode.gui.dialogs import ask_which
from napari_oriencode.gui.forms import SettingsForm
from napari_oriencode.gui.outcome import Outcome
from napari_oriencode.gui.plots import Plot
from napari_oriencode.gui.psf_step import PsfStep, is_3d
from napari_oriencode.gui.step import Step, row
from napari_oriencode.training.settings import TrainingSettings

if TYPE_CHECKING:
    from napari_oriencode.localization.model import Model
    from napari_oriencode.training.examiner import Exam


class NetworkStep(Step):
    def __init__(self, controls: Controls, data: DataStep, psf: PsfStep) -> None:
        super().__init__("3  Network", "Training time, z range, moving molecules")
        self._controls, self._data, self._psf = controls, data, psf
        self.settings, self.exams = SettingsForm(TrainingSettings, self), list["Exam"]()
        # What was known of the beads when the model was trained; more than the model's file holds.
        self.calibration: str | None = None
        self.outcome = Outcome["Model"](
            "Train or load a model first.", lambda: (psf.outcome.value, data.figures.typed, self.settings.typed)
        )
        viewer, marked = controls.viewer, "on simulated frames that the network is not trained on"
        self.jaccard = Plot(viewer, f"The Jaccard index {marked}", "steps", "Jaccard (%)")
        self.rmse = Plot(viewer, f"The lateral and axial RMSE {marked}", "steps", "RMSE (nm)")
        self.simulated = Plot(viewer, "A simulated frame. It should look much like the real one", height=150)
        self.real = Plot(viewer, "A frame of your movie, on the same scale", height=150)
        for plot, title in (self.simulated, "simulated"), (self.real, "your movie"):
            plot.setAspectLocked()
            plot.invertY()
            plot.setTitle(title, size="9pt")
        self.live = QWidget()
        column = QVBoxLayout(self.live)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(row(self.jaccard, self.rmse))
        column.addWidget(row(self.simulated, self.real))
        self.live.hide()
        buttons = controls.row(
            ("Train", "Train a network on frames simulated to look like the movie", self.train),
            ("Train on", "Train the present model further, on this movie", lambda: self.train(self.outcome.get())),
            ("Load model…", "Use a network trained earlier; it needs no beads", self._load),
            ("Save model…", "Keep this one", self._save),
        )
        self.add(buttons, self.live, self.outcome.label, self.outcome.warnings)
        self.settings.on_change(controls.refresh)
        controls.jobs.sighted.connect(self._watch)
        psf.file_met.connect(self._meet_beads)

    def _meet_beads(self, name: str) -> None:
        self.settings.forget_answer("orientation")
        self.settings.meet_file(name, {})

    def train(self, start: Model | None = None) -> None:
        from napari_oriencode.pipeline import training

        data = self._data
        stop = Event()
        movie = data.movie.read()
        psf = self._psf.psf()
        calibration = self._psf.outcome.value
        if is_3d(psf or (start.psf if start else None)):
            data.ask_for_immersion(start.camera.optics if start else None)

        def summarise(model: Model) -> str:
            self.calibration = str(calibration) if calibration and calibration.beads else None
            data.follow_model(model.camera, loaded=False)
            return str(model)

        options = data.options() | dict(self.settings.read())
        camera = data.camera_beside_model() if start else data.camera()
        job = training.train(movie, psf, camera, start=start, stop=stop, **options)
        self.exams = []
        self.live.hide()
        self._controls.make(job, self.outcome, movie, summarise, stop, otherwise=self.live.hide)
        if (beads := layers.find(self._controls.viewer, psf_step.BEADS)) is not None and beads.visible:
            movie_layer.show_only(self._controls.viewer)

    def _watch(self, exam: object) -> None:
        from napari_oriencode.training.examiner import Exam

        if not isinstance(exam, Exam):
            return
        self.exams.append(exam)
        steps, marks = [exam.steps for exam in self.exams], [exam.marks for exam in self.exams]
        self.jaccard.curves(steps, {"": [100 * mark.jaccard for mark in marks]})
        lateral, axial = np.array([(mark.rmse_lateral_nm, mark.rmse_axial_nm) for mark in marks], float).T
        self.rmse.curves(steps, {"xy": lateral} | ({"z": axial} if np.isfinite(axial).any() else {}))
        for plot, frame in (self.simulated, exam.simulated), (self.real, exam.real):
            plot.picture(frame, levels=(0, 1.2 * float(self.exams[0].real.max())))
        if len(self.exams) == 1:
            self.live.show()
            self._controls.spotlit.emit(self.live)

    def _save(self) -> None:
        from napari_oriencode.localization.model import save_model

        self._controls.save_outcome(save_model, self.outcome, "model", ".model")
        if self.outcome.saved and not self.outcome.outdated:
            # The model's file holds the PSF too.
            self._psf.outcome.saved = True

    def _load(self) -> None:
        from napari_oriencode.localization.model import load_model

        if path := ask_which(self, self._controls.near, "model", ".model"):
            model = load_model(path)
            self._data.follow_model(model.camera, loaded=True)
            self._psf.adopt(model.psf, path)
            self.calibration = None
            self.outcome.load(model, f"Loaded {path.name}. {model}", str(path), inputs=lambda: self._psf.outcome.value)
            self.live.hide()
