"""The resolution and the precision, against the truth and on samples that have none to give."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import optics
import pandas as pd
import pytest
import torch
from optics import XYZ, localized

from napari_oriencode import api
from napari_oriencode.analysis import frc, nena
from napari_oriencode.localization.precision import PrecisionProbe
from napari_oriencode.progress import finish
from napari_oriencode.psf.fit import fit_spots

SIGMAS = ["uncertainty_x [nm]", "uncertainty_y [nm]", "uncertainty_xy [nm]"]


def scattered(count):
    return np.random.default_rng(0).uniform(0, 8000, (count, 2))


def on_filaments(count):
    return localized(count, 2).drop_duplicates("burst")[["true x", "true y"]].to_numpy()


def long_blinks(places, on_time, frames=600, sigma=6.0, shared=0.0):
    """One blink at each place, of which a twentieth of the frames are missed."""
    rng = np.random.default_rng(1)
    lengths = rng.geometric(1 / on_time, len(places))
    blink = np.repeat(np.arange(len(places)), lengths)
    frame = rng.integers(1, frames, len(places))[blink] + np.concatenate([np.arange(n) for n in lengths])
    errors = shared**0.5 * rng.normal(size=places.shape)[blink] + (1 - shared) ** 0.5 * rng.normal(size=(len(blink), 2))
    table = pd.DataFrame(places[blink] + sigma * errors, columns=XYZ[:2]).assign(frame=frame, blink=blink)
    return table[(frame <= frames) & (rng.uniform(size=len(table)) > 0.05)].assign(**{SIGMAS[2]: sigma})


@pytest.mark.parametrize(("blinks", "on_time"), [(2000, 15), (2000, 30), (60_000, 1)])
def test_a_sample_with_no_structure_has_no_resolution(blinks, on_time):
    with pytest.raises(api.InputError, match="no structure"):
        finish(frc.resolution(long_blinks(scattered(blinks), on_time)))


def test_long_blinks_and_a_fiducial_do_not_flatter_the_resolution():
    table = long_blinks(on_filaments(1500), 30)
    # With each blink's rows in one frame of its own, there is nothing to keep whole.
    apart = table.assign(frame=np.random.default_rng(2).permutation(1500)[table["blink"]])
    true_nm = finish(frc.resolution(apart)).resolution_nm
    assert true_nm > 60
    for rows in table, optics.with_fiducial(table.assign(**{XYZ[2]: 0.0}), np.array([500, 500, 0])):
        assert finish(frc.resolution(rows)).resolution_nm == pytest.approx(true_nm, rel=0.2)


@pytest.mark.parametrize(("on_time", "sigma", "stated"), [(2, 12, 12), (30, 12, 6), (30, 2, None), (8, 35, None)])
def test_nena_of_another_programs_table_is_its_true_error(on_time, sigma, stated):
    table = long_blinks(on_filaments(2000), on_time, 3000, sigma).drop(columns=SIGMAS[2])
    found = finish(nena.precision(table.assign(**{SIGMAS[2]: stated}) if stated else table))
    assert (found.lateral_nm, found.method) == (pytest.approx(sigma, rel=0.07), "consecutive frames")


def test_rows_that_share_their_errors_get_no_figure_that_is_too_good():
    table = long_blinks(scattered(2000), 30, shared=0.9)
    with pytest.raises(api.InputError, match="no independent positions"):
        finish(nena.precision(table))
    smoothed = long_blinks(scattered(2000), 30).drop(columns=SIGMAS[2])
    smoothed[XYZ[:2]] = smoothed.groupby("blink")[XYZ[:2]].rolling(3, 1, center=True).mean().droplevel(0)
    with pytest.raises(api.InputError, match="no independent positions"):
        finish(nena.precision(smoothed))
    ours = long_blinks(scattered(2000), 30)
    ours.attrs["model"] = {"steps": 1}
    with pytest.raises(api.InputError, match="Localize the movie again"):
        finish(nena.precision(ours))


def test_every_second_frame_gives_the_figures_of_a_movie_of_those_frames():
    table = long_blinks(on_filaments(2000), 5, 1000)
    strided = table.assign(frame=2 * table["frame"] - 1)
    assert str(api.quality(strided)) == str(api.quality(table))
    assert len(api.merge(strided, gap_frames=0)) == len(api.merge(table, gap_frames=0)) < len(table) / 3


def test_each_channel_is_measured_alone():
    sharp, blunt = (long_blinks(on_filaments(3000), 3, 1000, sigma) for sigma in (5, 20))
    both = api.quality(pd.concat([sharp.assign(channel=1), blunt.assign(channel=2)]))
    alone = api.quality(blunt)
    assert both.precision.lateral_nm == alone.precision.lateral_nm
    assert both.resolution.resolution_nm >= alone.resolution.resolution_nm
    assert f"channel 1: {api.quality(sharp).precision.lateral_nm:.1f} nm" in str(both)


@pytest.fixture(scope="module")
def bright():
    """A model of the closed-form microscope, a movie's noiseless frames, and its truth."""
    model = api.load_model(Path(__file__).parent / "stored" / "format-2.model")
    light, truth = optics.blinking(400, (60, 60), lit=3, photons=30_000, background=500, on_time=3)
    truth = truth[truth["photons"] > 3000].sort_values("frame", ignore_index=True)
    return replace(model, psf=optics.gaussian_psf(), camera=optics.CMOS), light, truth


def measured(rows, model, counts, window=None):
    probe = PrecisionProbe(model, window or tuple(map(range, counts.shape)))
    for _, part in rows.groupby(rows["frame"] // 70):
        probe.keep(part)
    rows.attrs["precision"] = finish(probe.measure(counts))
    return rows


def erring(truth, error_nm, stated_nm):
    """Each blink has one error in all its frames."""
    blink = truth.groupby(XYZ).ngroup()
    rows = truth.rename(columns={"photons": "intensity [photon]"}).assign(**dict.fromkeys(SIGMAS, stated_nm))
    rows[XYZ[:2]] += np.random.default_rng(0).normal(0, error_nm, (blink.max() + 1, 2))[blink]
    return rows


@pytest.mark.parametrize("stated_nm", [3.0, 8.0, 20.0])
def test_independent_fits_show_the_error_that_all_frames_of_a_blink_share(bright, stated_nm):
    model, light, truth = bright
    rows = measured(erring(truth, 8, stated_nm), model, optics.expose(light, optics.CMOS))
    assert finish(nena.precision(rows)).lateral_nm == pytest.approx(8, rel=0.15)


def test_the_measured_precision_survives_a_selection_a_file_a_filter_and_merging(bright, tmp_path):
    model, light, truth = bright
    rows = erring(truth, 8, 4.0)
    rows["frame"] = 10 + 2 * rows["frame"] - 1
    rows[XYZ[:2]] += [700, 300]
    window = range(10, 810, 2), range(3, 63), range(7, 67)
    api.export(measured(rows, model, optics.expose(light, optics.CMOS), window), tmp_path / "a.csv")
    table = api.read_table(tmp_path / "a.csv")
    for each in table, table[table["x [nm]"] < 3000], api.merge(table):
        assert finish(nena.precision(each)).lateral_nm == pytest.approx(8, rel=0.15)
    few = measured(erring(truth[truth["frame"] < 30], 8, 4.0), model, optics.expose(light[:30], optics.CMOS))
    assert "too few blinks" in api.quality(few).precision


def test_the_error_from_an_scmos_chips_uneven_gain_is_counted(bright):
    model = bright[0]
    light, truth = optics.blinking(
        800, (60, 60), 1, photons=30_000, background=500, spot=lambda x, y, _, shape: optics.spot(x, y, 0, shape)
    )
    truth = truth[truth["photons"] > 3000].sort_values("frame").assign(**{XYZ[2]: 0.0})
    counts = optics.expose(light * np.random.default_rng(0).normal(1, 0.05, light.shape[1:]), optics.CMOS)
    truth = truth[truth[XYZ[:2]].gt(600).all(axis=1) & truth[XYZ[:2]].lt(5400).all(axis=1)]
    corners = (truth[XYZ[:2]] // 100 - 5).to_numpy(int)
    rois = np.array([counts[f - 1, y : y + 11, x : x + 11] for f, (x, y) in zip(truth["frame"], corners, strict=True)])
    fit = fit_spots(model.psf, model.camera, model.camera.to_photons(rois, torch.device("cpu")), sloped=True)
    rows = erring(truth, 0, 1.0)
    rows[XYZ[:2]] = fit.xyz[:, :2].numpy() + 100 * corners
    true_nm = np.median(abs(rows[XYZ[:2]] - truth[XYZ[:2]])) / 0.6745
    assert true_nm > 2 * fit.sigma[:, :2].median()
    assert finish(nena.precision(measured(rows, model, counts))).lateral_nm == pytest.approx(true_nm, rel=0.2)
