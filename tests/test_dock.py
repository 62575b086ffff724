from importlib.resources import files
from pathlib import Path
from threading import Event

import numpy as np
import optics
import pandas as pd
import pytest
import tifffile
from qtpy.QtCore import Qt

from napari_oriencode import api
from napari_oriencode.gui import points_layer
from napari_oriencode.gui.dialogs import ReportDialog
from napari_oriencode.gui.dock import Dock
from napari_oriencode.job_settings import JobSettings
from napari_oriencode.pipeline import localizing
from napari_oriencode.progress import Progress
from napari_oriencode.sample.making import write_sample
from napari_oriencode.table import TITLES, title
from napari_oriencode.training.settings import TrainingSettings


def test_the_installed_manifest_is_the_top_level_one():
    top = Path(__file__).parent.parent / "napari.yaml"
    assert (files("napari_oriencode_manifest") / "napari.yaml").read_text() == top.read_text()


def test_from_two_tiffs_to_a_csv(qtbot, viewer, dock, press, lab, tmp_path):
    press(dock.data.movie.file_button, lab.movie)
    press("Load camera…", lab.camera)
    dock.data.optics.fields["immersion_index"].value = "not known"
    press(dock.psf.beads.file_button, lab.beads)
    qtbot.keyClicks(dock.psf.settings.fields["z_step_nm"].native, "25")
    press("Calibrate")
    assert "4 of 4 beads" in dock.psf.outcome.label.text()
    press("Report…")
    assert dock.findChild(ReportDialog).picture.pixmap().width() > 1000
    dock.findChild(ReportDialog).close()
    qtbot.keyClicks(dock.network.settings.fields["steps"].native, "40")
    press("Train")
    press("Localize")
    press("Export…", tmp_path / "out.csv")

    table = pd.read_csv(tmp_path / "out.csv")
    found, true = optics.matched(table, lab.truth[lab.truth.photons > 2500])
    assert len(found) > 0.6 * (lab.truth.photons > 2500).sum()
    assert np.median(abs(found["x [nm]"].to_numpy() - true["x [nm]"])) < 30
    points, movie = viewer.layers[points_layer.POINTS], viewer.layers["movie.tif"]
    np.testing.assert_allclose(points.data, table[["z [nm]", "y [nm]", "x [nm]"]], atol=0.01)
    assert len(points._view_data) == len(table)
    assert movie.data_to_world((0, 0, 0, 2))[2:] == pytest.approx((50, 250))

    press("Save model…", tmp_path / "kept.model")
    press("Save PSF…", tmp_path / "kept.psf")
    press("Load PSF…", tmp_path / "kept.psf")
    assert dock.network.outcome.label.text().startswith("Out of date")
    press("Load model…", tmp_path / "kept.model")
    assert dock.network.outcome.get().steps == 40


def test_points_are_coloured_by_the_chosen_column(viewer, dock, localized):
    points = viewer.layers[points_layer.POINTS]
    for column in TITLES:
        dock.display.colouring.setCurrentText(title(column, localized.attrs))
        low, high = points.face_contrast_limits
        assert localized[column].between(low, high).mean() > 0.97
        scaled = np.interp(localized[column], (low, high), (0, 1))
        np.testing.assert_allclose(points.face_color, points.face_colormap.map(scaled), atol=0.02)
        assert (points.face_contrast_limits == (-1, 1)) == (column == "wif")
        assert points.face_colorbar.visible


def test_an_outlier_leaves_the_colour_bar_readable(viewer, localized):
    localized.loc[0, "uncertainty_xy [nm]"] = 1e6
    points_layer.show_points(viewer, localized, None, "uncertainty_xy [nm]", refit=True)
    assert viewer.layers[points_layer.POINTS].face_contrast_limits[1] <= 200


def test_every_row_is_exported_when_only_some_are_drawn(viewer, press, localized, monkeypatch, tmp_path):
    monkeypatch.setattr(points_layer, "MOST_POINTS", 50)
    press("Localize")
    press("Export…", tmp_path / "all.csv")
    assert len(viewer.layers[f"Localizations (50 of {len(localized)})"].data) == 50
    assert len(pd.read_csv(tmp_path / "all.csv")) == len(localized)


def test_a_changed_setting_marks_the_result_as_out_of_date(dock, localized):
    assert not dock.table.outcome.label.text().startswith("Out of date")
    dock.data.figures.fields["em_gain"].value = "50"
    assert dock.table.outcome.label.text().startswith("Out of date")


def test_cancel_stops_training(qtbot, dock, press, lab):
    press(dock.data.movie.file_button, lab.movie)
    press("Load camera…", lab.camera)
    dock.data.optics.fields["immersion_index"].value = "not known"
    press("Load PSF…", lab.psf)
    dock.network.settings.fields["minutes"].value = "60"
    press("Train", wait=False)
    qtbot.waitUntil(
        lambda: dock.jobs.status.text().endswith("left") and "Train" in dock.jobs.status.text(), timeout=60_000
    )
    assert not dock.buttons["Train"].isEnabled()
    press(dock.jobs.cancel_button)
    assert (dock.jobs.status.text(), dock.network.outcome.value) == ("Cancelled.", None)
    assert dock.buttons["Train"].isEnabled()


def test_training_is_stopped_with_a_model_that_trains_on(qtbot, dock, press, lab):
    press(dock.data.movie.file_button, lab.movie)
    press("Load camera…", lab.camera)
    dock.data.optics.fields["immersion_index"].value = "not known"
    press("Load PSF…", lab.psf)
    dock.network.settings.fields["minutes"].value, dock.network.settings.switches["single_frames"].value = "60", True
    press("Train", wait=False)
    qtbot.waitUntil(lambda: dock.jobs.status.text().startswith("Training"), timeout=60_000)
    press(dock.jobs.stop_button)
    first = dock.network.outcome.get()
    assert first.network.architecture.context == 0
    dock.network.settings.fill(TrainingSettings(steps=3))
    press("Train on")
    assert (dock.network.outcome.get().steps, dock.network.outcome.get().network.architecture.context) == (
        first.steps + 3,
        5,
    )
    assert not dock.jobs.stop_button.isVisible()


def test_removing_the_dock_closes_its_job(qtbot, viewer, dock):
    closed = []

    def endless():
        try:
            while True:
                yield Progress("Working")
                Event().wait(0.01)
        finally:
            closed.append(True)

    dock.jobs.start(endless(), print)
    qtbot.waitUntil(lambda: dock.jobs.status.text() == "Working")
    viewer.window.remove_dock_widget(dock)
    qtbot.waitUntil(lambda: bool(closed))


def test_a_dock_removed_before_torch_has_loaded_works_when_added_again(qtbot, viewer):
    viewer.window.add_dock_widget(dock := Dock(viewer))
    viewer.window.remove_dock_widget(dock)
    viewer.window.add_dock_widget(dock)
    qtbot.waitUntil(dock.buttons["Run all"].isEnabled, timeout=60_000)
    dock.jobs.shut()


@pytest.mark.parametrize(
    ("error", "sentence"),
    [
        (RuntimeError("shapes <b>differ</b>\nat frame 0x7f"), "unexpected RuntimeError: shapes <b>differ</b>."),
        (RuntimeError("CUDA out of memory. Tried to allocate"), "not enough memory"),
    ],
)
def test_torchs_errors_reach_the_user_as_a_sentence(dock, press, localized, monkeypatch, error, sentence):
    def failing(*_, **__):
        yield Progress("Localizing")
        raise error

    monkeypatch.setattr(localizing, "localize", failing)
    press("Localize")
    assert sentence in dock.jobs.status.text()
    assert dock.jobs.status.textFormat() == Qt.TextFormat.PlainText
    assert dock.table.outcome.get() is localized


def test_what_is_missing_or_wrong_is_said(dock, press, lab):
    press("Calibrate")
    assert dock.jobs.status.text() == "Choose the bead z-stack first."
    press(dock.data.movie.file_button, lab.camera)
    assert "not a TIFF" in dock.jobs.status.text()
    press(dock.psf.beads.file_button, lab.beads)
    press("Load camera…", lab.camera)
    press("Calibrate")
    assert dock.jobs.status.text().endswith("Give the z step.")
    press("Export…")
    assert dock.jobs.status.text() == "Localize a movie first."


def test_opening_the_sample_fills_in_the_dock_until_another_movie_is_chosen(viewer, dock, press, lab):
    dock.data.movie.choose(lab.movie)
    viewer.open_sample("napari-oriencode", "demo")
    assert [(layer.name, layer.visible) for layer in viewer.layers] == [
        ("movie.tif", False),
        ("demo-beads.tif", False),
        ("demo-movie.tif", True),
    ]
    press("Calibrate")
    assert "5 of 6 beads" in dock.psf.outcome.label.text()
    dock.data.movie.choose(lab.movie)
    assert (dock.settings(), dock.psf.beads.text, dock.psf.outcome.value) == (JobSettings(), "", None)


def test_the_demo_presses_every_button(qtbot, viewer, dock, tmp_path):
    dock.demonstrate(write_sample(tmp_path, frames=100), TrainingSettings(steps=20), "cpu", tmp_path / "a.csv")
    qtbot.waitUntil(lambda: not dock.jobs.busy, timeout=300_000)
    assert len(pd.read_csv(tmp_path / "a.csv")) == len(viewer.layers[points_layer.POINTS].data) > 50


def test_a_camera_is_remembered_and_its_media_correct_z(dock, press, localized):
    dock.data.optics.fields["immersion_index"].value, dock.data.optics.fields["sample_index"].value = "oil", "water"
    dock.data.preset.setCurrentText("iXon")
    press("Remember")
    dock.data.fill(api.CameraSettings())
    dock.data.preset.textActivated.emit("iXon")
    assert dock.data.camera().em_gain == 100
    press("Localize")
    assert dock.table.outcome.get()["z [nm]"].std() < 0.8 * localized["z [nm]"].std()


def test_a_channel_and_a_region_are_chosen_in_the_dock(viewer, dock, press, tmp_path):
    data = np.arange(2 * 3 * 20 * 30, dtype=np.uint16).reshape(3, 2, 20, 30)
    tifffile.imwrite(tmp_path / "a.tif", data, ome=True, metadata={"axes": "TCYX", "PhysicalSizeX": 0.16})
    press(dock.data.movie.file_button, tmp_path / "a.tif")
    assert "Choose a channel" in dock.jobs.status.text()
    assert dock.data.unfold.isChecked()
    dock.data.part.fill(api.Selection(channel=2, region="10,5,8,8"))
    dock.data.part.fields["region"].native.editingFinished.emit()
    layer = viewer.layers["a.tif"]
    np.testing.assert_array_equal(layer.data[1, 0], data[1, 1, 5:13, 10:18])
    assert layer.data_to_world((0, 0, 0, 0))[2:] == pytest.approx((5.5 * 160, 10.5 * 160))


@pytest.mark.parametrize("name", ["a.csv", "a.hdf5"])
def test_napari_opens_and_saves_whole_tables(viewer, localized, monkeypatch, tmp_path, name):
    viewer.layers.clear()
    api.export(localized, tmp_path / name)
    monkeypatch.setattr(points_layer, "MOST_POINTS", 50)
    (layer,) = viewer.open(tmp_path / name, plugin="napari-oriencode")
    assert len(layer._view_data) == 50
    layer.save(str(tmp_path / f"again-{name}"), plugin="napari-oriencode")
    np.testing.assert_allclose(api.read_table(tmp_path / f"again-{name}")[optics.XYZ], localized[optics.XYZ], atol=0.01)


def test_the_confidence_map_lies_under_its_points(viewer, press, localized):
    press("Confidence map")
    layer, row = viewer.layers["WIF confidence map"], localized.iloc[7]
    same = (localized[optics.XYZ[:2]] // 20 == row[optics.XYZ[:2]] // 20).all(axis=1)
    at = np.round(layer.world_to_data((row["y [nm]"], row["x [nm]"]))).astype(int)
    assert layer.data[*at] == pytest.approx(localized["wif"][same].mean())


def test_another_programs_table_is_scored_in_the_dock(viewer, dock, press, lab, tmp_path):
    lab.truth.to_csv(tmp_path / "theirs.csv", index=False)
    press(dock.data.movie.file_button, lab.movie)
    press("Load camera…", lab.camera)
    press("Score table…", tmp_path / "theirs.csv")
    assert "Give the 3D PSF" in dock.jobs.status.text()
    press("Load PSF…", lab.psf)
    press("Score table…", tmp_path / "theirs.csv")
    assert len(viewer.layers[points_layer.POINTS].data) == len(lab.truth)
    assert dock.table.outcome.get()["wif"].median() > 0.7


def test_beads_that_are_not_calibrated_never_mean_2d(dock, press, lab):
    press(dock.data.movie.file_button, lab.movie)
    press(dock.psf.beads.file_button, lab.beads)
    press("Train")
    assert dock.jobs.status.text() == "Calibrate or load a PSF first."
    press("Load PSF…", lab.psf)
    dock.psf.beads.edit.clear()
    dock.psf.beads.edit.editingFinished.emit()
    assert dock.psf.outcome.value is None
