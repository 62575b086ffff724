"""Another program's columns, brought to our names, units and origin."""

from pathlib import Path

import numpy as np
import pandas as pd

from napari_oriencode import table as t
from napari_oriencode.errors import InputError
from napari_oriencode.io.tables.dialects import PIXELS, Dialect, plain

_ALONG_Y = (t.Y, t.WIDTH_Y, t.UNCERTAINTY_Y)
_NEVER_IN_PIXELS = (t.Z, t.UNCERTAINTY_Z, *t.RAW.values())


def our_name(header: str, dialect: Dialect) -> str | None:
    """None for a column that we do not know, or that holds counts where ours holds photons."""
    name, unit = plain(header)
    ours = dialect.names.get(name)
    return None if ours and ours.endswith("[photon]") and unit not in (None, "photon", "photons") else ours


def normalised(path: Path, rows: pd.DataFrame, dialect: Dialect, pixel_nm: tuple[float, float] | None) -> pd.DataFrame:
    """`pixel_nm` is along x and y. Columns that we do not know follow ours, as they were."""
    columns: dict[str, pd.Series] = {}
    for header, values in rows.items():
        ours = our_name(str(header), dialect)
        name = ours or str(header)
        if name in columns:
            raise InputError(f"{path} has two columns that both stand for {name!r}. Remove one.")
        if len(values) and values.isna().all():
            continue
        if ours and ours.endswith("[nm]"):
            factor = _nm_per_unit(path, str(header), ours, dialect, pixel_nm)
            values = values if factor == 1 and values.dtype.kind == "f" else values.astype(float) * factor
        columns[name] = values

    for name in t.FRAME, t.X, t.Y, t.Z:
        if name not in columns and name != t.Z:
            raise InputError(f"{path} has no values for {name!r}.")
        if name in columns and not (finite := np.isfinite(columns[name].to_numpy())).all():
            raise InputError(f"In {path}, localization {finite.argmin() + 1} has no value for {name!r}.")
    if (columns[t.FRAME] % 1).any() or (columns[t.FRAME].abs() >= 2**32).any():
        raise InputError(f"The frames in {path} are not all whole numbers below 2^32.")

    frame = columns[t.FRAME].astype(np.int64) + 1 - dialect.first_frame
    # Picasso's export, among others, counts from 0 under ThunderSTORM's names.
    columns[t.FRAME] = frame + int(len(frame) > 0 and frame.min() == 0)
    if t.ID not in columns or not (columns[t.ID] % 1 == 0).all() or (columns[t.ID] < 0).all():
        columns[t.ID] = pd.Series(np.arange(1, len(rows) + 1), rows.index)
    columns[t.ID] = columns[t.ID].astype(np.int64)
    if pixel_nm and dialect.origin_px:
        columns |= {
            name: columns[name] + dialect.origin_px * size for name, size in zip((t.X, t.Y), pixel_nm, strict=True)
        }
    if t.UNCERTAINTY_XY not in columns and {t.UNCERTAINTY_X, t.UNCERTAINTY_Y} <= columns.keys():
        columns[t.UNCERTAINTY_XY] = t.lateral(columns[t.UNCERTAINTY_X], columns[t.UNCERTAINTY_Y])
    order = [name for name in t.ORDER if name in columns] + [name for name in columns if name not in t.ORDER]
    return pd.DataFrame({name: columns[name] for name in order}, copy=False)


def _nm_per_unit(path: Path, header: str, ours: str, dialect: Dialect, pixel_nm: tuple[float, float] | None) -> float:
    unit = plain(header)[1] or ("nm" if ours in _NEVER_IN_PIXELS else dialect.unit)
    if unit in t.NM_PER:
        return t.NM_PER[unit]
    if unit not in PIXELS:
        raise InputError(
            f"The unit of {header!r} in {path} is not known. Name the column like {ours!r}, in nm, um or px."
        )
    if not pixel_nm:
        raise InputError(f"{path} is in pixels and does not say how large they are. Give the pixel size.")
    return pixel_nm[ours in _ALONG_Y]
