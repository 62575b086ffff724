"""Pairs of nearby bursts from different stretches of time, and what they tell of the shifts between those."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from napari_oriencode.analysis.linking import Array, Indices
from napari_oriencode.progress import Job, Progress

# In units of the kernel's σ.
_REACH = 3.0
_ITERATIONS = 10
_TRIAL_BURSTS = 30_000
# No one spot, such as a hot pixel's, holds more than this share of the pairs' weight.
_MOST_SPOT_SHARE = 0.02
# The plain step of mean shift falls short, most of all along filaments; twice that would overshoot on points.
_LEAST_GAIN = 1.8
_MOST_GAIN = 8.0


class Pairs(NamedTuple):
    """`apart` is (axes, pairs), in units of the kernel's σ. `cell` indexes a flat square matrix of the `segments`."""

    apart: NDArray[np.float32]
    weight: NDArray[np.float32]
    cell: Indices
    segments: int

    def between_segments(self, values: NDArray[np.floating]) -> Array:
        """(segments, segments): the sum of the pairs' `values`, by the segment of the first burst and of the second."""
        return np.bincount(self.cell, values, self.segments**2).reshape(self.segments, self.segments).astype(float)


def find_pairs(points: Array, segment: Indices, most: int, z_limits: Array | None) -> Pairs:
    """At most about `most` pairs of `points` (n, axes), which are in units of the kernel's σ.

    `z_limits` (2, n) are the ends of the z range when each burst shone. Those move with the focus and not with the
    sample, so no pair is taken whose middle is near enough to one to feel it.
    """
    rng = np.random.default_rng(0)
    trial = rng.permutation(len(points))[:_TRIAL_BURSTS]
    tree = KDTree(points[trial])
    expected = (tree.count_neighbors(tree, _REACH) - len(trial)) / 2 * (len(points) / len(trial)) ** 2
    used = np.flatnonzero(rng.uniform(size=len(points)) < (most / max(expected, 1)) ** 0.5)
    a, b = used[KDTree(points[used], balanced_tree=False).query_pairs(_REACH, output_type="ndarray").T]

    neighbours = np.bincount(np.r_[a, b], minlength=len(points))
    share = np.minimum(np.sqrt(2 * _MOST_SPOT_SHARE * len(a)) / neighbours.clip(1), 1).astype(np.float32)
    kept = segment[a] != segment[b]
    if z_limits is not None:
        middle = (points[a, 2] + points[b, 2]) / 2
        for end in a, b:
            kept &= (middle > z_limits[0, end] + _REACH / 2) & (middle < z_limits[1, end] - _REACH / 2)
    a = a[kept]
    b = b[kept]
    count = int(segment.max()) + 1
    apart = np.array([values[a] - values[b] for values in points.T], np.float32)
    return Pairs(apart, share[a] * share[b], segment[a] * count + segment[b], count)


def best_shifts(pairs: Pairs, free: NDArray[np.bool_], progress: Progress) -> Job[Array]:
    """(segments, axes): the shifts along the `free` axes that make the sum of a Gaussian of the distances greatest."""
    shifts = np.zeros((pairs.segments, len(free)))
    # Pairs that lie anywhere slow the steps down by as much as they blunt the peak.
    gain = np.clip(0.5 / np.diag(sharpness(pairs)[0]).clip(1e-3), _LEAST_GAIN, _MOST_GAIN) * free
    for _ in range(_ITERATIONS):
        yield progress
        between = (shifts.T[:, :, None] - shifts.T[:, None]).reshape(len(free), -1).astype(np.float32)
        left = pairs.apart - between.take(pairs.cell, axis=1)
        weight = pairs.weight * np.exp(-0.5 * np.square(left).sum(0))
        ties = pairs.between_segments(weight)
        ties = ties + ties.T
        pulls = [pairs.between_segments(weight * along) for along in left]
        laplacian = np.diag(ties.sum(1) + 1e-3 * ties.mean() + 1e-9) - ties
        step = gain * np.linalg.solve(laplacian, np.column_stack([pull.sum(1) - pull.sum(0) for pull in pulls]))
        shifts += step.clip(-1, 1)
    return shifts


def sharpness(pairs: Pairs) -> tuple[Array, float]:
    """(axes, axes): how fast the pairs thin out with distance in each direction, and the noise of those figures.

    It is 1 on points, and 0 in a direction along which the bursts lie evenly: the curvature of a kernel that, unlike
    a Gaussian, ends at the pairs' reach.
    """
    level, bend = _kernel(pairs)
    total = max(float(level.sum(dtype=float)), 1e-9)
    matrix = (level.sum(dtype=float) * np.eye(len(pairs.apart)) - (pairs.apart * bend) @ pairs.apart.T) / total
    return matrix, float(np.linalg.norm(level - bend * pairs.apart[0] ** 2) / total)


def likeness(pairs: Pairs) -> tuple[Array, Array]:
    """(segments, segments): how many more close pairs two segments have than an even spread gives, and its variance."""
    level, bend = _kernel(pairs)
    excess = level - bend * np.square(pairs.apart).mean(0)
    sums = pairs.between_segments(excess)
    variances = pairs.between_segments(excess**2)
    return sums + sums.T, variances + variances.T


def _kernel(pairs: Pairs) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The two terms of the second derivative of (1 - d²/reach²)⁴, for each pair."""
    inside = (1 - np.square(pairs.apart).sum(0) / _REACH**2).clip(0)
    squared = pairs.weight * inside**2
    return squared * inside, squared * (6 / _REACH**2)
