"""Precision from molecules that blink more than once: NeNA (Endesfelder et al., Histochem. Cell Biol. 141, 629).

NeNA compares consecutive frames. A network's errors are all but the same in those, so here separate blinks are
compared. Their distances are a molecule's own scatter, on top of those between its neighbours.
"""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from scipy.spatial import KDTree
from scipy.special import i0e

from napari_oriencode import table as t
from napari_oriencode.analysis.frc import CORRELATED_FRAMES
from napari_oriencode.analysis.linking import Array, bursts_of, links, sigmas_nm
from napari_oriencode.errors import InputError
from napari_oriencode.progress import Job, Progress

STAGE = "Measuring the precision"
# Over more frames, drift would add to the distances.
_MOST_FRAMES_APART = 400
_MOST_ROWS, _MOST_PAIRS = 500_000, 2_000_000
# Distances are in units of the σ that the table gives a pair; the fit finds by what factor those are off.
_EDGES = np.linspace(0, 9, 61)
_FACTORS, _LINE_WIDTHS = np.geomspace(0.25, 2.5, 60), (1, 1.3, 1.7, 2.2, 3, 4.5)
# The least precise rows would add many neighbours and little else.
_USUAL_SHARE = 0.8
_FITTED_FACTORS = 7.0
_LEAST_EVIDENCE, _LEAST_SHARE = 80.0, 0.05


class Precision(NamedTuple):
    """`lateral_nm` is the RMS error along one axis; `factor` is that over the table's own uncertainty."""

    lateral_nm: float
    factor: float
    distance: Array
    pairs: Array
    fitted: Array


def precision(rows: pd.DataFrame) -> Job[Precision]:
    if len(rows) > _MOST_ROWS:
        rows = rows[rows[t.FRAME] <= np.partition(rows[t.FRAME].to_numpy(), _MOST_ROWS)[_MOST_ROWS]]
    burst = bursts_of(len(rows), *(yield from links(rows)))
    # An astigmatic spot's precision along x and along y can differ threefold.
    sigma = np.column_stack([sigmas_nm(rows, name) for name in (t.UNCERTAINTY_X, t.UNCERTAINTY_Y, t.UNCERTAINTY_Z)])
    shuffled = np.random.default_rng(0).permutation(len(rows))
    one = shuffled[np.unique(burst[shuffled], return_index=True)[1]]
    xyz = rows.reindex(columns=[t.X, t.Y, t.Z], fill_value=0).to_numpy(float)
    pairs = yield from _distances(xyz[one], rows[t.FRAME].to_numpy()[one], sigma[one])

    d = (_EDGES[1:] + _EDGES[:-1]) / 2
    factor, parts, evidence = _fit(d, pairs)
    # Further out, filaments bend and end. If σ is overstated, that would decide the fit.
    for _ in range(2):
        near_enough = d < _FITTED_FACTORS * factor
        d, pairs = d[near_enough], pairs[near_enough]
        factor, parts, _evidence = _fit(d, pairs)
    near = parts[d < 2 * factor].sum(0)
    if evidence < _LEAST_EVIDENCE or near[0] < _LEAST_SHARE * near.sum():
        raise InputError(f"Too few molecules blink again within {_MOST_FRAMES_APART} frames to measure the precision.")
    return Precision(float(factor * np.sqrt(np.mean(sigma[:, :2] ** 2))), float(factor), d, pairs, parts.sum(1))


def _fit(d: Array, pairs: Array) -> tuple[float, Array, float]:
    """The factor, the three parts of the fitted histogram, and how much worse it fits without the first."""
    weight = (pairs + 1) ** -0.5
    fits, without = [], []
    for factor, wider in itertools.product(_FACTORS, _LINE_WIDTHS):
        # The molecule itself; its neighbours on a filament; those that lie anywhere.
        shapes = np.column_stack([d * np.exp(-0.5 * (d / factor) ** 2), d * i0e((d / factor / wider / 2) ** 2), d])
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
