"""Which rows are one molecule's, shining through consecutive frames."""

from collections.abc import Iterator
from typing import Any, TypeAlias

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
# Rows this many frames apart may share their error, since a network has seen both.
CORRELATED_FRAMES = 12
# Where a table gives no uncertainty, or an impossible one.
_USUAL_SIGMA_NM = {t.UNCERTAINTY_XY: 20.0, t.UNCERTAINTY_Z: 50.0}
_MOST_SIGMAS, _FURTHEST_NM = 3.7, 200.0
_LENIENT_GAP_FRAMES = 2
_LENIENT_SLACK = 2.5
_ROWS_AT_ONCE = 100_000
# So many frames are not all odd, say, by chance.
_FRAMES_TO_SHOW_A_STRIDE = 20


def sigmas_nm(rows: pd.DataFrame, column: str) -> Array:
    """For one lateral axis, the table's figure for both will do."""
    column = column if column in rows or column in _USUAL_SIGMA_NM else t.UNCERTAINTY_XY
    usual = _USUAL_SIGMA_NM.get(column, _USUAL_SIGMA_NM[t.UNCERTAINTY_XY])
    given = rows[column].to_numpy(float) if column in rows else np.zeros(len(rows))
    return np.where(np.isfinite(given) & (given > 0), given, usual)


def channels(rows: pd.DataFrame) -> Iterator[tuple[Any, Indices | slice]]:
    """Each channel's number, and which rows are its own. A table of one channel gives None, and all rows."""
    if t.CHANNEL not in rows or rows[t.CHANNEL].nunique(dropna=False) < 2:
        yield None, slice(None)
        return
    codes, numbers = pd.factorize(rows[t.CHANNEL], sort=True, use_na_sentinel=False)
    for code, number in enumerate(numbers.tolist()):
        yield number, np.flatnonzero(codes == code)


def frame_stride(rows: pd.DataFrame) -> int:
    """How far apart the numbers of consecutive frames are: 2 if only every other frame of the movie was localized."""
    frames = pd.unique(rows[t.FRAME].to_numpy(np.int64))
    recorded = ":" in str(rows.attrs.get("movie", {}).get("selection", {}).get("frames"))
    if len(frames) < (2 if recorded else _FRAMES_TO_SHOW_A_STRIDE):
        return 1
    return int(np.gcd.reduce(frames - frames[0]))


def frame_counts(rows: pd.DataFrame) -> NDArray[np.int64]:
    """Each row's frame, in a count that rises by one from a localized frame to the next."""
    return rows[t.FRAME].to_numpy(np.int64) // frame_stride(rows)


def links(rows: pd.DataFrame, gap_frames: int = 0, slack: float = 1.0) -> Job[tuple[Indices, Indices]]:
    """Pairs of an earlier and a later row of one channel, at most one each way for a row.

    `gap_frames` may be dark in between. The rows' uncertainties count `slack` times.
    """
    pairs = []
    for _, own in channels(rows):
        earlier, later = yield from _links_in_channel(rows.iloc[own], gap_frames, slack)
        if isinstance(own, slice):
            return earlier, later
        pairs.append((own[earlier], own[later]))
    earlier, later = np.hstack(pairs)
    return earlier, later


def _links_in_channel(rows: pd.DataFrame, gap_frames: int, slack: float) -> Job[tuple[Indices, Indices]]:
    order = np.argsort(rows[t.FRAME].to_numpy(), kind="stable")
    frame = frame_counts(rows)[order]
    xyz = np.zeros((len(rows), 3), np.float32)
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
            good = np.flatnonzero((misfit < (slack * _MOST_SIGMAS) ** 2) & (following[a] < 0) & ~followed[b])
            # Of two rows that reach for the same one, the nearer gets it.
            good = good[np.argsort(misfit[good])]
            good = good[np.unique(b[good], return_index=True)[1]]
            following[a[good]], followed[b[good]], start = b[good], True, int(stop)
    return order[following >= 0], order[following[following >= 0]]


def bursts_of(count: int, earlier: Indices, later: Indices) -> Indices:
    """For each row, the number of the burst that the links put it in."""
    graph = coo_array((np.ones(len(earlier), bool), (earlier, later)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1], np.intp)


def whole_blinks(rows: pd.DataFrame) -> Job[Indices]:
    """For each row, the number of its blink. It would rather join two blinks than leave one in pieces."""
    return bursts_of(len(rows), *(yield from links(rows, _LENIENT_GAP_FRAMES, _LENIENT_SLACK)))


def means(group: Indices, values: NDArray[np.number], weights: NDArray[np.floating]) -> Array:
    return np.asarray(
        np.bincount(group, np.multiply(values, weights, dtype=float)) / np.bincount(group, weights), float
    )
