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

    from napari_oriencode.gui.dock import Dock

    viewer = napari.Viewer()
    dock = Dock(viewer)
    # Under the name that the Plugins menu gives it, or the menu would open a second one.
    viewer.window.add_dock_widget(dock, name="3D localization (ORIENCODE)")
    prepare(dock)
    napari.run()
