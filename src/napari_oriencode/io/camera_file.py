"""Camera settings as TOML."""

import tomllib
from pathlib import Path

from pydantic import ValidationError

from napari_oriencode.camera import Camera
from napari_oriencode.errors import InputError, explain
from napari_oriencode.io.atomic import replacing


def load_camera(path: str | Path) -> Camera:
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no camera file at {path}.")
    try:
        return Camera(**tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        raise InputError(f"In {path}, {explain(error)}") from error
    except ValueError as error:
        raise InputError(f"{path} is not a camera file, with lines like 'em_gain = 300' ({error}).") from error


def save_camera(camera: Camera, path: str | Path) -> None:
    with replacing(Path(path)) as temporary:
        temporary.write_text("".join(f"{name} = {value}\n" for name, value in camera), encoding="utf-8")
