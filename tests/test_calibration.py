import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import optics
import pytest
import tifffile
import torch
from optics import BEADS, CMOS, CPU, EMCCD, bead_light, expose

from napari_oriencode import api
from napari_oriencode.calibration.calibrate import calibrate
from napari_oriencode.calibration.report import draw_report, gaussian_spread_nm2
from napari_oriencode.errors import InputError
from napari_oriencode.pipeline import calibrating
from napari_oriencode.progress import finish
from napari_oriencode.psf.fit import fit_spots
from napari_oriencode.psf.pupil import RADIUS, astigmatic_psf, pupil_images, zernike
from napari_oriencode.psf.render import render
from napari_oriencode.psf.shape import centre_nm, default_z_range_nm, images, is_lobed, is_planar, widths_nm


def calibrated(stack, z_step_nm=25, camera=EMCCD, bead_diameter_nm=0, **options):
    stacks = stack if isinstance(stack, list) else [stack]
    return finish(calibrate(stacks, camera, z_step_nm, bead_diameter_nm, CPU, **options))


def one_bead(heights=range(1500, -1501, -50), spot=optics.spot, photons=4e4, seed=0):
    return expose(bead_light([(3530, 3570, 0, photons)], (70, 72), list(heights), spot=spot), seed=seed)


def aberrated(astigmatism_rad, spherical_rad=0.0, depth_nm=0.0):
    """By diffraction in water, `depth_nm` from the coverslip of an oil objective. z = 0 is where it is most compact."""
    na, wavelength_nm = 1.32, 660
    water, glass = ((index**2 - (na * RADIUS.clamp(max=1)) ** 2).sqrt() for index in (1.335, 1.518))
    mismatch_rad = 2 * np.pi / wavelength_nm * depth_nm * (water - 1.25 * glass)
    pupil = torch.exp(1j * (astigmatism_rad * zernike(2, 2) + spherical_rad * zernike(4, 0) + mismatch_rad))
    cutoff, sine, blur = torch.tensor([na * 100 / wavelength_nm, na / 1.335, 0.45])
    planes = pupil_images(pupil, cutoff, sine, torch.arange(-22, 22.1, 0.5), blur, 30)
    psf = optics.through_planes(planes, 100.0, -2200.0, 50.0)
    focus_nm = float(centre_nm(psf)[2])
    return replace(psf, z_first_nm=psf.z_first_nm - focus_nm, measured_nm=(-1500.0, 1500.0))


def spots_of(psf):
    return lambda x, y, z, shape: psf.spots(torch.tensor([[x, y, z]]).float(), shape)[0].clamp(min=0).numpy()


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


def tetrapod(x, y, z, shape):
    """Two lobes that part along x above focus and along y below it, and fade as they go."""
    arm = 0.8 * abs(z) * (1 if z > 0 else 1j)
    lobes = sum(optics.round_spot(x + side * arm.real, y + side * arm.imag, z / 3, shape) for side in (-1, 1))
    return lobes / 2


@pytest.mark.parametrize("zeroed", [False, True], ids=["raw", "background zeroed"])
def test_a_tetrapod_is_one_bead(zeroed):
    stack = one_bead(range(2500, -2501, -100), tetrapod)
    result = calibrated(np.where(stack > 250, stack, 0) if zeroed else stack, 100)
    assert len(result.beads) == 1
    assert result.psf.measured_nm == pytest.approx((-2500, 2500), abs=60)
    assert not is_planar(result.psf)
    assert result.recovery.error_nm < 30


@pytest.mark.parametrize(
    ("name", "z_step_nm"),
    [
        ("beads/tetrapod-zeroed.tif", 100),
        ("experiments/field-beads/x368_y826.tif", 200),
        ("experiments/field-beads/x682_y982.tif", 200),
        ("experiments/field-beads/x851_y173.tif", 200),
    ],
)
def test_a_real_tetrapod_is_one_bead_and_its_own_lean_is_no_fault(public_data, name, z_step_nm):
    result = api.calibrate(public_data / name, api.CameraSettings(pixel_size_nm=110), z_step_nm=z_step_nm)
    assert len(result.beads) == 1
    assert np.ptp(result.psf.measured_nm) > 3900
    assert result.recovery.error_nm < 15


DOWN = list(range(1000, -1001, -50))


@pytest.mark.parametrize(
    ("heights", "spot", "cause"),
    [
        (DOWN + DOWN[-2::-1], optics.spot, "then back, turning near slice 4[0-2]"),
        (DOWN + DOWN[-2::-1], optics.round_spot, "must move one way"),
        (DOWN + DOWN[-2::-1], optics.double_helix, "then back, turning near slice 4[0-2]"),
        (DOWN + DOWN[-2:-15:-1], optics.spot, "then back, turning near slice 4[0-2]"),
        (DOWN[:21] + DOWN[19::-1], optics.spot, "then back, turning near slice 2[0-2]"),
        (DOWN + DOWN, optics.spot, "repeats after about 4[0-2] slices"),
        (DOWN[:24] + DOWN[23:24] * 17, optics.spot, "stalls"),
    ],
    ids=["and back", "2D", "double helix", "part way back", "turning in focus", "twice", "stalled"],
)
def test_a_stack_that_does_not_move_one_way_is_refused_with_the_cause(heights, spot, cause):
    with pytest.raises(InputError, match=cause):
        calibrated(one_bead(heights, spot), 50)


def test_a_double_helix_of_more_than_half_a_turn_is_one_sweep():
    assert calibrated(one_bead(range(2400, -2401, -100), optics.double_helix), 100).recovery.error_nm < 10


def test_stacks_that_run_in_opposite_directions_are_not_pooled():
    with pytest.raises(InputError, match="stacks 1 and 2 pass through focus in opposite directions"):
        calibrated([one_bead(), one_bead(seed=1)[::-1]], 50)


def test_a_psf_that_does_not_give_its_beads_their_z_back_is_refused():
    def other_step(x, y, z, shape):
        return optics.spot(x, y, 2.2 * z, shape)

    with pytest.raises(InputError, match="fails its own check"):
        calibrated([one_bead(), one_bead(spot=other_step, photons=8e4, seed=1)], 50)


def test_noise_is_not_taken_for_a_3d_psf():
    light = bead_light([(3530, 3570, 0, 1500)], (70, 72), DOWN, spot=optics.round_spot) + 30
    with pytest.raises(InputError, match="too dim"):
        calibrated(expose(light), 50)


def test_astigmatism_with_strong_spherical_aberration_keeps_its_z():
    spot = spots_of(aberrated(0.55, depth_nm=3000))
    psf = calibrated(one_bead(spot=spot, photons=1e5), 50).psf
    assert not is_planar(psf)
    windows = np.stack([5000 * spot(980, 930, z, (19, 19)) + 20 for z in range(-400, 401, 100)])
    z = fit_spots(psf, EMCCD, torch.tensor(windows).float()).xyz[:, 2]
    np.testing.assert_allclose(z - z.mean(), range(-400, 401, 100), atol=20)


@pytest.mark.parametrize(("astigmatism_rad", "spherical_rad"), [(0, 0), (0, 0.6), (0.08, 0), (0.08, 0.3)])
def test_a_psf_with_no_cylindrical_lens_is_2d(astigmatism_rad, spherical_rad):
    assert is_planar(aberrated(astigmatism_rad, spherical_rad))


@pytest.mark.parametrize("widening", [0, 1])
def test_a_round_spot_with_tails_is_2d(widening):
    def tailed(x, y, z, shape):
        return 0.6 * optics.round_spot(x, y, widening * z, shape) + 0.4 * optics.round_spot(x, y, 1500, shape)

    assert is_planar(optics.gaussian_psf(tailed))


def sliding(spot, x_per_z, y_per_z=0.0):
    return lambda x, y, z, shape: spot(x + x_per_z * z, y + y_per_z * z, z, shape)


@pytest.mark.parametrize("spot", [optics.spot, optics.double_helix])
def test_a_lean_is_asked_about_and_then_taken_out_or_kept(spot):
    leaning = sliding(spot, 0.08, -0.06)
    stack = one_bead(spot=leaning, photons=1e5)
    with pytest.raises(InputError, match=r"sideways by (9\d|10\d) nm for each µm of z.*Give the lean"):
        calibrated(stack, 50)
    straight = calibrated(stack, 50, lean="stage")
    assert "taken out" in str(straight)
    assert_true_to_the_microscope(straight.psf, z_nm=25, spot=spot, xy_nm=5)
    assert_true_to_the_microscope(calibrated(stack, 50, lean="optics").psf, z_nm=25, spot=leaning, xy_nm=5)


def test_each_stack_has_its_own_slide():
    stacks = [one_bead(spot=sliding(optics.spot, lean), photons=1e5, seed=n) for n, lean in enumerate([0.2, -0.2])]
    with pytest.raises(InputError, match="bead stack 1 move sideways"):
        calibrated(stacks, 50)
    assert_true_to_the_microscope(calibrated(stacks, 50, lean="stage").psf, z_nm=15, xy_nm=5)


def test_beads_that_do_not_lean_are_measured_so():
    assert calibrated(one_bead(), 50).lean_nm_per_um < 10


@pytest.mark.parametrize("lean", [None, "stage"])
def test_a_stage_that_jumps_is_refused(lean):
    def knocked(x, y, z, shape):
        return optics.spot(x + 120 * (z < 180), y, z, shape)

    with pytest.raises(InputError, match="jump sideways"):
        calibrated(one_bead(spot=knocked), 50, lean=lean)


def clipped(stack, voxels):
    return np.minimum(stack, np.sort(stack, axis=None)[-voxels])


def test_a_lone_bead_is_used_without_its_few_clipped_voxels():
    stack = one_bead(photons=1e5)
    assert clipped(stack, 50).max() < 0.8 * stack.max()
    result = calibrated(clipped(stack, 50), 50)
    assert "50 saturated voxels are left out" in str(result)
    focus = torch.zeros(1)
    whole_peak = images(calibrated(stack, 50).psf, focus).max().item()
    assert images(result.psf, focus).max().item() == pytest.approx(whole_peak, rel=0.05)
    assert_true_to_the_microscope(result.psf, z_nm=15)


@pytest.mark.parametrize(("photons", "rejected"), [(5e4, "saturated"), (4e3, None)], ids=["a bead", "a speck"])
def test_a_clipped_bead_gives_way_only_to_a_better_one(photons, rejected):
    light = bead_light([(2530, 2570, 0, 1e5), (8530, 2570, 0, photons)], (52, 112), range(1500, -1501, -50))
    assert calibrated(clipped(expose(light), 25), 50).beads[0].rejected == rejected


def test_a_real_bead_with_25_clipped_voxels(public_data, tmp_path):
    path = public_data / "beads/zStack-25nm.tif"
    tifffile.imwrite(tmp_path / "clipped.tif", clipped(tifffile.imread(path), 25))
    camera = api.CameraSettings(pixel_size_nm=160)
    whole, mended = (api.calibrate(file, camera, z_step_nm=25).psf for file in (path, tmp_path / "clipped.tif"))
    z_nm = torch.linspace(-500, 500, 11)
    torch.testing.assert_close(images(mended, z_nm), images(whole, z_nm), rtol=0.03, atol=1e-3)


def write_micromanager(path, stack, **plane):
    tifffile.imwrite(path, stack, extratags=[(51123, "s", 0, json.dumps(plane), True)])
    return path


def write_imagej(path, stack, pixel_um=0.1, **metadata):
    metadata |= {"axes": "ZYX", "unit": "um"}
    tifffile.imwrite(path, stack, imagej=True, resolution=(1 / pixel_um, 1 / pixel_um), metadata=metadata)
    return path


def test_the_sign_of_a_stages_step_is_asked_for(tmp_path):
    for index, frame in enumerate(one_bead()[::-1]):
        stage_um = (65329, "d", 3, (0, 0, 2000 + 0.05 * index), True)
        tifffile.imwrite(tmp_path / f"z{index}.tif", frame, extratags=[stage_um])
    with pytest.raises(InputError, match=r"stage moved by \+50 nm.*50 if the focus moved into the sample, or -50"):
        api.calibrate(tmp_path, EMCCD)
    assert_true_to_the_microscope(api.calibrate(tmp_path, EMCCD, z_step_nm=-50, bead_diameter_nm=0).psf, z_nm=15)


def test_a_step_with_no_sign_is_warned_of_and_skipped_slices_lengthen_it(tmp_path):
    path = write_imagej(tmp_path / "beads.tif", one_bead(range(1500, -1501, -25)), spacing=0.025)
    said = []
    job = calibrating.calibrate(path, EMCCD, selection=api.Selection(frames="1-:2"), bead_diameter_nm=0)
    assert_true_to_the_microscope(finish(job, said.append).psf, z_nm=15)
    assert any(progress.warning and "upside down" in progress.note for progress in said)


def test_a_calibration_names_its_device(lab):
    said = []
    finish(calibrating.calibrate(lab.beads, lab.camera, z_step_nm=25, device="cpu"), said.append)
    assert any(progress.note.startswith("Running on the CPU") for progress in said)


def test_stacks_with_different_pixels_are_not_pooled(tmp_path):
    stack = one_bead()
    sizes = [write_imagej(tmp_path / f"{name}.tif", stack, size) for name, size in [("fine", 0.1), ("coarse", 0.2)]]
    with pytest.raises(InputError, match=r"fine\.tif has pixels of 100 nm and coarse\.tif has pixels of 200 nm"):
        api.calibrate(sizes, EMCCD, z_step_nm=50)
    binnings = [write_micromanager(tmp_path / f"{name}.tif", stack, Binning=n) for name, n in [("a", "1"), ("b", "2")]]
    with pytest.raises(InputError, match=r"a\.tif has a binning of 1 and b\.tif has a binning of 2"):
        api.calibrate(binnings, EMCCD, z_step_nm=50)


def test_more_stacks_than_files_may_be_open(tmp_path):
    pytest.importorskip("resource")
    stack = expose(bead_light(BEADS[:1], (50, 52), range(1500, -1501, -100)))
    for index in range(40):
        tifffile.imwrite(tmp_path / f"beads {index}.tif", stack)
    program = f"""
import pathlib, resource
from napari_oriencode import api
resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
files = list(pathlib.Path({str(tmp_path)!r}).iterdir())
print(api.calibrate(files, api.CameraSettings(pixel_size_nm=100), z_step_nm=100, device="cpu"))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "from 40 of 40 beads" in done.stdout, done.stderr
