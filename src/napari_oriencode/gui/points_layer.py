"""Tables as napari Points layers, in nm. The table is the truth; a layer is a view of it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari
import numpy as np
import pandas as pd

from napari_oriencode import table
from napari_oriencode.errors import InputError
from napari_oriencode.io.tables.files import read_table
from napari_oriencode.pipeline.tables import export
from napari_oriencode.progress import finish

POINTS = "Localizations"
# napari rebuilds a Points layer on the GUI thread at every change, about a second for each million.
MOST_POINTS = 200_000
COLOURINGS = {
    "z (nm)": (table.Z, "turbo"),
    "Lateral uncertainty (nm)": (table.UNCERTAINTY_XY, "viridis"),
    "Axial uncertainty (nm)": (table.UNCERTAINTY_Z, "viridis"),
    "Frame": (table.FRAME, "viridis"),
}
_TABLE, _FOUND_HERE = "napari-oriencode table", "napari-oriencode result"
_LayerData = tuple[Any, dict[str, Any], str]


def _drawn(rows: pd.DataFrame) -> pd.DataFrame:
    return rows if len(rows) <= MOST_POINTS else rows.sample(MOST_POINTS, random_state=0)


def _colours(rows: pd.DataFrame, colouring: str) -> dict[str, Any]:
    """In the order in which a layer needs them. A table without that column gets the next that it has."""
    column, colormap = next(choice for choice in (COLOURINGS[colouring], *COLOURINGS.values()) if choice[0] in rows)
    values = np.nan_to_num(_drawn(rows)[column].to_numpy(float), posinf=0)
    # Outliers must not take the colours from the rest.
    low, high = np.floor(np.quantile(values, [0.01, 0.99])).tolist()
    limits = (low, high + 1)
    return {
        "features": {column: values},
        "face_colormap": colormap,
        "face_color": column,
        "face_contrast_limits": limits,
    }


def _layer_data(name: str, rows: pd.DataFrame, colouring: str) -> _LayerData:
    drawn, axes = _drawn(rows), [column for column in (table.Z, table.Y, table.X) if column in rows]
    settings = {
        "name": name if drawn is rows else f"{name} ({len(drawn):,} of {len(rows):,})",
        "units": ("nm",) * len(axes),
        "axis_labels": tuple(axis[0] for axis in axes),
        "size": 25,
        "border_width": 0,
        "border_color": "transparent",
        "metadata": {_TABLE: rows},
    }
    return drawn[axes].to_numpy(), settings | _colours(rows, colouring), "points"


def _present(viewer: Any, layer: Any) -> None:
    layer.editable, layer.face_colorbar.visible = False, True
    if layer.ndim == 3:
        # Seen from above, the slab shows every height at once.
        depth = list(viewer.dims.thickness)
        depth[-3] = max(depth[-3], 4 * float(abs(layer.data[:, 0]).max()) + 1)
        viewer.dims.thickness = tuple(depth)
    viewer.canvas.overlays.scale_bar.visible = True
    viewer.fit_to_view(layers=[shown for shown in viewer.layers if shown.visible], margin=0.12)


def show_points(viewer: Any, rows: pd.DataFrame, colouring: str) -> None:
    """Show a result in place of the one before."""
    for layer in [layer for layer in viewer.layers if _FOUND_HERE in layer.metadata]:
        viewer.layers.remove(layer)
    if len(rows):
        data, settings, _ = _layer_data(POINTS, rows, colouring)
        settings["metadata"][_FOUND_HERE] = True
        _present(viewer, viewer.add_points(data, **settings))


def recolour(viewer: Any, colouring: str) -> None:
    for layer in viewer.layers:
        if _TABLE in layer.metadata:
            layer.face_color = "white"
            for name, value in _colours(layer.metadata[_TABLE], colouring).items():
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
