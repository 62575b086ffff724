"""Which rows are one molecule's, shining through consecutive frames."""

from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from napari_oriencode import table as t
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.neighbours import nearest_later

Indices: TypeAlias = NDArray[np.intp]
Array: TypeAlias = NDArray[np.float64]

STAGE = "Linking frames"
# Where a table gives no uncertainty, or an impossible one.
_USUAL_SIGMA_NM = {t.UNCERTAINTY_XY: 20.0, t.UNCERTAINTY_Z: 50.0}
_MOST_SIGMAS, _FURTHEST_NM = 3.7, 200.0
_ROWS_AT_ONCE = 100_000


def sigmas_nm(rows: pd.DataFrame, column: str) -> Array:
    """For one lateral axis, the table's figure for both will do."""
    column = column if column in rows or column in _USUAL_SIGMA_NM else t.UNCERTAINTY_XY
    usual = _USUAL_SIGMA_NM.get(column, _USUAL_SIGMA_NM[t.UNCERTAINTY_XY])
    given = rows[column].to_numpy(float) if column in rows else np.zeros(len(rows))
    return np.where(np.isfinite(given) & (given > 0), given, usual)


def links(rows: pd.DataFrame, gap_frames: int = 0) -> Job[tuple[Indices, Indices]]:
    """Pairs of an earlier and a later row, at most one each way for a row. `gap_frames` may be dark in between."""
    order = np.argsort(rows[t.FRAME].to_numpy(), kind="stable")
    frame, xyz = rows[t.FRAME].to_numpy(np.int64)[order], np.zeros((len(rows), 3), np.float32)
    for axis, name in enumerate(t.axes(rows)):
        xyz[:, axis] = rows[name].to_numpy()[order]
        yield Progress(STAGE)
    lateral, axial = (sigmas_nm(rows, column).astype(np.float32)[order] ** 2 for column in _USUAL_SIGMA_NM)
    following, followed = np.full(len(rows), -1), np.zeros(len(rows), bool)
    for later in range(1, gap_frames + 2):
        start = 0
        while start < len(rows):
            yield Progress(STAGE, (later - 1 + start / len(rows)) / (gap_frames + 1))
            last = frame[min(start + _ROWS_AT_ONCE, len(rows)) - 1]
            stop, beyond = np.searchsorted(frame, [last, last + later], side="right")
            part = frame[start:beyond] - last, xyz[start:beyond]
            a, b = np.arange(start, stop), nearest_later(*part, later, _FURTHEST_NM)[: stop - start] + start
            a, b = a[b < beyond], b[b < beyond]
            apart = (xyz[a] - xyz[b]) ** 2
            misfit = (apart[:, 0] + apart[:, 1]) / (lateral[a] + lateral[b]) + apart[:, 2] / (axial[a] + axial[b])
            good = np.flatnonzero((misfit < _MOST_SIGMAS**2) & (following[a] < 0) & ~followed[b])
            # Of two rows that reach for the same one, the nearer gets it.
            good = good[np.argsort(misfit[good])]
            good = good[np.unique(b[good], return_index=True)[1]]
            following[a[good]], followed[b[good]], start = b[good], True, int(stop)
    return order[following >= 0], order[following[following >= 0]]


def bursts_of(count: int, earlier: Indices, later: Indices) -> Indices:
    """For each row, the number of the burst that the links put it in."""
    graph = coo_array((np.ones(len(earlier), bool), (earlier, later)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1], np.intp)


def means(group: Indices, values: NDArray[np.number], weights: NDArray[np.floating]) -> Array:
    return np.asarray(
        np.bincount(group, np.multiply(values, weights, dtype=float)) / np.bincount(group, weights), float
    )
