"""The dock's flat layers, which it finds again by their role whatever the user calls them.

They are hidden and used again, not removed: napari stalls on a removal, and some OpenGL drivers crash after one.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import RLock
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Keys in the layers' metadata.
_ROLE = "napari-oriencode role"
_CAPTION = "napari-oriencode caption"
# napari reads the layer under the mouse in a thread of its own, which must not meet one that is half changed.
_CHANGING = RLock()
FLAT = {"units": ("nm", "nm"), "axis_labels": ("y", "x")}


def steadied(layer: Any) -> Any:
    """A layer whose data the dock will replace, within `changing`."""

    def waiting(read: Callable[..., object], *arguments: object, **options: object) -> object:
        with _CHANGING:
            return read(*arguments, **options)

    for name in "get_status", "get_value":
        setattr(layer, name, partial(waiting, getattr(layer, name)))
    return layer


@contextmanager
def changing(layer: Any) -> Iterator[None]:
    """Within this a layer's data may be replaced, even by less.

    napari does not slice a hidden layer again, and would go on using the indices of its old data; so it is shown.
    """
    with _CHANGING:
        hidden = not layer.visible
        if hidden:
            layer.visible = True
        if getattr(layer, "selected_data", None):
            layer.selected_data = set()
        try:
            yield
        finally:
            if hidden:
                layer.visible = False


def caption(viewer: Any, layer: Any, text: str) -> None:
    """napari's colour bars have no title, so the canvas bears that of the topmost visible layer that has one."""

    def update(_event: object = None) -> None:
        texts = [layer.metadata[_CAPTION] for layer in viewer.layers if layer.visible and layer.metadata.get(_CAPTION)]
        overlay = viewer.canvas.overlays.text
        overlay.text = texts[-1] if texts else ""
        overlay.position = "top_left"
        overlay.visible = bool(texts)

    if _CAPTION not in layer.metadata:
        layer.events.visible.connect(update)
        viewer.layers.events.removed.connect(update)
    layer.metadata[_CAPTION] = text
    update()


def role(name: str) -> dict[str, Any]:
    return {"name": name, "metadata": {_ROLE: name}}


def find(viewer: Any, name: str) -> Any:
    return next((layer for layer in viewer.layers if layer.metadata.get(_ROLE) == name), None)


def hide(viewer: Any, *names: str) -> None:
    for name in names:
        if (layer := find(viewer, name)) is not None:
            layer.visible = False


def put_image(
    viewer: Any, name: str, image: NDArray[Any], pixel_nm: float, corner_nm: tuple[float, float], **looks: Any
) -> Any:
    """napari puts a pixel's centre at its index; `corner_nm` is the first pixel's outer corner."""
    looks |= {"scale": (pixel_nm, pixel_nm), "translate": [start + pixel_nm / 2 for start in corner_nm]}
    if (layer := find(viewer, name)) is None:
        return viewer.add_image(image, rgb=image.ndim == 3, **FLAT, **role(name), **looks)
    return renewed(viewer, layer, image, looks)


def put_rings(viewer: Any, name: str, yx_nm: NDArray[Any], **looks: Any) -> Any:
    if (layer := find(viewer, name)) is None:
        layer = viewer.add_points(
            yx_nm, ndim=2, face_color="transparent", border_width=0.08, **FLAT, **role(name), **looks
        )
        layer.editable = False
        return steadied(layer)
    return renewed(viewer, layer, yx_nm, looks)


def renewed(viewer: Any, layer: Any, data: object, looks: dict[str, Any]) -> Any:
    with changing(layer):
        layer.data = data
        for setting, value in looks.items():
            if not np.array_equal(getattr(layer, setting), value):
                setattr(layer, setting, value)
    if not layer.visible:
        viewer.layers.move(viewer.layers.index(layer), len(viewer.layers))
        layer.visible = True
    return layer


def fit(viewer: Any, layer: Any) -> None:
    """napari's own fit fails for a layer with fewer axes than the viewer has."""
    if viewer.dims.ndisplay == 3:
        viewer.fit_to_view()
        return
    low, high = layer.extent.world[:, -2:]
    viewer.scene.camera.center = (0, *(low + high) / 2)
    viewer.scene.camera.zoom = 0.88 * float((np.array(viewer.canvas.size) / np.maximum(high - low, 100)).min())
