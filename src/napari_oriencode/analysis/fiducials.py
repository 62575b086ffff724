"""Drift from fiducials: spots that are there in most frames."""

import numpy as np
import pandas as pd

from napari_oriencode import table as t
from napari_oriencode.analysis.frc import CORRELATED_FRAMES
from napari_oriencode.analysis.linking import Indices, bursts_of, links, means, sigmas_nm
from napari_oriencode.analysis.trace import LEAST_SEGMENTS, Drift, as_trace, frames_of, smoothed
from napari_oriencode.errors import InputError
from napari_oriencode.progress import Job, Progress

_GAP_FRAMES, _LEAST_PIECE_FRAMES, _LEAST_PRESENT = 2, 20, 0.5
# Pieces of one fiducial's track join across this distance.
_JOIN_NM = 250.0
_LEAST_SIGMA_NM = {t.UNCERTAINTY_XY: 15.0, t.UNCERTAINTY_Z: 40.0}
_MOST_SEGMENTS = 1000


def find_fiducials(rows: pd.DataFrame) -> Job[Indices]:
    """For each row, its fiducial's number, or -1."""
    # A bright bead's σ is smaller than its shaking.
    lenient = rows.assign(**{name: np.maximum(sigmas_nm(rows, name), least) for name, least in _LEAST_SIGMA_NM.items()})
    piece = bursts_of(len(rows), *(yield from links(lenient, _GAP_FRAMES)))
    long = np.flatnonzero(np.bincount(piece)[piece] >= _LEAST_PIECE_FRAMES)
    spots = (
        rows[[t.FRAME, t.X, t.Y]].iloc[long].assign(piece=piece[long]).sort_values(t.FRAME).groupby("piece", sort=False)
    )
    ends, track_of = np.zeros((0, 2)), np.full(piece.max() + 1, -1)
    for number, first, last in zip(
        spots.size().index, *(end[[t.X, t.Y]].to_numpy() for end in (spots.first(), spots.last())), strict=True
    ):
        yield Progress("Finding fiducials")
        apart = np.hypot(*(ends - first).T)
        if not len(ends) or apart.min() > _JOIN_NM:
            ends, apart = np.vstack([ends, last]), np.append(apart, 0)
        track_of[number] = apart.argmin()
        ends[track_of[number]] = last
    track = track_of[piece]
    present = rows[t.FRAME].iloc[long].groupby(track[long]).nunique()
    chosen = present.index[present >= _LEAST_PRESENT * rows[t.FRAME].nunique()]
    return pd.Index(chosen).get_indexer(pd.Index(track))


def drift_from_fiducials(rows: pd.DataFrame) -> Job[Drift]:
    frames, axes = frames_of(rows), t.axes(rows)
    number = yield from find_fiducials(rows)
    if (number < 0).all():
        raise InputError("No spot is there in half of the frames, so there is no fiducial. Use the sample's structure.")
    own, fiducial = rows[number >= 0], number[number >= 0]
    # Cross-validation would take errors that neighbouring segments share for drift.
    shortest = max(min(2 * CORRELATED_FRAMES, len(frames) // (2 * LEAST_SEGMENTS)), 1)
    length, frame = max(len(frames) // _MOST_SEGMENTS, shortest), own[t.FRAME].to_numpy()
    segment, weights = np.unique(frame // length, return_inverse=True)[1], sigmas_nm(own, t.UNCERTAINTY_XY) ** -2
    if segment.max() + 1 < LEAST_SEGMENTS:
        raise InputError("The fiducials are there in too few frames to measure drift on.")
    # Least squares for each segment's shift and each fiducial's place, with the shifts eliminated.
    shared = np.zeros((segment.max() + 1, fiducial.max() + 1))
    np.add.at(shared, (segment, fiducial), weights)
    normal, shifts = np.diag(shared.sum(0)) - shared.T @ (shared / shared.sum(1, keepdims=True)), []
    for values in own[axes].to_numpy(float).T:
        pull = np.bincount(fiducial, weights * (values - means(segment, values, weights)[segment]))
        place = np.linalg.solve(normal + shared.mean(), pull)
        shifts.append(means(segment, values - place[fiducial], weights))
    trace = smoothed(means(segment, frame, weights), np.column_stack(shifts), shared.sum(1), frames.astype(float))
    source = f"{fiducial.max() + 1} fiducial{'s' * bool(fiducial.max())}"
    return Drift(as_trace(frames, trace, axes), source, number >= 0)
