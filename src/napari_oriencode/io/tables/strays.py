"""Rows that cannot be localizations. Each costs itself, and not the job."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from napari_oriencode import table as t
from napari_oriencode.errors import InputError

# No field of view is as wide as this, no z range as deep, and no movie as long.
_BEYOND_ANY = {t.X: 1e6, t.Y: 1e6, t.Z: 1e5, t.FRAME: 1e7}
# A stray is also this many times further from the other rows than they spread, so a mosaic of fields has none.
_SPREADS = 10
# More rows than this in one far place are a part of the sample.
_MOST_STRAYS = 100


def _most_strays(rows: int) -> int:
    """At each end of an axis: one in twenty of a small table, and one in a thousand of a large one."""
    return max(1, min(rows // 20, _MOST_STRAYS), rows // 1000)


def _strays(values: NDArray[np.floating], reach: float) -> NDArray[np.bool_]:
    finite = values[np.isfinite(values)]
    if len(finite) < 3 or float(finite.max()) - float(finite.min()) <= reach:
        return np.zeros(len(values), bool)
    most = _most_strays(len(finite))
    ends = [most, len(finite) - 1 - most]
    low, high = np.partition(finite, ends)[ends].astype(float)
    reach = max(reach, _SPREADS * (high - low))
    return (values < low - reach) | (values > high + reach)


def usable_rows(rows: pd.DataFrame, name: str) -> tuple[pd.DataFrame, list[str]]:
    """The rows that have a frame and a position, and are not far from all the others; and what was left out."""
    empty = np.zeros(len(rows), bool)
    stray = np.zeros(len(rows), bool)
    for column, reach in _BEYOND_ANY.items():
        if column in rows:
            values = rows[column].to_numpy()
            values = values if values.dtype.kind in "iuf" else rows[column].to_numpy(float, na_value=np.nan)
            empty |= ~np.isfinite(values)
            stray |= _strays(values, reach)
    if len(rows) and empty.all():
        raise InputError(f"No row of {name} has both a frame and a whole position.")

    warnings = [
        f"{left_out.sum():,} of the {len(rows):,} rows of {name} {'is' if left_out.sum() == 1 else 'are'} left out, "
        f"for {reason} (the first is row {left_out.argmax() + 1:,})."
        for left_out, reason in (
            (empty, "a frame or a position that is not a number"),
            (stray & ~empty, "lying further from the others than any microscope reaches"),
        )
        if left_out.any()
    ]
    if warnings:
        rows = rows[~(empty | stray)].reset_index(drop=True)
    return rows, warnings
