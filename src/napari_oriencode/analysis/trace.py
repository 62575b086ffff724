"""A drift trace: how far the sample has moved in each frame."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.interpolate import make_smoothing_spline

from napari_oriencode import table as t
from napari_oriencode.analysis.linking import Array, Indices, channels
from napari_oriencode.errors import InputError
from napari_oriencode.progress import Job

LEAST_SEGMENTS = 6
_LEAST_FOR_A_SPLINE = 5
# On fewer segments cross-validation often flattens a real bend, so the spline gets this slight stiffness.
_LEAST_TO_CROSS_VALIDATE = 10
_SLIGHT_STIFFNESS = 0.02
_MOST_FRAMES = 10_000_000
# A channel may take another's drift if that was traced over this share of its frames.
_LEAST_SHARED_FRAMES = 0.95


class Drift(NamedTuple):
    """`trace` has a row for every frame from the table's first, where it is zero, to its last.

    A table of several channels has such a run of rows for each, with a `channel` column. `fiducial` marks the
    table's rows that are fiducials'. The `unfixed` axes are those that nothing showed the drift of; their trace is 0.
    """

    trace: pd.DataFrame
    source: str
    fiducial: np.ndarray | None = None
    unfixed: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def __str__(self) -> str:
        measured = [axis for axis in t.axes(self.trace) if axis not in self.unfixed]
        spans = ", ".join(f"{np.ptp(self.trace[axis]):.0f} nm in {axis[0]}" for axis in measured)
        said = f"The drift, measured on {self.source}, spans {spans}."
        if self.unfixed:
            said += f" It is not corrected in {named(self.unfixed)}."
        return said


def named(axes: tuple[str, ...]) -> str:
    return " and ".join(axis[0] for axis in axes)


def frames_of(rows: pd.DataFrame) -> np.ndarray:
    if rows.empty:
        raise InputError("The table has no rows to measure drift on.")
    first, last = int(rows[t.FRAME].min()), int(rows[t.FRAME].max())
    if last - first >= _MOST_FRAMES:
        raise InputError(f"The table spans {last - first + 1:,} frames. Drift is traced over at most {_MOST_FRAMES:,}.")
    return np.arange(first, last + 1)


def interpolated(times: Array, shifts: Array, at: Array) -> Array:
    """(len(at), axes), straight from each of the `shifts` to the next."""
    return np.column_stack([np.interp(at, times, values) for values in shifts.T])


def smoothed(times: Array, shifts: Array, weights: Array, at: Array) -> Array:
    """(len(at), axes), as smooth as cross-validation asks. Beyond the `times` it goes on straight."""
    if len(times) < _LEAST_FOR_A_SPLINE:
        return interpolated(times, shifts, at)
    spacing = np.median(np.diff(times))
    inside = at.clip(times[0], times[-1])
    stiffness = _SLIGHT_STIFFNESS if len(times) < _LEAST_TO_CROSS_VALIDATE else None
    columns = []
    for values in shifts.T:
        spline = make_smoothing_spline(times / spacing, values, weights / weights.mean(), stiffness)
        beyond = spline.derivative()(inside / spacing) * ((at - inside) / spacing).clip(-1, 1)
        columns.append(spline(inside / spacing) + beyond)
    return np.column_stack(columns)


def as_trace(frames: np.ndarray, shifts: Array, axes: list[str]) -> pd.DataFrame:
    return pd.DataFrame({t.FRAME: frames, **dict(zip(axes, (shifts - shifts[0]).T.astype(np.float32), strict=True))})


def shifts_at(trace: pd.DataFrame, frame: np.ndarray, axis: str) -> np.ndarray:
    """One channel's drift along an axis, in the given frames. Beyond the trace it stays as at that end."""
    return trace[axis].to_numpy().take(frame.astype(np.int64) - trace[t.FRAME].iloc[0], mode="clip")


def in_each_channel(rows: pd.DataFrame, measure: Callable[[pd.DataFrame], Job[Drift]]) -> Job[Drift]:
    """Channels show different structures, so each is measured alone.

    What one cannot show it takes from another that was recorded in the same frames.
    """
    members: dict[Any, Indices | slice] = dict(channels(rows))
    if len(members) == 1:
        return (yield from measure(rows))
    measured: dict[Any, Drift] = {}
    refusals: dict[Any, InputError] = {}
    for channel, own in members.items():
        try:
            measured[channel] = yield from measure(rows.iloc[own])
        except InputError as error:
            refusals[channel] = error

    axes = t.axes(rows)
    traces = {}
    unfixed = set(axes)
    warnings: list[str] = []
    fiducial = np.zeros(len(rows), bool)
    for channel, own in members.items():
        frames = frames_of(rows.iloc[own])
        nothing = Drift(as_trace(frames, np.zeros((len(frames), len(axes))), axes), "", unfixed=tuple(axes))
        drift = _completed(measured.get(channel, nothing), measured)
        if len(drift.unfixed) == len(axes):
            raise InputError(f"Channel {channel}: {refusals[channel]}")
        traces[channel] = drift.trace
        unfixed &= set(drift.unfixed)
        warnings += [f"Channel {channel}: {warning}" for warning in drift.warnings]
        if drift.fiducial is not None:
            fiducial[own] = drift.fiducial
    sources = dict.fromkeys(drift.source for drift in measured.values())
    source = f"{' or '.join(sources)} in each channel apart"
    return Drift(_joined(traces), source, fiducial if fiducial.any() else None, tuple(sorted(unfixed)), tuple(warnings))


def _completed(drift: Drift, others: dict[Any, Drift]) -> Drift:
    """With its unfixed axes taken from the first of the `others` that has them in the same frames."""
    frames = drift.trace[t.FRAME]
    for channel, other in others.items():
        taken = tuple(axis for axis in drift.unfixed if axis not in other.unfixed)
        if taken and frames.isin(other.trace[t.FRAME]).mean() >= _LEAST_SHARED_FRAMES:
            columns = {axis: shifts_at(other.trace, frames.to_numpy(), axis) for axis in taken}
            drift = drift._replace(
                trace=drift.trace.assign(**{axis: values - values[0] for axis, values in columns.items()}),
                unfixed=tuple(axis for axis in drift.unfixed if axis not in taken),
                warnings=(
                    *drift.warnings,
                    f"Its own drift in {named(taken)} cannot be measured, so it takes that of channel {channel} in "
                    "the same frames.",
                ),
            )
    return drift


def _joined(traces: dict[Any, pd.DataFrame]) -> pd.DataFrame:
    """A channel that begins later goes on from where the sample has come to in the one before it."""
    parts: list[pd.DataFrame] = []
    for channel, trace in sorted(traces.items(), key=lambda item: item[1][t.FRAME].iloc[0]):
        part = trace.assign(**{t.CHANNEL: channel})
        if parts:
            before = max(parts, key=lambda earlier: earlier[t.FRAME].iloc[-1])
            for axis in t.axes(trace):
                part[axis] += shifts_at(before, trace[t.FRAME].to_numpy()[:1], axis)[0]
        parts.append(part)
    return pd.concat(parts, ignore_index=True)


def corrected(rows: pd.DataFrame, drift: Drift, keep_fiducials: bool = True) -> pd.DataFrame:
    """The positions as they were found stay in the table, in columns of their own."""
    frame = rows[t.FRAME].to_numpy()
    columns: dict[str, pd.Series] = {}
    for axis in t.axes(rows):
        shift = np.zeros(len(rows), np.float32)
        for (_, own), (_, traced) in zip(channels(rows), channels(drift.trace), strict=True):
            shift[own] = shifts_at(drift.trace.iloc[traced], frame[own], axis)
        columns |= {axis: rows[axis] - shift, t.RAW[axis]: t.as_seen(rows, axis)}
    result = rows.assign(**columns)
    if not keep_fiducials and drift.fiducial is not None:
        result = result[~drift.fiducial]
    facts = {"drift": str(drift), "fiducial rows removed": len(rows) - len(result)}
    result.attrs = t.with_step(rows.attrs, "drift", **facts) | facts
    if drift.warnings:
        result.attrs["warnings"] = [*rows.attrs.get("warnings", []), *drift.warnings]
    return result
