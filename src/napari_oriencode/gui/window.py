"""napari, with the dock open."""

from collections.abc import Callable

import napari

from napari_oriencode.gui.dock import Dock


def open_window(prepare: Callable[[Dock], object] = lambda _: None) -> None:
    viewer = napari.Viewer()
    _, dock = viewer.window.add_plugin_dock_widget("napari-oriencode", "3D localization")
    prepare(dock)
    napari.run()
