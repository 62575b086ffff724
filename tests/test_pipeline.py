import json

import numpy as np
import optics
import pandas as pd
import pytest
import safetensors.torch
import tifffile
import torch

from napari_oriencode import api
from napari_oriencode.api import InputError
from napari_oriencode.pipeline import localizing
from napari_oriencode.progress import Countdown, Progress

COLUMNS = (
    '"id","frame","x [nm]","y [nm]","z [nm]","sigma1 [nm]","sigma2 [nm]","intensity [photon]","offset [photon]",'
    '"uncertainty_xy [nm]","uncertainty_z [nm]","uncertainty_x [nm]","uncertainty_y [nm]","probability",'
    '"wif","log_likelihood_ratio"'
)


def test_a_saved_model_writes_the_same_table_with_its_record(tmp_path, lab, model):
    api.localize_to_file(lab.movie, lab.model, tmp_path / "a.csv")
    written, kept = pd.read_csv(tmp_path / "a.csv"), api.localize(lab.movie, model)
    assert (tmp_path / "a.csv").read_text().splitlines()[0] == COLUMNS
    np.testing.assert_allclose(written, kept, atol=2e-3)
    assert written["id"].tolist() == list(range(1, len(kept) + 1))
    assert written["frame"].is_monotonic_increasing
    record = json.loads((tmp_path / "a.csv.json").read_text())
    assert (record["movie"]["name"], record["model"]["name"]) == ("movie.tif", "scope.model")
    assert record["camera"]["em_gain"] == 100
    assert record["precision"]["blinks"] > 50
    assert "stage's nm" in record["warnings"][0]


def test_a_filtered_table_is_exported_with_its_record(tmp_path, lab, model):
    table = api.localize(lab.movie, model)
    api.export(table[table["frame"] > 60], tmp_path / "late.csv")
    assert len(pd.read_csv(tmp_path / "late.csv")) == (table["frame"] > 60).sum()
    assert json.loads((tmp_path / "late.csv.json").read_text())["model"]["steps"] == model.steps


def test_a_model_serves_a_camera_set_to_another_gain(tmp_path, lab, model):
    counts = tifffile.imread(lab.movie)
    tifffile.imwrite(tmp_path / "half.tif", (counts.astype(np.float32) - 100) / 2 + 500)
    camera = optics.EMCCD.model_copy(update={"em_gain": 50, "baseline_adu": 500})
    half = api.localize(tmp_path / "half.tif", model, camera, wif=False)
    np.testing.assert_allclose(half, api.localize(lab.movie, model, wif=False))


def test_training_repeats_with_a_seed(lab):
    first, again, other = (api.train(lab.movie, lab.psf, lab.camera, steps=3, seed=s, device="cpu") for s in (1, 1, 2))
    assert torch.equal(first.network.head.weight, again.network.head.weight)
    assert not torch.equal(first.network.head.weight, other.network.head.weight)


def test_training_keeps_to_a_budget_of_minutes(lab, monkeypatch):
    ticks = iter(range(0, 10**6, 10))
    monkeypatch.setattr("napari_oriencode.training.schedule.monotonic", lambda: next(ticks))
    assert api.train(lab.movie, lab.psf, lab.camera, minutes=1).steps == 5


def test_a_job_that_is_stopped_leaves_the_earlier_file_and_no_other(tmp_path, lab, model):
    (tmp_path / "a.csv").write_text("earlier")
    job = localizing.localize_to_file(lab.movie, model, tmp_path / "a.csv")
    while next(job).stage != "Localizing":
        pass
    job.close()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_another_pixel_size_is_refused(lab, model):
    camera = optics.EMCCD.model_copy(update={"pixel_size_nm": 130})
    with pytest.raises(InputError, match="pixels of 100 nm"):
        api.localize(lab.movie, model, camera)
    with pytest.raises(InputError, match="pixels of 100 nm"):
        api.train(lab.movie, lab.psf, camera)


def test_a_movie_without_molecules_is_not_trained_on(tmp_path, lab):
    tifffile.imwrite(tmp_path / "noise.tif", optics.expose(np.full((60, 64, 64), 40.0)))
    with pytest.raises(InputError, match="No single molecules"):
        api.train(tmp_path / "noise.tif", lab.psf, lab.camera)


@pytest.mark.parametrize(
    "spoil",
    [lambda data: data[:-9], lambda data: b"", lambda data: safetensors.torch.save({"w": torch.ones(2)})],
    ids=["cut", "empty", "foreign"],
)
def test_a_damaged_model_is_refused(tmp_path, lab, model, spoil):
    (tmp_path / "a.model").write_bytes(spoil(lab.model.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        api.load_model(tmp_path / "a.model")


def test_the_wrong_kind_of_file_and_a_newer_one_are_told_apart(tmp_path, lab):
    with pytest.raises(InputError, match="holds a PSF, where a model is needed"):
        api.load_model(lab.psf)
    (tmp_path / "a.psf").write_bytes(lab.psf.read_bytes().replace(b'version\\": 1', b'version\\": 9'))
    with pytest.raises(InputError, match="newer"):
        api.load_psf(tmp_path / "a.psf")


def test_time_left_follows_the_pace_of_the_stage():
    now = [0]
    countdown = Countdown(lambda: now[0])
    assert countdown.describe(Progress("Training", 0)) == "Training"
    now[0] = 30
    assert countdown.describe(Progress("Training", 0.25)) == "Training, 1:30 left"
    assert countdown.describe(Progress("Localizing", 0.5)) == "Localizing"


def test_a_crop_keeps_the_whole_movies_origin_and_frame_numbers(lab, model):
    whole = api.localize(lab.movie, model)
    part = api.localize(lab.movie, model, selection=api.Selection(frames="31-90", region="13,6,40,35"))
    part = part[part["z [nm]"].abs() < 450]
    found, same = optics.matched(part, whole)
    assert part["frame"].between(31, 90).all()
    assert len(found) > 0.9 * len(part) > 60
    assert np.median(abs(found[optics.XYZ[:2]].to_numpy() - same[optics.XYZ[:2]].to_numpy())) < 10


def test_z_is_corrected_for_oil_into_water(lab, model):
    oil = api.CameraSettings(optics=api.Optics(immersion_index=1.518, sample_index=1.333))
    stage, true = api.localize(lab.movie, model), api.localize(lab.movie, model, oil)
    for column in "z [nm]", "uncertainty_z [nm]":
        np.testing.assert_allclose(true[column], stage[column] * oil.optics.z_factor, rtol=1e-5)
    assert "not corrected" in stage.attrs["z"]
    assert true.attrs["z"].startswith("corrected")


@pytest.mark.parametrize("change", [{"em_gain": 50}, {"baseline_adu": 500}], ids=str)
def test_a_model_follows_a_change_of_the_cameras_settings(tmp_path, lab, model, change):
    light, truth = optics.blinking(haze=8, seed=1)
    tifffile.imwrite(tmp_path / "a.tif", optics.expose(light, optics.EMCCD.model_copy(update=change)))
    table = api.localize(tmp_path / "a.tif", model)
    found, true = optics.matched(table, truth[truth.photons > 2000])
    assert np.median(found["intensity [photon]"].to_numpy() / true.photons) == pytest.approx(1, abs=0.12)
    assert "other camera settings" in table.attrs["notes"][0]


@pytest.mark.parametrize(
    ("scene", "complaint"),
    [
        ({"photons": 30_000}, "photons a frame"),
        ({"photons": 1500, "background": 15}, "photons a frame"),
        ({"background": 500}, "its background"),
        ({"spot": optics.double_helix}, "spots' shape"),
        ({"haze": 100}, "overlapping emitters"),
        ({"spot": optics.leaning}, None),
        ({"photons": 7000, "background": 70, "lit": 8}, None),
    ],
    ids=["bright", "dim", "glowing", "another PSF", "hazy", "a little coma", "much the same"],
)
def test_a_model_is_checked_against_each_movie(tmp_path, model, scene, complaint):
    tifffile.imwrite(tmp_path / "a.tif", optics.expose(optics.blinking(**scene)[0]))
    if complaint:
        with pytest.raises(InputError, match=complaint):
            api.localize(tmp_path / "a.tif", model)
    assert len(api.localize(tmp_path / "a.tif", model, check=not complaint)) > 20


def test_a_files_own_pixel_size_is_checked_against_the_model(tmp_path, lab, model):
    tifffile.imwrite(
        tmp_path / "a.tif", tifffile.imread(lab.movie), ome=True, metadata={"PhysicalSizeX": 0.16, "axes": "TYX"}
    )
    with pytest.raises(InputError, match="are 160 nm"):
        api.localize(tmp_path / "a.tif", model)
    assert len(api.localize(tmp_path / "a.tif", model, api.CameraSettings(pixel_size_nm=100))) > 200


def test_beads_from_the_other_readout_are_measured_and_mirrored(tmp_path):
    beads = optics.expose(optics.bead_light(optics.BEADS, spot=optics.leaning), optics.CMOS)
    tifffile.imwrite(tmp_path / "beads.tif", beads[..., ::-1])
    tifffile.imwrite(tmp_path / "movie.tif", optics.expose(optics.blinking(spot=optics.leaning)[0]))
    psf = api.calibrate(tmp_path / "beads.tif", optics.EMCCD, z_step_nm=25, bead_diameter_nm=0).psf
    kept = api.train(tmp_path / "movie.tif", psf, optics.EMCCD, steps=1).psf
    drawn = kept.spots(torch.tensor([[750.0, 750, 0]]), (15, 15))[0]
    np.testing.assert_allclose(drawn, optics.leaning(750, 750, 0, (15, 15)), atol=0.003)


def test_a_2d_psf_gives_a_table_without_z(tmp_path):
    light, truth = optics.blinking(spot=lambda x, y, z, shape: optics.round_spot(x, y, z / 2, shape))
    tifffile.imwrite(tmp_path / "movie.tif", optics.expose(light))
    tifffile.imwrite(tmp_path / "beads.tif", optics.expose(optics.bead_light(optics.BEADS, spot=optics.round_spot)))
    api.run(tmp_path / "movie.tif", tmp_path / "beads.tif", optics.EMCCD, tmp_path / "a.csv", z_step_nm=25, steps=100)
    table = pd.read_csv(tmp_path / "a.csv")
    assert not {"z [nm]", "uncertainty_z [nm]", "sigma1 [nm]"} & set(table)
    assert table["sigma [nm]"][0] == pytest.approx(131, abs=5)
    bright = truth[truth.photons > 2000].assign(**{"z [nm]": 0})
    assert len(optics.matched(table.assign(**{"z [nm]": 0}), bright)[0]) > 0.8 * len(bright)


def test_our_own_table_comes_back_in_single_precision_and_is_written_as_it_was(tmp_path, lab, model):
    api.localize_to_file(lab.movie, model, tmp_path / "a.csv", check=False)
    assert {*map(str, api.read_table(tmp_path / "a.csv").dtypes)} == {"int64", "float32"}
    api.convert(tmp_path / "a.csv", tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_bytes() == (tmp_path / "a.csv").read_bytes()
