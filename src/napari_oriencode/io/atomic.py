"""Writing so that a file is either whole or not there."""

import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from napari_oriencode.errors import InputError


def _temporary(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name to write to. It takes the place of `path` if the block ends well.

    What a killed process has left under such a name is cleared away.
    """
    for left in path.parent.glob(f".{glob.escape(path.name)}.{'?' * 8}.partial"):
        with suppress(OSError):
            left.unlink()
    temporary = _temporary(path)
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def check_output(path: Path) -> None:
    """Fail now, and not after the long work, if `path` cannot or must not be written."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if path.suffix.lower() in (".tif", ".tiff", ".stk", ".nd2") and path.exists():
        raise InputError(f"{path} is an image, and would be lost. Choose another name for the output.")
    probe = _temporary(path)
    try:
        probe.touch()
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Choose another folder.") from error
    probe.unlink()
