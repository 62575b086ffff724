"""One movie's way from its segments to its table."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from napari_oriencode.errors import InputError
from napari_oriencode.io.journal import Journal
from napari_oriencode.io.tables.files import format_for, write_table
from napari_oriencode.io.tables.text import writing_csv
from napari_oriencode.localization.clip import STAGE
from napari_oriencode.localization.cutting import segments
from napari_oriencode.pipeline.crews import Segments
from napari_oriencode.pipeline.files import tell
from napari_oriencode.pipeline.workshop import Order
from napari_oriencode.progress import Job, Progress, spanning
from napari_oriencode.table import ID


class Found(NamedTuple):
    """The latest rows, and the record of the table that all so far would make."""

    rows: pd.DataFrame
    record: dict[str, object]


@dataclass(frozen=True)
class Task:
    """A movie that has passed its checks. The part chosen leaves out `skipped` frames before it.

    The frames before `start` are in the `journal`.
    """

    order: Order
    skipped: int
    record: dict[str, object]
    key: str
    journal: Journal | None = None
    start: int = 0

    def resumed(self, journal: Journal) -> Job["Task"]:
        start = self.order.shape[0] if journal.finished else 0
        while part := journal.recall(start):
            yield Progress("Reading", (start := part[0].stop) / self.order.shape[0])
        if start:
            yield from tell([f"An interrupted run has done {start:,} frames of {self.order.path.name}; they are kept."])
        return replace(self, journal=journal, start=start)

    @property
    def planned(self) -> list[tuple[Order, range]]:
        return [(self.order, frames) for frames in segments(self.order.shape, self.start)]

    def stream(self, coming: Segments, deliver: Callable[[pd.DataFrame], None]) -> Job[int]:
        """Hand over the rows as they are found, and count them. They are also the progress's sight."""
        count, done, total = 0, 0, self.order.shape[0]
        while self.journal and done < self.start:
            if not (part := self.journal.recall(done)):
                raise InputError(f"{self.journal.folder} has changed. Run the same job again.")
            deliver(part[1])
            count, done = count + len(part[1]), part[0].stop
            yield Progress("Reading", done / self.start)
        for _, frames in self.planned:
            rows = yield from spanning(coming.next(), STAGE, frames.start / total, frames.stop / total)
            rows[ID] += count
            count += len(rows)
            if self.journal:
                self.journal.keep(frames, rows)
            deliver(rows)
            record = self.record | {"last frame": self.skipped + frames.stop}
            yield Progress(STAGE, frames.stop / total, sight=Found(rows, record))
            del rows
        return count

    def collect(self, coming: Segments) -> Job[pd.DataFrame]:
        parts: list[pd.DataFrame] = []
        yield from self.stream(coming, parts.append)
        rows = pd.concat(parts, ignore_index=True)
        rows.attrs.update(self.record.items())
        return rows

    def write(self, coming: Segments, path: Path) -> Job[None]:
        if format_for(path, None) == "thunderstorm":
            with writing_csv(path, self.record) as append:
                count = yield from self.stream(coming, append)
        else:
            count = len(rows := (yield from self.collect(coming)))
            yield from write_table(rows, path)
        yield Progress.wrote(f"{count:,} localizations to {path}.")


def key_of(order: Order, files: list[Path], record: dict[str, object]) -> str:
    """A hash of all that the rows depend on. The device changes them only by rounding."""
    stamps = [(str(file.resolve()), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
    digest = hashlib.sha256(json.dumps([record | {"device": None}, stamps, order.wif]).encode())
    for tensor in order.model.psf.coefficients, *order.model.network.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
