"""Make the README's screenshot: open the sample in napari and press the dock's buttons.

xvfb-run -a -s "-screen 0 1600x1000x24" python scripts/screenshot.py [MODEL]
"""

import sys
import time
from pathlib import Path

import napari
from qtpy.QtWidgets import QApplication

from napari_oriencode.api import load_model

PICTURE = Path(__file__).resolve().parent.parent / "docs" / "dock.png"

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
if sys.argv[1:]:
    model = load_model(sys.argv[1])
    dock.model.set(model, str(model))
else:
    press("Train")
press("Localize")
QApplication.processEvents()
viewer.screenshot(str(PICTURE), canvas_only=False, flash=False)
viewer.close()
