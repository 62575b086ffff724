"""Drift from the sample's own structure, along those axes on which the structure gives evidence of it.

Two independent halves of the bursts are aligned, each alone. An axis is fixed if each half is sharp along it under the
other's trace, and if the two traces agree. Only then are all bursts aligned together.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from napari_oriencode import table as t
from napari_oriencode.analysis import alignment
from napari_oriencode.analysis.alignment import MEDIUM_NM, NARROW_NM, WIDE_NM, Bursts, Path
from napari_oriencode.analysis.linking import Array, bursts_of, links, means, sigmas_nm
from napari_oriencode.analysis.pairs import likeness, sharpness
from napari_oriencode.analysis.trace import LEAST_SEGMENTS, Drift, as_trace, frames_of, named
from napari_oriencode.errors import InputError
from napari_oriencode.progress import Job, Progress

STAGE = "Measuring drift"
_LEAST_BURSTS = 1500
_BURSTS_PER_SEGMENT = 350
_MOST_SEGMENTS = 300
# Where the halves disagree, segments this many times as long are tried.
_LONGER = 4
_MOST_PAIRS = 1_500_000
_MOST_PAIRS_IN_HALF = 400_000
# The edges of the field, and the fading of molecules away from focus, alone make x, y and z nearly this sharp.
_LEAST_SHARPNESS = np.array([0.012, 0.012, 0.08])
_SIGNIFICANT = 4.0
# An axis is lost with a direction that the structure leaves open, if that has this much of it.
_MOST_LEAN = 0.1
# The RMS error in x, y and z that a trace may have; three times as much if that is a small share of the drift.
_GOOD_ERROR_NM = np.array([10.0, 10.0, 25.0])
_SMALL_SHARE = 0.2
# A drift under this many times its own error is taken for none.
_LEAST_DRIFT_ERRORS = 2.0
# A sample that is thicker than this at any one time may be cut off by the z range.
_THICK_NM = 600.0
# What the frames before and after any moment must have in common, as a share of what each have among themselves.
_LEAST_LIKENESS = 0.3
# Where the trace moves by this many of the kernel's σ within a segment, that very segment must lie on the others.
_FAST_SIGMAS = 4.0
_LEAST_LIKENESS_IF_FAST = 0.65
_TOO_LITTLE = "Use fiducials, or leave the drift uncorrected."


class _Evidence(NamedTuple):
    """One half's `path` in so many `segments`, and for each axis what the two halves say of it."""

    path: Path
    segments: int
    sharp: NDArray[np.bool_]
    fixed: NDArray[np.bool_]
    error_nm: Array


def drift_from_structure(rows: pd.DataFrame) -> Job[Drift]:
    """Of a table of one channel."""
    frames = frames_of(rows)
    axes = t.axes(rows)
    bursts = yield from _bursts(rows)
    count = int(np.clip(len(bursts.time) // _BURSTS_PER_SEGMENT, LEAST_SEGMENTS, _MOST_SEGMENTS))
    if len(bursts.time) < _LEAST_BURSTS or alignment.segments(bursts.time, count).max() + 1 < LEAST_SEGMENTS:
        raise InputError(
            f"The table has {len(bursts.time):,} bursts in {len(frames):,} frames, too few to measure drift on: it "
            f"takes {_LEAST_BURSTS:,}, in {LEAST_SEGMENTS} frames or more. {_TOO_LITTLE}"
        )
    evidence = yield from _best_evidence(bursts, frames.astype(float), count)
    if not evidence.fixed.any():
        raise InputError(
            "The localizations show too little structure to measure drift on: two halves of them do not give the same "
            f"trace. {_TOO_LITTLE}"
        )
    path = evidence.path._replace(shifts=evidence.path.shifts * evidence.fixed)
    path = yield from alignment.rescued(bursts, path, count, evidence.fixed, _MOST_PAIRS, Progress(STAGE, 0.6))
    for done in 0.7, 0.8:
        progress = Progress(STAGE, done)
        path = yield from alignment.refined(
            bursts, path, evidence.segments, evidence.fixed, NARROW_NM, _MOST_PAIRS, progress
        )
    yield Progress(STAGE, 0.95)
    _check_unbroken(bursts, path, evidence.segments)

    moving = path.at(bursts.time).std(0) > _LEAST_DRIFT_ERRORS * evidence.error_nm
    trace = as_trace(frames, path.shifts * (moving & evidence.fixed), axes)
    unfixed = tuple(axis for axis, fixed in zip(axes, evidence.fixed, strict=True) if not fixed)
    warning = f"The sample's structure does not fix {named(unfixed)}, so it shows no drift there. Fiducials would."
    return Drift(trace, "the sample's structure", unfixed=unfixed, warnings=(warning,) if unfixed else ())


def _bursts(rows: pd.DataFrame) -> Job[Bursts]:
    # A burst that is left in pieces would be in both halves.
    burst = bursts_of(len(rows), *(yield from links(rows, gap_frames=1)))
    weights = sigmas_nm(rows, t.UNCERTAINTY_XY) ** -2
    # Rounding keeps the bursts of one frame at exactly one time.
    time = means(burst, rows[t.FRAME].to_numpy(), weights).round(3)
    order = np.argsort(time, kind="stable")
    xyz = np.column_stack([means(burst, rows[axis].to_numpy(), weights)[order] for axis in t.axes(rows)])
    z_range_nm = None
    if t.Z in rows:
        stretches = np.array_split(xyz[:, 2], min(len(xyz), LEAST_SEGMENTS))
        if np.median([np.ptp(np.quantile(z, [0.05, 0.95])) for z in stretches]) > _THICK_NM:
            z_range_nm = np.quantile(xyz[:, 2], [0.005, 0.995])
    return Bursts(time[order], xyz, z_range_nm)


def _best_evidence(bursts: Bursts, frames: Array, count: int) -> Job[_Evidence]:
    """With the shortest segments that fix as many axes as any do."""
    every = np.ones(bursts.xyz.shape[1], bool)
    tried = []
    while True:
        evidence = yield from _evidence(bursts, frames, count, every)
        if evidence.sharp.any() and not evidence.sharp[:2].all():
            # Shifts that wander along an open direction would spoil the others.
            evidence = yield from _evidence(bursts, frames, count, evidence.sharp)
        tried.append(evidence)
        settled = evidence.fixed[:2].any() and (evidence.fixed == evidence.sharp).all()
        if settled or count == LEAST_SEGMENTS:
            return max(tried, key=lambda each: int(each.fixed.sum()))
        count = max(count // _LONGER, LEAST_SEGMENTS)


def _evidence(bursts: Bursts, frames: Array, count: int, free: NDArray[np.bool_]) -> Job[_Evidence]:
    first = np.random.default_rng(0).uniform(size=len(bursts.time)) < 0.5
    halves = bursts.only(first), bursts.only(~first)
    paths = []
    for index, half in enumerate(halves):
        progress = Progress(STAGE, 0.3 * index)
        path = yield from alignment.roughly(half, frames, count, free, progress)
        for kernel_nm in WIDE_NM, MEDIUM_NM, NARROW_NM:
            if kernel_nm is NARROW_NM:
                path = yield from alignment.rescued(half, path, count, free, _MOST_PAIRS_IN_HALF, progress)
            path = yield from alignment.refined(half, path, count, free, kernel_nm, _MOST_PAIRS_IN_HALF, progress)
        paths.append(path)
    sharp = free & _sharp_axes(halves, paths, count)

    one, other = (path.at(bursts.time) for path in paths)
    apart = abs(one - other - np.median(one - other, axis=0))
    # A quantile forgives the few frames by which a jump may differ. All bursts together err by half the difference.
    most_nm = np.quantile(apart, 0.98, axis=0)
    error_nm = np.maximum(most_nm / 2.33, np.sqrt(np.square(np.minimum(apart, most_nm)).mean(0))) / 2
    good_nm = _GOOD_ERROR_NM[: len(free)]
    allowed_nm = np.clip(_SMALL_SHARE * np.minimum(one.std(0), other.std(0)), good_nm, 3 * good_nm)
    return _Evidence(paths[0], count, sharp, sharp & (error_nm < allowed_nm), error_nm)


def _sharp_axes(halves: tuple[Bursts, Bursts], paths: list[Path], count: int) -> NDArray[np.bool_]:
    """Each half is judged under the other's path, which cannot have been fitted to its chance pairs."""
    matrices = []
    noises = []
    for half, path in zip(halves, paths[::-1], strict=True):
        segment = alignment.segments(half.time, count)
        matrix, noise = sharpness(alignment.pairs_on(half, path, segment, NARROW_NM, _MOST_PAIRS_IN_HALF))
        matrices.append(matrix)
        noises.append(noise)
    axes = len(matrices[0])
    least = _LEAST_SHARPNESS[:axes] + _SIGNIFICANT * np.linalg.norm(noises) / 2
    surplus, directions = np.linalg.eigh(np.mean(matrices, axis=0) - np.diag(least))
    open_nm = directions[:, surplus <= 0] * NARROW_NM[:axes, None]
    return np.asarray(np.linalg.norm(open_nm / np.linalg.norm(open_nm, axis=0), axis=1) < _MOST_LEAN)


def _check_unbroken(bursts: Bursts, path: Path, count: int) -> None:
    """Both halves would agree in laying one structure on another, or in passing over a slide that is too fast."""
    segment = alignment.segments(bursts.time, count, path.jumps)
    excess, variance = likeness(alignment.pairs_on(bursts, path, segment, NARROW_NM, _MOST_PAIRS))
    sizes = np.bincount(segment).astype(float)
    possible = np.outer(sizes, sizes) - np.diag(sizes**2)
    starts = bursts.time[np.searchsorted(segment, np.arange(len(sizes)))]

    def alike(one: slice, other: slice) -> tuple[float, float]:
        """The least and the most that two runs of segments may have in common, for each pair of their bursts."""
        margin = _SIGNIFICANT * np.sqrt(variance[one, other].sum())
        low, high = (excess[one, other].sum() + np.array([-margin, margin])) / max(possible[one, other].sum(), 1)
        return low, high

    width = max(len(sizes) // 8, 3)
    middles = path.at(np.bincount(segment, bursts.time) / sizes)
    fast = (abs(np.diff(middles, axis=0)) > _FAST_SIGMAS * NARROW_NM[: middles.shape[1]]).any(1)
    broken = {}
    for cut in range(1, len(sizes)):
        before = slice(max(cut - width, 0), cut)
        after = slice(cut, cut + width)
        # The segment in which a break falls has something in common with either side.
        beyond = slice(cut + 1, cut + 1 + width)
        across = []
        if (within := min(alike(before, before)[0], alike(beyond, beyond)[0])) > 0:
            across.append(alike(before, beyond)[1] / within / _LEAST_LIKENESS)
        if fast[cut - 1]:
            for beside, side in (cut - 1, before), (cut, after):
                if (usual := alike(side, side)[0]) > 0:
                    across.append(alike(slice(beside, beside + 1), side)[1] / usual / _LEAST_LIKENESS_IF_FAST)
        if min(across, default=1) < 1:
            broken[round(starts[cut])] = min(across)
    if broken:
        raise InputError(
            f"The drift cannot be followed near frame {min(broken, key=broken.__getitem__):,}: there the sample jumps "
            "too far or slides too fast, or another structure appears. Correct the frames before and after it apart."
        )
