"""The finished parts of an unfinished table, from which an interrupted job goes on."""

import hashlib
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow

_PART = "*.part"


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:8]


class Journal:
    """A folder beside the `table`. Only what was kept under the same `key`, a hash of the job, counts."""

    def __init__(self, table: Path, key: str) -> None:
        self._table, self._key = table, key
        self.folder = table.with_name(f"{table.name}.unfinished")

    def keep(self, frames: range, rows: pd.DataFrame) -> None:
        self.folder.mkdir(exist_ok=True)
        table, path = pyarrow.Table.from_pandas(rows, preserve_index=False), self._path("unchecked")
        with path.open("wb") as file, pyarrow.ipc.new_stream(file, table.schema) as stream:
            stream.write(table)
        # The checksum in the name tells a whole part from one that a crash has torn.
        path.replace(self._path(f"{frames.start}-{frames.stop}-{_checksum(path)}"))

    def recall(self, start: int) -> tuple[range, pd.DataFrame] | None:
        """The part that begins with that frame, if it is there and whole."""
        for path in self.folder.glob(self._path(f"{start}-*-*").name):
            *_, stop, checksum = path.stem.split("-")
            if _checksum(path) == checksum:
                return range(start, int(stop)), pyarrow.ipc.open_stream(path.read_bytes()).read_pandas()
        return None

    def finish(self) -> None:
        """The table is written. Until `clear`, remember only that, for a job that has more movies to do."""
        self.clear()
        self.folder.mkdir(exist_ok=True)
        self._mark().touch()

    @property
    def finished(self) -> bool:
        return self._table.exists() and self._mark().exists()

    def clear(self) -> None:
        for path in self.folder.glob(_PART):
            path.unlink()
        # It may not be there, or hold a file that is not ours.
        with suppress(OSError):
            self.folder.rmdir()

    def _mark(self) -> Path:
        written = self._table.stat()
        return self._path(f"written-{written.st_size}-{written.st_mtime_ns}")

    def _path(self, name: str) -> Path:
        return self.folder / _PART.replace("*", f"{self._key}-{name}")
