"""Running the test bench, the product and its peer as a user would."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

BENCH = Path(__file__).resolve().parent / "testbench"
# A child inherits its parent's peak memory, so a small process stands between the benchmark and the product.
METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def bench(script, *arguments):
    return subprocess.check_output([sys.executable, BENCH / script, *map(str, arguments)], text=True)


def score(table, folder, scene):
    return json.loads(bench("score.py", table, folder / f"{scene}.truth.csv"))


def oriencode(*arguments):
    """The whole process's seconds, and its peak memory in MB (on Linux)."""
    command = [sys.executable, "-m", "napari_oriencode", *map(str, arguments)]
    return tuple(map(float, subprocess.check_output([sys.executable, "-c", METER, *command]).split()))


def smappy(python, folder, movie, table):
    """Its seconds to calibrate and to localize."""
    said = subprocess.check_output([python, BENCH.with_name("smappy_fit.py"), folder, movie, table], text=True)
    return tuple(map(float, said.splitlines()[-1].split()))


def tiled(table, rows):
    """`cell`'s table side by side with itself, in order of frame."""
    copies = -(-rows // len(table))
    across, copy = int(np.ceil(copies**0.5)), np.tile(np.arange(copies, dtype=np.int16), len(table))[:rows]
    columns = {
        name: np.repeat(values.to_numpy(np.float32 if values.dtype == float else None), copies)[:rows]
        for name, values in table.items()
    }
    columns["x [nm]"] += copy % across * np.float32(12_870)
    columns["y [nm]"] += copy // across * np.float32(9_730)
    result = pd.DataFrame(columns, copy=False)
    result.attrs = table.attrs
    return result


def open_dock():
    import napari

    viewer = napari.Viewer()
    _, dock = viewer.window.add_plugin_dock_widget("napari-oriencode", "3D localization")
    viewer.window.resize(1366, 728)
    # Software OpenGL would take longer to draw than all that is timed.
    viewer.window._qt_viewer.canvas.native.setUpdatesEnabled(False)
    wait_for(dock)
    return viewer, dock


def wait_for(dock):
    from qtpy.QtWidgets import QApplication

    while dock.jobs.busy or dock.display.picture.busy or not dock.controls.ready:
        QApplication.processEvents()
        time.sleep(0.002)
