"""What the dock shows is true of the files in hand, and no work is lost, in whatever order things are done."""

import subprocess
import sys
from pathlib import Path
from threading import Event

import numpy as np
import optics
import pytest
import tifffile
from PIL import Image
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtWidgets import QApplication, QComboBox, QFileDialog, QInputDialog, QMessageBox, QSpinBox

from napari_oriencode import api
from napari_oriencode.errors import InputError
from napari_oriencode.gui import display, layers, points_layer, section, table_step
from napari_oriencode.gui.dock import Dock
from napari_oriencode.io.camera_file import config_folder
from napari_oriencode.job_settings import JobSettings, load_settings, save_settings
from napari_oriencode.pipeline import analysing, localizing
from napari_oriencode.progress import Progress, warn

MODEL = Path(__file__).parent / "stored" / "format-2.model"
PLUGIN = "napari-oriencode", "3D localization"


@pytest.fixture(scope="module")
def frames():
    return optics.expose(optics.blinking(frames=40, seed=3)[0])


@pytest.fixture
def movie(tmp_path, frames):
    """Write a movie; with a pixel size in µm, as OME-TIFF."""

    def movie(name, pixel_um=None):
        metadata = {"axes": "TYX"} | ({"PhysicalSizeX": pixel_um} if pixel_um else {})
        tifffile.imwrite(tmp_path / name, frames, ome=True, metadata=metadata)
        return tmp_path / name

    return movie


@pytest.fixture
def open_table(press, tmp_path):
    def open_table(name, frames=40, flat=False, **record):
        rows = optics.localized(frames)
        rows = rows.drop(columns=[column for column in rows if flat and "z" in column])
        rows.attrs = record
        api.export(rows, tmp_path / name)
        press("Open table…", tmp_path / name)

    return open_table


@pytest.fixture
def ready(dock, press, movie):
    """A movie and a model, with z left in the stage's nm."""
    dock.data.movie.choose(movie("a.tif"))
    press("Load model…", MODEL)
    dock.data.optics.fields["immersion_index"].value = "not known"


def visible(viewer):
    return [layer.name for layer in viewer.layers if layer.visible]


def offered_name(dock, button, monkeypatch):
    offered = []
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *given: (offered.append(Path(given[2]).name), ""))
    dock.buttons[button].click()
    return offered[0]


def test_any_layer_may_shrink_while_hidden_or_selected(qtbot, viewer, dock, press, ready, open_table):
    counts = []
    for frame in range(3, 7):
        viewer.dims.set_point(0, frame)
        press("Preview")
        counts.append(len(layers.find(viewer, table_step.PREVIEWED).data))
        assert dock.jobs.status.text() == f"{counts[-1]} molecules in frame {frame + 1}."
    assert min(np.diff(counts)) < 0

    open_table("large.csv")
    viewer.layers[points_layer.POINTS].selected_data = {len(dock.result.rows) - 1}
    for mode in display.IMAGE, display.MOVIE:
        dock.display.mode.setCurrentText(mode)
        for action in lambda: press("Merge"), lambda: open_table("small.csv", 10), lambda: open_table("large.csv"):
            action()
            assert dock.jobs.status.text() == "Done."
            assert len(viewer.layers[points_layer.POINTS].data) == len(dock.result.rows)

    for count in 30, 2, 0, 5:
        layers.hide(viewer, "rings")
        labels = {"string": ["x"] * count} if count else None
        rings = layers.put_rings(viewer, "rings", np.full((count, 2), 100.0 * count), size=450, text=labels)
        assert len(rings._view_data) == count
    assert rings.extent.world.max() == 500


def test_the_file_beats_figures_that_were_not_entered_for_it(qtbot, viewer, movie, tmp_path):
    yesterday = JobSettings(camera={"pixel_size_nm": 100, "baseline_adu": 90}, calibration={"z_step_nm": 25})
    save_settings(yesterday, config_folder() / "last-settings.toml")
    qtbot.addWidget(dock := Dock(viewer))
    dock.jobs.shut()
    pixel_size = dock.data.figures.fields["pixel_size_nm"]
    assert "(1 set)" in dock.data.unfold.text()

    dock.data.movie.choose(movie("a.tif", 0.16))
    assert (dock.data.camera().pixel_size_nm, viewer.layers["a.tif"].scale[-1]) == (None, 160)
    assert "a.tif says 160, so the earlier 100 is not used" in dock.data.cautions.text()

    pixel_size.value = "107"
    dock.data.part.fields["frames"].value = "1-5"
    dock.data.movie.choose(movie("same-mistake.tif", 0.16))
    assert dock.data.camera().pixel_size_nm == 107
    assert "says 160, but the 107 entered here is used" in dock.data.cautions.text()
    assert dock.data.part.typed == {}

    dock.data.movie.choose(movie("other.tif", 0.13))
    assert dock.data.camera().pixel_size_nm is None
    dock.data.movie.choose(tmp_path / "missing.tif")
    assert (pixel_size.native.placeholderText(), visible(viewer)) == ("needed", [])

    metadata = {"axes": "ZYX", "PhysicalSizeZ": 0.05}
    tifffile.imwrite(tmp_path / "beads.tif", np.zeros((6, 20, 20), "u2"), ome=True, metadata=metadata)
    dock.psf.beads.choose(tmp_path / "beads.tif")
    assert dock.psf.settings.read().z_step_nm is None
    assert "says 50, so the earlier 25" in dock.psf.cautions.text()


def test_a_models_figures_are_shown_but_never_pass_for_the_users(dock, press, movie):
    fields = dock.data.figures.fields
    dock.data.movie.choose(movie("a.tif", 0.16))
    fields["quantum_efficiency"].value = "0.8"
    press("Load model…", MODEL)
    assert [fields[name].value for name in ("em_gain", "electrons_per_adu", "quantum_efficiency")] == [
        "100",
        "20",
        "0.8",
    ]
    fields["em_gain"].value = ""
    assert fields["em_gain"].native.placeholderText() == "100, from the model"
    press("Preview")
    assert "made for pixels of 100 nm, but those of a.tif are 160" in dock.jobs.status.text()
    assert load_settings(config_folder() / "last-settings.toml").camera == api.CameraSettings(quantum_efficiency=0.8)
    dock.psf.beads.choose(movie("beads.tif"))
    assert dock.network.outcome.outdated


def test_a_table_stays_its_own_movies(viewer, dock, press, ready, movie, open_table, monkeypatch):
    press("Localize")
    dock.display.mode.setCurrentText(display.MOVIE)
    press("Preview")
    dock.data.movie.choose(movie("b.tif"))
    viewer.dims.set_point(0, 7)
    assert visible(viewer) == ["b.tif"]
    assert offered_name(dock, "Export…", monkeypatch) == "a.csv"
    assert offered_name(dock, "Save image…", monkeypatch) == "a-image.png"
    dock.display.mode.activated.emit(3)
    assert "movie that belongs to a.tif" in dock.jobs.status.text()

    # As it is when the model has been trained in this dock.
    dock.network.calibration = "Today's."
    dock.network.outcome.loaded = False
    open_table("old.csv", calibration="Last year's.", camera={"pixel_size_nm": 160}, movie={"name": "c.tif"})
    assert dock.result.rows.attrs["calibration"] == "Last year's."
    assert viewer.layers["b.tif"].scale[-1] == 100
    assert offered_name(dock, "Export…", monkeypatch) == "old-copy.csv"


def test_the_wheel_changes_no_field(dock):
    fields = [*dock.findChildren(QComboBox), *dock.findChildren(QSpinBox), dock.tabs.tabBar()]

    def state():
        return [field.value() if isinstance(field, QSpinBox) else field.currentIndex() for field in fields]

    before = state()
    for field in fields:
        no = Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier, Qt.ScrollPhase.NoScrollPhase, False
        QApplication.sendEvent(field, QWheelEvent(QPointF(5, 5), QPointF(5, 5), QPoint(), QPoint(0, -120), *no))
    assert len(fields) > 10
    assert state() == before


def test_the_views_labels_colours_and_section_are_those_of_the_table(qtbot, viewer, dock, press, open_table, tmp_path):
    open_table("deep.csv", z=api.CameraSettings().optics.describe_z())
    assert viewer.canvas.overlays.text.text == "Colour: z (stage nm)"
    dock.display.mode.setCurrentText(display.IMAGE)
    assert dock.display.bar.getAxis("bottom").labelText == "z (stage nm)"
    assert dock.filters.column.findText("z (stage nm)") >= 0

    dock.result.filter({"z [nm]": (0, 60)})
    dock.export.which.setCurrentIndex(1)
    press("Save image…", tmp_path / "a.png")
    low, high = dock.display.colours().limits
    assert f"from {low:g} to {high:g}" in dock.jobs.status.text()
    kept = dock.result.rows[dock.result.passing]
    api.render(kept, tmp_path / "b.png", colour="z", colour_range=(low, high))
    np.testing.assert_array_equal(Image.open(tmp_path / "a.png"), Image.open(tmp_path / "b.png"))

    dock.result.filter({})
    press("Draw a line")
    dock.section.strip.setValue(2000)
    layers.find(viewer, section.LINE).add_lines([[[2000, 0], [2000, 6000]]])
    qtbot.waitUntil(lambda: not dock.section.profile.isHidden())
    assert dock.section.side.getAxis("left").labelText == "z (stage nm)"

    dock.display.mode.setCurrentText(display.POINTS)
    open_table("flat.csv", flat=True)
    qtbot.wait(200)
    assert dock.section.profile.isHidden()
    assert visible(viewer) == [points_layer.POINTS]
    assert dock.display.colouring.currentText() == "Lateral uncertainty (nm)"
    assert dock.display.colouring.findText("z (nm)") == dock.section.way.findText("z") == -1
    assert viewer.canvas.overlays.text.text == "Colour: Lateral uncertainty (nm)"


@pytest.mark.parametrize("dropped", [True, False])
def test_a_movie_that_is_open_in_napari_is_seen_when_chosen(viewer, dock, movie, frames, dropped):
    path = movie("a.tif")
    if dropped:
        viewer.open(path)
    else:
        viewer.add_image(frames)
    viewer.dims.set_point(0, 20)
    dock.data.movie.choose(path)
    assert np.median(viewer.screenshot(flash=False)[..., 0][100:-100, 100:-100].max(axis=1)) > 15


def test_deleted_layers_come_back(viewer, dock, press, ready):
    press("Localize")
    ways = [
        (lambda: dock.data.movie.choose(dock.data.movie.text), "a.tif"),
        (lambda: press("Show movie"), "a.tif"),
        (lambda: press("Preview"), "a.tif"),
        (lambda: dock.display.mode.activated.emit(0), points_layer.POINTS),
        (lambda: dock.display.mode.setCurrentText(display.MOVIE), "a.tif"),
    ]
    for way, name in ways:
        viewer.layers.clear()
        way()
        assert name in visible(viewer)


def test_closing_the_dock_keeps_its_work_and_closing_the_window_asks(
    qtbot, viewer, dock, press, ready, monkeypatch, tmp_path
):
    press("Localize")
    rows = dock.result.rows
    stop = Event()

    def training():
        while not stop.wait(0.01):
            yield Progress("Training")
        return dock.network.outcome.get()

    dock.controls.make(training(), dock.network.outcome, "a.tif", stop=stop)
    dock.parent().destroyOnClose()
    qtbot.waitUntil(lambda: not dock.jobs.busy)

    asked = []
    monkeypatch.setattr(QMessageBox, "question", lambda *given: asked.append(given[2]) or QMessageBox.Cancel)
    window = viewer.window._qt_window
    window.close(quit_app=False)
    assert window.isVisible()
    assert "not saved: the model, the table." in asked[0]

    again = viewer.window.add_plugin_dock_widget(*PLUGIN)[1]
    assert again.result.rows is rows
    qtbot.waitUntil(again.isVisible)
    press("Save model…", tmp_path / "a.model")
    press("Export…", tmp_path / "a.csv")
    assert again.unsaved() == []
    press("Merge")
    assert again.unsaved() == ["the table"]


def test_a_3d_job_asks_for_the_immersion_unless_the_file_tells(viewer, dock, press, movie, frames, tmp_path):
    dock.data.movie.choose(movie("a.tif"))
    press("Load model…", MODEL)
    for button in "Train", "Train on", "Localize", "Queue…", "Run all":
        press(button)
        assert "the objective's immersion" in dock.jobs.status.text()
    assert dock.result.found is None

    ome = tifffile.OmeXml()
    ome.addimage(frames.dtype, frames.shape, (len(frames), 1, 1, *frames.shape[1:], 1), axes="TYX")
    objective = '<Instrument ID="Instrument:0"><Objective ID="Objective:0" Immersion="Oil" LensNA="1.49"/></Instrument>'
    description = ome.tostring().replace("<Image ", objective + "<Image ")
    tifffile.imwrite(tmp_path / "oil.tif", frames, description=description, metadata=None)
    dock.data.movie.choose(tmp_path / "oil.tif")
    assert dock.data.optics.typed == {"immersion_index": "oil", "na": "1.49"}
    press("Localize")
    assert dock.result.rows.attrs["z"].startswith("corrected")
    assert viewer.canvas.overlays.text.text == "Colour: z (nm)"
    dock.data.movie.choose(tmp_path / "a.tif")
    assert dock.data.optics.typed == {}


def test_warnings_stay_with_their_result_as_plain_text(dock, press, ready, monkeypatch, tmp_path):
    def warning(job, text):
        def warned(*arguments, **options):
            result = yield from job(*arguments, **options)
            yield from warn([text], done=1)
            return result

        return warned

    monkeypatch.setattr(localizing, "localize", warning(localizing.localize, "<b>Found</b> badly."))
    monkeypatch.setattr(analysing, "merge", warning(analysing.merge, "Merged badly."))
    monkeypatch.setattr(analysing, "render", warning(analysing.render, "Drawn badly."))
    for button in "Localize", "Merge":
        press(button)
    press("Save image…", tmp_path / "a.png")
    assert "Warning: Drawn badly." in dock.jobs.warnings.text()
    assert dock.jobs.warnings.isVisible()
    assert "Warning: <b>Found</b> badly." in dock.table.outcome.warnings.text()
    assert dock.table.outcome.warnings.textFormat() == dock.jobs.warnings.textFormat() == Qt.TextFormat.PlainText

    press("Export…", tmp_path / "a.csv")
    press("Undo")
    assert "Merged badly." not in dock.result.warnings
    press("Open table…", tmp_path / "a.csv")
    assert "Warning: Merged badly." in dock.table.outcome.warnings.text()


def test_a_question_unfolds_its_field_and_the_answer_is_not_carried_to_other_beads(dock, press, movie):
    dock.psf.beads.choose(movie("beads.tif", 0.08))
    dock.jobs.complain(InputError("The beads move sideways. Give the lean: stage or optics."))
    lean = dock.psf.settings.fields["lean"]
    assert lean.native.isVisible()
    assert not dock.network.unfold.isChecked()
    lean.native.parent().setCurrentIndex(1)
    assert dock.psf.settings.read().lean == "stage"
    dock.psf.beads.choose(movie("other-beads.tif", 0.08))
    assert dock.psf.settings.read().lean is None

    dock.data.movie.choose(movie("binned.tif", 0.16))
    press("Calibrate")
    assert "one PSF cannot serve both" in dock.jobs.status.text()


def test_every_other_frame_keeps_its_number(viewer, dock, press, ready, frames):
    dock.data.part.fill(api.Selection(frames="2-:2"))
    dock.data.show_movie()
    viewer.dims.set_point(0, 9)
    np.testing.assert_array_equal(viewer.layers["a.tif"]._slice.image.raw, frames[9])
    press("Preview")
    assert dock.jobs.status.text().endswith("in frame 10.")
    assert layers.find(viewer, table_step.PREVIEWED).visible


def test_a_table_that_does_not_tell_its_unit_is_asked_for_it(viewer, dock, press, monkeypatch, tmp_path):
    (tmp_path / "a.csv").write_text("frame,x,y\n1,12.5,3.5\n2,14.5,8.5\n")
    dock.data.figures.fields["pixel_size_nm"].value = "100"
    monkeypatch.setattr(QInputDialog, "getItem", lambda *_, **__: ("µm", True))
    press("Open table…", tmp_path / "a.csv")
    assert dock.result.rows["x [nm]"].tolist() == [12_500, 14_500]

    monkeypatch.setattr(QInputDialog, "getItem", lambda *_, **__: ("camera pixels", True))
    monkeypatch.setattr(QInputDialog, "getDouble", lambda *_: (160.0, True))
    press("Open table…", tmp_path / "a.csv")
    (layer,) = viewer.open(tmp_path / "a.csv", plugin="napari-oriencode")
    assert dock.result.rows["x [nm]"].tolist() == layer.data[:, 1].tolist() == [2000, 2320]


@pytest.mark.parametrize(("platform", "first"), [("win32", "torch"), ("linux", "napari")])
def test_only_on_windows_is_torch_loaded_before_qt(platform, first):
    program = f"""
import sys
from napari_oriencode.cli import main
from napari_oriencode.gui import window

class First:
    def find_spec(self, name, *_):
        if name in ("torch", "napari"):
            sys.exit(print(name, "qtpy" in sys.modules))

assert not {{"torch", "napari"}} & sys.modules.keys()
sys.meta_path.insert(0, First())
sys.platform = "{platform}"
window.open_window()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == [first, "False"]


def test_a_torch_that_cannot_load_after_qt_is_explained(qtbot, viewer, monkeypatch):
    def fail(_name):
        error = OSError("A dynamic link library (DLL) initialization routine failed.")
        error.winerror = 1114
        raise error

    monkeypatch.setattr("napari_oriencode.gui.loading.import_module", fail)
    qtbot.addWidget(dock := Dock(viewer))
    qtbot.waitUntil(lambda: "Start napari with the command 'oriencode'" in dock.jobs.status.text())
    dock.jobs.shut()
