"""The dock's first box: the movie, the part of it to use, and the camera."""

import math
from typing import Any

from qtpy.QtWidgets import QCheckBox, QComboBox

from napari_oriencode import sample
from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.errors import InputError
from napari_oriencode.gui import movie_layer
from napari_oriencode.gui.chooser import StackChooser
from napari_oriencode.gui.controls import Controls
from napari_oriencode.gui.dialogs import ask_which
from napari_oriencode.gui.forms import SettingsForm
from napari_oriencode.gui.step import DONE, Step
from napari_oriencode.io.camera_file import load_camera, preset_names, preset_path, remember_camera, save_camera
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.movies.selection import Selection
from napari_oriencode.optics import Optics
from napari_oriencode.settings import DEVICE_HELP, UNCHECKED_HELP
from napari_oriencode.survey.camera import pixel_size_in

# The movie is drawn at this scale until the pixel size is known.
_UNKNOWN_PIXEL_NM = 100.0


class DataStep(Step):
    def __init__(self, controls: Controls) -> None:
        super().__init__("1  Movie and camera", "Data sheet, channel, frames, region, device")
        self._controls, self._viewer, self.pixels = controls, controls.viewer, 0
        self._shown: object = None
        self.pixel_size_found: float | None = None
        self.movie, self.preset, self.unchecked = (
            StackChooser(controls, "movie"),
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
        self.device = QComboBox()
        self.device.addItem("auto")
        controls.readied.connect(self.offer_devices)
        self.device.setToolTip(DEVICE_HELP)
        self.more.addRow("Device", self.device)
        self.more.addRow(self.unchecked)
        buttons = controls.row(
            ("Remember", "Keep these settings under the name in the Camera field", self.remember),
            ("Load camera…", "Fill these fields from a TOML file", self._load_camera),
            (
                "Save camera…",
                "Write them as TOML",
                lambda: controls.save(save_camera, self.camera(), "camera", ".toml"),
            ),
        )
        self.add(buttons)
        self.movie.changed.connect(lambda: controls.attempt(self.show_movie))
        self.part.on_entry(lambda: controls.attempt(self.show_movie))
        self.figures.on_entry(lambda: controls.attempt(self.place_movie))
        for form in self.figures, self.optics, self.part:
            form.on_change(controls.refresh)
        controls.refreshed.connect(lambda: self.mark(DONE * bool(self.movie.text and self.pixels)))

    def offer_devices(self, *more: str) -> None:
        from napari_oriencode.device import device_names

        self.device.addItems(
            [name for name in dict.fromkeys([*device_names(), *more]) if self.device.findText(name) < 0]
        )

    def _load_camera(self) -> None:
        if path := ask_which(self, self.movie.text, "camera", ".toml"):
            self.fill(load_camera(path))
            self.place_movie()

    @property
    def camera_typed(self) -> dict[str, str]:
        return self.figures.typed | self.optics.typed

    def camera(self) -> CameraSettings:
        return self.figures.read().model_copy(update={"optics": self.optics.read()})

    def options(self) -> dict[str, Any]:
        """What jobs on the movie take besides the camera."""
        return {
            "selection": self.part.read(),
            "check": not self.unchecked.isChecked(),
            "device": self.device.currentText(),
        }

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
        self._controls.jobs.say(f"Remembered {name}.")

    def _recall(self, name: str) -> None:
        try:
            self.fill(load_camera(preset_path(name)))
        except InputError:
            return  # A new name, about to be remembered.

    def use_sample(self, files: sample.Sample, already_shown: bool) -> None:
        self.fill(sample.CAMERA)
        self.part.fill(Selection())
        self._shown = (str(files.movie), {}) if already_shown else None
        self.pixels = movie_layer.pixels_shown(self._viewer)
        self.movie.choose(files.movie)

    def show_movie(self) -> None:
        self._controls.near = self.movie.text
        if not self.movie.text or self._shown == (wanted := (self.movie.text, self.part.typed)):
            return
        self.pixels = 0
        try:
            movie = Movie(self.movie.text, self.part.read())
        except InputError as error:
            self.unfold.setChecked(self.unfold.isChecked() or "Choose a" in str(error))
            raise
        self.pixel_size_found = pixel_size_in(movie.facts)
        found = {"pixel_size_nm": self.pixel_size_found, "em_gain": movie.facts.get("em_gain")}
        self.figures.suggest({name: value for name, value in found.items() if value})
        movie_layer.show_movie(self._viewer, movie, self.pixel_size_found or _UNKNOWN_PIXEL_NM)
        self._shown, self.pixels = wanted, math.prod(movie.shape)
        self.place_movie()

    def place_movie(self) -> None:
        if pixel_size_nm := self.figures.read().pixel_size_nm:
            movie_layer.place_movie(self._viewer, pixel_size_nm)
