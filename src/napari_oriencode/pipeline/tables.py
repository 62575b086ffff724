"""Tables from one program's format to another's."""

from pathlib import Path

import pandas as pd

from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.io.tables.files import files_written, format_for, load_table, with_warnings, write_table
from napari_oriencode.io.tables.strays import usable_rows
from napari_oriencode.io.tables.units import Unit
from napari_oriencode.pipeline.files import File, check_outputs, tell
from napari_oriencode.progress import Job, Progress, warn
from napari_oriencode.table import Format

AnyTable = pd.DataFrame | File


def sources_of(table: AnyTable) -> list[Path]:
    return files_written(Path(table)) if isinstance(table, File) else []


def rows_of(table: AnyTable, pixel_size_nm: float | None = None, unit: Unit | None = None) -> Job[pd.DataFrame]:
    """The usable rows. `pixel_size_nm` and `unit` serve where the table does not give them."""
    if isinstance(table, pd.DataFrame):
        rows, warnings = usable_rows(table, "the table")
        camera = table.attrs.get("camera", {})
        record = with_warnings(table.attrs, warnings)
        if CameraSettings(pixel_size_nm=pixel_size_nm).pixel_size_nm and not camera.get("pixel_size_nm"):
            record["camera"] = camera | {"pixel_size_nm": pixel_size_nm}
        # The caller's own table stays as it was.
        rows = rows.copy(deep=False)
        rows.attrs = record
    else:
        yield Progress("Reading")
        rows, warnings = load_table(Path(table), pixel_size_nm, unit)
        yield from tell([rows.attrs["origin"]] if "origin" in rows.attrs else [])
    yield from warn(warnings)
    return rows


def export(rows: pd.DataFrame, output: File, format: Format | None = None) -> Job[None]:
    """Write a table, with its `attrs` beside it. By default a .hdf5 is Picasso's and any other ThunderSTORM's."""
    check_outputs(files_written(Path(output)), [])
    count = yield from write_table(rows, Path(output), format)
    yield Progress.wrote(f"{count:,} localizations to {output}.")


def convert(
    table: File,
    output: File,
    format: Format | None = None,
    pixel_size_nm: float | None = None,
    unit: Unit | None = None,
) -> Job[None]:
    """Read ThunderSTORM's, Picasso's, SMAP's, DECODE's, ZOLA's or rapidSTORM's table, and `export` it."""
    format = format_for(Path(output), format)
    check_outputs(files_written(Path(output)), sources_of(table))
    yield from export((yield from rows_of(table, pixel_size_nm, unit)), output, format)
