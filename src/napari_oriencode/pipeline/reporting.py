"""A table's report: one HTML page that needs no other file."""

import base64
import io
from collections.abc import Iterator, Mapping
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from napari_oriencode import table as t
from napari_oriencode.analysis import checks, plots
from napari_oriencode.analysis.linking import frame_stride
from napari_oriencode.analysis.rendering import sample_of
from napari_oriencode.errors import InputError
from napari_oriencode.io.atomic import replacing
from napari_oriencode.io.tables.units import Unit
from napari_oriencode.pipeline.analysing import quality
from napari_oriencode.pipeline.files import File, check_outputs
from napari_oriencode.pipeline.tables import AnyTable, rows_of, sources_of
from napari_oriencode.progress import Job, Progress

_GOOD_WIF = 0.5
_AMONG_FINDINGS = "calibration", "drift", "precision", "warnings"
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{title}</title>
<style>
body {{ font: 14px/1.4 system-ui, sans-serif; color: #222; max-width: 1000px; margin: 2em auto; }}
.top {{ display: flex; gap: 1.5em; align-items: start; }} .top img {{ width: 52%; }} .plots img {{ width: 24.5%; }}
th {{ text-align: left; vertical-align: top; padding-right: 1em; font-weight: 600; }}
td {{ vertical-align: top; padding-bottom: .3em; }}
.settings {{ font-size: 12px; color: #444; }}
</style>
<h1>{title}</h1>
<div class="top">{overview}<table>{findings}</table></div>
<div class="plots">{plots}</div>
<h2>Settings</h2><table class="settings">{settings}</table>
</html>
"""


def report(table: AnyTable, output: File, *, pixel_size_nm: float | None = None, unit: Unit | None = None) -> Job[None]:
    """Settings, calibration, counts, precision, WIF, resolution, and checks for a pixel grid and z pile-up."""
    check_outputs([output], sources_of(table))
    if (rows := (yield from rows_of(table, pixel_size_nm, unit))).empty:
        raise InputError("The table has no rows to report on.")
    record, (resolution, precision) = rows.attrs, (yield from quality(rows))
    findings, figures = (
        dict(_counts(rows)),
        [plots.distribution(rows, name) for name in t.TITLES if name in rows and name != t.Z],
    )
    findings["Resolution"] = (
        resolution
        if isinstance(resolution, str)
        else f"{resolution.resolution_nm:.0f} nm{resolution.channels}, by FRC."
    )
    findings["Precision"] = (
        precision
        if isinstance(precision, str)
        else f"{precision.lateral_nm:.1f} nm{precision.channels}, by NeNA, from {precision.method}."
    )
    figures += [] if isinstance(resolution, str) else [plots.of_resolution(resolution)]
    figures += [] if isinstance(precision, str) else [plots.of_precision(precision)]
    yield Progress("Writing the report")
    findings["Pixel grid"] = "Not checked: the table does not give the pixel size."
    if pixel_nm := record.get("camera", {}).get("pixel_size_nm"):
        findings["Pixel grid"] = (check := checks.pixel_grid(rows, pixel_nm)).verdict
        figures.append(plots.of_check(check, "Pixel grid", "place within the pixel"))
    if t.Z in rows:
        findings["z pile-up"] = (check := checks.z_pile_up(rows)).verdict
        figures.append(plots.of_check(check, "z", t.title(t.Z, record)))
        if t.in_stage_nm(record):
            findings["Unit of z"] = f"z is {record['z']}."
    if record.get("warnings"):
        findings["Warnings"] = " ".join(record["warnings"])
    findings |= {
        "Calibration": record.get("calibration", "Not recorded."),
        "Drift": record.get("drift", "Not corrected."),
    }

    pictures: list[str] = []
    for figure in plots.overview(rows), *figures:
        yield Progress("Writing the report", len(pictures) / (len(figures) + 1))
        pictures.append(_inline(figure))
    name = record.get("movie", record.get("read from", {})).get("name", "a table")
    settings = {key: _flat(value) for key, value in record.items() if value and key not in _AMONG_FINDINGS}
    parts = {
        "overview": pictures[0],
        "plots": "".join(pictures[1:]),
        "findings": _rows(findings),
        "settings": _rows(settings),
    }
    with replacing(Path(output)) as temporary:
        temporary.write_text(_PAGE.format(title=escape(f"Localizations in {name}"), **parts), "utf-8")
    yield Progress.wrote(f"{output}.")


def save_overview(rows: pd.DataFrame, path: Path) -> None:
    """The report's picture alone, with its axes and colour bar."""
    with replacing(path) as temporary:
        plots.overview(rows).savefig(temporary, format="png", dpi=160)


def _counts(rows: pd.DataFrame) -> Iterator[tuple[str, str]]:
    first, last = rows[t.FRAME].min(), rows[t.FRAME].max()
    frames = (last - first) // frame_stride(rows) + 1
    yield (
        "Localizations",
        f"{len(rows):,} in frames {first:,} to {last:,}: {len(rows) / frames:.1f} a frame.",
    )
    for column in t.PHOTONS, t.UNCERTAINTY_XY, t.UNCERTAINTY_Z:
        if column in rows:
            low, middle, high = (
                f"{v:.{int(column != t.PHOTONS)}f}" for v in np.quantile(sample_of(rows, column), [0.1, 0.5, 0.9])
            )
            yield t.title(column, rows.attrs), f"Median {middle}; 80 % from {low} to {high}."
    if t.WIF in rows:
        yield "WIF", f"Mean {rows[t.WIF].mean():.2f}; {(rows[t.WIF] >= _GOOD_WIF).mean():.0%} reach {_GOOD_WIF}."


def _flat(value: Any) -> str:
    if isinstance(value, Mapping):
        parts = ((name, _flat(part), isinstance(part, Mapping)) for name, part in value.items() if part is not None)
        return ", ".join(f"{name} ({text})" if nested else f"{name} {text}" for name, text, nested in parts if text)
    if isinstance(value, list):
        return ("; " if any(isinstance(part, Mapping) for part in value) else " ").join(map(_flat, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _rows(facts: Mapping[Any, str]) -> str:
    return "".join(f"<tr><th>{escape(str(name))}<td>{escape(str(text))}" for name, text in facts.items())


def _inline(figure: Figure) -> str:
    figure.savefig(png := io.BytesIO(), format="png", dpi=130)
    title, encoded = escape(figure.axes[0].get_title()), base64.b64encode(png.getvalue()).decode()
    return f'<img alt="{title}" src="data:image/png;base64,{encoded}">'
