"""The commands that start from a table."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from napari_oriencode.analysis.settings import DriftSettings, ImageSettings, MergeSettings
from napari_oriencode.cli.options import Output, Table, TablePixelSize, TableUnit, app
from napari_oriencode.cli.watching import watch
from napari_oriencode.table import Format

NewTable = Annotated[Output, Parameter(help="The .csv, or Picasso's .hdf5, to write.")]
_FLAT = Parameter(name="*")
_DRIFT = DriftSettings()
_MERGE = MergeSettings()
_IMAGE = ImageSettings()


@app.command
def convert(
    table: Table,
    /,
    *,
    output: Annotated[Output, Parameter(help="A .csv, or Picasso's .hdf5.")],
    format: Annotated[Format | None, Parameter(help="By default the output's suffix decides.")] = None,
    pixel_size_nm: TablePixelSize = None,
    unit: TableUnit = None,
) -> None:
    """Write another program's table in ThunderSTORM's, Picasso's or SMAP's format."""
    from napari_oriencode.pipeline.tables import convert

    watch(convert(table, output, format, pixel_size_nm, unit))


@app.command
def drift(
    table: Table,
    /,
    *,
    output: NewTable,
    trace: Annotated[Path | None, Parameter(help="Also write the drift in each frame, as CSV.")] = None,
    settings: Annotated[DriftSettings, _FLAT] = _DRIFT,
    pixel_size_nm: TablePixelSize = None,
    unit: TableUnit = None,
) -> None:
    """Correct drift in 3D, from the sample's structure or from fiducials. The raw positions stay in the table."""
    from napari_oriencode.pipeline.analysing import correct_drift

    watch(correct_drift(table, output=output, trace=trace, pixel_size_nm=pixel_size_nm, unit=unit, **dict(settings)))


@app.command
def merge(
    table: Table,
    /,
    *,
    output: NewTable,
    settings: Annotated[MergeSettings, _FLAT] = _MERGE,
    pixel_size_nm: TablePixelSize = None,
    unit: TableUnit = None,
) -> None:
    """Merge a molecule's consecutive frames into one row."""
    from napari_oriencode.pipeline.analysing import merge

    watch(merge(table, output=output, pixel_size_nm=pixel_size_nm, unit=unit, **dict(settings)))


@app.command
def quality(
    table: Table,
    /,
    *,
    pixel_size_nm: TablePixelSize = None,
    unit: TableUnit = None,
) -> None:
    """Print the FRC resolution and the NeNA precision."""
    from napari_oriencode.pipeline.analysing import quality

    print(watch(quality(table, pixel_size_nm=pixel_size_nm, unit=unit)))


@app.command
def compare(
    table: Table,
    truth: Annotated[Path, Parameter(help="A table of the true positions.")],
    /,
    *,
    pixel_size_nm: TablePixelSize = None,
    unit: TableUnit = None,
) -> None:
    """Print the Jaccard index and the RMSE against the truth."""
    from napari_oriencode.pipeline.analysing import compare

    print(watch(compare(table, truth, pixel_size_nm=pixel_size_nm, unit=unit)))


@app.command
def render(
    table: Table,
    /,
    *,
    output: Annotated[Output, Parameter(help="A .png or a .tif. With no colour, a TIFF holds each pixel's count.")],
    colour: Annotated[str | None, Parameter(help="The column that gives the hue, such as z or wif.")] = None,
    colour_range: Annotated[
        tuple[float, float] | None,
        Parameter(help="LOW HIGH: the values at the ends of the colour bar.", allow_leading_hyphen=True),
    ] = None,
    settings: Annotated[ImageSettings, _FLAT] = _IMAGE,
    pixel_size_nm: TablePixelSize = None,
    unit: TableUnit = None,
) -> None:
    """Draw a super-resolution image."""
    from napari_oriencode.pipeline.analysing import render

    job = render(
        table,
        output,
        colour=colour,
        colour_range=colour_range,
        pixel_size_nm=pixel_size_nm,
        unit=unit,
        **dict(settings),
    )
    watch(job)


@app.command
def report(
    table: Table,
    /,
    *,
    output: Annotated[Output, Parameter(help="The .html to write.")],
    pixel_size_nm: TablePixelSize = None,
    unit: TableUnit = None,
) -> None:
    """Write a one-page report: settings, counts, precision, resolution, and checks for artefacts."""
    from napari_oriencode.pipeline.reporting import report

    watch(report(table, output, pixel_size_nm=pixel_size_nm, unit=unit))
