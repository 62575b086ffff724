"""Seconds for each step through the command line, the API and the dock: a part of speed.py.

The small movie is `haze-1.5` and the large one `cell`. The small table is `cell`'s, and the large one a million rows.
"""

import os
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import tifffile
from harness import open_dock, oriencode, smappy, tiled, wait_for

from napari_oriencode import api
from napari_oriencode.device import choose_device
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.psf.aberrations import Aberrations
from napari_oriencode.simulation.simulator import Simulator
from napari_oriencode.training import lessons

CAMERA, STEPS = "camera.toml", 100
OPENING = """
import time, napari
from qtpy.QtWidgets import QApplication
viewer = napari.Viewer()
QApplication.processEvents()
began = time.perf_counter()
_, dock = viewer.window.add_plugin_dock_widget("napari-oriencode", "3D localization")
QApplication.processEvents()
shown = time.perf_counter() - began
while not dock.controls.ready:
    QApplication.processEvents()
    time.sleep(0.01)
print(f"{shown:.2f} to show, {time.perf_counter() - began:.1f} until its buttons work")
viewer.close()
"""


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


class Clicks:
    """The dock, with its file dialogs answered."""

    def __init__(self):
        from qtpy.QtWidgets import QFileDialog

        self.viewer, self.dock = open_dock()
        self.dock.data.fill(api.load_camera(CAMERA))
        self.dock.data.optics.fields["immersion_index"].value = "water"
        QFileDialog.getOpenFileName = QFileDialog.getSaveFileName = lambda *_: (self.answer, "")

    def press(self, button, answer="", **typed):
        self.answer = answer
        for name, text in typed.items():
            (self.dock.psf.settings.fields | self.dock.network.settings.fields)[name].value = str(text)
        self.dock.buttons[button].click()
        wait_for(self.dock)
        if self.dock.jobs.status.styleSheet():
            raise SystemExit(self.dock.jobs.status.text())


def simulate(model):
    optics, rng = Aberrations.blur_only(model.psf), np.random.default_rng(0)
    simulator = Simulator(optics, model.camera, model.depth, 5, rng, choose_device())
    return [simulator.batch(model.ranges, lessons.MOVIES, lessons.FRAMES, 32) for _ in range(STEPS)][-1].light.cpu()


def on_movie(movie, beads, step_nm, ui):
    """Each step's name, command, call and clicks."""
    train, psf = f"train {movie} --psf a.psf --camera {CAMERA} -o a.model --steps", "a.psf"
    yield "open the movie", f"info {movie}", lambda: api.info(movie), lambda: ui.dock.data.movie.choose(movie)
    yield "read every frame", None, lambda: Movie(movie)[:], None
    yield (
        "calibrate",
        f"calibrate {beads} --z-step {step_nm} --camera {CAMERA} -o {psf}",
        lambda: api.calibrate(beads, CAMERA, z_step_nm=step_nm),
        lambda: (ui.dock.psf.beads.choose(beads), ui.press("Calibrate", z_step_nm=step_nm)),
    )
    for name, steps in ("survey", 1), (f"survey and {STEPS} steps", STEPS):
        yield (
            name,
            f"{train} {steps}",
            lambda steps=steps: api.train(movie, psf, CAMERA, steps=steps),
            lambda steps=steps: ui.press("Train", steps=steps),
        )
    yield f"simulate {STEPS} batches", None, lambda: simulate(api.load_model("a.model")), None
    localize = f"localize {movie} --model a.model -o a.csv"
    yield "localize without WIF", f"{localize} --no-wif", lambda: api.localize(movie, "a.model", wif=False), None
    yield "localize", localize, lambda: api.localize(movie, "a.model"), lambda: ui.press("Localize")
    yield (
        "WIF of a table",
        f"wif {movie} a.csv --psf {psf} --camera {CAMERA} -o b.csv",
        lambda: api.wif(movie, "a.csv", psf, CAMERA),
        lambda: ui.press("Score table…", "a.csv"),
    )


def on_table(table, ui):
    """The commands read and write files; the API and the dock have the table in memory."""
    rows = api.read_table(table)
    yield "read the table", None, lambda: api.read_table(table), lambda: ui.press("Open table…", table)
    yield "export", f"convert {table} -o b.csv", lambda: api.export(rows, "b.csv"), lambda: ui.press("Export…", "b.csv")
    yield (
        "render",
        f"render {table} --colour z -o a.png",
        lambda: api.render(rows, "a.png", colour="z"),
        lambda: ui.press("Save image…", "a.png"),
    )
    yield "drift", f"drift {table} -o b.csv", lambda: api.correct_drift(rows), lambda: ui.press("Correct drift")


def report(size, steps, ui):
    for name, command, call, clicks in steps:
        times = command and oriencode(*command.split())[0], seconds(call), ui and clicks and seconds(clicks)
        print(size, name, *(f"{time:.2f}" if time else "" for time in times), sep=" | ", flush=True)


def time_steps(folder, peer):
    has_display = sys.platform != "linux" or os.environ.get("DISPLAY")
    importing = seconds(lambda: subprocess.run([sys.executable, "-c", "import napari_oriencode.api"], check=True))
    opening = subprocess.check_output([sys.executable, "-c", OPENING], text=True).strip() if has_display else ""
    print("input | step | command line | API | dock")
    print(f" | start | {min(oriencode('--help')[0] for _ in range(3)):.2f} | {importing:.2f} | {opening}")
    with chdir(folder):
        ui = Clicks() if has_display else None
        tifffile.imwrite("few-beads.tif", tifffile.imread("beads.tif")[::5])
        for size, *inputs in ("small", "haze-1.5.tif", "few-beads.tif", 50), ("large", "cell.tif", "beads.tif", 10):
            report(size, on_movie(*inputs, ui), ui)
            if peer:
                print(f"{size} | SMAPpy's localizing | | {smappy(peer, Path(), inputs[0], 'b.csv')[1]:.2f} |")
        rows = api.read_table("a.csv")
        api.export(tiled(rows, 10**6), "million.csv")
        for size, table in ("small", "a.csv"), ("large", "million.csv"):
            report(size, on_table(table, ui), ui)
        if ui:
            ui.viewer.close()
