"""Which camera and objective a job takes a movie to have, and what it says of that."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import optics
import pytest
import tifffile
from optics import CMOS, EMCCD

from napari_oriencode.api import CameraSettings, InputError, Optics, load_model
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.pipeline.cameras import find_camera, find_camera_for_model, tell_z_scale
from napari_oriencode.progress import finish
from napari_oriencode.survey.noise import measure_noise

PIXELS = CameraSettings(pixel_size_nm=100)


@cache
def light(seed=0, **scene):
    return optics.blinking(200, (64, 64), haze=12, seed=seed, **scene)[0]


def changed(**figures):
    return EMCCD.model_copy(update=figures)


def heard(job):
    """Its result, its notes and its warnings."""
    said = []
    result = finish(job, said.append)
    return result, *(" ".join(step.note for step in said if step.warning == kind) for kind in (False, True))


@pytest.fixture
def filmed(tmp_path):
    def filmed(camera=EMCCD, counts=None, **facts):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.tif"
        tifffile.imwrite(path, optics.expose(light(seed=1), camera) if counts is None else counts)
        movie = Movie(path)
        movie.facts = facts
        return movie

    return filmed


@pytest.fixture(scope="module")
def trained():
    stored = load_model(Path(__file__).parent / "stored/format-2.model")
    return replace(stored, camera=EMCCD, noise=measure_noise(optics.expose(light())))


def found(movie, known=PIXELS):
    return heard(find_camera(movie, known, measure_noise(movie), True))


@pytest.mark.parametrize("camera", [EMCCD, CMOS], ids=["EM", "no EM"])
def test_photoelectrons_come_out_right_from_the_pixel_size_alone(filmed, camera):
    used, notes, warnings = found(filmed(camera))
    assert used.adu_per_photon == pytest.approx(camera.em_gain / camera.electrons_per_adu, rel=0.08)
    assert ("shows no EM gain" in notes, warnings) == (camera is CMOS, "")


def test_the_data_sheets_sensitivity_gives_the_em_gain(filmed):
    used, _, warnings = found(filmed(), CameraSettings(pixel_size_nm=100, electrons_per_adu=20))
    assert (used.em_gain, warnings) == (pytest.approx(100, rel=0.08), "")


def test_an_inverted_sensitivity_is_not_taken_for_em_gain(filmed):
    with pytest.raises(InputError, match="contradicts"):
        found(filmed(CMOS), CameraSettings(pixel_size_nm=100, electrons_per_adu=2))


def test_where_nothing_tells_the_warning_names_the_factor_of_two(filmed):
    counts = optics.expose(light(background=3000, photons=300_000)[:16])
    assert "too low by a factor of two" in found(filmed(counts=counts))[2]
    assert found(filmed(counts=counts, em_gain=100))[2] == ""
    assert found(filmed(counts=counts), CameraSettings(pixel_size_nm=100, em_gain="off"))[2] == ""


@pytest.mark.parametrize(("camera", "em_gain", "fault"), [(EMCCD, 1, "too low"), (CMOS, 100, "too high")])
def test_an_em_gain_that_the_skew_denies_is_questioned(filmed, camera, em_gain, fault):
    assert fault in found(filmed(camera, em_gain=em_gain))[2]


@pytest.mark.parametrize(("where", "known"), [(np.s_[:, 20, 20], EMCCD), (np.s_[::2, 9, 33], CameraSettings())])
def test_hot_pixels_and_rays_do_not_override_a_correct_camera(filmed, trained, where, known):
    counts = optics.expose(light(seed=1))
    counts[where] += 30_000
    assert heard(find_camera_for_model(trained, filmed(counts=counts), known, True)) == (EMCCD, "", "")


def test_a_camera_that_the_noise_bears_out_outlives_a_wrong_noise_in_the_model(filmed, trained):
    spoiled = replace(trained, noise=trained.noise.model_copy(update={"variance_per_adu": 6, "baseline_adu": -100}))
    assert finish(find_camera_for_model(spoiled, filmed(), CameraSettings(), True)) == EMCCD


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("figure", [{"em_gain": 50}, {"baseline_adu": 400}, {"quantum_efficiency": 0.7}], ids=str)
def test_one_figure_leaves_the_models_others_alone(filmed, trained, figure, check):
    job = find_camera_for_model(trained, filmed(changed(**figure)), CameraSettings(**figure), check)
    assert heard(job) == (changed(**figure), "", "")


@pytest.mark.parametrize(
    ("now", "known", "facts"),
    [
        (changed(em_gain=40), CameraSettings(), {}),
        (changed(em_gain=40), CameraSettings(), {"em_gain": 40}),
        (changed(em_gain=40), EMCCD, {}),
        (changed(em_gain=40, baseline_adu=500), CameraSettings(em_gain=40), {}),
        (changed(em_gain=1, electrons_per_adu=0.7, read_noise_e=2), CameraSettings(), {}),
        (changed(em_gain=1, electrons_per_adu=0.7, read_noise_e=2), CameraSettings(em_gain="off"), {}),
    ],
    ids=["untold", "in the file", "a stale camera file", "baseline too", "conventional", "conventional, told"],
)
def test_a_change_at_the_camera_is_followed(filmed, trained, now, known, facts):
    used, notes, warnings = heard(find_camera_for_model(trained, filmed(now, **facts), known, True))
    assert used.adu_per_photon == pytest.approx(now.adu_per_photon, rel=0.1)
    assert used.baseline_adu == pytest.approx(now.baseline_adu, abs=12 * now.adu_per_photon)
    assert "other camera settings" in (warnings if known is EMCCD else notes)


def test_a_new_gain_of_unknown_kind_is_a_warning(filmed, trained):
    counts = optics.expose(light(lit=40)[50:56], changed(em_gain=1, electrons_per_adu=1, read_noise_e=1))
    warnings = heard(find_camera_for_model(trained, filmed(counts=counts), CameraSettings(), True))[2]
    assert "too high by a factor of two" in warnings


def test_another_cameras_file_does_not_inherit_the_em_readout(filmed, trained):
    known = CameraSettings(baseline_adu=100, electrons_per_adu=0.5, em_gain=None)
    used = finish(find_camera_for_model(trained, filmed(CMOS), known, True))
    assert (used.em_gain, used.electrons_per_adu, used.read_noise_e, used.baseline_adu) == (1, 0.5, 0, 100)


def test_a_gain_that_only_the_metadata_disputes_is_asked_for(filmed, trained):
    movie = filmed(counts=optics.expose(np.full((10, 40, 40), 40.0)), em_gain=300)
    with pytest.raises(InputError, match="Give the EM gain"):
        finish(find_camera_for_model(trained, movie, CameraSettings(), True))
    assert finish(find_camera_for_model(trained, movie, CameraSettings(em_gain=300), True)) == changed(em_gain=300)


@pytest.mark.parametrize(
    ("facts", "given", "expected"),
    [
        ({"immersion_index": 1.515, "na": 1.49}, {}, {"immersion_index": 1.515, "na": 1.49}),
        ({"na": 1.45}, {}, {"immersion_index": 1.518, "na": 1.45}),
        ({"immersion_index": 1, "na": 1.45}, {}, {"immersion_index": 1.518, "na": 1.45}),
        ({"immersion_index": 1, "na": 0.95}, {}, {"immersion_index": 1, "na": 0.95}),
        ({"immersion_index": 1}, {}, {}),
        ({"na": 1.27}, {}, {"na": 1.27}),
        ({"immersion_index": 15, "na": 100}, {}, {}),
        ({"immersion_index": 1.515}, {"sample_index": 1.36}, {"immersion_index": 1.515, "sample_index": 1.36}),
        ({"immersion_index": 1.515, "na": 1.49}, {"immersion_index": "water"}, {"immersion_index": 1.333}),
    ],
    ids=str,
)
def test_the_objective_is_read_from_the_file(filmed, trained, facts, given, expected):
    movie, known = filmed(**facts), changed(optics=Optics(**given))
    assert finish(find_camera(movie, known, None, True)).optics == Optics(**expected)
    assert finish(find_camera_for_model(trained, movie, known, False)).optics == Optics(**expected)


def test_a_medium_without_an_immersion_is_refused(filmed):
    with pytest.raises(InputError, match="Give the immersion"):
        found(filmed(), changed(optics=Optics(sample_index="water")))


def test_z_in_the_stages_nm_is_a_warning_and_water_is_said_to_be_assumed(psf):
    assert "1.5 times too large" in heard(tell_z_scale(psf, Optics()))[2]
    assert heard(tell_z_scale(optics.gaussian_psf(optics.round_spot), Optics())) == (None, "", "")
    oil, in_water = Optics(immersion_index="oil"), Optics(immersion_index="oil", sample_index="water")
    _, note, warning = heard(tell_z_scale(psf, oil))
    assert (f"{in_water.z_factor:.3f}" in note, "assumed to be water" in note, warning) == (True, True, "")
    assert "assumed" not in heard(tell_z_scale(psf, in_water))[1]
