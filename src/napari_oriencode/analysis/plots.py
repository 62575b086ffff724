"""The report's pictures."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from napari_oriencode import table as t
from napari_oriencode.analysis import frc, nena, rendering
from napari_oriencode.analysis.checks import Check

_SIDE_PX = 700


def _plot(title: str, xlabel: str, ylabel: str = "localizations") -> tuple[Figure, Axes]:
    figure = Figure(figsize=(3.3, 2.3))
    axes = figure.add_axes((0.22, 0.2, 0.73, 0.68), xlabel=xlabel, ylabel=ylabel)
    axes.set_title(title, fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def overview(rows: pd.DataFrame) -> Figure:
    low, high = rendering.extent_nm(rows)
    grid = rendering.Grid.over(low, high, max((high - low).max() / _SIDE_PX, 5))
    colouring = rendering.Colouring.of(rows, t.Z) if t.Z in rows else None
    (top, left), (height, width) = np.array(grid.corner_nm) / 1000, np.array(grid.shape) * grid.pixel_nm / 1000
    figure = Figure(figsize=(6.2, 5), layout="constrained")
    axes = figure.add_subplot(xlabel="x (µm)", ylabel="y (µm)")
    image = rendering.painted(rendering.histogram(rows, grid, colouring=colouring), 0.8, colouring)
    axes.imshow(image, extent=(left, left + width, top + height, top))
    if colouring:
        colours = ScalarMappable(Normalize(*colouring.limits), colouring.colormap)
        figure.colorbar(colours, ax=axes, label=t.title(t.Z, rows.attrs))
    return figure


def distribution(rows: pd.DataFrame, column: str) -> Figure:
    figure, axes = _plot(t.TITLES[column].split(" (")[0], t.title(column, rows.attrs))
    counts, edges = rendering.spread_of(rows, column)
    axes.stairs(counts, edges, fill=True)
    return figure


def of_check(check: Check, title: str, xlabel: str) -> Figure:
    figure, axes = _plot(title, xlabel)
    for counts, name in zip(check.counts, "xy", strict=False):
        axes.stairs(counts, check.edges, label=name)
    if len(check.counts) > 1:
        axes.legend(frameon=False, ncols=2, loc="lower center")
    return figure


def of_resolution(found: frc.Resolution) -> Figure:
    figure, axes = _plot(f"FRC: {found.resolution_nm:.0f} nm", "frequency (1/µm)", "correlation")
    axes.plot(1000 * found.per_nm, found.correlation)
    axes.axhline(frc.THRESHOLD, color="grey", linestyle=":")
    axes.set_xlim(0, 3000 / found.resolution_nm)
    return figure


def of_precision(found: nena.Precision) -> Figure:
    figure, axes = _plot(f"NeNA: {found.lateral_nm:.1f} nm", "distance (σ)", "pairs")
    axes.plot(found.distance, found.pairs, ".", found.distance, found.fitted)
    return figure
