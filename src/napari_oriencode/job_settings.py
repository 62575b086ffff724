"""All the settings of a job in one file, which the dock saves and the command line takes."""

from pathlib import Path
from typing import TypeVar

from napari_oriencode.calibration.settings import CalibrationSettings
from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.io.movies.selection import Selection
from napari_oriencode.io.settings_file import read_settings, write_settings
from napari_oriencode.settings import Settings
from napari_oriencode.training.settings import TrainingSettings

_S = TypeVar("_S", bound=Settings)


class JobSettings(Settings):
    camera: CameraSettings = CameraSettings()
    bead_camera: CameraSettings = CameraSettings()
    part: Selection = Selection()
    calibration: CalibrationSettings = CalibrationSettings()
    training: TrainingSettings = TrainingSettings()


def load_settings(path: str | Path) -> JobSettings:
    return read_settings(Path(path), JobSettings, "a settings file, as the dock saves them")


def save_settings(settings: JobSettings, path: str | Path) -> None:
    write_settings(Path(path), settings.model_dump(exclude_defaults=True))


def overridden(stored: _S, given: _S) -> _S:
    """What was `given` comes first. A budget of steps replaces one of minutes, and the reverse."""
    changes = given.model_dump(exclude_unset=True)
    budget = {"steps", "minutes"} if changes.keys() & {"steps", "minutes"} else set()
    return type(stored)(**stored.model_dump(exclude_unset=True, exclude=budget) | changes)
