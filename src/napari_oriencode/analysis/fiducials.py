"""Drift from fiducials: spots that are there in most frames, and that move as one."""

from contextlib import suppress

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from napari_oriencode import table as t
from napari_oriencode.analysis.consensus import Tracks, choose
from napari_oriencode.analysis.drift import drift_from_structure
from napari_oriencode.analysis.linking import (
    CORRELATED_FRAMES,
    Array,
    Indices,
    bursts_of,
    channels,
    frame_stride,
    links,
    means,
    sigmas_nm,
)
from napari_oriencode.analysis.trace import LEAST_SEGMENTS, Drift, as_trace, frames_of, shifts_at, smoothed
from napari_oriencode.errors import InputError
from napari_oriencode.progress import Job, Progress

_GAP_FRAMES, _LEAST_PIECE_FRAMES, _LEAST_PRESENT = 2, 20, 0.5
# Pieces of one fiducial's track join across this distance.
_JOIN_NM = 250.0
# A track whose pieces often begin this far from where the last one ended is a chain of molecules' long blinks.
_HOP_NM = 50.0
_MOST_HOPS = 2
_MOST_HOP_SHARE = 0.25
_LEAST_SIGMA_NM = {t.UNCERTAINTY_XY: 15.0, t.UNCERTAINTY_Z: 40.0}
_MOST_SEGMENTS = 1000
# The trace bridges at most this share of the frames with no fiducial in them.
_LONGEST_ABSENCE = 0.1
# A spot has taken a fiducial's place if it is there in this share of the frames from which that is absent.
_STANDING_IN = 0.8
_SAME_PATTERN_NM = 40.0
# A step from one frame to the next of this size, in x, y or z, is a jump if it lasts.
_JUMP_NM = np.array([25.0, 25.0, 70.0])


def fiducial_rows(rows: pd.DataFrame) -> Job[NDArray[np.bool_]]:
    """Which rows are a fiducial's, in any channel."""
    marked = np.zeros(len(rows), bool)
    for _, own in channels(rows):
        marked[own] = (yield from _find(rows.iloc[own]))[0] >= 0
    return marked


def _find(rows: pd.DataFrame) -> Job[tuple[Indices, Indices]]:
    """For each row of one channel, the number of its fiducial and that of any lasting spot; -1 for none."""
    # A bright bead's σ is smaller than its shaking.
    lenient = rows.assign(**{name: np.maximum(sigmas_nm(rows, name), least) for name, least in _LEAST_SIGMA_NM.items()})
    piece = bursts_of(len(rows), *(yield from links(lenient, _GAP_FRAMES)))
    long = np.flatnonzero(np.bincount(piece)[piece] >= _LEAST_PIECE_FRAMES)
    spots = (
        rows[[t.FRAME, t.X, t.Y]].iloc[long].assign(piece=piece[long]).sort_values(t.FRAME).groupby("piece", sort=False)
    )
    ends, track_of = np.zeros((0, 2)), np.full(piece.max() + 1, -1)
    joins_nm = np.zeros(len(track_of))
    for number, first, last in zip(
        spots.size().index, *(end[[t.X, t.Y]].to_numpy() for end in (spots.first(), spots.last())), strict=True
    ):
        yield Progress("Finding fiducials")
        apart = np.hypot(*(ends - first).T)
        if not len(ends) or apart.min() > _JOIN_NM:
            ends, apart = np.vstack([ends, last]), np.append(apart, 0)
        track_of[number] = apart.argmin()
        joins_nm[number] = apart.min()
        ends[track_of[number]] = last
    track = track_of[piece]
    present = rows[t.FRAME].iloc[long].groupby(track[long]).nunique()
    hops = pd.Series(joins_nm > _HOP_NM)[track_of >= 0].groupby(track_of[track_of >= 0])
    steady = hops.sum() <= np.maximum(_MOST_HOPS, _MOST_HOP_SHARE * hops.size())
    chosen = present.index[steady & (present >= _LEAST_PRESENT * rows[t.FRAME].nunique())]
    return pd.Index(chosen).get_indexer(pd.Index(track)), track


def drift_from_fiducials(rows: pd.DataFrame) -> Job[Drift]:
    """Of a table of one channel."""
    frames = frames_of(rows)
    axes = t.axes(rows)
    number, lasting = yield from _find(rows)
    marked = number >= 0
    if not marked.any():
        raise InputError("No spot is there in half of the frames, so there is no fiducial. Use the sample's structure.")
    frame = rows[t.FRAME].to_numpy(np.int64)
    # Cross-validation would take errors that neighbouring segments share for drift.
    shortest = max(min(2 * CORRELATED_FRAMES * frame_stride(rows), len(frames) // (2 * LEAST_SEGMENTS)), 1)
    segment = frame // max(len(frames) // _MOST_SEGMENTS, shortest)
    if len(np.unique(segment[marked])) < LEAST_SEGMENTS:
        raise InputError("The fiducials are there in too few frames to measure drift on.")
    tracks = Tracks.of(number[marked], frame[marked], segment[marked], rows.loc[marked, axes].to_numpy(float))

    def structure() -> Job[Array]:
        """The drift that the other rows show at the tracks' times; NaN along an axis that they do not fix."""
        shown = np.full((len(tracks.times), len(axes)), np.nan)
        with suppress(InputError):
            drift = yield from drift_from_structure(rows[~marked])
            for index, axis in enumerate(axes):
                if axis not in drift.unfixed:
                    shown[:, index] = shifts_at(drift.trace, tracks.times, axis)
        return shown

    trusted = yield from choose(tracks, structure)
    used = np.isin(number, trusted)
    _check_present(frame, rows[[t.X, t.Y]].to_numpy(float), used, lasting)
    weights = sigmas_nm(rows[used], t.UNCERTAINTY_XY) ** -2
    fiducial = np.searchsorted(trusted, number[used])
    # A bead that shakes counts for less, whatever its σ says.
    weights *= (tracks.scatter_nm[trusted, :2].mean(1) ** -2 / means(fiducial, weights, np.ones(len(weights))))[
        fiducial
    ]
    shifts = _trace(frame[used], segment[used], fiducial, rows.loc[used, axes].to_numpy(float), weights, frames)

    places = [f"({x:.0f}, {y:.0f})" for x, y in np.delete(tracks.places_nm, trusted, axis=0)[:, :2]]
    warning = f"Left out, as loose or fixed to the camera: the spot{'s' * (len(places) > 1)} at {', '.join(places)} nm."
    source = f"{len(trusted)} fiducial{'s' * (len(trusted) > 1)}"
    return Drift(as_trace(frames, shifts, axes), source, marked, warnings=(warning,) if places else ())


def _check_present(frame: Indices, xy: Array, used: NDArray[np.bool_], lasting: Indices) -> None:
    """After a long jump the fiducials seem to be gone, and new spots to have come."""
    every = np.unique(frame)
    absences, _ = ndimage.label(~np.isin(every, frame[used]))
    for (span,) in ndimage.find_objects(absences):
        absent = every[span]
        if len(absent) >= _LEAST_PIECE_FRAMES:
            inside = (frame >= absent[0]) & (frame <= absent[-1])
            spots = np.bincount(lasting[inside & (lasting >= 0)], minlength=lasting.max() + 1)
            elsewhere = np.bincount(lasting[~inside & (lasting >= 0)], minlength=len(spots))
            replaced = ((spots >= _STANDING_IN * len(absent)) & (elsewhere < _LEAST_PIECE_FRAMES)).any()
            lost = replaced or len(absent) > _LONGEST_ABSENCE * len(every)
        elif len(absent) > _GAP_FRAMES:
            beside = every[span.start - 1 if span.start else span.stop]
            pattern = xy[used & (frame == beside)]
            lost = all(_shows_moved(pattern, xy[frame == each]) for each in absent)
        else:
            lost = False
        if lost:
            raise InputError(
                f"The fiducials are lost in frames {absent[0]:,} to {absent[-1]:,}: they fade, or the sample jumps by "
                f"more than {_JOIN_NM:.0f} nm. Use the sample's structure, or leave those frames out."
            )


def _shows_moved(pattern: Array, xy: Array) -> bool:
    """Whether a frame's rows hold the `pattern` of several fiducials, far from its place."""
    shifts = xy - pattern[0]
    apart, _ = KDTree(xy).query(pattern[1:] + shifts[:, None])
    return len(pattern) > 1 and bool(((apart < _SAME_PATTERN_NM).all(1) & (np.hypot(*shifts.T) > _JOIN_NM)).any())


def _trace(frame: Indices, segment: Indices, fiducial: Indices, xyz: Array, weights: Array, frames: Indices) -> Array:
    """(frames, axes): least squares for each segment's shift and each fiducial's place, then smoothed between jumps."""
    segment = np.unique(segment, return_inverse=True)[1]
    seen, moment = np.unique(frame, return_inverse=True)
    shared = np.zeros((segment.max() + 1, fiducial.max() + 1))
    np.add.at(shared, (segment, fiducial), weights)
    normal = np.diag(shared.sum(0)) - shared.T @ (shared / shared.sum(1, keepdims=True))
    shifts = []
    jumped = []
    for values, least_nm in zip(xyz.T, _JUMP_NM, strict=False):
        pull = np.bincount(fiducial, weights * (values - means(segment, values, weights)[segment]))
        moved = values - np.linalg.solve(normal + shared.mean(), pull)[fiducial]
        # A median keeps a jump sharp, and passes over a molecule that blinks beside the fiducial.
        steps = np.diff(ndimage.median_filter(means(moment, moved, weights), 2 * CORRELATED_FRAMES + 1, mode="mirror"))
        so_far = np.r_[0, np.cumsum(steps * (abs(steps) > least_nm))]
        shifts.append(means(segment, moved - so_far[moment], weights))
        jumped.append(np.interp(frames, seen, so_far))
    smooth = smoothed(means(segment, frame, weights), np.column_stack(shifts), shared.sum(1), frames.astype(float))
    return smooth + np.column_stack(jumped)
