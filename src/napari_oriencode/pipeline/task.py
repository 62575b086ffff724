"""One movie's way from its segments to its table."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from napari_oriencode.errors import InputError
from napari_oriencode.io.journal import Journal
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.tables.files import format_for, write_table
from napari_oriencode.io.tables.text import writing_csv
from napari_oriencode.localization.clip import STAGE
from napari_oriencode.localization.cutting import segments
from napari_oriencode.localization.precision import PrecisionProbe
from napari_oriencode.localization.stretches import LeftOut
from napari_oriencode.pipeline.crews import Segments
from napari_oriencode.pipeline.files import tell
from napari_oriencode.pipeline.workshop import Order
from napari_oriencode.progress import Job, Progress, spanning, warn
from napari_oriencode.table import ID

_RUNS_LISTED = 6


class Found(NamedTuple):
    """The latest rows, and the record of the table that all so far would make."""

    rows: pd.DataFrame
    record: dict[str, object]


@dataclass(frozen=True)
class Task:
    """A movie that has passed its checks. `window` is the frames, rows and columns of the part chosen.

    The frames before `start` are in the `journal`.
    """

    order: Order
    window: tuple[range, range, range]
    record: dict[str, Any]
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

    def stream(self, coming: Segments, deliver: Callable[[pd.DataFrame], None], record: dict[str, Any]) -> Job[int]:
        """Hand over the rows as they are found, and count them. They are also the progress's sight.

        The table's `record` gains what was left out, and the precision.
        """
        count, done, total = 0, 0, self.order.shape[0]
        left_out = LeftOut(frames=[], saturated=0)
        probe = PrecisionProbe(self.order.model, self.window)

        def take(rows: pd.DataFrame) -> None:
            left_out["frames"] += rows.attrs.pop("frames")
            left_out["saturated"] += rows.attrs.pop("saturated")
            record.update(self.record | _entries(left_out, self.record, self.order.path.name))
            probe.keep(rows)
            deliver(rows)

        while self.journal and done < self.start:
            if not (part := self.journal.recall(done)):
                raise InputError(f"{self.journal.folder} has changed. Run the same job again.")
            take(part[1])
            count, done = count + len(part[1]), part[0].stop
            yield Progress("Reading", done / self.start)
        for _, frames in self.planned:
            rows = yield from spanning(coming.next(), STAGE, frames.start / total, frames.stop / total)
            rows[ID] += count
            count += len(rows)
            if self.journal:
                self.journal.keep(frames, rows)
            take(rows)
            so_far = record | {"last frame": self.window[0][frames.stop - 1] + 1}
            yield Progress(STAGE, frames.stop / total, sight=Found(rows, so_far))
            del rows
        if len(left_out["frames"]) == total:
            raise InputError(
                f"The model does not suit {self.order.path.name}: every frame is far brighter than those it was "
                "trained for. Train one for this movie."
            )
        with Movie(self.order.path, self.order.selection) as movie:
            record["precision"] = yield from probe.measure(movie)
        yield from warn(record["warnings"][len(self.record["warnings"]) :], STAGE, 1)
        return count

    def collect(self, coming: Segments) -> Job[pd.DataFrame]:
        parts: list[pd.DataFrame] = []
        record = dict(self.record)
        yield from self.stream(coming, parts.append, record)
        rows = pd.concat(parts, ignore_index=True)
        rows.attrs.update(record.items())
        return rows

    def write(self, coming: Segments, path: Path) -> Job[None]:
        if format_for(path, None) == "thunderstorm":
            with writing_csv(path, record := dict(self.record)) as append:
                count = yield from self.stream(coming, append, record)
        else:
            count = len(rows := (yield from self.collect(coming)))
            yield from write_table(rows, path)
        yield Progress.wrote(f"{count:,} localizations to {path}.")


def _entries(left_out: LeftOut, record: dict[str, Any], name: str) -> dict[str, object]:
    """What a table's `record` says of it. Frames are listed as the first and last of each run."""
    frames = left_out["frames"]
    runs = [
        [int(run[0]), int(run[-1])] for run in np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1) if len(run)
    ]
    warnings = list(record["warnings"])
    if frames:
        listed = ", ".join(f"{first}-{last}" if last > first else str(first) for first, last in runs[:_RUNS_LISTED])
        more = " and so on" if len(runs) > _RUNS_LISTED else ""
        warnings.append(
            f"{len(frames):,} frames of {name} are left out, being far brighter than those the model was trained for: "
            f"{listed}{more}. To localize them, train a model on those frames."
        )
    if left_out["saturated"]:
        warnings.append(
            f"{left_out['saturated']:,} saturated spots in {name} have no row. "
            "Record with less gain or a shorter exposure to keep them."
        )
    return {"left out": {"frames": runs, "saturated spots": left_out["saturated"]}, "warnings": warnings}


def key_of(order: Order, files: list[Path], record: dict[str, object]) -> str:
    """A hash of all that the rows depend on. The device changes them only by rounding."""
    stamps = [(str(file.resolve()), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
    digest = hashlib.sha256(json.dumps([record | {"device": None}, stamps, order.wif, order.checked]).encode())
    for tensor in order.model.psf.coefficients, *order.model.network.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
