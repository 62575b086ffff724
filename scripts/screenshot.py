"""Make the manual's pictures: open the sample in napari and go through the dock as a user would.

xvfb-run -a -s "-screen 0 1600x1000x24" python scripts/screenshot.py [FOLDER [STEPS]]
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import napari
import numpy as np
from qtpy.QtWidgets import QApplication

from napari_oriencode.api import save_report
from napari_oriencode.gui import display, layers, section
from napari_oriencode.sample.making import write_sample
from napari_oriencode.table import WIF

DOCS = Path(sys.argv[1]).resolve() if sys.argv[1:] else Path(__file__).resolve().parent.parent / "docs"
os.environ["ORIENCODE_CONFIG"] = tempfile.mkdtemp()
os.chdir(os.environ["ORIENCODE_CONFIG"])

viewer = napari.Viewer()
_, dock = viewer.window.add_plugin_dock_widget("napari-oriencode", "3D localization")
viewer.window.resize(1366, 728)
dock.use_sample(write_sample(Path()))
dock.network.settings.fields["steps"].value = "".join(sys.argv[2:3])


def wait(seconds=0.6):
    until = time.monotonic() + seconds
    while not dock.controls.ready or dock.jobs.busy or dock.display.picture.busy or time.monotonic() < until:
        QApplication.processEvents()
        time.sleep(0.02)


def press(button):
    dock.buttons[button].click()
    wait()
    print(f"{button}: {dock.jobs.status.text()}")


def shoot(name):
    wait(1.5)
    viewer.screenshot(str(DOCS / f"{name}.png"), canvas_only=False, flash=False)


wait()
press("Calibrate")
shoot("dock-calibrate")
save_report(dock.psf.outcome.get(), DOCS / "report.png")
press("Train")
press("Preview")
dock.controls.spotlit.emit(dock.buttons["Localize"])
shoot("dock-train")
press("Run all")
dock.result.filter({WIF: (0, np.inf)})
dock.display.mode.setCurrentText(display.IMAGE)
shoot("dock")
press("Draw a line")
layers.find(viewer, section.LINE).add_lines([[[4000, 1500], [2300, 4600]]])
dock.section.strip.setValue(400)
shoot("dock-section")
layers.hide(viewer, section.LINE)
dock.display.mode.setCurrentText(display.POINTS)
dock.display.turned.setChecked(True)
viewer.scene.camera.angles = (0, 20, 50)
dock.tabs.setCurrentIndex(2)
press("Correct drift")
press("FRC and NeNA")
shoot("dock-analyse")
viewer.close()
