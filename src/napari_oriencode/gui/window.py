"""napari, with the dock open."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from napari_oriencode.gui.dock import Dock


def open_window(prepare: Callable[["Dock"], object] = lambda _: None) -> None:
    if sys.platform == "win32":
        # The first msvcp140.dll to load serves the whole process, and some Qt wheels bring one too old for torch.
        import_module("torch")
    import napari

    viewer = napari.Viewer()
    _, dock = viewer.window.add_plugin_dock_widget("napari-oriencode", "3D localization")
    prepare(dock)
    napari.run()
