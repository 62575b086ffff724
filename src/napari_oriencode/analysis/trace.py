"""A drift trace: how far the sample has moved in each frame."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.interpolate import make_smoothing_spline

from napari_oriencode import table as t
from napari_oriencode.analysis.linking import Array
from napari_oriencode.errors import InputError

LEAST_SEGMENTS = 6
_MOST_FRAMES = 10_000_000


class Drift(NamedTuple):
    """`trace` has a row for every frame from the table's first, where it is zero, to its last."""

    trace: pd.DataFrame
    source: str
    fiducial: np.ndarray | None = None

    def __str__(self) -> str:
        spans = ", ".join(f"{np.ptp(self.trace[axis]):.0f} nm in {axis[0]}" for axis in t.axes(self.trace))
        return f"The drift, measured on {self.source}, spans {spans}."


def frames_of(rows: pd.DataFrame) -> np.ndarray:
    if rows.empty:
        raise InputError("The table has no rows to measure drift on.")
    first, last = int(rows[t.FRAME].min()), int(rows[t.FRAME].max())
    if last - first >= _MOST_FRAMES:
        raise InputError(f"The table spans {last - first + 1:,} frames. Drift is traced over at most {_MOST_FRAMES:,}.")
    return np.arange(first, last + 1)


def smoothed(times: Array, shifts: Array, weights: Array, at: Array) -> Array:
    """(len(at), axes), as smooth as cross-validation asks. Beyond the `times` it goes on straight."""
    spacing = np.ptp(times) / len(times)
    inside, columns = at.clip(times[0], times[-1]), []
    for values in shifts.T:
        spline = make_smoothing_spline(times / spacing, values, weights / weights.mean())
        beyond = spline.derivative()(inside / spacing) * ((at - inside) / spacing).clip(-1, 1)
        columns.append(spline(inside / spacing) + beyond)
    return np.column_stack(columns)


def as_trace(frames: np.ndarray, shifts: Array, axes: list[str]) -> pd.DataFrame:
    return pd.DataFrame({t.FRAME: frames, **dict(zip(axes, (shifts - shifts[0]).T.astype(np.float32), strict=True))})


def corrected(rows: pd.DataFrame, drift: Drift, keep_fiducials: bool = True) -> pd.DataFrame:
    """The positions as they were found stay in the table, in columns of their own."""
    at, columns = rows[t.FRAME].to_numpy() - drift.trace[t.FRAME].iloc[0], dict[str, pd.Series]()
    for axis in t.axes(rows):
        columns |= {axis: rows[axis] - drift.trace[axis].to_numpy()[at], t.RAW[axis]: t.as_seen(rows, axis)}
    result = rows.assign(**columns)
    if not keep_fiducials and drift.fiducial is not None:
        result = result[~drift.fiducial]
    result.attrs = rows.attrs | {"drift": str(drift), "fiducial rows removed": len(rows) - len(result)}
    return result
