"""Writing so that a file is either whole or not there."""

import errno
import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from napari_oriencode.errors import InputError

_NO_ROOM = errno.ENOSPC, errno.EFBIG, errno.EDQUOT
_FREE_IT = "Choose another folder, or close any program that has the file open"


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
        try:
            yield temporary
        except OSError as error:
            if error.errno in _NO_ROOM:
                raise _refusal(path, error, "Make room on its disk") from error
            raise
        try:
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
        except OSError as error:
            raise _refusal(path, error, _FREE_IT) from error
    finally:
        temporary.unlink(missing_ok=True)


def _refusal(path: Path, error: OSError, remedy: str) -> InputError:
    return InputError(f"{path} cannot be written: {os.strerror(error.errno or errno.EIO)}. {remedy}.")


def check_output(path: Path) -> None:
    """Fail now, and not after the long work, if `path` cannot or must not be written."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if path.suffix.lower() in (".tif", ".tiff", ".stk", ".nd2") and path.exists():
        raise InputError(f"{path} is an image, and would be lost. Choose another name for the output.")
    probe = _temporary(path)
    try:
        probe.touch()
        probe.unlink()
        # Windows will not replace a file that a spreadsheet has open.
        if path.exists():
            path.open("r+b").close()
    except OSError as error:
        raise _refusal(path, error, _FREE_IT) from error
