"""What localization assumes of a movie is tested against it: it adapts, or stops with the cause."""

import dataclasses
import typing

import numpy as np
import optics
import pandas as pd
import pytest
import tifffile
import torch
from optics import EMCCD, XYZ, blinking, expose, spot
from scipy.ndimage import gaussian_filter

from napari_oriencode import api
from napari_oriencode.api import InputError
from napari_oriencode.progress import finish
from napari_oriencode.psf.round import round_psf
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.survey import compatibility
from napari_oriencode.survey.clips import read_excerpts
from napari_oriencode.survey.look import look_at
from napari_oriencode.survey.orientation import oriented
from napari_oriencode.survey.still import measure_still_background
from napari_oriencode.training.settings import Orientation

SHAPE = 48, 48


@pytest.fixture
def saved(tmp_path):
    def save(counts):
        path = tmp_path / f"movie-{len([*tmp_path.iterdir()])}.tif"
        tifffile.imwrite(path, np.ascontiguousarray(counts))
        return path

    return save


def look(counts, psf):
    return finish(look_at(finish(read_excerpts(counts, EMCCD)), psf, EMCCD, Depth.of(psf, 500)))


def false_share(table, truth):
    inner = table[table["z [nm]"].abs() < 450]
    return 1 - len(optics.matched(inner, truth)[0]) / len(inner)


def recall(table, truth):
    bright = truth[truth.photons > 2500]
    return len(optics.matched(table, bright)[0]) / len(bright)


def said(job, *arguments, **options):
    """The job's result, and all its notes and warnings."""
    notes = []
    return job(*arguments, progress=lambda progress: notes.append(progress.note), **options), " ".join(notes)


# Motion


def walking(path, frames=256, molecules=90, moving=1.0, seed=0):
    """Blinks of about ten frames. A `moving` share of them follow `path(rng, frames)`, (frames, 2) in nm."""
    rng, rows = np.random.default_rng(seed), []
    light = np.full((frames, *SHAPE), 40.0)
    for molecule in range(molecules):
        start, z = rng.integers(frames), rng.uniform(-300, 300)
        lit = np.arange(start, min(start + 1 + rng.geometric(0.1), frames))
        places = rng.uniform(500, 4300, 2) + path(rng, lit) * (molecule < moving * molecules)
        for frame, (x, y) in zip(lit, places, strict=True):
            light[frame] += 6000 * spot(x, y, z, SHAPE)
            rows.append((frame + 1, x, y, z, 6000, molecule))
    return expose(light), pd.DataFrame(rows, columns=["frame", *XYZ, "photons", "molecule"])


def diffusing(step_nm):
    return lambda rng, frames: rng.normal(0, step_nm, (len(frames), 2)).cumsum(0)


def alternating(rng, frames):
    return np.outer(frames % 2, [50, 0])


@pytest.mark.parametrize(("step_nm", "moving"), [(10, 1), (110, 1), (110, 0.3)])
def test_motion_is_measured(psf, step_nm, moving):
    motion = look(walking(diffusing(step_nm), moving=moving)[0], psf).motion
    assert (motion.step_nm, motion.alternate) == (pytest.approx(step_nm, rel=0.3), False)


@pytest.mark.parametrize("scene", [{}, {"lit": 30, "haze": 60}, {"on_time": 10, "haze": 30}, {"on_time": 0.3}], ids=str)
def test_molecules_at_rest_show_no_motion_and_no_change_of_brightness(psf, scene):
    seen = look(expose(blinking(200, **scene)[0]), psf)
    assert seen.motion is None
    assert (seen.impression.ranges.dimmest, seen.impression.ranges.brightest, seen.saturated_share) == (1, 1, 0)


def test_two_channels_with_molecules_of_their_own_are_seen_to_alternate(psf):
    light = np.stack([blinking(100, on_time=4, seed=seed)[0] for seed in (0, 1)], 1).reshape(200, 45, 58)
    assert look(expose(light), psf).motion.alternate


def test_steps_keep_their_length_and_a_model_for_still_molecules_is_refused(saved, psf, model):
    counts, truth = walking(diffusing(20))
    with pytest.raises(InputError, match=r"move by about \d\d nm a frame"):
        api.localize(movie := saved(counts), model)
    found, true = optics.matched(api.localize(movie, api.train(movie, psf, EMCCD, steps=20), wif=False), truth)
    pairs = pd.DataFrame({"x": found["x [nm]"].to_numpy(), "true": true["x [nm]"].to_numpy()})
    steps = pairs.groupby(true.molecule.to_numpy()).diff().dropna()
    assert (steps.x * steps.true).median() / (steps.true**2).median() == pytest.approx(1, abs=0.15)


def test_interleaved_channels_stay_apart_and_a_stride_takes_one(saved, psf, model):
    counts, truth = walking(alternating)
    trained, notes = said(api.train, movie := saved(counts), psf, EMCCD, steps=20)
    assert "alternate" in notes
    table = api.localize(movie, trained, wif=False)
    assert "2-:2" in table.attrs["warnings"][-1]
    found, true = optics.matched(table, truth)
    miss = pd.Series(found["x [nm]"].to_numpy() - true["x [nm]"].to_numpy())
    assert np.ptp(miss.groupby(true.frame.to_numpy() % 2).median()) < 5
    even = api.localize(movie, model, selection=api.Selection(frames="2-:2"), wif=False)
    assert (even["frame"] % 2 == 0).all()
    assert recall(even, truth[truth.frame % 2 == 0]) > 0.85


# Edges in the background


def disc(photons, shape=(45, 58)):
    y, x = np.indices(shape) - np.array(shape)[:, None, None] / 2
    return photons * gaussian_filter((np.hypot(y, x) < 16) * 1.0, 1.1)


@pytest.mark.parametrize(
    ("more", "sharp"),
    [
        (0, False),
        (np.linspace(0, 300, 58), False),
        (30_000 * spot(2000, 2500, 300, (45, 58)), False),
        (disc(250), True),
        (np.linspace(2, 0.5, 120)[:, None, None] * disc(250), True),
        (200 * np.exp(-((np.arange(58) - 30) ** 2) / 4), True),
    ],
    ids=["flat", "a slope", "a fiducial", "a disc", "a fading disc", "a fibre"],
)
def test_only_still_edges_are_found(more, sharp):
    assert finish(measure_still_background(expose(blinking(haze=20)[0] + more), EMCCD)).is_sharp == sharp


def test_an_edge_draws_no_molecules_and_training_improves_on_the_pretrained_network(saved, psf, model):
    light, truth = blinking(haze=8)
    movie = saved(expose(light + disc(500)))
    with pytest.raises(InputError, match="sharper edges"):
        api.localize(movie, model)
    pretrained, trained = (
        api.localize(movie, api.train(movie, psf, EMCCD, steps=steps), wif=False) for steps in (1, 200)
    )
    assert false_share(trained, truth) < 0.04 < 0.2 < false_share(pretrained, truth)
    assert recall(trained, truth) > 0.75


# Which way round


def aberrated(x, y, z, shape, coma=1.0):
    """With a tail to one side, and a halo on one side of focus, as coma and spherical aberration give."""
    halo = 0.2 + 0.15 * np.tanh(z / 300)
    core = 0.8 * spot(x - 40 * coma, y - 15 * coma, z, shape) + 0.2 * spot(x + 160 * coma, y + 60 * coma, z, shape)
    return (1 - halo) * core + halo * optics.round_spot(x, y, 900, shape)


TURNS = {
    "as-beads": lambda frames: frames,
    "mirror-x": lambda frames: frames[..., ::-1],
    "mirror-y": lambda frames: frames[:, ::-1],
    "turn-180": lambda frames: frames[:, ::-1, ::-1],
    "transpose": lambda frames: frames.mT,
    "turn-left": lambda frames: np.rot90(frames, 1, (1, 2)),
    "turn-right": lambda frames: np.rot90(frames, -1, (1, 2)),
    "transpose-anti": lambda frames: frames.mT[:, ::-1, ::-1],
}


def drawn(psf):
    return psf.spots(psf.centred(torch.tensor([-400.0, 400]), 8), (17, 17)).numpy()


@pytest.fixture(scope="module")
def aberrated_movie():
    return optics.gaussian_psf(aberrated), expose(blinking(160, SHAPE, haze=4, spot=aberrated)[0])


def test_each_orientation_is_what_its_name_says(aberrated_movie):
    psf, _ = aberrated_movie
    assert {"auto", *TURNS} == set(typing.get_args(Orientation))
    for name, turn in TURNS.items():
        np.testing.assert_allclose(drawn(oriented(psf, name)), turn(drawn(psf)), atol=1e-6)


@pytest.mark.parametrize("name", ["as-beads", "mirror-y", "transpose", "turn-left"])
def test_the_psf_is_turned_as_the_movie_is_and_z_stays_the_right_way_up(saved, aberrated_movie, name):
    psf, counts = aberrated_movie
    trained = api.train(movie := saved(TURNS[name](counts)), psf, EMCCD, steps=1, keep_psf=True)
    np.testing.assert_allclose(drawn(trained.psf), TURNS[name](drawn(psf)), atol=1e-6)
    assert len(api.localize(movie, trained, wif=False)) > 300
    if name == "as-beads":
        with pytest.raises(InputError, match="a turned one"):
            api.localize(saved(TURNS["turn-right"](counts)), trained)


def test_a_symmetric_psf_is_kept_as_it_is(saved, psf):
    movie = saved(expose(blinking()[0]).mT)
    assert torch.equal(api.train(movie, psf, EMCCD, steps=1, keep_psf=True).psf.coefficients, psf.coefficients)


def test_a_turn_that_depth_could_feign_is_asked_about(saved):
    def without_coma(*where):
        return aberrated(*where, coma=0)

    psf = optics.gaussian_psf(without_coma)
    movie = saved(expose(blinking(160, SHAPE, spot=without_coma)[0]).mT)
    with pytest.raises(InputError, match=r"opposite ways up.*Give the orientation"):
        api.train(movie, psf, EMCCD, steps=1)
    told = api.train(movie, psf, EMCCD, steps=1, keep_psf=True, orientation="transpose")
    np.testing.assert_allclose(drawn(told.psf), drawn(psf).mT, atol=1e-6)
    further = api.train(movie, start=told, steps=1, keep_psf=True, orientation="transpose")
    assert torch.equal(further.psf.coefficients, told.psf.coefficients)
    overruled = api.train(movie, psf, EMCCD, steps=1, keep_psf=True, orientation="as-beads")
    assert len(api.localize(movie, overruled, wif=False)) > 300
    oil = EMCCD.model_copy(update={"optics": api.Optics(immersion_index="oil", sample_index="water")})
    deep, notes = said(api.train, movie, psf, oil, steps=1, keep_psf=True)
    assert torch.equal(deep.psf.coefficients, psf.coefficients)
    assert "taken for depth" in notes
    assert "taken for depth" in " ".join(api.localize(movie, deep, wif=False).attrs["warnings"])


# Another microscope


def magnified(factor):
    def image(x, y, z, shape):
        edges = (np.arange(n + 1) * optics.PIXEL for n in shape[::-1])
        x_shares, y_shares = (
            np.diff(optics.ndtr((at - centre) / (factor * sigma)))
            for at, centre, sigma in zip(edges, (x, y), optics.widths(z), strict=True)
        )
        return np.outer(y_shares, x_shares)

    return image


def at_height(z_nm):
    return lambda x, y, z, shape: spot(x, y, z_nm if abs(z) < 500 else z, shape)


@pytest.mark.parametrize(
    ("movie", "beads", "complaint"),
    [
        (optics.round_spot, spot, "cylindrical lens"),
        (magnified(0.5), spot, "0.5 times as many pixels"),
        (magnified(2), spot, "times as many pixels"),
        (magnified(1.5), spot, "times as many pixels"),
        (optics.double_helix, spot, "pair of lobes"),
        (spot, None, "astigmatic"),
        (optics.double_helix, None, "pair of lobes"),
        (spot, spot, None),
        (at_height(0), spot, None),
        (at_height(400), spot, None),
        (magnified(1.15), spot, None),
        (optics.round_spot, None, None),
        (optics.double_helix, optics.double_helix, None),
    ],
)
def test_spots_are_held_against_the_psf(movie, beads, complaint):
    psf = optics.gaussian_psf(beads) if beads else round_psf(140, optics.PIXEL)
    seen = look(expose(blinking(haze=6, photons=8000, spot=movie)[0]), psf)
    reason = finish(compatibility.shape_mismatch(seen, psf, EMCCD, Depth.of(psf, 500)))
    assert complaint in reason if complaint else reason is None


def test_neither_training_nor_localizing_passes_with_the_lens_out(saved, psf, model):
    movie = saved(expose(blinking(spot=optics.round_spot)[0]))
    with pytest.raises(InputError, match=r"cylindrical lens.*none for a 2D movie"):
        api.train(movie, psf, EMCCD, steps=1)
    with pytest.raises(InputError, match="cylindrical lens"):
        api.localize(movie, model)


def test_brighter_spots_of_the_same_psf_are_no_other_shape():
    psf = optics.gaussian_psf(optics.double_helix)
    dim = blinking(lit=10, photons=2500, spot=optics.double_helix)[0]
    more = blinking(lit=3, photons=7000, background=0, seed=1, spot=optics.double_helix)[0]
    before, after = (look(expose(light), psf) for light in (dim, dim + more))
    assert compatibility.sample_mismatch(before.impression, after) is None


@pytest.mark.parametrize("change", ["pixel size", "way up"])
def test_a_start_model_lends_another_psf_neither_its_scale_nor_its_z(saved, lab, model, change):
    light, truth = blinking()
    psf = dataclasses.replace(model.psf, pixel_size_nm=130.0)
    if change == "way up":
        psf = optics.gaussian_psf(lambda x, y, z, shape: spot(x, y, -z, shape))
    expected = truth[XYZ] * ([1, 1, -1] if change == "way up" else [1.3, 1.3, 1])
    trained = api.train(movie := saved(expose(light)), psf, start=model, steps=1)
    assert recall(api.localize(movie, trained, wif=False), truth.assign(**expected)) > 0.85


# Light that changes


def test_training_covers_a_laser_step_and_another_model_leaves_it_out(saved, psf, model):
    light, truth = blinking(256, haze=8)
    light[192:] *= 6
    trained = api.train(movie := saved(expose(light)), psf, EMCCD, steps=100)
    assert trained.ranges.brightest == pytest.approx(6, rel=0.3)
    whole = api.localize(movie, trained, wif=False)
    assert false_share(whole[whole["frame"] > 192], truth) < 0.04
    assert recall(whole, truth[truth.frame > 192]) > 0.85
    with pytest.warns(api.ResultWarning, match="64 frames .* left out.* 193-256"):
        part = api.localize(movie, model, wif=False)
    assert part["frame"].max() == 192
    assert part.attrs["left out"]["frames"] == [[193, 256]]


def test_frames_with_far_brighter_molecules_are_left_out_though_the_background_stays(saved, model):
    light, _ = blinking(192, lit=8, background=0)
    light[160:] *= 5
    table = api.localize(saved(expose(light + 50)), model, wif=False)
    assert table.attrs["left out"]["frames"] == [[161, 192]]


def test_activation_frames_are_left_out_and_cost_their_neighbours_nothing(tmp_path, saved, model):
    light, truth = blinking(haze=8)
    light[9::10] += 1500
    api.localize_to_file(saved(expose(light)), model, tmp_path / "a.csv")
    table = api.read_table(tmp_path / "a.csv")
    assert table.attrs["left out"]["frames"] == [[frame, frame] for frame in range(10, 121, 10)]
    assert any("12 frames" in warning for warning in table.attrs["warnings"])
    assert (table["frame"] % 10 > 0).all()
    assert recall(table, truth[truth.frame % 10 > 0]) > 0.88
    assert false_share(table, truth) < 0.04


def test_pure_background_that_the_model_has_not_met_is_refused(saved, model):
    with pytest.raises(InputError, match="its background is 3"):
        api.localize(saved(expose(np.full((40, 45, 58), 3050.0))), model)


@pytest.mark.parametrize("dark", [np.s_[:40], np.s_[40:80], np.s_[5::12]], ids=["first", "middle", "single"])
@pytest.mark.parametrize("zeroed", [False, True], ids=["shuttered", "zeroed"])
def test_dark_frames_cost_only_themselves(saved, model, dark, zeroed):
    light, truth = blinking(haze=8)
    light[dark] = 0
    counts = expose(light)
    if zeroed:
        counts[dark] = 0
    table = api.localize(saved(counts), model, wif=False)
    numbers = np.arange(1, 121)[dark]
    assert not table["frame"].isin(numbers).any()
    assert recall(table, truth[~truth.frame.isin(numbers)]) > 0.88
    assert table.attrs["left out"] == {"frames": [], "saturated spots": 0}


# Saturation


def test_saturated_spots_are_counted_however_the_movie_is_cut(saved, model):
    light, truth = blinking(haze=8)
    light += 80_000 * spot(1500, 1500, 0, light.shape[1:])
    movie = saved(expose(light).clip(max=4095))
    with pytest.warns(api.ResultWarning, match=r"12\d saturated spots"):
        whole = api.localize(movie, model, wif=False)
    assert np.hypot(whole["x [nm]"] - 1500, whole["y [nm]"] - 1500).min() > 200
    assert recall(whole, truth) > 0.75
    part = api.localize(movie, model, wif=False, selection=api.Selection(frames="31-40", region="0,0,32,32"))
    assert part.attrs["left out"]["saturated spots"] == 10


def test_a_movie_that_would_lose_its_focal_plane_to_saturation_is_refused(saved, psf, model):
    counts = expose(blinking(haze=8)[0])
    movie = saved(counts.clip(max=int(np.quantile(counts, 0.99))))
    with pytest.raises(InputError, match=r"\d\d% of its spots are saturated"):
        api.localize(movie, model)
    with pytest.raises(InputError, match="saturated"):
        api.train(movie, psf, EMCCD, steps=1)


# 2D


@pytest.mark.parametrize("tail", [0, 0.3])
def test_a_2d_spots_tail_is_learned_and_none_is_made_up(saved, tail):
    def image(x, y, z, shape):
        return (1 - tail) * optics.round_spot(x, y, 0, shape) + tail * optics.round_spot(x, y, 1200, shape)

    light, truth = blinking(160, lit=10, spot=image)
    movie = saved(expose(light))
    table = api.localize(movie, api.train(movie, None, EMCCD, steps=20)).assign(**{"z [nm]": 0})
    found, true = optics.matched(table, truth[truth.photons > 2500].assign(**{"z [nm]": 0}))
    assert np.median(found["intensity [photon]"].to_numpy() / true.photons) == pytest.approx(1, abs=0.08)
    assert found["wif"].median() > 0.8


def test_a_models_z_range_is_what_the_beads_measured(model):
    lopsided = dataclasses.replace(model.psf, measured_nm=(-1398.0, 602.0))
    assert "z from -1398 to 602 nm" in str(dataclasses.replace(model, psf=lopsided, z_range_nm=1398))
