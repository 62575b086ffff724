"""The finished parts of an unfinished table, from which an interrupted job goes on."""

import hashlib
import secrets
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow

from napari_oriencode.io.atomic import is_being_written, patiently, reachable

_PART = ".part"


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:8]


class Journal:
    """A folder beside the `table`. Only what was kept under the same `key`, a hash of the job, counts."""

    def __init__(self, table: Path, key: str) -> None:
        self._table = table
        self._key = key
        self.folder = table.with_name(f"{table.name}.unfinished")

    def keep(self, frames: range, rows: pd.DataFrame) -> None:
        reachable(self.folder).mkdir(exist_ok=True)
        table = pyarrow.Table.from_pandas(rows, preserve_index=False)
        path = self._path(f"unchecked-{secrets.token_hex(4)}")
        with path.open("wb") as file, pyarrow.ipc.new_stream(file, table.schema) as stream:
            stream.write(table)
        # The checksum in the name tells a whole part from one that a crash has torn.
        checked = self._path(f"{frames.start}-{frames.stop}-{_checksum(path)}")
        patiently(partial(path.replace, checked))

    def recall(self, start: int) -> tuple[range, pd.DataFrame] | None:
        """The part that begins with that frame, if it is there and whole."""
        for path in self._parts(f"{self._key}-{start}-"):
            *_, stop, checksum = path.stem.split("-")
            if _checksum(path) == checksum:
                return range(start, int(stop)), pyarrow.ipc.open_stream(path.read_bytes()).read_pandas()
        return None

    def finish(self) -> None:
        """The table is written. Until `clear`, remember only that, for a job that has more movies to do."""
        self.clear()
        reachable(self.folder).mkdir(exist_ok=True)
        self._mark().touch()

    @property
    def finished(self) -> bool:
        return self._table.exists() and self._mark().exists()

    def clear(self) -> None:
        """Unless another job has meanwhile begun on the same table, and keeps its parts here."""
        if is_being_written(self._table):
            return
        # The table is safe, so a part that another program holds is no reason to fail.
        for path in self._parts():
            with suppress(OSError):
                path.unlink()
        # It may not be there, or hold a file that is not ours.
        with suppress(OSError):
            reachable(self.folder).rmdir()

    def _parts(self, prefix: str = "") -> list[Path]:
        folder = reachable(self.folder)
        files = folder.iterdir() if folder.is_dir() else ()
        return [reachable(path) for path in files if path.name.startswith(prefix) and path.suffix == _PART]

    def _mark(self) -> Path:
        written = self._table.stat()
        return self._path(f"written-{written.st_size}-{written.st_mtime_ns}")

    def _path(self, name: str) -> Path:
        return reachable(self.folder / f"{self._key}-{name}{_PART}")
