import json

import numpy as np
import optics
import pandas as pd
import pytest
import safetensors.torch
import tifffile
import torch

from napari_oriencode import api, pipeline
from napari_oriencode.api import InputError
from napari_oriencode.progress import Countdown, Progress

COLUMNS = (
    '"id","frame","x [nm]","y [nm]","z [nm]","sigma1 [nm]","sigma2 [nm]","intensity [photon]","offset [photon]",'
    '"uncertainty_xy [nm]","uncertainty_z [nm]","uncertainty_x [nm]","uncertainty_y [nm]","probability"'
)


def test_a_saved_model_writes_the_same_table_with_its_record(tmp_path, lab, model):
    api.localize_to_csv(lab.movie, lab.model, tmp_path / "a.csv")
    written, kept = pd.read_csv(tmp_path / "a.csv"), api.localize(lab.movie, model)
    assert (tmp_path / "a.csv").read_text().splitlines()[0] == COLUMNS
    np.testing.assert_allclose(written, kept, atol=2e-3)
    assert written["id"].tolist() == list(range(1, len(kept) + 1))
    assert written["frame"].is_monotonic_increasing
    record = json.loads((tmp_path / "a.csv.json").read_text())
    assert (record["movie"]["name"], record["model"]["name"]) == ("movie.tif", "scope.model")
    assert record["camera"]["em_gain"] == 100


def test_a_filtered_table_is_exported_with_its_record(tmp_path, lab, model):
    table = api.localize(lab.movie, model)
    api.export(table[table["frame"] > 60], tmp_path / "late.csv")
    assert len(pd.read_csv(tmp_path / "late.csv")) == (table["frame"] > 60).sum()
    assert json.loads((tmp_path / "late.csv.json").read_text())["model"]["steps"] == model.steps


def test_a_model_serves_a_camera_set_to_another_gain(tmp_path, lab, model):
    counts = tifffile.imread(lab.movie)
    tifffile.imwrite(tmp_path / "half.tif", (counts.astype(np.float32) - 100) / 2 + 500)
    camera = optics.EMCCD.model_copy(update={"em_gain": 50, "baseline_adu": 500})
    np.testing.assert_allclose(api.localize(tmp_path / "half.tif", model, camera), api.localize(lab.movie, model))


def test_training_repeats_with_a_seed(lab):
    first, again, other = (api.train(lab.movie, lab.psf, lab.camera, steps=3, seed=s, device="cpu") for s in (1, 1, 2))
    assert torch.equal(first.network.head.weight, again.network.head.weight)
    assert not torch.equal(first.network.head.weight, other.network.head.weight)


def test_training_keeps_to_a_budget_of_minutes(lab, monkeypatch):
    ticks = iter(range(0, 10**6, 10))
    monkeypatch.setattr("napari_oriencode.training.train.monotonic", lambda: next(ticks))
    assert api.train(lab.movie, lab.psf, lab.camera, minutes=1).steps == 5


def test_a_job_that_is_stopped_leaves_the_earlier_file_and_no_other(tmp_path, lab, model):
    (tmp_path / "a.csv").write_text("earlier")
    job = pipeline.localize_to_csv(lab.movie, model, tmp_path / "a.csv")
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
