"""The dock beyond its first steps: the guided path, watching, exploring, analysis and export."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import optics
import pandas as pd
import pytest
import tifffile
from optics import XYZ
from qtpy.QtCore import QMimeData, QPointF, Qt, QUrl
from qtpy.QtGui import QDropEvent
from qtpy.QtWidgets import QAbstractButton, QComboBox, QFileDialog, QLineEdit, QMessageBox, QSpinBox

from napari_oriencode import api
from napari_oriencode.cli import main
from napari_oriencode.gui import display, layers, picture, points_layer, psf_step, section, table_step
from napari_oriencode.gui.dock import Dock
from napari_oriencode.localization import cutting
from napari_oriencode.pipeline import localizing, previewing
from napari_oriencode.progress import Progress


def drop(chooser, *paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    chooser.dropEvent(
        QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier)
    )


@pytest.fixture
def image(qtbot, viewer, dock):
    def image():
        qtbot.wait(150)
        qtbot.waitUntil(lambda: not dock.display.picture.busy)
        return layers.find(viewer, picture.IMAGE)

    return image


def test_run_all_does_what_remains_and_shows_it(viewer, dock, press, lab):
    drop(dock.data.movie, lab.movie)
    drop(dock.psf.beads, lab.beads)
    press("Load camera…", lab.camera)
    dock.data.optics.fields["immersion_index"].value = "not known"
    dock.psf.settings.fields["z_step_nm"].value, dock.network.settings.fields["steps"].value = "25", "45"
    assert "to train and" in dock.forecast.text()
    press("Calibrate")
    np.testing.assert_allclose(
        sorted(layers.find(viewer, psf_step.BEADS).data[:, 1]), sorted(b[0] for b in optics.BEADS), atol=120
    )
    calibration, steps = dock.psf.outcome.get(), (dock.data, dock.psf, dock.network, dock.table)
    press("Run all")
    assert dock.psf.outcome.get() is calibration
    assert all(step.title().endswith("✓") for step in steps)
    assert len(dock.network.jaccard.listDataItems()[0].yData) == len(dock.network.exams) >= 2
    assert dock.network.exams[-1].marks.jaccard > 0.6
    assert "4 of 4 beads" in dock.result.rows.attrs["calibration"]

    model = dock.network.outcome.get()
    dock.data.part.fields["frames"].value = "1-20"
    assert [step.title().endswith("(out of date)") for step in steps] == [False, False, False, True]
    press("Run all")
    assert (dock.network.outcome.get(), dock.result.rows["frame"].max()) == (model, 20)
    press("Run all")
    assert dock.jobs.status.text() == "Every step is up to date."


def test_a_failure_ends_run_all(dock, press, lab):
    press("Run all")
    assert dock.jobs.status.text() == "Choose the movie first."
    drop(dock.data.movie, lab.movie, lab.beads)
    assert "one movie at a time" in dock.jobs.status.text()


def test_an_open_layer_is_taken_as_the_movie(qtbot, viewer, dock, press, lab, model):
    viewer.add_image(tifffile.imread(lab.movie), name="a/b & c")
    dock.data.movie.menu.aboutToShow.emit()
    dock.data.movie.menu.actions()[-1].trigger()
    qtbot.waitUntil(lambda: bool(dock.data.movie.text))
    press("Load model…", lab.model)
    dock.data.optics.fields["immersion_index"].value = "not known"
    press("Localize")
    np.testing.assert_array_equal(dock.result.rows[XYZ], api.localize(lab.movie, model)[XYZ])


def test_the_dock_fits_a_small_screen_and_every_field_has_a_tooltip(viewer, dock):
    assert dock.minimumSizeHint().width() < 500
    assert dock.minimumSizeHint().height() < 400
    fields = [w for kind in (QLineEdit, QComboBox, QSpinBox, QAbstractButton) for w in dock.findChildren(kind)]
    ours = [
        w
        for w in fields
        if not isinstance(w.parent(), QComboBox | QSpinBox) and not w.objectName().startswith("Scroll")
    ]
    assert [w for w in ours if not w.toolTip() and not (hasattr(w, "text") and w.text().startswith("▸"))] == []
    dark = dock.filters.plot.getAxis("bottom").textPen().color().lightness()
    viewer.theme = "light"
    assert dock.filters.plot.getAxis("bottom").textPen().color().lightness() < 128 < dark


def test_settings_are_remembered_and_serve_the_command_line(qtbot, viewer, dock, press, lab, tmp_path):
    press(dock.data.movie.file_button, lab.movie)
    press(dock.psf.beads.file_button, lab.beads)
    press("Load camera…", lab.camera)
    dock.psf.settings.fields["z_step_nm"].value, dock.data.part.fields["frames"].value = "25", "11-60"
    dock.network.settings.fields["minutes"].value, dock.network.settings.switches["single_frames"].value = "9", True
    press("Save settings…", tmp_path / "a.toml")
    press("Calibrate")
    later = Dock(viewer)
    qtbot.addWidget(later)
    assert later.settings() == dock.settings().model_copy(update={"part": api.Selection()})
    later.jobs.shut()
    main(
        [
            "run",
            str(lab.movie),
            "--beads",
            str(lab.beads),
            "--settings",
            str(tmp_path / "a.toml"),
            "--steps",
            "2",
            "-o",
            str(tmp_path / "a.csv"),
        ]
    )
    table = api.read_table(tmp_path / "a.csv")
    assert (table["frame"].min(), table["frame"].max(), table.attrs["camera"]["em_gain"]) == (11, 60, 100)
    assert (table.attrs["model"]["steps"], table.attrs["model"]["architecture"]["late_context"]) == (2, 0)
    dock.fill(type(dock.settings())())
    press("Load settings…", tmp_path / "a.toml")
    assert dock.data.part.typed == {"frames": "11-60"}


def test_preview_shows_the_frame_in_view(viewer, dock, press, localized):
    viewer.dims.set_point(0, 41)
    press("Preview")
    expected = localized[localized["frame"] == 42][["y [nm]", "x [nm]"]]
    np.testing.assert_allclose(layers.find(viewer, table_step.PREVIEWED).data, expected, atol=3)
    shown = {}
    for name in previewing.VIEWS:
        dock.table.shown.setCurrentText(name)
        shown[name] = layers.find(viewer, table_step.PREVIEW).data
    assert len(shown) == 15
    assert shown[previewing.VIEWS[1]].std() == pytest.approx(1, abs=0.2)
    assert shown["probability"].sum() == pytest.approx(len(expected), abs=2)
    viewer.dims.set_point(0, 42)
    assert not layers.find(viewer, table_step.PREVIEW).visible


def test_the_picture_builds_up_and_cancel_keeps_it(qtbot, viewer, dock, press, lab, model, monkeypatch):
    whole, localize = api.localize(lab.movie, model), localizing.localize

    def stalling(*arguments, **options):
        for progress in localize(*arguments, **options):
            yield progress
            while progress.sight and progress.sight.record["last frame"] > 50:
                Event().wait(0.01)
                yield Progress("Waiting")

    monkeypatch.setattr(cutting, "_FEWEST_FRAMES", 30)
    monkeypatch.setattr(cutting, "_MOST_FRAMES", 30)
    monkeypatch.setattr(localizing, "localize", stalling)
    press(dock.data.movie.file_button, lab.movie)
    press("Load model…", lab.model)
    dock.data.optics.fields["immersion_index"].value = "not known"
    press("Localize", wait=False)
    qtbot.waitUntil(
        lambda: dock.jobs.status.text() == "Waiting" and layers.find(viewer, picture.IMAGE) is not None, timeout=60_000
    )
    assert layers.find(viewer, picture.IMAGE).data.max() > 100
    press(dock.jobs.cancel_button)
    assert dock.table.outcome.label.text().startswith("Stopped after frame 60.")
    assert len(dock.result.rows) == pytest.approx((whole["frame"] <= 60).sum(), abs=2)


def test_closing_the_viewer_ends_its_job(qtbot, viewer, dock):
    closed = []

    def endless():
        try:
            while True:
                yield Progress("Working", sight=Event().wait(0.01))
        finally:
            closed.append(True)

    dock.jobs.start(endless(), print)
    qtbot.waitUntil(lambda: dock.jobs.status.text() == "Working")
    viewer.close()
    qtbot.waitUntil(lambda: bool(closed))


def test_filters_are_dragged_or_typed_and_export_takes_all_or_those(qtbot, viewer, dock, press, localized, tmp_path):
    points, filters = viewer.layers[points_layer.POINTS], dock.filters
    filters.band.setRegion((0.5, 2))
    filters.column.setCurrentText("Photons")
    qtbot.keyClicks(filters.typed[0], "2000\r")
    kept = localized[(localized["wif"] >= 0.5) & (localized["intensity [photon]"] >= 2000)]
    assert 0 < len(kept) < (localized["wif"] >= 0.5).sum() < len(localized)
    assert f"keeps {len(kept)} of {len(localized)}" in filters.kept.text()
    np.testing.assert_array_equal(points._view_data, kept[["y [nm]", "x [nm]"]])
    for which, rows in enumerate((localized, kept)):
        dock.export.which.setCurrentIndex(which)
        press("Export…", tmp_path / "a.csv")
        assert pd.read_csv(tmp_path / "a.csv")["id"].tolist() == rows["id"].tolist()
    assert "0.5 ≤ wif" in api.read_table(tmp_path / "a.csv").attrs["filters"]
    qtbot.keyClicks(filters.typed[1], "many\r")
    assert "is a number" in dock.jobs.status.text()
    dock.result.filter({"wif": (2, 3)})
    assert len(points.data) == 0
    filters.reset.click()
    assert len(points._view_data) == len(localized)


def test_the_image_follows_the_zoom_and_the_filters(viewer, dock, localized, image):
    dock.display.mode.setCurrentText(display.IMAGE)
    whole_nm, (y, x) = image().scale[0], localized.loc[20, ["y [nm]", "x [nm]"]]
    viewer.scene.camera.center, viewer.scene.camera.zoom = (0, y, x), 0.4
    layer = image()
    assert layer.scale[0] == pytest.approx(2.5) != whole_nm
    assert layer.data[*np.round(layer.world_to_data((y, x))).astype(int)].max() > 30
    dock.result.filter({"frame": (-5, 0)})
    assert image().data.max() == 0
    dock.display.turned.setChecked(True)
    assert (viewer.dims.ndisplay, [layer.name for layer in viewer.layers if layer.visible]) == (
        3,
        [f"Localizations (0 of {len(localized)})"],
    )


def test_the_frames_molecules_are_ringed_on_the_movie(viewer, dock, localized):
    dock.display.mode.setCurrentText(display.MOVIE)
    for frame in 7, 99:
        viewer.dims.set_point(0, frame - 1)
        expected = localized[localized["frame"] == frame][["y [nm]", "x [nm]"]]
        np.testing.assert_array_equal(layers.find(viewer, display.IN_FRAME).data, expected)
    assert viewer.layers["movie.tif"].visible


def test_a_drawn_line_gives_a_section_and_its_profile(qtbot, viewer, dock, press, localized):
    press("Draw a line")
    dock.section.strip.setValue(1000)
    layers.find(viewer, section.LINE).add_lines([[[2000, 0], [2000, 6000]]])
    qtbot.waitUntil(lambda: bool(dock.section.profile.listDataItems()))
    inside = localized["y [nm]"].between(1500, 2500) & (localized["x [nm]"] >= 0)
    assert dock.section.profile.listDataItems()[0].yData.sum() == inside.sum() > 20


def test_a_table_is_opened_analysed_and_exported(dock, press, tmp_path):
    table = optics.localized(2000, molecules=1500, drift=lambda t: t * [100, 0, 0])
    api.export(table, tmp_path / "a.csv")
    press("Open table…", tmp_path / "a.csv")
    press("Compare with truth…", tmp_path / "a.csv")
    assert "Jaccard index 100.0%" in dock.measures.said.text()
    press("Correct drift")
    press("Save trace…", tmp_path / "trace.csv")
    assert pd.read_csv(tmp_path / "trace.csv")["x [nm]"].iloc[-1] == pytest.approx(100, abs=8)
    press("FRC and NeNA")
    assert "NeNA precision" in dock.measures.said.text()
    press("Merge")
    assert len(dock.result.rows) < 0.6 * len(table)
    for button, name in ("Save image…", "a.png"), ("Save report…", "a.html"):
        press(button, tmp_path / name)
        assert (tmp_path / name).stat().st_size > 10_000
    press("Undo")
    np.testing.assert_allclose(dock.result.rows[XYZ], table[XYZ], atol=1e-6)


def test_a_queue_of_movies_asks_before_it_replaces_tables(qtbot, dock, press, lab, model, tmp_path, monkeypatch):
    movies = [tmp_path / "a.tif", tmp_path / "b.tif"]
    for path, frames in zip(movies, np.split(tifffile.imread(lab.movie), 2), strict=True):
        tifffile.imwrite(path, frames)
    (tmp_path / "a.csv").write_text("earlier")
    press("Load model…", lab.model)
    dock.data.optics.fields["immersion_index"].value = "not known"
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: (list(map(str, movies)), ""))
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path))
    for answer, written in (QMessageBox.StandardButton.No, False), (QMessageBox.StandardButton.Yes, True):
        monkeypatch.setattr(QMessageBox, "question", lambda *_, answer=answer: answer)
        dock.buttons["Queue…"].click()
        qtbot.waitUntil(lambda: not dock.jobs.busy, timeout=60_000)
        assert ((tmp_path / "a.csv").read_text() != "earlier") == (tmp_path / "b.csv").exists() == written


def test_napari_may_read_the_layer_under_the_mouse_while_the_rings_change(viewer):
    rings, done = np.random.default_rng(0).uniform(0, 900, (300, 2)), Event()
    layer = layers.put_rings(viewer, "rings", rings, size=450)

    def hover():
        while not done.is_set():
            layer.get_status((450, 450), world=True)

    with ThreadPoolExecutor() as pool:
        hovering = pool.submit(hover)
        for count in [3, 300] * 15:
            layers.put_rings(viewer, "rings", rings[:count], size=450)
        done.set()
    assert hovering.exception() is None


def test_another_movie_takes_the_place_of_the_first(tmp_path, viewer, dock, lab):
    dock.data.movie.choose(lab.movie)
    (layer,) = viewer.layers
    viewer.dims.set_point(0, 100)
    tifffile.imwrite(tmp_path / "b.tif", other := np.arange(6 * 20 * 30, dtype="u2").reshape(6, 20, 30) + 9000)
    dock.data.movie.choose(tmp_path / "b.tif")
    assert [*viewer.layers] == [layer]
    assert (layer.name, viewer.dims.nsteps[0], layer.contrast_limits) == ("b.tif", 6, [other[3].min(), other[3].max()])
    np.testing.assert_array_equal(layer.data[5, 0], other[5])


def test_the_dock_opens_without_waiting_for_torch():
    check = "import sys, napari_oriencode.gui.dock; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "False"
