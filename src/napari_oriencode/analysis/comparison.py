"""A table against the truth, by the Jaccard index and the RMSE of the supplement's section 2.3."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from napari_oriencode import table as t
from napari_oriencode.analysis.conventions import conventions
from napari_oriencode.analysis.linking import Array
from napari_oriencode.progress import Job, Progress

LATERAL_NM, AXIAL_NM = 250.0, 500.0
_ROWS_AT_ONCE = 5000
_FRAMES_PER_CHANNEL = 1e8


class Comparison(NamedTuple):
    """Each figure is after the constant `shift_nm` is taken off: where a PSF has its centre is a convention.

    `hints` name other conventions in which the two tables seem to differ. Those are not undone.
    """

    matched: int
    false: int
    missed: int
    jaccard: float
    rmse_lateral_nm: float | None
    rmse_axial_nm: float | None
    rmse_nm: float | None
    shift_nm: list[float]
    hints: tuple[str, ...] = ()

    def __str__(self) -> str:
        parts = (self.rmse_lateral_nm, "laterally"), (self.rmse_axial_nm, "axially")
        rmse = " and ".join(f"{value:.1f} nm {way}" for value, way in parts if value is not None)
        counts = (
            f"Jaccard index {self.jaccard:.1%}: {self.matched:,} matched, {self.false:,} false, {self.missed:,} missed."
        )
        shift = ", ".join(f"{value:.0f}" for value in self.shift_nm)
        figures = f"{counts} RMSE {rmse}, less a constant shift of {shift} nm." if rmse else counts
        return " ".join([figures, *self.hints])


def compare(rows: pd.DataFrame, truth: pd.DataFrame) -> Job[Comparison]:
    """In 2D if either table has no z. If both have channels, rows match only within one."""
    axes = [axis for axis in t.axes(rows) if axis in truth]
    by_channel = t.CHANNEL in rows and t.CHANNEL in truth
    found, true = (_in_order(part, axes, by_channel) for part in (rows, truth))
    shift, hints = yield from conventions(found, true, LATERAL_NM)
    misses = yield from _misses(found - [0, *shift], true)
    if len(misses):
        shift = shift + np.median(misses, axis=0)
    misses = yield from _misses(found - [0, *shift], true)
    hits, square = len(misses), np.square(misses).sum(0) / max(len(misses), 1)
    lateral, axial, whole = (
        float(part.sum() ** 0.5) if hits and len(part) else None for part in (square[:2], square[2:], square)
    )
    jaccard = hits / max(len(found) + len(true) - hits, 1)
    return Comparison(hits, len(found) - hits, len(true) - hits, jaccard, lateral, axial, whole, shift.tolist(), hints)


def _in_order(rows: pd.DataFrame, axes: list[str], by_channel: bool) -> Array:
    """Frame and position, in order of frame. A channel's frames come long after those of the one before."""
    values = rows[[t.FRAME, *axes]].to_numpy(float, copy=True)
    if by_channel:
        values[:, 0] += _FRAMES_PER_CHANNEL * rows[t.CHANNEL].to_numpy()
    return values[np.argsort(values[:, 0], kind="stable")]


def _misses(found: Array, true: Array) -> Job[Array]:
    """The errors of the best one-to-one matching. Rows are frame and position, in order of frame."""
    edges, parts = [*np.unique(found[::_ROWS_AT_ONCE, 0]), np.inf], [np.zeros((0, found.shape[1] - 1))]
    for index in range(len(edges) - 1):
        yield Progress("Comparing", index / len(edges))
        ours, theirs = (part[slice(*np.searchsorted(part[:, 0], edges[index : index + 2]))] for part in (found, true))
        trees = [KDTree(part[:, :3] * [2 * LATERAL_NM, 1, 1]) for part in (ours, theirs)]
        near = trees[0].sparse_distance_matrix(trees[1], LATERAL_NM, output_type="ndarray")
        apart = ours[near["i"], 1:] - theirs[near["j"], 1:]
        allowed = (abs(apart[:, 2:]) <= AXIAL_NM).all(1)
        # Each row may also go unmatched, at more than any match costs.
        cost = np.r_[np.linalg.norm(apart[allowed], axis=1) + 1, np.full(len(ours), 10 * AXIAL_NM)]
        alone = np.arange(len(ours))
        pairs = np.r_[near["i"][allowed], alone], np.r_[near["j"][allowed], len(theirs) + alone]
        i, j = min_weight_full_bipartite_matching(coo_array((cost, np.array(pairs, np.int32))).tocsr())
        parts.append(ours[i[j < len(theirs)], 1:] - theirs[j[j < len(theirs)], 1:])
    return np.vstack(parts)
