import dataclasses

import numpy as np
import optics
import pandas as pd
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from optics import CPU, XYZ

from napari_oriencode import api, device
from napari_oriencode.localization import clip, cutting
from napari_oriencode.localization.localizer import Localizer
from napari_oriencode.pipeline.scorers import scorer_for
from napari_oriencode.progress import finish


def rows_of(movie, model, frames=10**6, pixels=2**22):
    room = device.Room(CPU)
    room.pixels, starts = pixels, range(0, len(movie), frames)
    localizer = Localizer(model, room, scorer_for(model, CPU))
    parts = [finish(localizer.rows(movie, range(at, min(at + frames, len(movie))))) for at in starts]
    return pd.concat(parts, ignore_index=True).drop(columns="id")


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


@pytest.fixture
def full_precision(monkeypatch):
    monkeypatch.setattr(device, "compute_dtype", lambda _: torch.float32)


@pytest.mark.parametrize(("frames", "pixels"), [(1, 2**22), (9, 64**2), (7, 110**2)])
def test_segments_tiles_and_passes_leave_no_seams(model, full_precision, frames, pixels):
    movie = optics.expose(optics.blinking(16, (161, 150), lit=120)[0])
    whole = rows_of(movie, model)
    assert len(whole) > 600
    pd.testing.assert_frame_equal(rows_of(movie, model, frames, pixels), whole, rtol=1e-3, atol=0.02)


@given(st.integers(1, 10**5), st.integers(1, 3000), st.integers(1, 3000), st.integers(32, 3000), st.data())
def test_every_frame_and_pixel_is_worked_on_once(frames, height, width, longest, data):
    start, times = data.draw(st.integers(0, frames)), np.zeros((height, width), int)
    assert [at for part in cutting.segments((frames, height, width), start) for at in part] == [*range(start, frames)]
    for rows, columns in cutting.tiles((height, width), longest, 27):
        times[rows.own, columns.own] += 1
        for shown, own in rows, columns:
            assert shown.start % 4 == 0
            assert shown.start <= max(own.start - 27, 0)
            assert shown.stop >= own.stop + 27
    assert (times == 1).all()


def test_when_memory_runs_out_less_is_taken_at_once(model, full_precision, monkeypatch):
    def cramped(piece, model, pixels):
        if pixels > 2**15:
            raise torch.OutOfMemoryError
        return outputs(piece, model, pixels)

    movie, outputs = optics.expose(optics.blinking(12)[0]), clip.outputs
    whole = rows_of(movie, model)
    monkeypatch.setattr(clip, "outputs", cramped)
    pd.testing.assert_frame_equal(rows_of(movie, model), whole, rtol=1e-3, atol=0.02)


@pytest.mark.parametrize("shape", [(1, 21, 23), (2, 14, 90), (9, 33, 15)])
def test_short_and_small_movies(model, shape):
    light = np.full(shape, 45.0)
    light[-1] += 6000 * optics.spot(720, 660, 100, shape[1:])
    found = rows_of(optics.expose(light), model)
    assert found["frame"].tolist() == [shape[0]]
    assert found.loc[0, XYZ[:2]].tolist() == pytest.approx([720, 660], abs=40)


def test_only_a_segment_and_its_context_are_read(model):
    class Endless:
        shape = 10**7, 64, 64

        def __getitem__(self, frames):
            read.update(range(frames.start, frames.stop))
            return np.full((frames.stop - frames.start, 64, 64), 300, np.uint16)

    movie, read = Endless(), set()
    finish(Localizer(model, device.Room(CPU)).rows(movie, range(5_000_000, 5_000_020)))
    assert len(read) == 20 + 2 * (model.network.architecture.context + 1)


@pytest.mark.parametrize("counts", [0, 100, 280])
def test_a_blank_movie_gives_an_empty_table(tmp_path, model, counts):
    tifffile.imwrite(tmp_path / "blank.tif", np.full((8, 32, 32), counts, np.uint16))
    api.localize_to_file(tmp_path / "blank.tif", model, tmp_path / "blank.csv")
    table = pd.read_csv(tmp_path / "blank.csv")
    assert table.empty
    assert "x [nm]" in table


def test_the_16_bits_of_an_older_gpu_survive_a_cosmic_ray(model, monkeypatch):
    movie = optics.expose(optics.blinking(20)[0])
    movie[10, 20, 20] = 65535
    camera = model.camera.model_copy(update={"electrons_per_adu": 8 * model.camera.electrons_per_adu})
    dim = dataclasses.replace(model, camera=camera)
    movie = np.where(movie < 65535, (movie - camera.baseline_adu) / 8 + camera.baseline_adu, movie)
    monkeypatch.setattr(device, "compute_dtype", lambda _: torch.float16)
    assert all(raw.isfinite().all() for raw in clip.outputs(clip.Clip(movie), dim, 2**18))
