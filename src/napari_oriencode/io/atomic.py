"""Writing so that a file is either whole or not there, and so that no job harms another's."""

import errno
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path, PureWindowsPath

from filelock import FileLock, Timeout

from napari_oriencode.errors import InputError

_NO_ROOM = errno.ENOSPC, errno.EFBIG, errno.EDQUOT
_FREE_IT = "Choose another folder, or close any program that has the file open"
# A virus scanner or a synchronising client holds a new file for some seconds.
_PAUSES_S = (0.05, 0.1, 0.25, 0.5, 1, 2, 3, 4)
# Windows' limit is 260 for a file and 248 for a folder.
_LONGEST_PLAIN_PATH = 247
_LOCK = ".lock.partial"


def extended(path: PureWindowsPath) -> str:
    """An absolute path, spelt so that Windows takes it at any length."""
    text = str(path)
    if len(text) <= _LONGEST_PLAIN_PATH or text.startswith("\\\\?\\"):
        return text
    return "\\\\?\\UNC" + text[1:] if text.startswith("\\\\") else "\\\\?\\" + text


def reachable(path: Path) -> Path:
    """For the names that we make up, which can be too long for Windows where the user's own is not."""
    return Path(extended(PureWindowsPath(path.resolve()))) if sys.platform == "win32" else path


def patiently(step: Callable[[], object]) -> None:
    """Try again for some seconds, while another program may hold the file."""
    for pause in _PAUSES_S:
        try:
            step()
            return
        except FileNotFoundError:
            raise
        except OSError:
            time.sleep(pause)
    step()


def _prefix(path: Path) -> str:
    """Of the hidden files that are beside `path` while it is written. It is short however long the name is."""
    return f".{path.name[:20]}.{sha256(os.fsencode(path.name.lower())).hexdigest()[:6]}-"


def _hidden(path: Path) -> Path:
    return path.with_name(f"{_prefix(path)}{secrets.token_hex(4)}.partial")


def _lock_of(temporary: Path) -> FileLock:
    # A job may be closed by another thread than the one that ran it.
    return FileLock(reachable(temporary.with_suffix(_LOCK)), timeout=0, thread_local=False)


def _remove(path: Path) -> None:
    with suppress(OSError):
        reachable(path).unlink()


def _clear_abandoned(path: Path) -> int:
    """Remove what killed jobs have left of `path`. The result is how many claims of running ones remain."""
    prefix = _prefix(path)
    claims = 0
    with suppress(OSError, NotImplementedError):
        for name in [entry.name for entry in path.parent.iterdir()]:
            if not (name.startswith(prefix) and name.endswith(_LOCK)):
                continue
            temporary = path.with_name(name.removesuffix(_LOCK) + ".partial")
            try:
                with _lock_of(temporary):
                    _remove(temporary)
                _remove(path.with_name(name))
            except Timeout:
                claims += 1
    return claims


def is_being_written(path: Path) -> bool:
    return _clear_abandoned(path) > 0


@contextmanager
def _claim(path: Path) -> Iterator[Path]:
    """A temporary name, with a lock beside it. The system lets go of the lock when the process dies."""
    temporary = _hidden(path)
    lock = _lock_of(temporary)
    try:
        # Some network drives have no locks. The job then goes on unannounced.
        with suppress(OSError, NotImplementedError):
            if path.parent.is_dir():
                lock.acquire()
        yield reachable(temporary)
    finally:
        lock.release()
        _remove(Path(lock.lock_file))


def _check_free(path: Path) -> None:
    if is_being_written(path):
        raise InputError(f"Another job is writing {path}. Wait for it, stop it, or choose another name.")


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Keep other jobs from `path`, and from what is kept for going on with it, until the block ends."""
    _check_free(path)
    with _claim(path):
        yield


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name to write to. It takes the place of `path` if the block ends well."""
    with replacing_all(path) as (temporary,):
        yield temporary


@contextmanager
def replacing_all(path: Path, *companions: Path) -> Iterator[list[Path]]:
    """`replacing`, for a file and those that go with it. What is finished is never deleted."""
    paths = [path, *companions]
    with ExitStack() as stack:
        for each in paths:
            _clear_abandoned(each)
        temporaries = [stack.enter_context(_claim(each)) for each in paths]
        try:
            yield temporaries
            for temporary in temporaries:
                _flush(temporary, path)
        except BaseException as error:
            for temporary in temporaries:
                _remove(temporary)
            if isinstance(error, OSError) and error.errno in _NO_ROOM:
                raise _refusal(path, error, "Make room on its disk") from error
            raise
        _put_in_place(list(zip(temporaries, paths, strict=True)))


def _flush(temporary: Path, path: Path) -> None:
    try:
        # A file that another program holds is whole all the same.
        with suppress(PermissionError), temporary.open("r+b") as file:
            os.fsync(file.fileno())
    except OSError as error:
        raise _refusal(path, error, "Make room on its disk" if error.errno in _NO_ROOM else _FREE_IT) from error


def _put_in_place(moves: list[tuple[Path, Path]]) -> None:
    for done, (temporary, path) in enumerate(moves):
        try:
            patiently(partial(temporary.replace, reachable(path)))
        except OSError as error:
            # One prefix for all, so that a table and its record still pair.
            prefix = f"finished-{secrets.token_hex(2)}-"
            kept = [_set_aside(left, own.with_name(prefix + own.name)) for left, own in moves[done:] if left.exists()]
            remedy = f"The result is safe beside it, in {' and '.join(kept)}; rename it" if kept else _FREE_IT
            raise _refusal(path, error, remedy) from error


def _set_aside(temporary: Path, visible: Path) -> str:
    """The name under which a finished file stays. One that cannot even be renamed can often be copied."""
    for move in Path.replace, shutil.copyfile:
        try:
            move(temporary, reachable(visible))
        except OSError:
            _remove(visible)
        else:
            _remove(temporary)
            return visible.name
    return temporary.name


def _refusal(path: Path, error: OSError, remedy: str) -> InputError:
    return InputError(f"{path} cannot be written: {os.strerror(error.errno or errno.EIO)}. {remedy}.")


def check_output(path: Path) -> None:
    """Fail now, and not after the long work, if `path` cannot or must not be written."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if path.suffix.lower() in (".tif", ".tiff", ".stk", ".nd2") and path.exists():
        raise InputError(f"{path} is an image, and would be lost. Choose another name for the output.")
    _check_free(path)
    try:
        with _claim(path) as probe:
            probe.touch()
            _remove(probe)
        # Windows will not replace a file that a spreadsheet has open.
        if path.exists():
            path.open("r+b").close()
    except OSError as error:
        raise _refusal(path, error, _FREE_IT) from error
