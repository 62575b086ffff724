"""Files as released versions wrote them. They are never made again: every later version must open them."""

from pathlib import Path

import numpy as np
import optics
import pytest
import tifffile
import torch

from napari_oriencode import api

STORED = Path(__file__).parent / "stored"


def test_a_psf_of_format_1():
    drawn = api.load_psf(STORED / "format-1.psf").spots(torch.tensor([[730.0, 680, 220]]), (15, 15))[0]
    np.testing.assert_allclose(drawn, optics.spot(730, 680, 220, (15, 15)), atol=5e-4)


def test_a_model_of_format_1_trains_on_and_is_saved_in_todays_format(tmp_path, lab):
    old = api.load_model(STORED / "format-1.model")
    api.train(lab.movie, start=old, camera=lab.camera, steps=2, output=tmp_path / "new.model")
    new = api.load_model(tmp_path / "new.model")
    assert (new.steps, new.network.architecture) == (old.steps + 2, old.network.architecture)


@pytest.mark.parametrize("name", ["format-1.model", "format-2.model", "format-3.model"])
def test_a_stored_model_localizes(tmp_path, name):
    light, truth = optics.blinking(seed=3)
    tifffile.imwrite(tmp_path / "movie.tif", optics.expose(light))
    bright = truth[truth.photons > 2500]
    found, true = optics.matched(api.localize(tmp_path / "movie.tif", STORED / name), bright)
    assert len(found) > 0.85 * len(bright)
    assert (np.median(abs(found[optics.XYZ].to_numpy() - true[optics.XYZ].to_numpy()), 0) < [15, 15, 35]).all()
