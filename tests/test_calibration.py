import numpy as np
import optics
import pytest
import torch
from optics import BEADS, CMOS, CPU, EMCCD, bead_light, expose

from napari_oriencode.calibration.calibrate import calibrate
from napari_oriencode.calibration.settings import CalibrationSettings
from napari_oriencode.errors import InputError
from napari_oriencode.progress import finish
from napari_oriencode.psf.fit import fit_spots
from napari_oriencode.psf.shape import widths_nm


def calibrated(stack, z_step_nm=25, camera=EMCCD, bead_diameter_nm=0):
    settings = CalibrationSettings(z_step_nm=z_step_nm, bead_diameter_nm=bead_diameter_nm)
    return finish(calibrate(stack, camera, settings, CPU))


def assert_true_to_the_microscope(psf, z_nm=8):
    heights = np.arange(-500, 501, 125)
    windows = np.stack([5000 * optics.spot(980, 930, z, (19, 19)) + 20 for z in heights])
    fit = fit_spots(psf, EMCCD, torch.tensor(windows).float())
    np.testing.assert_allclose(fit.xyz[:, :2], [[980, 930]] * len(heights), atol=3)
    np.testing.assert_allclose(fit.xyz[:, 2], heights, atol=z_nm)
    np.testing.assert_allclose(fit.photons, 5000, rtol=0.03)


@pytest.mark.parametrize("camera", [EMCCD, CMOS], ids=["EM", "no EM"])
def test_the_psf_is_centred_normalised_and_has_z_the_right_way_up(camera):
    result = calibrated(expose(bead_light(BEADS), camera), camera=camera)
    assert_true_to_the_microscope(result.psf)
    assert [bead.rejected for bead in result.beads] == [None] * 4
    assert result.z_error_nm < 8
    assert result.psf.z_range_nm == pytest.approx((-1000, 1000), abs=30)


def test_a_negative_step_reads_the_stack_backwards():
    assert_true_to_the_microscope(calibrated(expose(bead_light(BEADS))[::-1], z_step_nm=-25).psf)


def test_bleaching_does_not_tilt_the_photons_with_z():
    assert_true_to_the_microscope(calibrated(expose(bead_light(BEADS, bleached_to=0.5))).psf)


def test_one_bead_is_enough():
    assert_true_to_the_microscope(calibrated(expose(bead_light(BEADS[:1], (50, 52)))).psf, z_nm=15)


def test_bad_beads_are_left_out_each_for_its_reason():
    bad = {
        "clumped": [(6000, 5500, 0, 3e4), (6190, 5600, 0, 3e4)],
        "near a neighbour": [(14000, 2500, 0, 4e4), (14900, 3100, 0, 4e4)],
        "at the edge": [(300, 5500, 0, 4e4)],
        "saturated": [(14500, 8500, 0, 4e5)],
    }
    beads = [*BEADS, *(bead for group in bad.values() for bead in group)]
    result = calibrated(expose(bead_light(beads, (110, 175))))
    for reason, group in bad.items():
        x, y = group[0][:2]
        nearest = min(result.beads, key=lambda bead: np.hypot(100 * bead.column - x, 100 * bead.row - y))
        assert nearest.rejected == reason
    assert sum(not bead.rejected for bead in result.beads) == len(BEADS)
    assert_true_to_the_microscope(result.psf)


def test_a_hot_pixel_is_no_bead():
    stack = expose(bead_light(BEADS))
    stack[:, 55, 60] += 9000
    assert sum(not bead.rejected for bead in calibrated(stack).beads) == len(BEADS)


def test_the_beads_own_size_is_taken_out():
    stack, focus = expose(bead_light(BEADS)), torch.zeros(1)
    points, balls = (widths_nm(calibrated(stack, bead_diameter_nm=d).psf, focus) for d in (0, 200))
    np.testing.assert_allclose(points**2 - balls**2, 200**2 / 20, rtol=0.15)


@pytest.mark.parametrize(
    ("light", "complaint"),
    [
        (lambda: np.full((40, 64, 64), 30.0), "No beads were found"),
        (lambda: np.zeros((40, 64, 64)), "No beads were found"),
        (lambda: bead_light(BEADS)[38:43], "has 5 slices"),
        (lambda: 20 * bead_light(BEADS), "4 saturated"),
        (lambda: bead_light(BEADS, heights=range(1000, -1, -25)), "in focus at an end of the stack"),
        (lambda: optics.blinking(60, (100, 100), lit=0.3)[0], "blinking"),
    ],
    ids=["noise", "dark", "short", "saturated", "one-sided", "a movie"],
)
def test_a_useless_stack_is_refused_with_the_cause(light, complaint):
    with pytest.raises(InputError, match=complaint):
        calibrated(expose(light()))
