"""The table that the dock is working on, and which of its rows pass the filters."""

import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
from qtpy.QtCore import QObject, Signal  # type: ignore[attr-defined]

from napari_oriencode import table as t
from napari_oriencode.analysis.rendering import Mask
from napari_oriencode.errors import InputError
from napari_oriencode.progress import Job, Progress

_T = TypeVar("_T")


class Result(QObject):
    """`rows` is the table that was `found`, after any drift correction and merging. Filters remove nothing from it.

    `source` is the movie that it was found in, or the file that it was read from. `begun` announces another
    table, `changed` also any change to its rows, and `filtered` also any change to those that pass.
    """

    begun = Signal()
    changed = Signal()
    filtered = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.found: pd.DataFrame | None = None
        self.rows = pd.DataFrame()
        self.source = ""
        self._movie = ""
        self._saved: list[weakref.ref[pd.DataFrame]] = []
        self.limits: dict[str, tuple[float, float]] = {}
        self.passing: Mask | None = None
        # While a job finds the next table, the picture is that job's.
        self.growing = False

    def get(self) -> pd.DataFrame:
        if self.found is None:
            raise InputError("Localize a movie first.")
        return self.rows

    def begin(self, found: pd.DataFrame, source: str, movie: str = "", warnings: Iterable[str] = ()) -> None:
        """`movie` is the path of the table's movie, if that is known."""
        self.found = found
        self.source = source
        self.limits = {}
        self._movie = movie
        self.begun.emit()
        self.replace(found, warnings)

    def is_of(self, movie: str) -> bool:
        """Whether the table may be of this movie. Another program's does not say, and may be of any."""
        if self._movie:
            return Path(self._movie) == Path(movie)
        return self.rows.attrs.get("movie", {}).get("name") in (None, Path(movie).resolve().name)

    @property
    def warnings(self) -> list[str]:
        return list(self.rows.attrs.get("warnings", []))

    def mark_saved(self, rows: pd.DataFrame) -> None:
        self._saved.append(weakref.ref(rows))

    @property
    def unsaved(self) -> bool:
        return not self.rows.empty and not any(saved() is self.rows for saved in self._saved)

    def replace(self, rows: pd.DataFrame, warnings: Iterable[str] = ()) -> None:
        """The `warnings` of the job that made these `rows` go into their record, and so wherever they go."""
        self.rows = rows
        if warnings := list(dict.fromkeys([*self.warnings, *warnings])):
            rows.attrs["warnings"] = warnings
        self._sift(self.limits)
        self.changed.emit()
        self.filtered.emit()

    def filter(self, limits: dict[str, tuple[float, float]]) -> None:
        self._sift(limits)
        self.filtered.emit()

    def _sift(self, limits: dict[str, tuple[float, float]]) -> None:
        passing = np.ones(len(self.rows), bool)
        for column, (low, high) in limits.items():
            values = self.rows[column].to_numpy()
            passing &= (values >= low) & (values <= high)
        self.limits, self.passing = limits, passing if limits else None

    @property
    def count(self) -> int:
        return len(self.rows) if self.passing is None else int(np.count_nonzero(self.passing))

    def describe_filters(self) -> str:
        bounds = [
            (f"{low:.4g} ≤ " * (low > -np.inf), name, f" ≤ {high:.4g}" * (high < np.inf))
            for name, (low, high) in self.limits.items()
        ]
        return ", ".join("".join(parts) for parts in bounds)

    def on_passing(self, job: Callable[[pd.DataFrame], Job[_T]]) -> Job[_T]:
        """`job`, on the rows that pass now. Picking them out takes time too, and is left to the worker."""
        rows, passing, filters = self.get(), self.passing, self.describe_filters()

        def narrowed() -> Job[_T]:
            columns = {}
            for name in rows:
                yield Progress("Filtering")
                columns[name] = rows[name].to_numpy()[passing]
            kept = pd.DataFrame(columns, copy=False)
            kept.attrs = t.with_step(rows.attrs, "filter", where=filters) | {"filters": filters}
            return (yield from job(kept))

        return job(rows) if passing is None else narrowed()
