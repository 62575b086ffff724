"""The precision that a table's rows really have: NeNA (Endesfelder et al., Histochem. Cell Biol. 141, 629).

NeNA compares a molecule's rows in consecutive frames, which holds only if their errors are independent. Ours are not,
so localization compares them with independent fits, and leaves the result in the record. For another program's table
whose consecutive rows share their errors, or are merged, separate blinks are compared.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from scipy.spatial import KDTree
from scipy.special import i0e

from napari_oriencode import table as t
from napari_oriencode.analysis.linking import (
    CORRELATED_FRAMES,
    Array,
    Indices,
    frame_counts,
    links,
    sigmas_nm,
    whole_blinks,
)
from napari_oriencode.errors import InputError
from napari_oriencode.progress import Job, Progress

STAGE = "Measuring the precision"
# The median size of a normal error, in σ.
_MEDIAN_ERROR = 0.6745
# Over more frames, drift would add to the distances.
_MOST_FRAMES_APART = 400
_MOST_ROWS, _MOST_PAIRS = 500_000, 2_000_000
# Distances are in units of the σ that the table gives a pair; the fit finds by what factor those are off.
_EDGES = np.linspace(0, 9, 61)
_MIDDLES = (_EDGES[1:] + _EDGES[:-1]) / 2
_FACTORS, _LINE_WIDTHS = np.geomspace(0.25, 2.5, 90), (1, 1.3, 1.7, 2.2, 3, 4.5)
# The least precise rows would add many neighbours and little else.
_USUAL_SHARE = 0.8
_FITTED_FACTORS = 7.0
_LEAST_EVIDENCE, _LEAST_SHARE = 80.0, 0.05
# Consecutive rows share their errors if they are this much closer than their σ allows, or than rows further apart are.
_LEAST_FACTOR = 0.55
_LEAST_OF_LATER = 0.8
_LATER_FRAMES = 3
# A few impossible uncertainties must not decide their root mean square.
_POSSIBLE_SHARE = 0.998
_SUMMARY_BINS = 24
_SUMMARY_FACTORS = 5.0


class Precision(NamedTuple):
    """`lateral_nm` is the RMS error along one axis; `factor` is that over the table's own uncertainty.

    `pairs` is the histogram of the `distance`s, in σ, between what the `method` compares. `channels` is a phrase that
    gives each channel's figure, if the table has several.
    """

    lateral_nm: float
    factor: float
    distance: Array
    pairs: Array
    fitted: Array
    method: str
    channels: str = ""


def precision(rows: pd.DataFrame) -> Job[Precision]:
    """Of a table of one channel."""
    if rows.empty:
        raise InputError("There are no rows to measure the precision on.")
    if "precision" in rows.attrs:
        return _from_record(rows)
    if "model" in rows.attrs or {t.PROBABILITY, t.WIF} <= set(rows.columns):
        raise InputError(
            "The precision is measured on the raw frames while they are localized, and this table's record lacks it. "
            "Localize the movie again, and keep the .json beside the table."
        )
    rms_nm = _rms_nm(_lateral_sigmas_nm(rows))
    if len(rows) > _MOST_ROWS:
        rows = rows[rows[t.FRAME] <= np.partition(rows[t.FRAME].to_numpy(), _MOST_ROWS)[_MOST_ROWS]]
    found = yield from _from_consecutive_frames(rows, rms_nm)
    return found or (yield from _from_separate_blinks(rows, rms_nm))


def summary(errors: Array) -> dict[str, Any]:
    """For the record: the scale of `errors` (n, 2), which are in units of their rows' σ, and their histogram."""
    factor = float(np.median(abs(errors)) / _MEDIAN_ERROR)
    counts, _ = np.histogram(np.hypot(*errors.T), _SUMMARY_BINS, (0, _SUMMARY_FACTORS * factor))
    return {"factor": round(factor, 3), "histogram": counts.tolist()}


def _from_record(rows: pd.DataFrame) -> Precision:
    """The factor holds for any choice of the rows, so their own uncertainties give the figure."""
    entry = rows.attrs["precision"]
    if "factor" not in entry:
        raise InputError("The movie had too few blinks to measure the precision on.")
    factor = entry["factor"]
    sigma = _lateral_sigmas_nm(rows)
    errors = factor * sigma
    merges = [step for step in rows.attrs.get("history", []) if step["step"] == "merge"]
    if merges and t.DETECTIONS in rows and factor > 1:
        # What the uncertainty leaves out is the same in all of a blink's frames, and does not average away.
        shared = merges[0]["correlation"]
        shrunk = shared + (1 - shared) / rows[[t.DETECTIONS]].to_numpy()
        errors = sigma * np.sqrt(1 + (factor**2 - 1) / shrunk)
    pairs = np.array(entry["histogram"], float)
    distance = (np.arange(len(pairs)) + 0.5) * _SUMMARY_FACTORS * factor / len(pairs)
    shape = _own_scatter(distance, factor)
    fitted = shape * pairs.sum() / shape.sum()
    return Precision(_rms_nm(errors), factor, distance, pairs, fitted, "independent fits of each blink's frames")


def _from_consecutive_frames(rows: pd.DataFrame, rms_nm: float) -> Job[Precision | None]:
    """None if too few molecules shine on, or if their rows are not independent."""
    earlier, later = yield from links(rows, slack=np.inf)
    if not len(earlier):
        return None
    xy = rows[[t.X, t.Y]].to_numpy(float)
    sigma = _lateral_sigmas_nm(rows)

    def distances(a: Indices, b: Indices) -> Array:
        return np.asarray(np.hypot(*((xy[a] - xy[b]) / np.hypot(sigma[a], sigma[b])).T))

    # The table's σ may be far off, or missing. A quarter of the distances between a molecule's rows are under 0.76 σ.
    scale = float(np.quantile(distances(earlier, later), 0.25) / 0.76)
    if not scale:
        return None
    counts = np.histogram(distances(earlier, later) / scale, _EDGES)[0].astype(float)
    found = _fitted(counts, scale, rms_nm, "consecutive frames")
    if not found or (found.factor < _LEAST_FACTOR and t.UNCERTAINTY_XY in rows):
        return None
    following = np.full(len(rows) + 1, -1)
    following[earlier] = later
    further = later
    for _ in range(_LATER_FRAMES - 1):
        further = following[further]
    near = distances(earlier, later)[further >= 0]
    far = distances(earlier[further >= 0], further[further >= 0])
    same = far < _FITTED_FACTORS * found.factor
    if same.sum() > _LEAST_EVIDENCE and np.median(near[same]) < _LEAST_OF_LATER * np.median(far[same]):
        return None
    return found


def _from_separate_blinks(rows: pd.DataFrame, rms_nm: float) -> Job[Precision]:
    """Their distances are a molecule's own scatter, on top of those between its neighbours."""
    blink = yield from whole_blinks(rows)
    sigma = np.column_stack([_lateral_sigmas_nm(rows), sigmas_nm(rows, t.UNCERTAINTY_Z)])
    shuffled = np.random.default_rng(0).permutation(len(rows))
    one = shuffled[np.unique(blink[shuffled], return_index=True)[1]]
    xyz = rows.reindex(columns=[t.X, t.Y, t.Z], fill_value=0).to_numpy(float)
    counts = yield from _distances(xyz[one], frame_counts(rows)[one], sigma[one])
    if found := _fitted(counts, 1.0, rms_nm, "separate blinks"):
        return found
    raise InputError(
        f"Too few molecules blink again within {_MOST_FRAMES_APART} frames to measure the precision, and consecutive "
        "frames give no independent positions of one."
    )


def _lateral_sigmas_nm(rows: pd.DataFrame) -> Array:
    """(n, 2). An astigmatic spot's precision along x and along y can differ threefold."""
    return np.column_stack([sigmas_nm(rows, name) for name in (t.UNCERTAINTY_X, t.UNCERTAINTY_Y)])


def _rms_nm(sigma: Array) -> float:
    return float(np.sqrt(np.mean(sigma.clip(max=np.quantile(sigma, _POSSIBLE_SHARE, method="lower")) ** 2)))


def _own_scatter(d: Array, factor: float) -> Array:
    return d * np.exp(-0.5 * (d / factor) ** 2)


def _fitted(pairs: Array, scale: float, rms_nm: float, method: str) -> Precision | None:
    """From a histogram of distances in units of `scale` σ. None if it does not show molecules' own scatter."""
    d = _MIDDLES
    factor, parts, evidence = _fit(d, pairs)
    # Further out, filaments bend and end. If σ is overstated, that would decide the fit.
    for _ in range(2):
        near_enough = d < _FITTED_FACTORS * factor
        d, pairs = d[near_enough], pairs[near_enough]
        factor, parts, _evidence = _fit(d, pairs)
    near = parts[d < 2 * factor].sum(0)
    if evidence < _LEAST_EVIDENCE or near[0] < _LEAST_SHARE * near.sum():
        return None
    factor = float(factor * scale)
    return Precision(factor * rms_nm, factor, d * scale, pairs, parts.sum(1), method)


def _fit(d: Array, pairs: Array) -> tuple[float, Array, float]:
    """The factor, the three parts of the fitted histogram, and how much worse it fits without the first."""
    weight = (pairs + 1) ** -0.5
    fits, without = [], []
    for factor, wider in itertools.product(_FACTORS, _LINE_WIDTHS):
        # The molecule itself; its neighbours on a filament; those that lie anywhere.
        shapes = np.column_stack([_own_scatter(d, factor), d * i0e((d / factor / wider / 2) ** 2), d])
        amounts, misfit = nnls(shapes * weight[:, None], pairs * weight)
        fits.append((misfit, factor, shapes * amounts))
        without.append(nnls(shapes[:, 1:] * weight[:, None], pairs * weight)[1])
    misfit, factor, parts = min(fits, key=lambda fit: fit[0])
    return factor, parts, (min(without) ** 2 - misfit**2) / max(misfit**2 / len(d), 1)


def _distances(xyz: Array, frame: np.ndarray, sigma: Array) -> Job[Array]:
    """Their histogram, over pairs at one height that are neither too near in time nor too far."""
    counts, seen, widest = np.zeros(len(_EDGES) - 1), 0, sigma[:, :2].max(1)
    for start in np.unique(frame // _MOST_FRAMES_APART) * _MOST_FRAMES_APART:
        yield Progress(STAGE)
        usual = widest <= np.quantile(widest, _USUAL_SHARE)
        near = np.flatnonzero(usual & (frame >= start) & (frame < start + 2 * _MOST_FRAMES_APART))
        tree, reach = KDTree(xyz[near, :2]), _EDGES[-1] * 2**0.5 * widest[usual].max()
        near = near[:: int((tree.count_neighbors(tree, reach) / _MOST_PAIRS) ** 0.5) + 1]
        a, b = near[KDTree(xyz[near, :2]).query_pairs(reach, output_type="ndarray").T]
        x, y, z = ((xyz[a] - xyz[b]) / np.hypot(sigma[a], sigma[b])).T
        apart, first = abs(frame[a] - frame[b]), np.minimum(frame[a], frame[b])
        good = (apart > CORRELATED_FRAMES) & (apart <= _MOST_FRAMES_APART) & (first < start + _MOST_FRAMES_APART)
        counts += np.histogram(np.hypot(x, y)[good & (abs(z) < _EDGES[-1] / 2)], _EDGES)[0]
        if (seen := seen + len(a)) > 10 * _MOST_PAIRS:
            break
    return counts
