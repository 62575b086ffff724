"""Make the manual's pictures: open the sample in napari and press the dock's buttons.

xvfb-run -a -s "-screen 0 1600x1000x24" python scripts/screenshot.py
"""

import time
from pathlib import Path

import napari
from qtpy.QtWidgets import QApplication

from napari_oriencode.api import save_report

DOCS = Path(__file__).resolve().parent.parent / "docs"

viewer = napari.Viewer()
viewer.window.resize(1500, 960)
_, dock = viewer.window.add_plugin_dock_widget("napari-oriencode", "3D localization")
viewer.open_sample("napari-oriencode", "demo")


def press(button: str) -> None:
    dock.buttons[button].click()
    while dock.jobs.busy:
        QApplication.processEvents()
        time.sleep(0.02)
    print(f"{button}: {dock.jobs.status.text()}")


press("Calibrate")
save_report(dock.psf.get(), DOCS / "report.png")
press("Train")
press("Localize")
QApplication.processEvents()
viewer.screenshot(str(DOCS / "dock.png"), canvas_only=False, flash=False)
viewer.close()
