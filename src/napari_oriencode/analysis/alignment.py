"""The shifts that bring each stretch of time onto all the others, whether or not the bursts can support them.

Cross-correlation finds the lateral shifts roughly. They and z are then refined on pairs of nearby bursts. Where the
shifts jump, the bursts on either side tell in which frame.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from napari_oriencode.analysis.cross_correlation import Correlator, rough_shifts
from napari_oriencode.analysis.linking import Array, Indices
from napari_oriencode.analysis.pairs import Pairs, best_shifts, find_pairs, likeness
from napari_oriencode.analysis.trace import LEAST_SEGMENTS, interpolated, smoothed
from napari_oriencode.progress import Job, Progress

# The kernel's σ along x, y and z, from the first round of refinement to the last.
WIDE_NM, MEDIUM_NM, NARROW_NM = np.array([[50.0, 50.0, 300.0], [35.0, 35.0, 120.0], [28.0, 28.0, 70.0]])
# A step between segments is a jump if it is this many of the kernel's σ, and this many times the steps' scatter.
_JUMP_SIGMAS = 2.0
_JUMP_SCATTERS = 6.0
_MOST_JUMPS = 20
_MOST_ROUGH_SEGMENTS = 40
# Segments on either side of a jump against which its frame is found, and a burst's neighbours that count there.
_SEGMENTS_AROUND_JUMP = 30
_NEIGHBOURS = 8
# A segment is astray if it lies on the others less than this share as well as is usual.
_ASTRAY = 0.5
# The best of all places that cross-correlation tries is nearly this many σ above chance, even for noise.
_BEYOND_CHANCE = 6.0


class Bursts(NamedTuple):
    """In order of their mean frame, `time`. `z_range_nm` is given if the sample fills it, and so may be cut by it."""

    time: Array
    xyz: Array
    z_range_nm: Array | None

    def only(self, chosen: NDArray[np.bool_]) -> "Bursts":
        return Bursts(self.time[chosen], self.xyz[chosen], self.z_range_nm)


class Path(NamedTuple):
    """`shifts` (frames, axes) in nm, for each of the `frames`. `jumps` are the times at which they leap."""

    frames: Array
    shifts: Array
    jumps: Sequence[float] = ()

    def at(self, time: Array) -> Array:
        """A burst's mean frame may be a fraction, but a jump has none."""
        return self.shifts[np.round(time - self.frames[0]).astype(np.intp)]


def segments(time: Array, count: int, jumps: Sequence[float] = ()) -> Indices:
    """About `count` stretches with equally many bursts, cut also at jumps and long pauses. No frame is divided."""
    longest_pause = np.ptp(np.quantile(time, [0.01, 0.99])) / count
    pauses = np.flatnonzero(np.diff(time) > max(longest_pause, 1)) + 1
    cuts = np.unique(np.r_[0, pauses, np.searchsorted(time, jumps), len(time)])
    starts = [
        np.linspace(start, stop, max(round((stop - start) * count / len(time)), 1), endpoint=False)
        for start, stop in itertools.pairwise(cuts)
    ]
    edges = np.unique(time[np.concatenate(starts).astype(np.intp)])
    return np.searchsorted(edges, time, side="right") - 1


def roughly(bursts: Bursts, frames: Array, count: int, free: NDArray[np.bool_], progress: Progress) -> Job[Path]:
    """Along the `free` lateral axes, for a table that is to be refined in `count` segments."""
    segment = segments(bursts.time, min(max(count // 3, LEAST_SEGMENTS), _MOST_ROUGH_SEGMENTS))
    shifts = np.zeros((segment.max() + 1, len(free)))
    if free[:2].any():
        shifts[:, :2] = yield from rough_shifts(bursts.xyz[:, :2] * free[:2], segment, progress)
    return _through_known(bursts, segment, shifts, frames, WIDE_NM)


def pairs_on(bursts: Bursts, path: Path, segment: Indices, kernel_nm: Array, most: int) -> Pairs:
    """The pairs that are near each other once the `path` is taken off."""
    shifts = path.at(bursts.time)
    z_limits = None
    # The wide kernel would leave nothing of the range.
    if bursts.z_range_nm is not None and kernel_nm[2] < WIDE_NM[2]:
        z_limits = (bursts.z_range_nm[:, None] - shifts[:, 2]) / kernel_nm[2]
    return find_pairs((bursts.xyz - shifts) / kernel_nm[: shifts.shape[1]], segment, most, z_limits)


def refined(
    bursts: Bursts, path: Path, count: int, free: NDArray[np.bool_], kernel_nm: Array, most: int, progress: Progress
) -> Job[Path]:
    """The `path` after one round on at most about `most` pairs, in `count` segments."""
    yield progress
    segment = segments(bursts.time, count, path.jumps)
    remaining = yield from best_shifts(pairs_on(bursts, path, segment, kernel_nm, most), free, progress)
    shifts = _means(segment, path.at(bursts.time)) + remaining * kernel_nm[: len(free)]
    return _through(bursts, segment, shifts, path.frames, np.minimum(kernel_nm, MEDIUM_NM), smoothed)


def rescued(
    bursts: Bursts, path: Path, count: int, free: NDArray[np.bool_], most: int, progress: Progress
) -> Job[Path]:
    """Segments that do not lie on the others are looked for all over the field, or else put between their neighbours.

    Such are the frames beyond a short-lived jump, those that a chance peak has led astray, and those of mere noise.
    """
    segment = segments(bursts.time, count, path.jumps)
    sizes = np.bincount(segment)

    def support(placed: Bursts) -> tuple[Array, Array]:
        """For each segment, a burst's excess of close pairs, and its noise."""
        excess, variance = likeness(pairs_on(placed, path, segment, NARROW_NM, most))
        return excess.sum(1) / sizes, np.sqrt(variance.sum(1)) / sizes

    yield progress
    excess, noise = support(bursts)
    enough = _ASTRAY * np.median(excess)
    astray = excess + noise < enough
    if not astray.any() or enough < np.median(noise):
        return path
    xyz = bursts.xyz - path.at(bursts.time)
    others = xyz[~astray[segment]]
    correlator = Correlator(xyz[:, :2])
    correlator.add(others[:, :2])
    height = np.median(others[:, 2:], axis=0)
    moves = np.zeros((len(sizes), len(free)))
    for index in np.flatnonzero(astray):
        yield progress
        own = xyz[segment == index]
        moves[index] = np.r_[correlator.peak(own[:, :2])[0], np.median(own[:, 2:], axis=0) - height] * free
    excess, noise = support(bursts._replace(xyz=bursts.xyz - moves[segment]))
    shifts = _means(segment, path.at(bursts.time)) + moves
    shifts[astray & (excess < np.maximum(_ASTRAY * enough, _BEYOND_CHANCE * noise))] = np.nan
    return _through_known(bursts, segment, shifts, path.frames, MEDIUM_NM)


def _means(segment: Indices, values: Array) -> Array:
    """(segments, axes) of `values` (bursts, axes)."""
    return np.column_stack([np.bincount(segment, along) / np.bincount(segment) for along in values.T])


def _through_known(bursts: Bursts, segment: Indices, shifts: Array, frames: Array, kernel_nm: Array) -> Path:
    """Straight from one segment's shift to the next, passing over those that are NaN."""
    known = np.isfinite(shifts[:, 0])
    times = _means(segment, bursts.time[:, None])[:, 0]
    shifts = interpolated(times[known], shifts[known], times)
    return _through(
        bursts, segment, shifts, frames, kernel_nm, lambda times, shifts, _, at: interpolated(times, shifts, at)
    )


def _through(
    bursts: Bursts,
    segment: Indices,
    shifts: Array,
    frames: Array,
    kernel_nm: Array,
    curve: Callable[[Array, Array, Array, Array], Array],
) -> Path:
    """A `curve` through the segments' `shifts`, broken where they jump."""
    sizes = np.bincount(segment).astype(float)
    times = np.bincount(segment, bursts.time) / sizes
    scale = kernel_nm[: shifts.shape[1]]
    befores = _before_jumps(times, shifts / scale)
    jumps = sorted(_time_of_jump(bursts.time, bursts.xyz / scale, segment, shifts / scale, at) for at in befores)
    pieces = np.split(np.arange(len(times)), befores + 1)
    spans = np.split(frames, np.searchsorted(frames, jumps))
    parts = [curve(times[own], shifts[own], sizes[own], span) for own, span in zip(pieces, spans, strict=True)]
    return Path(frames, np.vstack(parts), jumps)


def _before_jumps(times: Array, shifts: Array) -> Indices:
    """The segments after which the `shifts`, in σ, change by far more than their pace around there explains."""
    if len(times) < 2:
        return np.zeros(0, np.intp)
    steps = np.diff(shifts, axis=0)
    spans = np.diff(times)[:, None]
    sudden = abs(steps - spans * ndimage.median_filter(steps / spans, (5, 1), mode="mirror"))
    size = (sudden / np.maximum(_JUMP_SCATTERS * np.median(sudden, axis=0), _JUMP_SIGMAS)).max(1)
    largest = np.argsort(-size)[:_MOST_JUMPS]
    return np.sort(largest[size[largest] > 1])


def _time_of_jump(time: Array, points: Array, segment: Indices, shifts: Array, before: int) -> float:
    """Up to it, the bursts of two segments lie on the others' with the first one's shift; then with the second's."""
    distance = abs(segment - before - 0.5)
    own = distance < 1
    around = ~own & (distance < _SEGMENTS_AROUND_JUMP)
    tree = KDTree(points[around] - shifts[segment[around]])
    fits = []
    for shift in shifts[before : before + 2]:
        apart = tree.query(points[own] - shift, _NEIGHBOURS, distance_upper_bound=3)[0]
        fits.append(np.log(0.1 + np.exp(-0.5 * apart**2).sum(1)))
    moments, moment = np.unique(np.round(time[own]), return_inverse=True)
    return float(moments[np.bincount(moment, fits[0] - fits[1]).cumsum().argmax()] + 0.5)
