"""Tables as napari Points layers, in nm. The table is the truth; a layer is a view of it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari
import numpy as np
import pandas as pd
from napari.utils.notifications import show_warning
from numpy.typing import NDArray

from napari_oriencode import table
from napari_oriencode.analysis.rendering import Colouring, Mask
from napari_oriencode.errors import InputError
from napari_oriencode.gui.columns import caption_of, columns_of
from napari_oriencode.gui.layers import caption, changing, fit, steadied
from napari_oriencode.gui.reading import read_now
from napari_oriencode.io.tables.files import read_table
from napari_oriencode.pipeline.tables import export
from napari_oriencode.progress import finish

POINTS = "Localizations"
# napari rebuilds a Points layer on the GUI thread at every change, about two seconds for each million.
MOST_POINTS = 100_000
# Keys in a layer's metadata: its whole table, the rows that it draws, and whether it shows the dock's table.
_TABLE, _DRAWN, _FOUND_HERE = "napari-oriencode table", "napari-oriencode rows", "napari-oriencode result"
_LayerData = tuple[Any, dict[str, Any], str]


def _drawn(rows: pd.DataFrame, passing: Mask | None) -> NDArray[np.intp]:
    """Evenly through the table, and so through time."""
    chosen = np.arange(len(rows)) if passing is None else np.flatnonzero(passing)
    return chosen[np.linspace(0, len(chosen) - 1, min(len(chosen), MOST_POINTS)).round().astype(int)]


def _positions(rows: pd.DataFrame, drawn: NDArray[np.intp]) -> NDArray[np.float32]:
    return np.column_stack([rows[axis].to_numpy()[drawn] for axis in table.axes(rows)[::-1]])


def _name(name: str, drawn: NDArray[np.intp], rows: pd.DataFrame) -> str:
    return name if len(drawn) == len(rows) else f"{name} ({len(drawn):,} of {len(rows):,})"


def _colours(rows: pd.DataFrame, drawn: NDArray[np.intp], column: str) -> dict[str, Any]:
    """In the order in which a layer needs them."""
    _, colormap, limits = Colouring.of(rows, column)
    return {
        "features": {"value": np.nan_to_num(rows[column].to_numpy()[drawn].astype(float), posinf=0)},
        "face_colormap": colormap,
        "face_color": "value",
        "face_contrast_limits": limits,
    }


def _layer_data(name: str, rows: pd.DataFrame, column: str) -> _LayerData:
    drawn, axes = _drawn(rows, None), table.axes(rows)[::-1]
    settings = {
        "name": _name(name, drawn, rows),
        "units": ("nm",) * len(axes),
        "axis_labels": tuple(axis[0] for axis in axes),
        "size": 25,
        # On a whole cell a point is smaller than a screen pixel, and smoothing would fade it away.
        "antialiasing": 0,
        "canvas_size_limits": (4, 10_000),
        "border_width": 0,
        "border_color": "transparent",
        "metadata": {_TABLE: rows, _DRAWN: drawn},
    }
    return _positions(rows, drawn), settings | _colours(rows, drawn, column), "points"


def _present(viewer: Any, layer: Any, column: str, refit: bool = True) -> None:
    caption(viewer, layer, caption_of(column, layer.metadata[_TABLE].attrs))
    layer.editable, layer.face_colorbar.visible = False, True
    if layer.ndim == 3 and len(layer.data):
        # Seen from above, the slab shows every height at once.
        depth = list(viewer.dims.thickness)
        depth[-3] = max(depth[-3], 4 * float(layer.metadata[_TABLE][table.Z].abs().max()) + 1)
        viewer.dims.thickness = tuple(depth)
        viewer.dims.set_point(viewer.dims.ndim - 3, 0)
    viewer.canvas.overlays.scale_bar.visible = True
    if refit and len(layer.data):
        fit(viewer, layer)


def _results(viewer: Any) -> list[Any]:
    return [layer for layer in viewer.layers if _FOUND_HERE in layer.metadata]


def show_points(viewer: Any, rows: pd.DataFrame, passing: Mask | None, column: str, refit: bool) -> None:
    """Show a result in place of the one before, coloured by `column`."""
    for layer in _results(viewer):
        if layer.ndim == len(table.axes(rows)):
            layer.metadata[_TABLE] = rows
            layer.metadata[_DRAWN] = None
        else:
            viewer.layers.remove(layer)
    if not _results(viewer) and len(rows):
        data, settings, _ = _layer_data(POINTS, rows, column)
        settings["metadata"][_FOUND_HERE] = True
        steadied(viewer.add_points(data, **settings))
    for layer in _results(viewer):
        filter_points(viewer, passing, column)
        _present(viewer, layer, column, refit)


def has_points(viewer: Any) -> bool:
    return bool(_results(viewer))


def is_visible(viewer: Any) -> bool:
    return any(layer.visible for layer in _results(viewer))


def filter_points(viewer: Any, passing: Mask | None, column: str) -> None:
    """Draw only these rows of the result. napari's own `shown` has no effect in 3D."""
    for layer in _results(viewer):
        rows = layer.metadata[_TABLE]
        if not np.array_equal(drawn := _drawn(rows, passing), layer.metadata[_DRAWN]):
            layer.metadata[_DRAWN], layer.name = drawn, _name(POINTS, drawn, rows)
            with changing(layer):
                layer.data = _positions(rows, drawn)
                _paint(viewer, layer, column)


def reveal_points(viewer: Any, visible: bool) -> None:
    for layer in _results(viewer):
        layer.visible = visible


def recolour(viewer: Any, column: str) -> None:
    """Every visible table that has the `column`."""
    for layer in viewer.layers:
        if _TABLE in layer.metadata and layer.visible and column in layer.metadata[_TABLE]:
            _paint(viewer, layer, column)


def _paint(viewer: Any, layer: Any, column: str) -> None:
    caption(viewer, layer, caption_of(column, layer.metadata[_TABLE].attrs))
    # Each of these changes would otherwise rebuild the whole layer.
    with layer.events.blocker_all():
        for name, value in _colours(layer.metadata[_TABLE], layer.metadata[_DRAWN], column).items():
            if len(layer.data):
                setattr(layer, name, value)
    layer.refresh()
    layer.events.face_contrast_limits()


def table_reader(path: str | list[str]) -> Callable[[str | list[str]], list[_LayerData]]:
    """napari's reader contribution."""
    return _read_layers


def _read_layers(path: str | list[str]) -> list[_LayerData]:
    layers = []
    for file in [path] if isinstance(path, str) else path:
        # With no window there is nobody to ask.
        rows = read_now(Path(file)) if napari.current_viewer() else read_table(file)
        if rows.empty:
            raise InputError(f"{file} holds no localizations.")
        for warning in rows.attrs.get("warnings", []):
            # napari would take a file's name in it for markup.
            show_warning(warning.replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}"))
        layers.append(_layer_data(Path(file).stem, rows, columns_of(rows)[0]))
    if viewer := napari.current_viewer():

        def present(event: Any) -> None:
            viewer.layers.events.inserted.disconnect(present)
            if _TABLE in event.value.metadata:
                _present(viewer, event.value, columns_of(event.value.metadata[_TABLE])[0])

        viewer.layers.events.inserted.connect(present, position="last")
    return layers


def write_layer(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """napari's writer contribution. It writes the whole table, not only the points that are drawn."""
    if _TABLE not in attributes["metadata"]:
        raise InputError(f"The layer {attributes['name']} is not a table of localizations.")
    finish(export(attributes["metadata"][_TABLE], path))
    return [path]
