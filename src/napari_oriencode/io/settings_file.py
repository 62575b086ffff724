"""Settings as TOML."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

import tomli_w
from pydantic import ValidationError

from napari_oriencode.errors import InputError, explain
from napari_oriencode.io.atomic import replacing
from napari_oriencode.io.limits import check_size
from napari_oriencode.settings import Settings

_S = TypeVar("_S", bound=Settings)


def read_settings(path: Path, kind: type[_S], what: str) -> _S:
    try:
        return kind(**tomllib.loads(check_size(path, "settings file").read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        raise InputError(f"In {path}, {explain(error)}") from error
    except ValueError as error:
        raise InputError(f"{path} is not {what} ({error}).") from error


def write_settings(path: Path, values: dict[str, Any]) -> None:
    with replacing(path) as temporary:
        temporary.write_text(tomli_w.dumps({name: value for name, value in values.items() if value != {}}), "utf-8")
