"""Camera settings as TOML: in a file of the user's, or remembered under a name."""

import os
import re
from pathlib import Path

from platformdirs import user_config_path

from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.errors import InputError
from napari_oriencode.io.settings_file import read_settings, write_settings


def config_folder() -> Path:
    return Path(os.environ.get("ORIENCODE_CONFIG") or user_config_path("napari-oriencode"))


def _presets_folder() -> Path:
    return config_folder() / "cameras"


def preset_names() -> list[str]:
    """The most recently remembered first."""
    files = sorted(_presets_folder().glob("*.toml"), key=lambda path: -path.stat().st_mtime_ns)
    return [path.stem for path in files]


def preset_path(name: str) -> Path:
    return _presets_folder() / f"{name}.toml"


def remember_camera(camera: CameraSettings, name: str) -> None:
    if not re.fullmatch(r"\w[\w .+-]{0,60}", name):
        raise InputError(f"{name!r} cannot name a camera. Use letters, digits, spaces and . + - alone.")
    _presets_folder().mkdir(parents=True, exist_ok=True)
    save_camera(camera, preset_path(name))


def load_camera(path: str | Path) -> CameraSettings:
    """`path` may also be the name of a remembered camera."""
    path = preset_path(str(path)) if not Path(path).is_file() and str(path) in preset_names() else Path(path)
    if not path.is_file():
        known = f" The remembered cameras are {', '.join(preset_names())}." if preset_names() else ""
        raise InputError(f"There is no camera file at {path}.{known}")
    return read_settings(path, CameraSettings, "a camera file, with lines like 'em_gain = 300'")


def save_camera(camera: CameraSettings, path: str | Path) -> None:
    write_settings(Path(path), camera.model_dump(exclude_none=True))
