"""The dock with ten million localizations, and the analyses against the truth. Run it on a quiet machine.

xvfb-run -a -s "-screen 0 1600x1000x24" python benchmarks/workbench.py FOLDER

FOLDER is one that `accuracy.py --folder` has filled, with `cell`, `haze-1.5` and `sparse` among its scenes.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from harness import BENCH, open_dock, oriencode, tiled, wait_for
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QFileDialog

from napari_oriencode import api
from napari_oriencode.gui import display, layers, picture

sys.path.insert(0, str(BENCH))
import make

FOLDER, XYZ = Path(sys.argv[1]), ["x [nm]", "y [nm]", "z [nm]"]
os.environ["ORIENCODE_CONFIG"] = tempfile.mkdtemp()


def drift():
    truth = pd.read_csv(FOLDER / "cell.truth.csv").groupby("frame")[["drift_x", "drift_y", "drift_z"]].first()
    write_tiled("million.csv", 10**6)
    for name in "cell.csv", "million.csv":
        seconds, _ = oriencode("drift", FOLDER / name, "-o", FOLDER / "corrected.csv", "--trace", FOLDER / "trace.csv")
        trace = pd.read_csv(FOLDER / "trace.csv", index_col="frame")
        errors = (trace.to_numpy() - truth.loc[trace.index].to_numpy()).std(0)
        print(f"drift of {name}: RMS error {errors.round(1)} nm, {seconds:.1f} s")


def nena():
    paint = FOLDER / "paint"
    make.write_lab(paint, "paint", make.LABS["paint"], seed=7)
    oriencode("run", paint / "paint.tif", "--camera", paint / "camera.toml", "-o", FOLDER / "paint.csv")
    for name, folder in ("sparse", FOLDER), ("haze-1.5", FOLDER), ("cell", FOLDER), ("paint", paint):
        table = api.read_table(FOLDER / f"{name}.csv")
        truth = pd.read_csv(folder / f"{name}.truth.csv").rename(columns=dict(zip("xyz", XYZ, strict=True)))
        true_nm = api.compare(table, truth[truth["scored"]]).rmse_lateral_nm / 2**0.5
        print(f"{name}: true RMS error {true_nm:.1f} nm an axis. {api.quality(table)}")


def write_tiled(name, rows):
    api.export(tiled(api.read_table(FOLDER / "cell.csv"), rows), FOLDER / name)


def window():
    if not (FOLDER / "ten-million.csv").exists():
        # In another process, whose memory does not count.
        (
            writer := multiprocessing.get_context("fork").Process(target=write_tiled, args=("ten-million.csv", 10**7))
        ).start()
        writer.join()
    viewer, dock = open_dock()

    def timed(what, action):
        start = time.perf_counter()
        action()
        wait_for(dock)
        print(f"{what}: {time.perf_counter() - start:.3f} s")

    def stall(button):
        ticks, timer = [], QTimer()
        timer.timeout.connect(lambda: dock.jobs.busy and ticks.append(time.perf_counter()))
        timer.start(5)
        timed(button, dock.buttons[button].click)
        print(f"    longest stall {np.diff(ticks).max(initial=0):.3f} s. {dock.jobs.status.text()}")
        now, peak = (
            psutil.Process().memory_info().rss / 2**20,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        )
        print(f"    memory {now:.0f} MB, and {peak:.0f} at its peak so far")

    dock.data.movie.choose(FOLDER / "cell.tif")
    dock.data.fill(api.load_camera(FOLDER / "camera.toml"))
    dock.data.optics.fields["immersion_index"].value = "water"
    dock.psf.beads.choose(FOLDER / "beads.tif")
    dock.psf.settings.fields["z_step_nm"].value, dock.network.settings.fields["steps"].value = "10", "100"
    dock.data.part.fill(api.Selection(frames="1-1500"))
    dock.data.show_movie()
    dock.controls.refresh()
    print(dock.forecast.text())
    for button in "Calibrate", "Train", "Localize":
        stall(button)

    QFileDialog.getOpenFileName = lambda *_: (str(FOLDER / "ten-million.csv"), "")
    stall("Open table…")
    for mode, least in (display.POINTS, 0.0), (display.IMAGE, 0.3):
        timed(f"{mode}: show", lambda mode=mode: dock.display.mode.setCurrentText(mode))
        for title in "WIF confidence", "z (nm)":
            timed(f"{mode}: recolour", lambda title=title: dock.display.colouring.setCurrentText(title))
        timed(f"{mode}: filter", lambda least=least: dock.result.filter({"wif": (least, 1), "z [nm]": (-400, 400)}))
    image = layers.find(viewer, picture.IMAGE)
    print(f"the image has {image.data.shape[:2]} pixels, and spans {np.ptp(image.extent.world, axis=0).round()} nm")
    viewer.scene.camera.zoom *= 5
    timed("zoom", dock.display._draw_image)
    dock.display.mode.setCurrentText(display.MOVIE)
    for frame in 100, 1200:
        timed("frame step", lambda frame=frame: viewer.dims.set_point(0, frame))
    dock.display.mode.setCurrentText(display.IMAGE)
    for button in "Correct drift", "FRC and NeNA", "Merge":
        stall(button)
    viewer.close()


for part in window, drift, nena:
    if part.__name__ in (sys.argv[2:] or [part.__name__]):
        part()
