"""Tables as napari Points layers, in nm. The table is the truth; a layer is a view of it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari
import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from napari_oriencode import table
from napari_oriencode.errors import InputError
from napari_oriencode.io.tables.files import read_table
from napari_oriencode.pipeline.tables import export
from napari_oriencode.progress import finish

POINTS = "Localizations"
# napari rebuilds a Points layer on the GUI thread at every change, about a second for each million.
MOST_POINTS = 200_000
WIF_COLOURS = "plasma"
COLOURINGS = {
    "z (nm)": (table.Z, "turbo"),
    "Lateral uncertainty (nm)": (table.UNCERTAINTY_XY, "viridis"),
    "Axial uncertainty (nm)": (table.UNCERTAINTY_Z, "viridis"),
    "WIF confidence": (table.WIF, WIF_COLOURS),
    "Frame": (table.FRAME, "viridis"),
}
# Keys in a layer's metadata: its whole table, the rows that it draws, and whether it shows the dock's table.
_TABLE, _DRAWN, _FOUND_HERE = "napari-oriencode table", "napari-oriencode rows", "napari-oriencode result"
_PASSING = "napari-oriencode rows above the threshold"
_LayerData = tuple[Any, dict[str, Any], str]


def _drawn(rows: pd.DataFrame) -> pd.DataFrame:
    return rows if len(rows) <= MOST_POINTS else rows.sample(MOST_POINTS, random_state=0)


def _axes(rows: pd.DataFrame) -> list[str]:
    return [column for column in (table.Z, table.Y, table.X) if column in rows]


def _name(name: str, drawn: pd.DataFrame, rows: pd.DataFrame) -> str:
    return name if len(drawn) == len(rows) else f"{name} ({len(drawn):,} of {len(rows):,})"


def _colours(rows: pd.DataFrame, colouring: str) -> dict[str, Any]:
    """In the order in which a layer needs them. A table without that column gets the next that it has."""
    column, colormap = next(choice for choice in (COLOURINGS[colouring], *COLOURINGS.values()) if choice[0] in rows)
    values = np.nan_to_num(rows[column].to_numpy(float), posinf=0)
    # Outliers must not take the colours from the rest, and the bar labels only round numbers.
    ticks = MaxNLocator(3, steps=[1, 2, 5, 10]).tick_values(*np.quantile(values, [0.01, 0.99]))
    limits = (-1, 1) if column == table.WIF else (float(ticks[0]), float(ticks[-1]))
    return {
        "features": {"value": values},
        "face_colormap": colormap,
        "face_color": "value",
        "face_contrast_limits": limits,
    }


def _layer_data(name: str, rows: pd.DataFrame, colouring: str) -> _LayerData:
    drawn, axes = _drawn(rows), _axes(rows)
    settings = {
        "name": _name(name, drawn, rows),
        "units": ("nm",) * len(axes),
        "axis_labels": tuple(axis[0] for axis in axes),
        "size": 25,
        "border_width": 0,
        "border_color": "transparent",
        "metadata": {_TABLE: rows, _DRAWN: drawn},
    }
    return drawn[axes].to_numpy(), settings | _colours(drawn, colouring), "points"


def _present(viewer: Any, layer: Any) -> None:
    layer.editable, layer.face_colorbar.visible = False, True
    if layer.ndim == 3:
        # Seen from above, the slab shows every height at once.
        depth = list(viewer.dims.thickness)
        depth[-3] = max(depth[-3], 4 * float(abs(layer.data[:, 0]).max()) + 1)
        viewer.dims.thickness = tuple(depth)
    viewer.canvas.overlays.scale_bar.visible = True
    viewer.fit_to_view(layers=[shown for shown in viewer.layers if shown.visible], margin=0.12)


def _results(viewer: Any) -> list[Any]:
    return [layer for layer in viewer.layers if _FOUND_HERE in layer.metadata]


def show_points(viewer: Any, rows: pd.DataFrame, colouring: str) -> None:
    """Show a result in place of the one before."""
    for layer in _results(viewer):
        viewer.layers.remove(layer)
    if len(rows):
        data, settings, _ = _layer_data(POINTS, rows, colouring)
        settings["metadata"][_FOUND_HERE] = True
        _present(viewer, viewer.add_points(data, **settings))


def filter_points(viewer: Any, passing: pd.DataFrame, colouring: str) -> None:
    """Draw only these rows of the result. napari's own `shown` has no effect in 3D."""
    for layer in _results(viewer):
        if len(passing) != layer.metadata.get(_PASSING, len(layer.metadata[_TABLE])):
            drawn = _drawn(passing)
            layer.metadata.update({_DRAWN: drawn, _PASSING: len(passing)})
            layer.data, layer.name = drawn[_axes(drawn)].to_numpy(), _name(POINTS, drawn, layer.metadata[_TABLE])
            _paint(layer, colouring)


def hide_points(viewer: Any) -> None:
    for layer in _results(viewer):
        layer.visible = False


def recolour(viewer: Any, colouring: str) -> None:
    for layer in viewer.layers:
        if _TABLE in layer.metadata:
            _paint(layer, colouring)


def _paint(layer: Any, colouring: str) -> None:
    if len(layer.data):
        for name, value in _colours(layer.metadata[_DRAWN], colouring).items():
            setattr(layer, name, value)
        layer.face_colorbar.visible = True


def table_reader(path: str | list[str]) -> Callable[[str | list[str]], list[_LayerData]]:
    """napari's reader contribution."""
    return _read_layers


def _read_layers(path: str | list[str]) -> list[_LayerData]:
    layers = []
    for file in [path] if isinstance(path, str) else path:
        if (rows := read_table(file)).empty:
            raise InputError(f"{file} holds no localizations.")
        layers.append(_layer_data(Path(file).stem, rows, next(iter(COLOURINGS))))
    if viewer := napari.current_viewer():

        def present(event: Any) -> None:
            viewer.layers.events.inserted.disconnect(present)
            if _TABLE in event.value.metadata:
                _present(viewer, event.value)

        viewer.layers.events.inserted.connect(present, position="last")
    return layers


def write_layer(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """napari's writer contribution. It writes the whole table, not only the points that are drawn."""
    if _TABLE not in attributes["metadata"]:
        raise InputError(f"The layer {attributes['name']} is not a table of localizations.")
    finish(export(attributes["metadata"][_TABLE], path))
    return [path]
