import numpy as np
import optics
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from optics import CPU, EMCCD

from napari_oriencode.camera import Camera
from napari_oriencode.psf.blur import blur, contrast_noise, spot_contrast
from napari_oriencode.psf.crlb import crlb_nm
from napari_oriencode.psf.fit import fit_spots
from napari_oriencode.psf.pupil import astigmatic_psf
from napari_oriencode.psf.render import render
from napari_oriencode.psf.shape import widths_nm

positions = st.tuples(st.floats(-200, 1900), st.floats(-200, 1400), st.floats(-1400, 1400))


@given(positions)
def test_the_spline_draws_the_true_spot_anywhere(psf, xyz):
    drawn = psf.spots(torch.tensor([xyz]), (12, 17))[0]
    peak = optics.spot(50, 50, xyz[2], (1, 1)).item()
    np.testing.assert_allclose(drawn, optics.spot(*xyz, (12, 17)), atol=0.01 * peak)


@given(positions)
def test_slopes_are_the_derivatives_of_the_spot(psf, xyz):
    at = torch.tensor([xyz])
    slopes = psf.spots_and_slopes(at, (12, 17))[0]
    for axis, step in enumerate(torch.eye(3)):
        by_difference = (psf.spots(at + step, (12, 17)) - psf.spots(at - step, (12, 17)))[0] / 2
        torch.testing.assert_close(slopes[axis], by_difference, atol=3e-7, rtol=0.01)


def test_rendering_adds_up_every_emitter_in_every_frame(psf):
    rng = np.random.default_rng(0)
    xyz, photons = rng.uniform([0, 0, -500], [7000, 5000, 500], (150, 3)), rng.uniform(0, 1000, (2, 150))
    drawn = render(psf, torch.tensor(xyz).float(), torch.tensor(photons).float(), (50, 70))
    true = np.einsum("tn,nyx->tyx", photons, np.stack([optics.spot(*at, (50, 70)) for at in xyz]))
    np.testing.assert_allclose(drawn, true, atol=0.5)


def test_widths_are_a_gaussians_sigma(psf):
    z = np.array([-400.0, 0, 300])
    with_pixel = np.hypot(np.column_stack(optics.widths(z)), optics.PIXEL / 12**0.5)
    np.testing.assert_allclose(widths_nm(psf, torch.tensor(z).float()), with_pixel, rtol=0.01)


@pytest.mark.parametrize(("em_gain", "excess"), [(1, 1), (100, 2**0.5)])
def test_without_background_the_bound_is_width_over_root_photons(psf, em_gain, excess):
    camera = Camera(pixel_size_nm=100, baseline_adu=0, electrons_per_adu=1, em_gain=em_gain)
    bound = crlb_nm(psf, camera, torch.tensor([200.0]), photons=1e5, background=0)[0]
    width = np.hypot(optics.widths(200), optics.PIXEL / 12**0.5)
    np.testing.assert_allclose(bound[:2], excess * width / 1e5**0.5, rtol=0.02)


@pytest.mark.parametrize("z", [-400, 0, 350])
def test_the_fit_is_unbiased_and_reaches_the_bound(psf, z):
    light = np.tile(5000 * optics.spot(970, 910, z, (19, 19)) + 30, (600, 1, 1))
    fit = fit_spots(psf, EMCCD, EMCCD.to_photons(optics.expose(light), CPU))
    bound = crlb_nm(psf, EMCCD, torch.tensor([float(z)]), 5000, 30)[0]
    assert ((fit.xyz.mean(0) - torch.tensor([970, 910, z])).abs() < 0.25 * bound).all()
    np.testing.assert_allclose(fit.xyz.std(0), bound, rtol=0.15)
    assert fit.photons.mean() == pytest.approx(5000, rel=0.02)
    assert fit.misfit.mean() == pytest.approx(1, abs=0.05)


def test_a_perfect_pupil_gives_the_airy_pattern():
    from scipy.special import j1

    psf = astigmatic_psf(25, na=1.0, wavelength_nm=600, astigmatism_rad=0, blur_nm=1, radius_nm=600, depth_nm=100)
    profile = psf.spots(psf.centred(torch.zeros(1), 20), (41, 41))[0, 20, 20:]
    v = 2 * np.pi / 600 * 25 * np.arange(1, 21)
    np.testing.assert_allclose(profile[1:] / profile[0], (2 * j1(v) / v) ** 2, atol=0.01)


def test_blur_keeps_a_flat_image_and_its_contrast_has_the_stated_noise():
    torch.testing.assert_close(blur(torch.full((9, 14), 3.0), 2), torch.full((9, 14), 3.0))
    noise = torch.randn(40, 64, 64, generator=torch.Generator().manual_seed(0))
    assert spot_contrast(noise, 1.5)[:, 12:-12, 12:-12].std() == pytest.approx(
        contrast_noise(torch.ones(64, 64), 1.5)[32, 32].item(), rel=0.04
    )
