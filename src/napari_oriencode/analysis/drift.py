"""Drift from the sample's own structure: the shifts that bring each stretch of time onto all the others.

Cross-correlation finds the lateral shifts roughly. They and z are then refined on pairs of nearby bursts, by
making the sum of a Gaussian of the pairs' distances as large as it can be.
"""

import numpy as np
import pandas as pd
from scipy import fft, ndimage
from scipy.spatial import KDTree

from napari_oriencode import table as t
from napari_oriencode.analysis.linking import Array, Indices, bursts_of, links, means, sigmas_nm
from napari_oriencode.analysis.trace import LEAST_SEGMENTS, Drift, as_trace, frames_of, smoothed
from napari_oriencode.errors import InputError
from napari_oriencode.progress import Job, Progress

STAGE = "Measuring drift"
_BURSTS_PER_SEGMENT, _MOST_SEGMENTS, _MOST_ROUGH_SEGMENTS = 350, 300, 40
# A wide field is folded onto itself, which keeps the peak of a cross-correlation where it is.
_BIN_NM, _MOST_BINS, _LONGEST_JUMP_NM = 30.0, 1024, 1000.0
# The Gaussian's lateral and axial σ in each round.
_ROUNDS_NM = (50.0, 300.0), (35.0, 120.0), (28.0, 70.0), (28.0, 70.0)
_ITERATIONS, _MOST_PAIRS, _REACH = 10, 1_500_000, 3.0
# Noise alone would make the shifts of neighbouring segments differ by more than this.
_MOST_SCATTER_NM = 25.0
_TOO_LITTLE = "Use fiducials, or leave the drift uncorrected."


def drift_from_structure(rows: pd.DataFrame) -> Job[Drift]:
    frames, axes = frames_of(rows), t.axes(rows)
    burst, weights = bursts_of(len(rows), *(yield from links(rows))), sigmas_nm(rows, t.UNCERTAINTY_XY) ** -2
    time, *position = (means(burst, rows[name].to_numpy(), weights) for name in (t.FRAME, *axes))
    xyz, count = np.column_stack(position), min(len(time) // _BURSTS_PER_SEGMENT, _MOST_SEGMENTS)
    if count < LEAST_SEGMENTS or (segment := _segments(time, count)).max() + 1 < LEAST_SEGMENTS:
        raise InputError(
            f"The table has {len(time):,} bursts in {len(frames):,} frames, too few to measure drift on: it takes "
            f"{LEAST_SEGMENTS * _BURSTS_PER_SEGMENT:,}, in {LEAST_SEGMENTS} frames or more. {_TOO_LITTLE}"
        )
    sizes = np.bincount(segment).astype(float)
    times, trace = np.bincount(segment, time) / sizes, np.zeros((len(frames), len(axes)))

    def at(moments: Array) -> Array:
        return np.column_stack([np.interp(moments, frames, values) for values in trace.T])

    rough = _segments(time, min(max(count // 3, LEAST_SEGMENTS), _MOST_ROUGH_SEGMENTS))
    rough_times = np.bincount(rough, time) / np.bincount(rough)
    for axis, values in enumerate((yield from _correlate(xyz[:, :2], rough)).T):
        trace[:, axis] = np.interp(frames, rough_times, values)
    for done, (lateral_nm, axial_nm) in enumerate(_ROUNDS_NM):
        scale = np.array([lateral_nm, lateral_nm, axial_nm])[: len(axes)]
        progress = Progress(STAGE, 0.2 + 0.8 * done / len(_ROUNDS_NM))
        shifts = at(times) + scale * (yield from _refine((xyz - at(time)) / scale, segment, progress))
        trace = smoothed(times, shifts, sizes, frames.astype(float))
    # The spread of second differences of independent errors is √6 σ, and their median size 0.67 of that.
    if np.median(abs(np.diff(shifts[:, :2], 2, axis=0))) / 0.67 / 6**0.5 > _MOST_SCATTER_NM:
        raise InputError(f"The localizations show too little structure to measure drift on. {_TOO_LITTLE}")
    return Drift(as_trace(frames, trace, axes), "the sample's structure")


def _segments(time: Array, count: int) -> Indices:
    """Stretches with equally many bursts, cut also at long pauses, since the sample moves on in those."""
    ordered = np.sort(time)
    edges = ordered[len(time) * np.arange(1, count) // count]
    pauses = np.flatnonzero(np.diff(ordered) > np.ptp(time) / count) + 1
    edges[np.minimum(np.round(pauses * count / len(time)).astype(int), count - 1).clip(1) - 1] = ordered[pauses]
    return np.unique(np.searchsorted(np.sort(edges), time, side="right"), return_inverse=True)[1]


def _correlate(xy: Array, segment: Indices) -> Job[Array]:
    """Each segment's shift against all before it, looked for near that of the last."""
    side = fft.next_fast_len(int(min(np.ptp(xy, axis=0).max() / _BIN_NM + 64, _MOST_BINS)), real=True)
    pixel, lags = (xy // _BIN_NM).astype(np.int64) % side, fft.fftfreq(side, 1 / side)
    flat = np.ones((side, side // 2 + 1), np.complex64)
    band = ndimage.fourier_gaussian(flat, 1.2, side) - ndimage.fourier_gaussian(flat, 8, side)
    shifts, reference = np.zeros((segment.max() + 1, 2)), 0 * flat
    for index in range(len(shifts)):
        yield Progress(STAGE, 0.2 * index / len(shifts))
        image = np.bincount(pixel[segment == index] @ [side, 1], minlength=side**2).reshape(side, side)
        # A fiducial's or a clump's bins must not outweigh all the rest.
        spectrum = fft.rfft2(np.sqrt(image, dtype=np.float32))
        if index:
            match = fft.irfft2(spectrum * reference.conj() * band, (side, side))
            jumps = (lags - shifts[index - 1, :, None] + side / 2) % side - side / 2
            near = abs(jumps) * _BIN_NM < _LONGEST_JUMP_NM
            row, column = np.unravel_index(np.where(near[0, :, None] & near[1], match, -np.inf).argmax(), match.shape)
            shifts[index] = shifts[index - 1] + [jumps[0, row], jumps[1, column]]
        reference += ndimage.fourier_shift(spectrum, -shifts[index], side)
    return shifts * _BIN_NM


def _refine(points: Array, segment: Indices, progress: Progress) -> Job[Array]:
    """The segments' remaining shifts. `points` are in units of the Gaussian's σ."""
    rng, count = np.random.default_rng(0), segment.max() + 1
    trial = rng.permutation(len(points))[:30_000]
    tree = KDTree(points[trial])
    pairs = (tree.count_neighbors(tree, _REACH) - len(trial)) / 2 * (len(points) / len(trial)) ** 2
    used = rng.uniform(size=len(points)) < (_MOST_PAIRS / max(pairs, 1)) ** 0.5
    yield progress
    points, segment = points[used].astype(np.float32), segment[used]
    a, b = KDTree(points, balanced_tree=False).query_pairs(_REACH, output_type="ndarray").T
    a, b = a[differ := segment[a] != segment[b]], b[differ]
    apart, cell, shifts = (
        (points[a] - points[b]).T.copy(),
        segment[a] * count + segment[b],
        np.zeros((count, points.shape[1])),
    )
    for _ in range(_ITERATIONS):
        yield progress
        between = (shifts.T[:, :, None] - shifts.T[:, None]).reshape(len(apart), -1).astype(np.float32)
        left = apart - between[:, cell]
        weight = np.exp(-0.5 * np.square(left).sum(0))
        ties, *pulls = (np.bincount(cell, w, count**2).reshape(count, count) for w in (weight, *(weight * left)))
        ties = ties + ties.T
        laplacian = np.diag(ties.sum(1) + 1e-3 * ties.mean() + 1e-9) - ties
        # The plain step of mean shift falls short, most of all along filaments; twice that would overshoot.
        shifts += 1.8 * np.linalg.solve(laplacian, np.column_stack([pull.sum(1) - pull.sum(0) for pull in pulls]))
    return shifts
