import os
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import optics
import pytest
import tifffile
import torch

from napari_oriencode import api
from napari_oriencode.io.camera_file import save_camera

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def _own_config(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ORIENCODE_CONFIG", str(tmp_path_factory.mktemp("config")))


@pytest.fixture(scope="session")
def public_data():
    if "ORIENCODE_TEST_DATA" not in os.environ:
        pytest.skip("ORIENCODE_TEST_DATA is not set")
    return Path(os.environ["ORIENCODE_TEST_DATA"])


@pytest.fixture(scope="session")
def psf():
    return optics.gaussian_psf()


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """What a microscopist brings, and the movie's truth."""
    folder = tmp_path_factory.mktemp("lab")
    light, truth = optics.blinking(haze=8)
    lab = SimpleNamespace(beads=folder / "beads.tif", movie=folder / "movie.tif", camera=folder / "camera.toml")
    tifffile.imwrite(lab.beads, optics.expose(optics.bead_light(optics.BEADS, heights=range(1500, -1501, -25))))
    tifffile.imwrite(lab.movie, optics.expose(light))
    save_camera(optics.EMCCD, lab.camera)
    lab.truth, lab.psf, lab.model = truth, folder / "scope.psf", folder / "scope.model"
    api.calibrate(lab.beads, lab.camera, z_step_nm=25, bead_diameter_nm=0, output=lab.psf)
    return lab


@pytest.fixture(scope="session")
def model(lab):
    """Trained on the lab's movie, and also saved as `lab.model`."""
    return api.train(lab.movie, lab.psf, lab.camera, steps=250, output=lab.model)


@pytest.fixture
def viewer(make_napari_viewer):
    return make_napari_viewer(show=True)


@pytest.fixture
def dock(qtbot, viewer):
    from npe2 import PluginManager
    from qtpy.QtCore import QThreadPool

    manager = PluginManager.instance()
    if "napari-oriencode" not in manager:
        manager.register(str(Path(__file__).parent.parent / "napari.yaml"))
    dock = viewer.window.add_plugin_dock_widget("napari-oriencode", "3D localization")[1]
    qtbot.waitUntil(lambda: dock.controls.ready, timeout=60_000)
    yield dock
    dock.jobs.shut()
    qtbot.waitUntil(lambda: not QThreadPool.globalInstance().activeThreadCount(), timeout=60_000)


@pytest.fixture
def press(qtbot, dock, monkeypatch):
    """Click a button, answer its file dialog, and wait for its job."""
    from qtpy.QtCore import Qt
    from qtpy.QtWidgets import QFileDialog

    def press(button, answer="", wait=True):
        for dialog in "getOpenFileName", "getSaveFileName":
            monkeypatch.setattr(QFileDialog, dialog, lambda *_: (str(answer), ""))
        monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([str(answer)], ""))
        qtbot.mouseClick(dock.buttons[button] if isinstance(button, str) else button, Qt.MouseButton.LeftButton)
        if wait:
            qtbot.waitUntil(lambda: not dock.jobs.busy, timeout=300_000)

    return press


@pytest.fixture
def localized(dock, press, lab, model):
    press(dock.data.movie.file_button, lab.movie)
    press("Load model…", lab.model)
    dock.data.optics.fields["immersion_index"].value = "not known"
    press("Localize")
    assert dock.jobs.status.text() == "Done."
    return dock.table.outcome.get()
