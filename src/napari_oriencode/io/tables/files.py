"""Reading any table that we know, and writing the kind that is asked for."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args
from warnings import warn

import h5py
import pandas as pd
import yaml

from napari_oriencode import progress
from napari_oriencode import table as t
from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.errors import InputError, ResultWarning
from napari_oriencode.io.limits import check_size
from napari_oriencode.io.tables import dialects
from napari_oriencode.io.tables.decode import read_decode
from napari_oriencode.io.tables.normalise import normalised
from napari_oriencode.io.tables.picasso import read_picasso, rows_for_picasso, write_picasso, yaml_path
from napari_oriencode.io.tables.text import read_text, record_path, writing_csv
from napari_oriencode.io.tables.units import Unit
from napari_oriencode.progress import Job, Progress
from napari_oriencode.table import Format

_DAMAGED = LookupError, ValueError, TypeError, AttributeError, OSError, RuntimeError, csv.Error, yaml.YAMLError
_ROWS_AT_ONCE = 200_000
# Picasso only measures lengths in it, so any pixel size leaves them right.
_NOMINAL_PIXEL_NM = 100.0


def read_table(path: str | Path, pixel_size_nm: float | None = None, unit: Unit | None = None) -> pd.DataFrame:
    """A table in our columns and conventions. `pixel_size_nm` and `unit` serve where the file does not give them."""
    table, warnings = load_table(Path(path), pixel_size_nm, unit)
    for warning in warnings:
        warn(warning, ResultWarning, stacklevel=2)
    return table


def load_table(path: Path, pixel_size_nm: float | None, unit: Unit | None) -> tuple[pd.DataFrame, list[str]]:
    """`read_table`, for a caller that shows the warnings itself."""
    pixel_size_nm = CameraSettings(pixel_size_nm=pixel_size_nm).pixel_size_nm
    if unit not in (None, *get_args(Unit)):
        raise InputError(f"The unit of a table cannot be {unit!r}. Give nm, um or px.")
    if not path.is_file():
        raise InputError(f"There is no table at {path}.")
    try:
        if h5py.is_hdf5(check_size(path, "table")):
            with h5py.File(path) as file:
                rows, dialect, record = read_picasso(file, path) if "locs" in file else read_decode(file)
            warnings: list[str] = []
        else:
            rows, dialect, record, warnings = read_text(path)
        known = record.pop("pixel_nm", None) or record.get("camera", {}).get("pixel_size_nm") or pixel_size_nm
        pixel_nm = (known, known) if isinstance(known, float | int) else known
        table, left_out = normalised(path, rows, dialect, pixel_nm, unit)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. If it is a table, save it as 'CSV UTF-8'.") from error
    except _DAMAGED as error:
        raise InputError(f"{path} is not a table of localizations, or it or its companion is damaged.") from error
    if pixel_nm and pixel_nm[0] == pixel_nm[1]:
        record["camera"] = record.get("camera", {}) | {"pixel_size_nm": pixel_nm[0]}
    if dialect.origin_px and not pixel_nm:
        record["origin"] = f"The origin is still {dialect.program}'s, half a pixel from ours; a pixel size mends that."
    warnings += left_out
    table.attrs = with_warnings(record | table.attrs, warnings)
    table.attrs["read from"] = {"name": path.name, "format": dialect.program}
    return table, warnings


def with_warnings(record: Mapping[Any, Any], warnings: list[str]) -> dict[Any, Any]:
    return {**record, "warnings": [*record.get("warnings", []), *warnings]} if warnings else dict(record)


def format_for(path: Path, format: Format | None) -> Format:
    is_hdf5 = path.suffix.lower() in (".hdf5", ".h5")
    if format and is_hdf5 != (format == "picasso"):
        raise InputError(f"{path} does not suit the format {format}: Picasso's is .hdf5, and the others are .csv.")
    return format or ("picasso" if is_hdf5 else "thunderstorm")


def files_written(path: Path) -> list[Path]:
    return [path, yaml_path(path) if format_for(path, None) == "picasso" else record_path(path)]


def write_table(rows: pd.DataFrame, path: Path, format: Format | None = None) -> Job[int]:
    """The table's `attrs` are its record, which goes beside it. The result is the number of rows written."""
    format, record = format_for(path, format), rows.attrs
    pixel_nm = record.get("camera", {}).get("pixel_size_nm")
    yield Progress("Exporting")
    if format == "picasso":
        rows, warnings = rows_for_picasso(rows)
        yield from progress.warn(warnings, "Exporting")
        if warnings:
            rows.attrs = with_warnings(record, warnings)
        write_picasso(rows, path, pixel_nm or _NOMINAL_PIXEL_NM)
        return len(rows)
    if format == "smap":
        shift = -dialects.SMAP.origin_px * (pixel_nm or 0)
        rows = rows.assign(**{name: rows[name] + shift for name in (t.X, t.Y)})
        rows = rows.rename(columns={t.WIDTH: t.WIDTH_X} if t.WIDTH_X not in rows else {})
        # Without a preset, SMAP offers the first columns whose names hold an x, a y and a z.
        first = [name for name in dialects.SMAP_NAMES if name in rows]
        rows = rows[first + [name for name in rows if name not in first]].rename(columns=dialects.SMAP_NAMES)
    with writing_csv(path, record) as append:
        for start in range(0, max(len(rows), 1), _ROWS_AT_ONCE):
            yield Progress("Exporting", start / max(len(rows), 1))
            append(rows.iloc[start : start + _ROWS_AT_ONCE])
    return len(rows)
