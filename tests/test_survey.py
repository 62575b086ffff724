import numpy as np
import optics
import pytest
from optics import CMOS, EMCCD, blinking, expose
from scipy.ndimage import gaussian_filter

from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.errors import InputError
from napari_oriencode.progress import finish
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.survey.camera import complete_camera, contradiction
from napari_oriencode.survey.clips import read_excerpts
from napari_oriencode.survey.look import look_at
from napari_oriencode.survey.noise import measure_noise
from napari_oriencode.survey.orientation import find_orientation
from napari_oriencode.survey.roughness import crowding


def looked_at(light, psf):
    return finish(look_at(finish(read_excerpts(expose(light), EMCCD)), psf, EMCCD, Depth.of(psf, 500)))


def surveyed(psf, **scene):
    return looked_at(blinking(200, (64, 64), **scene)[0], psf).impression.ranges


@pytest.mark.parametrize(("photons", "background", "on_time"), [(2000, 10, 1.0), (12_000, 200, 3.0)])
def test_the_survey_measures_the_sample(psf, photons, background, on_time):
    ranges = surveyed(psf, lit=4, photons=photons, background=background, on_time=on_time)
    assert ranges.photons == pytest.approx(photons, rel=0.1)
    assert (ranges.background_low, ranges.background_high) == pytest.approx((background, background), rel=0.25)
    assert ranges.on_time_frames == pytest.approx(on_time, rel=0.35)
    assert ranges.density_per_um2 == pytest.approx(4 / 6.4**2, rel=0.5)
    assert ranges.haze_per_um2 < 0.15


def test_the_survey_measures_haze_and_errs_towards_more(psf):
    assert 0.9 < surveyed(psf, lit=4, haze=60).haze_per_um2 / (60 / 6.4**2) < 1.7


def test_a_tidy_sample_is_surveyed_as_tidy(psf):
    ranges = surveyed(psf, lit=4)
    assert max(ranges.flicker, ranges.blotchiness, ranges.fiducials_per_um2) < 0.06
    assert max(ranges.crowding, ranges.companions) < 0.25


def test_the_survey_measures_blotches_flicker_and_fiducials(psf):
    rng = np.random.default_rng(0)
    field = gaussian_filter(rng.normal(size=(64, 64)), 3)
    light = blinking(200, (64, 64), background=0, on_time=4)[0] * rng.lognormal(0, 0.25, (200, 1, 1))
    light += 40 * np.exp(0.3 * field / field.std()) + 15_000 * optics.spot(2000, 4100, -200, (64, 64))
    ranges = looked_at(light, psf).impression.ranges
    assert ranges.blotchiness == pytest.approx(0.3, rel=0.4)
    assert ranges.fiducials_per_um2 == pytest.approx(1 / 6.4**2, rel=0.4)
    assert 0.1 < ranges.flicker < 0.3


def test_the_survey_tells_a_filament_from_a_random_scatter():
    xy = np.random.default_rng(0).uniform(0, 20_000, (800, 2))
    assert crowding([xy]) < 0.1 < 0.9 < crowding([xy * [1, 0.001]])


def test_a_double_helix_is_surveyed_as_one_spot():
    light, _ = blinking(200, (64, 64), lit=2, photons=8000, spot=optics.double_helix)
    ranges = looked_at(light, optics.gaussian_psf(optics.double_helix)).impression.ranges
    assert ranges.photons == pytest.approx(8000, rel=0.15)


def orientation_of(light, psf):
    return finish(find_orientation(looked_at(light, psf).windows, None, psf, EMCCD)).chosen


@pytest.mark.parametrize(("flip", "mirror"), [((), "as-beads"), (2, "mirror-x"), (1, "mirror-y")])
def test_a_mirror_between_beads_and_movie_is_found(flip, mirror):
    light, _ = blinking(200, (64, 64), haze=10, spot=optics.leaning)
    assert orientation_of(np.flip(light, flip), optics.gaussian_psf(optics.leaning)) == mirror


def test_a_symmetric_psf_is_never_mirrored(psf):
    assert orientation_of(blinking(200, (64, 64))[0], psf) == "as-beads"


@pytest.fixture(scope="module")
def light():
    return blinking(200, (64, 64), haze=20)[0]


@pytest.mark.parametrize(("camera", "variance_per_adu"), [(EMCCD, 2 * 100 / 20), (CMOS, 1 / 0.5)], ids=["EM", "no EM"])
def test_gain_and_baseline_are_measured_past_hot_pixels_and_a_fixed_pattern(light, camera, variance_per_adu):
    rng = np.random.default_rng(0)
    pattern, hot = rng.integers(-2, 3, light.shape[1:]), 600 * (rng.uniform(size=light.shape[1:]) < 0.001)
    noise = measure_noise((expose(light + hot, camera) + pattern).astype(np.uint16))
    assert noise.variance_per_adu == pytest.approx(variance_per_adu, rel=0.05)
    assert noise.baseline_adu == pytest.approx(100, abs=4 * camera.adu_per_photon)


def test_frames_with_no_noise_tell_nothing():
    assert measure_noise(np.full((20, 64, 64), 500, np.uint16)) is None
    with pytest.raises(InputError, match="Give electrons_per_adu and baseline_adu"):
        complete_camera("a.tif", CameraSettings(pixel_size_nm=100), {}, None)


def test_the_users_figures_come_first_then_the_files_then_the_noise(light):
    noise, facts = measure_noise(expose(light)), {"pixel_size_nm": 160, "em_gain": 100}
    camera, notes = complete_camera("a.tif", CameraSettings(pixel_size_nm=100), facts, noise)
    assert (camera.pixel_size_nm, camera.em_gain, camera.electrons_per_adu) == pytest.approx((100, 100, 20), rel=0.04)
    assert "quantum efficiency of 1 is assumed" in notes[-1]
    with pytest.raises(InputError, match="Give the pixel size"):
        complete_camera("a.tif", CameraSettings(), {"pixel_size_nm": 1000}, noise)


@pytest.mark.parametrize(
    "wrong", [{"electrons_per_adu": 1 / 20}, {"em_gain": 1}, {"em_gain": 300}, {"baseline_adu": 500}], ids=str
)
def test_settings_that_the_noise_contradicts_are_answered_with_measured_ones(light, wrong):
    noise = measure_noise(expose(light))
    assert contradiction("a.tif", EMCCD, noise) is None
    reason, camera = contradiction("a.tif", EMCCD.model_copy(update=wrong), noise), EMCCD.model_copy(update=wrong)
    offered = float(reason.split("electrons_per_adu = ")[1].split(",")[0])
    assert camera.model_copy(update={"electrons_per_adu": offered}).variance_per_adu == pytest.approx(10, rel=0.05)
