"""Pictures of a table: from above, and in section along a line."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from scipy import ndimage

from napari_oriencode import table as t
from napari_oriencode.errors import InputError

Mask = NDArray[np.bool_]
MOST_PIXELS = 2**26
# Parts of this many rows stay in the cache.
_ROWS_AT_ONCE, _SAMPLE = 2**17, 100_000
_SATURATED, _GAMMA = 0.98, 0.7
# Strays are at most this share of the rows, and further from the others than those spread, or than this.
_STRAY_SHARE = 0.001
_NEAREST_STRAY_NM = 10_000.0
_LEAST_TO_TELL_STRAYS = 10


class Grid(NamedTuple):
    """`corner_nm` is the y and x of the outer corner of the first pixel."""

    corner_nm: tuple[float, float]
    pixel_nm: float
    shape: tuple[int, int]

    @classmethod
    def over(cls, low_nm: NDArray[np.floating], high_nm: NDArray[np.floating], pixel_nm: float) -> "Grid":
        (top, left), (bottom, right) = (np.floor(np.asarray(end, float) / pixel_nm) for end in (low_nm, high_nm))
        if (pixels := (bottom - top + 1) * (right - left + 1)) > MOST_PIXELS:
            least_nm = np.ceil(pixel_nm * (pixels / MOST_PIXELS) ** 0.5 + 0.1)
            raise InputError(
                f"That image would have {pixels:,.0f} pixels. Choose pixels of {least_nm:,.0f} nm or more."
            )
        return cls((top * pixel_nm, left * pixel_nm), pixel_nm, (int(bottom - top) + 1, int(right - left) + 1))


class Colouring(NamedTuple):
    column: str
    colormap: str
    limits: tuple[float, float]

    @classmethod
    def of(cls, rows: pd.DataFrame, column: str) -> "Colouring":
        """Outliers must not take the colours from the rest, and a bar labels only round numbers."""
        if column == t.WIF:
            return cls(column, "plasma", (-1, 1))
        ticks = MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(*np.quantile(sample_of(rows, column), [0.01, 0.99]))
        return cls(column, "turbo" if column == t.Z else "viridis", (float(ticks[0]), float(ticks[-1])))


def sample_of(rows: pd.DataFrame, column: str) -> NDArray[np.float64]:
    """Enough finite values for a histogram."""
    values = rows[column].to_numpy()[:: len(rows) // _SAMPLE + 1].astype(float)
    return values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)


def extent_nm(rows: pd.DataFrame) -> NDArray[np.float64]:
    """The least y and x, then the greatest. A few stray rows, far from all the others, do not count."""
    if rows.empty:
        raise InputError("There are no localizations to draw.")
    ends = []
    for axis in t.Y, t.X:
        values = rows[axis].to_numpy()
        if len(rows) >= _LEAST_TO_TELL_STRAYS:
            sample = sample_of(rows, axis)
            low = np.quantile(sample, _STRAY_SHARE, method="higher")
            high = np.quantile(sample, 1 - _STRAY_SHARE, method="lower")
            reach = max(high - low, _NEAREST_STRAY_NM)
            if not low - reach <= values.min() <= values.max() <= high + reach:
                values = values[(values >= low - reach) & (values <= high + reach)]
        ends.append([values.min(), values.max()])
    return np.array(ends, float).T


def _parts(rows: pd.DataFrame) -> Iterator[slice]:
    return (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(rows), _ROWS_AT_ONCE))


def histogram(
    rows: pd.DataFrame, grid: Grid, passing: Mask | None = None, colouring: Colouring | None = None
) -> NDArray[np.complex64]:
    """Each pixel's count of rows and, as the imaginary part, the sum of their places on the colour bar."""
    (height, width), (top, left) = grid.shape, grid.corner_nm
    sums, y, x = np.zeros(height * width, np.complex64), rows[t.Y].to_numpy(), rows[t.X].to_numpy()
    values, (low, high) = (rows[colouring.column].to_numpy(), colouring.limits) if colouring else (None, (0, 1))
    for part in _parts(rows):
        row, column = (y[part] - float(top)) / grid.pixel_nm, (x[part] - float(left)) / grid.pixel_nm
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        chosen = np.flatnonzero(inside if passing is None else inside & passing[part])
        added = np.ones(len(chosen), np.complex64)
        if values is not None:
            added.imag = np.fmin(np.fmax((values[part][chosen] - low) / (high - low), 0), 1)
        np.add.at(sums, row[chosen].astype(np.intp) * width + column[chosen].astype(np.intp), added)
    return sums.reshape(grid.shape)


def painted(sums: NDArray[np.complex64], blur_px: float, colouring: Colouring | None) -> NDArray[np.uint8]:
    """RGB: the brightness is the density of rows, and the hue their mean value."""
    counts = ndimage.gaussian_filter(sums.real, blur_px, truncate=3)
    lit = counts[::3, ::3][counts[::3, ::3] > 0.02 / (1 + 2 * np.pi * blur_px**2)]
    brightness = np.minimum(counts / np.float32(np.quantile(lit, _SATURATED) if len(lit) else 1), 1) ** _GAMMA
    palette = colormaps[colouring.colormap if colouring else "afmhot"](np.arange(256), bytes=True)[:, :3]
    if not colouring:
        return palette.take((255 * brightness).astype(np.uint8), axis=0)
    mean = ndimage.gaussian_filter(sums.imag, blur_px, truncate=3) / (counts + 1e-12)
    return (palette.take((255 * mean).clip(0, 255).astype(np.uint8), axis=0) * brightness[..., None]).astype(np.uint8)


def section(
    rows: pd.DataFrame, ends_nm: NDArray[np.floating], width_nm: float, passing: Mask | None = None
) -> pd.DataFrame:
    """The rows in a strip between two points (y, x): x is now along the line, and y across it."""
    start, way = complex(*ends_nm[0, ::-1]), complex(*(ends_nm[1] - ends_nm[0])[::-1])
    turn, y, x, parts = (way / abs(way)).conjugate() if way else 1, rows[t.Y].to_numpy(), rows[t.X].to_numpy(), []
    for part in _parts(rows):
        at = (x[part] + 1j * y[part] - start) * turn
        inside = (at.real >= 0) & (at.real <= abs(way)) & (abs(at.imag) <= width_nm / 2)
        chosen = np.flatnonzero(inside if passing is None else inside & passing[part])
        parts.append((chosen + part.start, at[chosen]))
    chosen, at = (np.concatenate(field) for field in zip(*parts, strict=True))
    return rows[t.axes(rows)].iloc[chosen].assign(**{t.X: at.real, t.Y: at.imag})


def spread_of(rows: pd.DataFrame, column: str, bins: int = 60) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The counts and edges of a column's histogram, less its far outliers."""
    values = sample_of(rows, column)
    counts, edges = np.histogram(values, bins, tuple(np.quantile(values, [0.001, 0.998])))
    return counts * len(rows) / len(values), edges
