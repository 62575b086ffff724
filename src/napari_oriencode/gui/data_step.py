"""The dock's first box: the movie, the part of it to use, and the camera."""

from typing import Any

from qtpy.QtWidgets import QCheckBox, QComboBox

from napari_oriencode import sample
from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.errors import InputError
from napari_oriencode.gui import movie_layer
from napari_oriencode.gui.forms import SettingsForm, StackChooser
from napari_oriencode.gui.step import Step
from napari_oriencode.io.camera_file import load_camera, preset_names, preset_path, remember_camera
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.movies.selection import Selection
from napari_oriencode.optics import Optics
from napari_oriencode.settings import UNCHECKED_HELP
from napari_oriencode.survey.camera import pixel_size_in

STACKS = "*.tif *.tiff *.stk *.nd2"
# The movie is drawn at this scale until the pixel size is known.
_UNKNOWN_PIXEL_NM = 100.0


class DataStep(Step):
    def __init__(self, viewer: Any) -> None:
        super().__init__("1  Movie and camera", "Data sheet, channel, frames, region")
        self._viewer = viewer
        self._shown: object = None
        self.pixel_size_found: float | None = None
        self.movie, self.preset, self.unchecked = (
            StackChooser("movie", STACKS),
            QComboBox(),
            QCheckBox("Skip the checks"),
        )
        self.preset.setEditable(True)
        self.preset.addItems(["", *preset_names()])
        self.preset.setToolTip("Choose a remembered camera, or type a name and press Remember")
        self.preset.textActivated.connect(self._recall)
        self.unchecked.setToolTip(UNCHECKED_HELP)
        self.form.addRow(self.movie)
        self.form.addRow("Camera", self.preset)
        self.figures = SettingsForm(CameraSettings, self, ("pixel_size_nm", "em_gain"))
        self.optics = SettingsForm(Optics, self, ("immersion_index", "sample_index"))
        self.part = SettingsForm(Selection, self)
        self.more.addRow(self.unchecked)

    @property
    def camera_typed(self) -> dict[str, str]:
        return self.figures.typed | self.optics.typed

    def camera(self) -> CameraSettings:
        return self.figures.read().model_copy(update={"optics": self.optics.read()})

    def options(self) -> dict[str, Any]:
        """What jobs on the movie take besides the camera."""
        return {"selection": self.part.read(), "check": not self.unchecked.isChecked()}

    def fill(self, camera: CameraSettings) -> None:
        self.figures.fill(camera)
        self.optics.fill(camera.optics)

    def remember(self) -> None:
        name = self.preset.currentText().strip()
        if not name:
            raise InputError("Type a name in the Camera field first.")
        remember_camera(self.camera(), name)
        if self.preset.findText(name) < 0:
            self.preset.addItem(name)

    def _recall(self, name: str) -> None:
        try:
            self.fill(load_camera(preset_path(name)))
        except InputError:
            return  # A new name, about to be remembered.

    def use_sample(self, files: sample.Sample, already_shown: bool) -> None:
        self.fill(sample.CAMERA)
        self.part.fill(Selection())
        self._shown = (str(files.movie), {}) if already_shown else None
        self.movie.choose(files.movie)

    def show_movie(self) -> None:
        if not self.movie.text or self._shown == (wanted := (self.movie.text, self.part.typed)):
            return
        try:
            movie = Movie(self.movie.text, self.part.read())
        except InputError as error:
            self.unfold.setChecked(self.unfold.isChecked() or "Choose a" in str(error))
            raise
        self.pixel_size_found = pixel_size_in(movie.facts)
        found = {"pixel_size_nm": self.pixel_size_found, "em_gain": movie.facts.get("em_gain")}
        self.figures.suggest({name: value for name, value in found.items() if value})
        movie_layer.show_movie(self._viewer, movie, self.pixel_size_found or _UNKNOWN_PIXEL_NM)
        self._shown = wanted
        self.place_movie()

    def place_movie(self) -> None:
        if pixel_size_nm := self.figures.read().pixel_size_nm:
            movie_layer.place_movie(self._viewer, pixel_size_nm)
