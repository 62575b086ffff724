import numpy as np
import optics
import pytest
import torch
from optics import BEADS, CMOS, CPU, EMCCD, bead_light, expose

from napari_oriencode.calibration.calibrate import calibrate
from napari_oriencode.calibration.report import draw_report, gaussian_spread_nm2
from napari_oriencode.errors import InputError
from napari_oriencode.progress import finish
from napari_oriencode.psf.fit import fit_spots
from napari_oriencode.psf.pupil import astigmatic_psf, pupil_images, zernike
from napari_oriencode.psf.render import render
from napari_oriencode.psf.shape import default_z_range_nm, images, is_lobed, is_planar, widths_nm


def calibrated(stack, z_step_nm=25, camera=EMCCD, bead_diameter_nm=0):
    return finish(calibrate(stack if isinstance(stack, list) else [stack], camera, z_step_nm, bead_diameter_nm, CPU))


def assert_true_to_the_microscope(psf, z_nm=8, spot=optics.spot, xy_nm=3):
    heights = np.arange(-500, 501, 125)
    windows = np.stack([5000 * spot(980, 930, z, (19, 19)) + 20 for z in heights])
    fit = fit_spots(psf, EMCCD, torch.tensor(windows).float())
    np.testing.assert_allclose(fit.xyz[:, :2], [[980, 930]] * len(heights), atol=xy_nm)
    np.testing.assert_allclose(fit.xyz[:, 2], heights, atol=z_nm)
    np.testing.assert_allclose(fit.photons, 5000, rtol=0.03)


@pytest.mark.parametrize("camera", [EMCCD, CMOS], ids=["EM", "no EM"])
def test_the_psf_is_centred_normalised_and_has_z_the_right_way_up(camera):
    result = calibrated(expose(bead_light(BEADS), camera), camera=camera)
    assert_true_to_the_microscope(result.psf)
    assert [bead.rejected for bead in result.beads] == [None] * 4
    assert result.recovery.error_nm < 8
    assert result.psf.measured_nm == pytest.approx((-1000, 1000), abs=30)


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
        (lambda: bead_light(BEADS, heights=range(1000, -1, -25)), "only one side of focus"),
        (lambda: optics.blinking(60, (100, 100), lit=0.3)[0], "lit too briefly"),
    ],
    ids=["noise", "dark", "short", "saturated", "one-sided", "a movie"],
)
def test_a_useless_stack_is_refused_with_the_cause(light, complaint):
    with pytest.raises(InputError, match=complaint):
        calibrated(expose(light()))


def test_stacks_of_different_lengths_and_focus_are_pooled():
    first = expose(bead_light(BEADS[:1], (50, 52)))
    second = expose(bead_light([(2480, 2610, 300, 3e4)], (56, 48), heights=range(600, -1300, -25)), seed=1)
    result = calibrated([first, second])
    assert [(bead.stack, bead.rejected) for bead in result.beads] == [(0, None), (1, None)]
    assert_true_to_the_microscope(result.psf, z_nm=12)


@pytest.mark.parametrize(
    ("heights", "shape", "bead"),
    [
        (np.arange(825, -826, -50), (50, 52), BEADS[0]),
        (np.arange(900, -901, -100), (50, 52), BEADS[0]),
        (np.arange(700, -701, -5), (21, 21), (1060, 1030, 0, 4e4)),
        (np.arange(800, -801, -10), (50, 52), (2530, 2570, 0, 4e3)),
    ],
    ids=["34 planes", "coarse", "tight crop", "dim"],
)
def test_awkward_stacks_give_a_usable_psf(heights, shape, bead):
    result = calibrated(expose(bead_light([bead], shape, heights)), z_step_nm=heights[0] - heights[1])
    windows = np.stack([5000 * optics.spot(980, 930, z, (19, 19)) + 20 for z in range(-400, 401, 100)])
    z = fit_spots(result.psf, EMCCD, torch.tensor(windows).float()).xyz[:, 2]
    np.testing.assert_allclose(z - z.mean(), range(-400, 401, 100), atol=25)
    assert "z is usable from" in str(result)


def test_crowded_beads_get_a_smaller_window():
    rng = np.random.default_rng(0)
    grid = np.mgrid[1500:10000:2000, 1500:10000:2000].reshape(2, -1).T + rng.uniform(-200, 200, (25, 2))
    result = calibrated(expose(bead_light([(x, y, 0, 3e4) for x, y in grid], (110, 110), range(700, -701, -25))))
    assert sum(not bead.rejected for bead in result.beads) >= 10
    windows = np.stack([5000 * optics.spot(780, 730, z, (15, 15)) + 20 for z in range(-400, 401, 100)])
    z = fit_spots(result.psf, EMCCD, torch.tensor(windows).float()).xyz[:, 2]
    np.testing.assert_allclose(z, range(-400, 401, 100), atol=20)


def test_single_dyes_that_blink_and_bleach():
    rng, heights = np.random.default_rng(0), np.arange(800, -801, -10)
    light = np.full((len(heights), 150, 150), 10.0)
    for x, y in np.mgrid[2500:15000:5000, 2500:15000:5000].reshape(2, -1).T + rng.uniform(-200, 200, (9, 2)):
        lit = np.repeat(rng.uniform(size=41) < 0.65, 4)[: len(heights)] * rng.uniform(0.7, 1.3, len(heights))
        lit[rng.integers(90, 220) :] = 0
        light += 8000 * lit[:, None, None] * np.stack([optics.spot(x, y, z, (150, 150)) for z in heights])
    result = calibrated(expose(light), z_step_nm=10)
    assert sum(not bead.rejected for bead in result.beads) >= 5
    windows = np.stack([5000 * optics.spot(980, 930, z, (19, 19)) + 20 for z in range(-500, 501, 125)])
    fit = fit_spots(result.psf, EMCCD, torch.tensor(windows).float())
    np.testing.assert_allclose(fit.xyz[:, 2], range(-500, 501, 125), atol=20)
    np.testing.assert_allclose(fit.photons, 5000, rtol=0.1)


def test_coma_does_not_make_x_and_y_drift_with_z():
    def banana(x, y, z, shape):
        return optics.leaning(x + 2e-4 * z**2, y, z, shape)

    psf = calibrated(expose(bead_light(BEADS, spot=banana))).psf
    windows = np.stack([5000 * banana(1180, 1130, z, (23, 23)) + 20 for z in range(-800, 801, 200)])
    xy = fit_spots(psf, EMCCD, torch.tensor(windows).float()).xyz[:, :2]
    assert (xy - xy.mean(0)).abs().max() < 4


def test_a_double_helix_is_one_bead_with_a_long_range():
    beads = [(x + 500, y + 500, z, photons) for x, y, z, photons in BEADS]
    result = calibrated(expose(bead_light(beads, (122, 132), spot=optics.double_helix)))
    assert len(result.beads) == 4
    assert is_lobed(result.psf)
    assert default_z_range_nm(result.psf) > 900
    assert_true_to_the_microscope(result.psf, z_nm=25, spot=optics.double_helix)


def test_a_lone_pair_of_beads_is_not_taken_for_a_double_helix():
    with pytest.raises(InputError, match="2 near a neighbour"):
        calibrated(expose(bead_light([(4000, 4000, 0, 4e4), (4900, 4300, 0, 4e4)], (80, 90))))


def test_no_astigmatism_gives_a_2d_psf_and_says_so(psf):
    result = calibrated(expose(bead_light(BEADS, spot=optics.round_spot)))
    assert is_planar(result.psf)
    assert "2D PSF" in str(result)
    assert not is_planar(psf)


def test_spherical_aberration_is_not_taken_for_z_information():
    z_px, (cutoff, sine, blur) = torch.arange(-16, 16.1, 0.5), torch.tensor([0.19, 0.85, 0.45])
    planes = pupil_images(torch.exp(0.3j * zernike(4, 0)), cutoff, sine, z_px, blur, 22)
    xyz = torch.tensor([[2530.0, 2570, z] for z in range(1000, -1001, -25)])
    light = render(optics.through_planes(planes, 100, -1600, 50), xyz, 6e4 * torch.eye(len(xyz)), (52, 52))
    assert is_planar(calibrated(expose(light.clamp(min=0).numpy() + 5)).psf)


@pytest.mark.parametrize("side_px", [60, 21], ids=["shallow", "shallow and tight"])
def test_a_pupil_extends_a_short_stack_to_where_haze_comes_from(side_px):
    true = astigmatic_psf(100, na=1.15, wavelength_nm=590, astigmatism_rad=-0.7)
    xyz = torch.tensor([[50.0 * side_px + 20, 50.0 * side_px - 10, z] for z in range(750, -751, -25)])
    light = render(true, xyz, 6e4 * torch.eye(len(xyz)), (side_px, side_px)).clamp(min=0).numpy() + 5
    result, far = calibrated(expose(light)), torch.tensor([-1400.0, -1000, 0, 1000, 1400])
    expected, actual = images(true.cropped(20), far), images(result.psf, far)
    assert ((actual - expected).norm(dim=(1, 2)) < 0.15 * expected.norm(dim=(1, 2))).all()
    assert "extends it" in str(result)


def test_the_report_names_each_rejected_bead():
    figure = draw_report(calibrated(expose(bead_light([*BEADS, (300, 5500, 0, 4e4)]))))
    assert [text.get_text() for text in figure.axes[0].texts if text.get_text()] == ["at the edge"]
    titles = " ".join(axes.get_title() for axes in figure.axes)
    assert all(word in titles for word in ("section", "Width", "Ellipticity", "Orientation", "slice by slice", "CRLB"))


def test_the_reports_gaussian_fit_finds_a_gaussians_widths():
    spread = gaussian_spread_nm2(optics.spot(2050, 2050, 300, (41, 41)), np.eye(2) * 200**2, 100)
    np.testing.assert_allclose(spread.diagonal() ** 0.5, np.hypot(optics.widths(300), 100 / 12**0.5), rtol=0.01)
