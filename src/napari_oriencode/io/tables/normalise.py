"""Another program's columns, brought to our names, units and origin."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from napari_oriencode import table as t
from napari_oriencode.errors import InputError
from napari_oriencode.io.tables.dialects import NIKON, PIXELS, Column, Dialect, known_columns
from napari_oriencode.io.tables.strays import usable_rows
from napari_oriencode.io.tables.units import Unit, UnknownUnitError

_ALONG_Y = (t.Y, t.WIDTH_Y, t.UNCERTAINTY_Y, t.RAW[t.Y])
_AXIAL = (t.Z, t.UNCERTAINTY_Z, t.RAW[t.Z])
Pixel = tuple[float, float] | None


def normalised(
    path: Path, rows: pd.DataFrame, dialect: Dialect, pixel_nm: Pixel, unit: Unit | None
) -> tuple[pd.DataFrame, list[str]]:
    """The table, and warnings. `pixel_nm` is along x and y. Columns that we do not know follow ours, as they were.

    If the file's channels have names, the table's `attrs` list them in the order of their numbers.
    """
    if dialect is NIKON:
        raise InputError(
            f"{path} is from {dialect.program}, whose tables are not read. Save its columns Frame, Xc, Yc and Zc "
            "under the names 'frame', 'x [nm]', 'y [nm]' and 'z [nm]'."
        )
    table, warnings = usable_rows(_in_our_names(path, rows, dialect, pixel_nm, unit), path.name)
    if (table[t.FRAME] % 1).any() or (table[t.FRAME].abs() >= 2**32).any():
        raise InputError(f"The frames in {path} are not all whole numbers below 2^32.")

    frame = table[t.FRAME].astype(np.int64) + 1 - dialect.first_frame
    # Picasso's export, among others, counts from 0 under ThunderSTORM's names.
    table[t.FRAME] = frame + int(len(frame) > 0 and frame.min() == 0)
    if t.ID not in table or not (table[t.ID] % 1 == 0).all() or (table[t.ID] < 0).all():
        table[t.ID] = np.arange(1, len(table) + 1)
    table[t.ID] = table[t.ID].astype(np.int64)
    labels: list[str] = []
    if t.CHANNEL in table:
        table[t.CHANNEL], labels = _channel_numbers(table[t.CHANNEL], dialect.first_channel)
    if pixel_nm and dialect.origin_px:
        for name, size in zip((t.X, t.Y), pixel_nm, strict=True):
            table[name] = table[name] + dialect.origin_px * size
    if t.UNCERTAINTY_XY not in table and t.UNCERTAINTY_X in table and t.UNCERTAINTY_Y in table:
        table[t.UNCERTAINTY_XY] = t.lateral(table[t.UNCERTAINTY_X], table[t.UNCERTAINTY_Y])

    order = [name for name in t.ORDER if name in table] + [name for name in table.columns if name not in t.ORDER]
    table = pd.DataFrame({name: table[name] for name in order}, copy=False)
    table.attrs = {"channels": labels} if labels else {}
    return table, warnings


def _in_our_names(path: Path, rows: pd.DataFrame, dialect: Dialect, pixel_nm: Pixel, unit: Unit | None) -> pd.DataFrame:
    headers = list(map(str, rows.columns))
    known = known_columns(headers, dialect)
    columns: dict[str, pd.Series] = {}
    for index, (header, values) in enumerate(rows.items()):
        name = known[index].name if index in known else str(header)
        if name in columns:
            raise InputError(f"{path} has two columns that both stand for {name!r}. Remove one.")
        if not len(values) or values.notna().any():
            columns[name] = values
    for name in t.FRAME, t.X, t.Y:
        if name not in columns:
            raise InputError(f"{path} has no values for {name!r}.")

    lateral = next(column.unit for column in known.values() if column.name == t.X)
    for index, column in known.items():
        if column.name in columns and column.name.endswith("[nm]"):
            own = _unit_of(column, dialect.unit or unit, lateral)
            factor = _nm_per_unit(path, headers[index], Column(column.name, own), pixel_nm)
            if factor != 1 or columns[column.name].dtype.kind != "f":
                columns[column.name] = columns[column.name].astype(float) * factor
    return pd.DataFrame(columns, copy=False)


def _unit_of(column: Column, default: str | None, lateral: str | None) -> str | None:
    """`default` is the program's or the user's word, and `lateral` the unit that the name of x gives."""
    if column.unit or column.name not in _AXIAL:
        return column.unit or default
    # A pixel is no measure of z, and programs that count pixels give z in nm.
    if default in PIXELS or (not default and lateral == "nm"):
        return "nm"
    return default


def _nm_per_unit(path: Path, header: str, column: Column, pixel_nm: Pixel) -> float:
    if column.unit is None:
        raise UnknownUnitError(
            f"The unit of {header!r} in {path} is not known, since its header is not that of a known program. "
            "Give the unit: nm, um or px."
        )
    if column.unit in t.NM_PER:
        return t.NM_PER[column.unit]
    if column.unit not in PIXELS:
        raise InputError(
            f"The unit of {header!r} in {path} is not known. Name the column like {column.name!r}, in nm, um or px."
        )
    if not pixel_nm:
        raise InputError(f"{path} is in pixels and does not say how large they are. Give the pixel size.")
    return pixel_nm[column.name in _ALONG_Y]


def _channel_numbers(values: pd.Series, first: int) -> tuple[pd.Series, list[str]]:
    """Channels counted from 1, and their names if they had no such numbers."""
    if pd.api.types.is_numeric_dtype(values) and ((values % 1 == 0) & (values >= 0)).all():
        from_zero = first == 0 or (values == 0).any()
        return values.astype(np.int64) + int(from_zero), []

    def padded(label: object) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(9), str(label).lower())

    codes, found = pd.factorize(values, use_na_sentinel=False)
    order = sorted(range(len(found)), key=lambda code: padded(found[code]))
    numbers = np.argsort(order).astype(np.int64) + 1
    return pd.Series(numbers[codes], values.index), [str(found[code]) for code in order]
