import numpy as np
import optics
import pytest
import torch
from optics import CPU, EMCCD

from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.emitters import blink, draw_bursts
from napari_oriencode.simulation.ranges import Ranges
from napari_oriencode.simulation.simulator import Simulator

RANGES = Ranges(
    photons=4000,
    photon_spread=0.3,
    background_low=60,
    background_high=90,
    density_per_um2=1.5,
    haze_per_um2=1,
    on_time_frames=2,
)


def test_blinking_is_steady_from_the_first_frame():
    shares = blink(np.random.default_rng(0), lit=3000, on_time_frames=2, frames=12)
    np.testing.assert_allclose((shares > 0).sum(1), 3000, rtol=0.06)
    assert shares.sum() / (shares > 0).sum() == pytest.approx(2 / 3, rel=0.03)


def test_haze_lies_beyond_the_targets_on_both_sides(psf):
    near, far = draw_bursts(np.random.default_rng(0), RANGES, Depth.of(psf, 500), 16, 10_000, 350)
    assert 600 < abs(near.xyz[:, 2]).max() <= 650 <= abs(far.xyz[:, 2]).min()
    assert (far.xyz[:, 2].min(), far.xyz[:, 2].max()) == pytest.approx((-1500, 1500), abs=30)


def test_frames_are_the_targets_and_the_background_under_camera_noise(psf):
    batch = Simulator(psf, EMCCD, Depth.of(psf, 500), context=3, seed=0, device=CPU).batch(RANGES, 2, 8, 30)
    expected = batch.background.flatten(0, 1).numpy().copy()
    for frame, xyz, photons in zip(batch.frame, batch.xyz.numpy(), batch.photons.numpy(), strict=True):
        expected[frame] += photons * optics.spot(*xyz, (30, 30))
    noise = (batch.frames.flatten(0, 1) - torch.tensor(expected)) / EMCCD.variance(torch.tensor(expected)).sqrt()
    assert len(batch.frame) > 50
    assert noise.mean() == pytest.approx(0, abs=0.03)
    assert noise.std() == pytest.approx(1, abs=0.03)


def test_frames_of_context_tighten_the_bound(psf):
    alone, pooled = (
        Simulator(psf, EMCCD, Depth.of(psf, 500), context, seed=0, device=CPU).batch(RANGES, 2, 8, 30).crlb_nm
        for context in (0, 3)
    )
    assert (pooled <= alone * 1.001).all()
    assert (pooled / alone).median() < 0.75
