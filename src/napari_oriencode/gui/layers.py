"""The dock's flat layers, which it finds again by their role whatever the user calls them.

They are hidden and used again, not removed: napari stalls on a removal, and some OpenGL drivers crash after one.
"""

from collections.abc import Callable
from functools import partial
from threading import RLock
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ROLE = "napari-oriencode role"
# napari reads the layer under the mouse in a thread of its own, which must not meet one that is half changed.
CHANGING = RLock()
FLAT = {"units": ("nm", "nm"), "axis_labels": ("y", "x")}


def steadied(layer: Any) -> Any:
    """A layer whose data the dock will replace, while it holds `CHANGING`."""

    def waiting(read: Callable[..., object], *arguments: object, **options: object) -> object:
        with CHANGING:
            return read(*arguments, **options)

    for name in "get_status", "get_value":
        setattr(layer, name, partial(waiting, getattr(layer, name)))
    return layer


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
    with CHANGING:
        layer.data = data
        for setting, value in looks.items():
            if not np.array_equal(getattr(layer, setting), value):
                setattr(layer, setting, value)
    if not layer.visible:
        layer.visible = True
        viewer.layers.move(viewer.layers.index(layer), len(viewer.layers))
    return layer


def fit(viewer: Any, layer: Any) -> None:
    """napari's own fit fails for a layer with fewer axes than the viewer has."""
    if viewer.dims.ndisplay == 3:
        viewer.fit_to_view()
        return
    low, high = layer.extent.world[:, -2:]
    viewer.scene.camera.center = (0, *(low + high) / 2)
    viewer.scene.camera.zoom = 0.88 * float((np.array(viewer.canvas.size) / np.maximum(high - low, 100)).min())
