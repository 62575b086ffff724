import numpy as np
import optics
import pandas as pd
import pytest
import tifffile
import torch
from optics import CPU, EMCCD, XYZ

from napari_oriencode import api, device
from napari_oriencode.localization.stream import Chunk, Sizes, chunks, find_emitters
from napari_oriencode.progress import finish


def emitters(movie, model, sizes=None):
    return finish(find_emitters(movie, model, EMCCD, CPU, sizes))


def test_molecules_are_found_where_they_are(lab, model):
    table = api.localize(lab.movie, model)
    bright = lab.truth[lab.truth.photons > 2000]
    found, true = optics.matched(table, bright)
    miss = found[XYZ].to_numpy() - true[XYZ].to_numpy()
    assert len(found) > 0.85 * len(bright)
    assert len(optics.matched(table, lab.truth)[0]) > 0.9 * (table["z [nm]"].abs() < 500).sum()
    assert (abs(np.median(miss, 0)) < [5, 5, 15]).all()
    assert (np.median(abs(miss), 0) < [15, 15, 35]).all()
    assert np.median(found["intensity [photon]"].to_numpy() / true.photons) == pytest.approx(1, abs=0.1)
    sigma = found[["uncertainty_x [nm]", "uncertainty_y [nm]", "uncertainty_z [nm]"]].to_numpy()
    assert (abs(miss) < sigma).mean() == pytest.approx(0.68, abs=0.17)
    assert found["offset [photon]"].median() == pytest.approx(40 + 8 * 3300 / (45 * 58), rel=0.2)
    widths = np.column_stack(optics.widths(found["z [nm]"]))
    np.testing.assert_allclose(found[["sigma1 [nm]", "sigma2 [nm]"]], widths, rtol=0.06)


@pytest.mark.parametrize("sizes", [Sizes(1, 512, 1), Sizes(5, 40, 30_000), Sizes(7, 64, 2**20)], ids=str)
def test_chunks_and_tiles_leave_no_seams(model, monkeypatch, sizes):
    monkeypatch.setattr(device, "compute_dtype", lambda _: torch.float32)
    movie = optics.expose(optics.blinking(11, (121, 150), lit=120)[0])
    whole, pieces = emitters(movie, model, Sizes(99, 512, 2**22)), emitters(movie, model, sizes)
    assert len(whole.frame) > 400
    for expected, actual in zip(whole, pieces, strict=True):
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=0.02)


@pytest.mark.parametrize("shape", [(1, 21, 23), (2, 14, 90), (9, 33, 15)])
def test_short_and_small_movies(model, shape):
    light = np.full(shape, 45.0)
    light[-1] += 6000 * optics.spot(720, 660, 100, shape[1:])
    found = emitters(optics.expose(light), model)
    assert found.frame.tolist() == [shape[0] - 1]
    assert found.xyz[0, :2].tolist() == pytest.approx([720, 660], abs=40)


def test_only_a_chunk_is_ever_read(model):
    class Endless:
        shape, longest = (10**7, 64, 64), 0

        def __getitem__(self, frames):
            self.longest = max(self.longest, frames.stop - frames.start)
            return np.full((frames.stop - frames.start, 64, 64), 300, np.uint16)

    movie = Endless()
    next(item for item in chunks(movie, model, EMCCD, CPU) if isinstance(item, Chunk))
    assert movie.longest * 64 * 64 < 5e6


@pytest.mark.parametrize("counts", [0, 100, 280])
def test_a_blank_movie_gives_an_empty_table(tmp_path, model, counts):
    tifffile.imwrite(tmp_path / "blank.tif", np.full((8, 32, 32), counts, np.uint16))
    api.localize_to_file(tmp_path / "blank.tif", model, tmp_path / "blank.csv")
    table = pd.read_csv(tmp_path / "blank.csv")
    assert table.empty
    assert "x [nm]" in table
