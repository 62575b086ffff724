"""From a table to a corrected or merged one, to figures of merit, and to a picture."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pandas as pd

from napari_oriencode import table as t
from napari_oriencode.analysis import comparison, frc, merging, nena, rendering
from napari_oriencode.analysis.drift import drift_from_structure
from napari_oriencode.analysis.fiducials import drift_from_fiducials, fiducial_rows
from napari_oriencode.analysis.linking import channels
from napari_oriencode.analysis.settings import DriftSettings, ImageSettings, MergeSettings
from napari_oriencode.analysis.trace import Drift, corrected, in_each_channel
from napari_oriencode.errors import InputError
from napari_oriencode.io import picture
from napari_oriencode.io.tables.files import files_written
from napari_oriencode.io.tables.text import record_path, writing_csv
from napari_oriencode.io.tables.units import Unit
from napari_oriencode.pipeline.files import File, check_outputs
from napari_oriencode.pipeline.tables import AnyTable, export, rows_of, sources_of
from napari_oriencode.progress import Job, Progress, warn

_BLUR_NM = 6.0
_Figure = TypeVar("_Figure", frc.Resolution, nena.Precision)


class Quality(NamedTuple):
    """Each figure or, where the table cannot give it, the reason. Of several channels it is the poorest one's."""

    resolution: frc.Resolution | str
    precision: nena.Precision | str

    def __str__(self) -> str:
        resolution, precision = self
        if not isinstance(resolution, str):
            resolution = f"FRC resolution {resolution.resolution_nm:.0f} nm{resolution.channels}."
        if not isinstance(precision, str):
            figure = f"{precision.lateral_nm:.1f} nm along each lateral axis"
            precision = f"NeNA precision {figure}, from {precision.method}{precision.channels}."
        return f"{resolution} {precision}"


def correct_drift(
    table: AnyTable,
    *,
    output: File | None = None,
    trace: File | None = None,
    pixel_size_nm: float | None = None,
    unit: Unit | None = None,
    **settings: Any,
) -> Job[tuple[pd.DataFrame, Drift]]:
    """The corrected table, and the drift. `settings`: see `DriftSettings`."""
    chosen, traces = DriftSettings(**settings), [Path(trace), record_path(Path(trace))] if trace else []
    check_outputs([*(files_written(Path(output)) if output else []), *traces], sources_of(table))
    rows = yield from rows_of(table, pixel_size_nm, unit)
    drift = yield from in_each_channel(rows, drift_from_fiducials if chosen.fiducials else drift_from_structure)
    yield from warn(drift.warnings, "Corrected", 1)
    if chosen.remove_fiducials and drift.fiducial is None:
        drift = drift._replace(fiducial=(yield from fiducial_rows(rows)))
    result = corrected(rows, drift, keep_fiducials=not chosen.remove_fiducials)
    yield Progress(
        "Corrected",
        1,
        str(drift) + f" {len(rows) - len(result):,} fiducial rows are removed." * chosen.remove_fiducials,
    )
    if output:
        yield from export(result, output)
    if trace:
        save_trace(drift, trace)
    return result, drift


def save_trace(drift: Drift, path: File) -> None:
    with writing_csv(Path(path), {"drift": str(drift)}) as append:
        append(drift.trace)


def merge(
    table: AnyTable,
    *,
    output: File | None = None,
    pixel_size_nm: float | None = None,
    unit: Unit | None = None,
    **settings: Any,
) -> Job[pd.DataFrame]:
    """One row for each burst. `settings`: see `MergeSettings`."""
    chosen = MergeSettings(**settings)
    check_outputs(files_written(Path(output)) if output else [], sources_of(table))
    result = yield from merging.merged((yield from rows_of(table, pixel_size_nm, unit)), chosen.gap_frames)
    if output:
        yield from export(result, output)
    return result


def quality(table: AnyTable, *, pixel_size_nm: float | None = None, unit: Unit | None = None) -> Job[Quality]:
    """The FRC resolution and the NeNA precision."""
    rows = yield from rows_of(table, pixel_size_nm, unit)
    resolution = yield from _poorest(rows, frc.resolution, lambda found: found.resolution_nm)
    precision = yield from _poorest(rows, nena.precision, lambda found: found.lateral_nm)
    return Quality(resolution, precision)


def _poorest(
    rows: pd.DataFrame, measure: Callable[[pd.DataFrame], Job[_Figure]], nm_of: Callable[[_Figure], float]
) -> Job[_Figure | str]:
    """Each channel is measured alone. If none gives the figure, the first one's reason."""
    figures: list[_Figure] = []
    reasons = []
    each = []
    for channel, own in channels(rows):
        try:
            figures.append((yield from measure(rows.iloc[own])))
            each.append(f"channel {channel}: {nm_of(figures[-1]):.1f} nm")
        except InputError as error:
            reasons.append(str(error))
            each.append(f"channel {channel}: none")
    if not figures:
        return reasons[0]
    poorest = max(figures, key=nm_of)
    return poorest._replace(channels=f" at worst ({', '.join(each)})") if len(each) > 1 else poorest


def compare(
    table: AnyTable, truth: AnyTable, *, pixel_size_nm: float | None = None, unit: Unit | None = None
) -> Job[comparison.Comparison]:
    """The Jaccard index and the RMSE against a table of the true positions."""
    return (
        yield from comparison.compare(
            (yield from rows_of(table, pixel_size_nm, unit)), (yield from rows_of(truth, pixel_size_nm, unit))
        )
    )


def render(
    table: AnyTable,
    output: File,
    *,
    colour: str | None = None,
    colour_range: tuple[float, float] | None = None,
    pixel_size_nm: float | None = None,
    unit: Unit | None = None,
    **settings: Any,
) -> Job[None]:
    """Draw a table from above, with the hue from the column `colour`. A TIFF with none holds each pixel's count.

    `colour_range` gives the values at the ends of the colour bar; by default they span nearly all rows.
    """
    if colour_range and not colour_range[0] < colour_range[1]:
        raise InputError(
            f"The colours cannot span {colour_range[0]:g} to {colour_range[1]:g}. Give the lower end first."
        )
    pixel_nm, output = ImageSettings(**settings).image_pixel_nm, Path(output)
    counts_only = not picture.is_png(output) and not colour
    check_outputs([] if picture.is_our_tiff(output) else [output], sources_of(table))
    rows = yield from rows_of(table, pixel_size_nm, unit)
    column = colour and next((name for name in t.ORDER if colour.lower() in (name, name.split()[0])), colour)
    if column and column not in (numeric := [name for name in rows.columns if rows[name].dtype.kind in "iuf"]):
        raise InputError(f"The table has no numbers under {colour!r}. It has {', '.join(numeric)}.")
    yield Progress("Rendering")
    low, high = rendering.extent_nm(rows)
    grid = rendering.Grid.over(low, high, pixel_nm)
    colouring = rendering.Colouring.of(rows, column) if column else None
    if colouring and colour_range:
        colouring = colouring._replace(limits=colour_range)
    sums = rendering.histogram(rows, grid, colouring=colouring)
    yield Progress("Rendering", 0.4)
    image = sums.real if counts_only else rendering.painted(sums, _BLUR_NM / pixel_nm, colouring)
    if left_out := len(rows) - round(float(sums.real.sum(dtype=float))):
        yield from warn([f"The image leaves out {left_out:,} of the rows, far from all the others."], "Rendering", 0.4)
    scale = ""
    if colouring:
        low, high = colouring.limits
        title = t.title(colouring.column, rows.attrs)
        scale = f" Its colours ({colouring.colormap}) span {title} from {low:g} to {high:g}."
        # A picture travels without its record, and so must say this itself.
        if title != t.title(colouring.column, {}):
            image = picture.captioned(image, f"{title}: {low:g} to {high:g}, not corrected for refractive indices")
    picture.save_picture(image, pixel_nm, grid.corner_nm, output, scale.strip())
    yield Progress.wrote(f"{output}, with pixels of {pixel_nm:g} nm.{scale}")
