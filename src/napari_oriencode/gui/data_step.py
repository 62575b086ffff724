"""The dock's first box: the movie, the part of it to use, and the camera."""

import math
from pathlib import Path
from typing import Any

from qtpy.QtCore import Signal  # type: ignore[attr-defined]
from qtpy.QtWidgets import QCheckBox, QComboBox

from napari_oriencode import sample
from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.errors import InputError
from napari_oriencode.gui import movie_layer
from napari_oriencode.gui.chooser import StackChooser
from napari_oriencode.gui.controls import Controls
from napari_oriencode.gui.dialogs import ask_which
from napari_oriencode.gui.forms import NOT_KNOWN, Origin, SettingsForm
from napari_oriencode.gui.step import DONE, Step, WarningLabel
from napari_oriencode.io.camera_file import load_camera, preset_names, preset_path, remember_camera, save_camera
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.movies.selection import Selection
from napari_oriencode.optics import Optics, completed_optics
from napari_oriencode.settings import DEVICE_HELP, UNCHECKED_HELP
from napari_oriencode.survey.camera import em_gain_in, pixel_size_in

# The movie is drawn at this scale until the pixel size is known.
_UNKNOWN_PIXEL_NM = 100.0


class DataStep(Step):
    movie_shown = Signal()

    def __init__(self, controls: Controls) -> None:
        super().__init__("1  Movie and camera", "Data sheet, channel, frames, region, device")
        self._controls, self._viewer, self.pixels = controls, controls.viewer, 0
        self._shown: object = None
        self._file = ""
        self._stated: dict[str, float] = {}
        self._models: CameraSettings | None = None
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
        self.optics.allow_not_known("immersion_index")
        self.part = SettingsForm(Selection, self)
        self.device = QComboBox()
        self.device.addItem("auto")
        controls.readied.connect(self.offer_devices)
        self.device.setToolTip(DEVICE_HELP)
        self.more.addRow("Device", self.device)
        self.more.addRow(self.unchecked)
        self.fold(self.unchecked.text(), self.unchecked, self.unchecked.isChecked)
        self.unchecked.toggled.connect(self.count_folded)
        buttons = controls.row(
            ("Show movie", "Show it again, also if its layer has been hidden or deleted", self._show_again),
            ("Remember", "Keep these settings under the name in the Camera field", self.remember),
            ("Load camera…", "Fill these fields from a TOML file", self._load_camera),
            (
                "Save camera…",
                "Write them as TOML",
                lambda: controls.save(save_camera, self.camera(), "camera", controls.near, ".toml"),
            ),
        )
        self.cautions = WarningLabel()
        self.add(self.cautions, buttons)
        self.movie.changed.connect(lambda: controls.attempt(self.show_movie))
        self.movie.chosen_again.connect(lambda: controls.attempt(self._show_again))
        self.part.on_entry(lambda: controls.attempt(self.show_movie))
        self.figures.on_entry(lambda: controls.attempt(self.place_movie))
        for form in self.figures, self.optics, self.part:
            form.on_change(controls.refresh)
        controls.refreshed.connect(self._refresh)
        self._suggest()

    def _refresh(self) -> None:
        has_pixel_size = "pixel_size_nm" in self.figures.typed | self._stated or self._models
        self.mark(DONE if self.pixels and has_pixel_size else "")
        self.cautions.say([*self.figures.cautions(), *self.optics.cautions()])

    def offer_devices(self, *more: str) -> None:
        from napari_oriencode.device import device_names

        self.device.addItems(
            [name for name in dict.fromkeys([*device_names(), *more]) if self.device.findText(name) < 0]
        )

    def _load_camera(self) -> None:
        if path := ask_which(self, self.movie.text, "camera", ".toml"):
            self.fill(load_camera(path))
            self.preset.setCurrentText("")
            self.place_movie()

    @property
    def camera_typed(self) -> dict[str, str]:
        return self.figures.typed | self.optics.typed

    def camera(self, *without: Origin) -> CameraSettings:
        optics = self.optics.read(*without)
        if self.optics.typed.get("immersion_index") == NOT_KNOWN:
            optics = optics.model_copy(update={"sample_index": None})
        return self.figures.read(*without).model_copy(update={"optics": optics})

    def camera_beside_model(self) -> CameraSettings:
        """For a job that has the model: its figures must not pass for the user's word."""
        return self.camera(Origin.MODEL)

    @property
    def pixel_size_nm(self) -> float | None:
        """As entered, or else as the movie's file gives it."""
        return self.figures.read().pixel_size_nm or self._stated.get("pixel_size_nm")

    def ask_for_immersion(self, models: Optics | None = None) -> None:
        """A 3D job starts only once the user has said what corrects z, or that it is not known."""
        if "immersion_index" in self.optics.typed or (models and models.immersion_index):
            return
        field = self.optics.fields["immersion_index"].native
        field.setFocus()
        self._controls.spotlit.emit(field)
        raise InputError(
            "In 3D, z depends on the objective's immersion and the sample's medium. "
            f"Choose them in step 1, or choose '{NOT_KNOWN}' to have z in the stage's nm."
        )

    def options(self) -> dict[str, Any]:
        """What jobs on the movie take besides the camera."""
        return {
            "selection": self.part.read(),
            "check": not self.unchecked.isChecked(),
            "device": self.device.currentText(),
        }

    def fill(self, camera: CameraSettings, origin: Origin = Origin.FOR_NEXT_FILE) -> None:
        self.figures.fill(camera, origin)
        self.optics.fill(camera.optics, origin)
        self.optics.prefill_from_file()

    def follow_model(self, camera: CameraSettings, loaded: bool) -> None:
        """An empty field stands for the model's figure. Those of a `loaded` model serve for training too."""
        self._models = camera
        if loaded:
            self.figures.offer({name: value for name, value in camera if name not in self._stated}, Origin.MODEL)
            self.optics.withdraw(Origin.MODEL)
            self.optics.offer(camera.optics.model_dump(exclude_none=True), Origin.MODEL)
        self._suggest()
        self.place_movie()

    def _suggest(self) -> None:
        figures = {"pixel_size_nm": "needed"} if self._file else {}
        optics = {"immersion_index": "needed in 3D", "sample_index": "water"}
        if self._models:
            figures = _from_model(self._models.model_dump(exclude={"optics"}))
            optics |= _from_model(self._models.optics.model_dump())
        self.figures.suggest(figures | {name: f"{value:g}, from the file" for name, value in self._stated.items()})
        self.optics.suggest(optics)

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
        self.place_movie()

    def use_sample(self, files: sample.Sample, already_shown: bool) -> None:
        self.movie.display(files.movie)
        self._meet_file()
        self.fill(sample.CAMERA, Origin.SAMPLE)
        self.part.fill(Selection())
        self._shown = None
        if already_shown:
            self._shown = str(files.movie), {}
            self.movie_shown.emit()
            movie_layer.take_newest(self._viewer)
        self.pixels = movie_layer.pixels_shown(self._viewer)
        self._controls.attempt(self.show_movie)

    def _meet_file(self) -> None:
        """Nothing that held only for the last movie is carried over to this one."""
        self._file = self.movie.text
        self._controls.near = self._file or self._controls.near
        name = Path(self._file).name
        facts = self.movie.facts()
        found = {"pixel_size_nm": pixel_size_in(facts), "em_gain": em_gain_in(facts)}
        self._stated = {key: value for key, value in found.items() if value}
        self.figures.withdraw(Origin.SAMPLE)
        self.figures.meet_file(name, self._stated)
        self.optics.withdraw(Origin.SAMPLE)
        self.optics.meet_file(name, completed_optics(name, Optics(), facts)[0].model_dump(exclude_none=True))
        self.optics.prefill_from_file()
        self.part.withdraw(Origin.FOR_THIS_FILE)
        self.part.meet_file(name, {})
        self._suggest()

    def show_movie(self) -> None:
        """Bring the fields and the layer up to date with the movie chosen."""
        if self.movie.text != self._file:
            self._meet_file()
        wanted = self.movie.text, self.part.typed
        if wanted == self._shown and movie_layer.is_shown(self._viewer):
            return
        if self._shown:
            # Until this movie has opened, the last must not pass for it.
            movie_layer.reveal_movie(self._viewer, False)
        self._shown = None
        self.pixels = 0
        if not self.movie.text:
            return
        movie = Movie(self.movie.text, self.part.read())
        self.movie_shown.emit()
        movie_layer.show_movie(self._viewer, movie, self._stated.get("pixel_size_nm", _UNKNOWN_PIXEL_NM))
        self._shown = wanted
        self.pixels = math.prod(movie.shape)
        self.place_movie()

    def restore_movie(self) -> None:
        """For whatever needs the movie's layer, which the user may have deleted."""
        self.movie.read()
        self.show_movie()

    def _show_again(self) -> None:
        self.restore_movie()
        self.movie_shown.emit()
        movie_layer.set_aside(self._viewer, [Path(self.movie.text)])
        movie_layer.show_only(self._viewer)

    def place_movie(self) -> None:
        if pixel_size_nm := self.pixel_size_nm or (self._models and self._models.pixel_size_nm):
            movie_layer.place_movie(self._viewer, pixel_size_nm)


def _from_model(figures: dict[str, float | None]) -> dict[str, str]:
    return {name: f"{value:.4g}, from the model" for name, value in figures.items() if value is not None}
