"""Build the sdist and the wheel, install them as a stranger would, and run the demo and the dock there.

xvfb-run -a python scripts/check_release.py

The git URL installs the last commit. It takes about five minutes, and needs `pip install build`.
"""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from run import PYTHON, ROOT, TESTED_TORCH

IN_NAPARI = """
import napari, qtpy, time
from napari_oriencode import __file__ as installed
viewer = napari.Viewer()
assert "3D localization (ORIENCODE)" in [action.text() for action in viewer.window.plugins_menu.actions()]
viewer.open_sample("napari-oriencode", "demo")
_, dock = viewer.window.add_plugin_dock_widget("napari-oriencode", "3D localization")
dock.network.settings.fields["steps"].value = "10"
for button in "Run all", "Correct drift", None:
    while dock.jobs.busy or not dock.controls.ready:
        qtpy.QtWidgets.QApplication.processEvents()
        time.sleep(0.01)
    if button:
        dock.buttons[button].click()
assert len(dock.result.rows) > 5000 and "drift" in dock.result.rows.attrs, dock.jobs.status.text()
print(f"The dock works with {qtpy.API_NAME}, from {installed}.")
viewer.close()
"""

with tempfile.TemporaryDirectory(suffix=" Zürich 東京") as name:
    folder = Path(name)
    # The wheel is built from the sdist.
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True, stdout=subprocess.DEVNULL)
    for qt, source in ("PyQt6", next(folder.glob("*.whl"))), ("PySide6", f"git+{ROOT.as_uri()}"):
        venv.create(folder / f"with {qt}", with_pip=True)
        python = folder / f"with {qt}" / PYTHON.parent.name / PYTHON.name
        settings = {"cwd": folder, "check": True, "env": os.environ | {"ORIENCODE_CONFIG": name, "PYTHONPATH": ""}}
        for wanted in [TESTED_TORCH], [source, f"napari[{qt.lower()}]"]:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], **settings)
        subprocess.run(
            [python.with_stem("oriencode"), "demo", "--headless", "--steps", "10", "-o", qt + " démo"], **settings
        )
        subprocess.run([python, "-c", IN_NAPARI], **settings)
