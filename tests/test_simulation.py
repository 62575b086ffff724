import numpy as np
import optics
import pytest
import torch
from optics import EMCCD
from scipy.spatial import KDTree

from napari_oriencode.psf.aberrations import Aberrations
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.emitters import blink, draw_bursts
from napari_oriencode.simulation.glow import glow_pattern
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


def simulated(psf, context=5, movies=2):
    exact = Aberrations(psf, psf.coefficients[None] * 0)
    simulator = Simulator(exact, EMCCD, Depth.of(psf, 500), context, np.random.default_rng(0), optics.CPU)
    return simulator.batch(RANGES, movies, 8, 30)


def test_frames_are_the_targets_the_background_and_a_few_flawed_pixels(psf):
    batch = simulated(psf, movies=20)
    expected = batch.background.flatten(0, 1).numpy().copy()
    for frame, xyz, photons in zip(batch.frame, batch.xyz.numpy(), batch.photons.numpy(), strict=True):
        expected[frame] += photons * optics.spot(*xyz, (30, 30))
    flawed = (batch.light.flatten(0, 1) / torch.tensor(expected) - 1).abs() > 0.03
    assert len(batch.frame) > 500
    assert 0 < flawed.float().mean() < 0.001


def test_frames_of_context_tighten_the_bound(psf):
    alone, pooled = (simulated(psf, context).crlb_nm for context in (0, 3))
    assert (pooled <= alone * 1.001).all()
    assert (pooled / alone).median() < 0.75


def drawn(psf, **roughness):
    rng, ranges = np.random.default_rng(0), RANGES.model_copy(update=roughness)
    return [draw_bursts(rng, ranges, Depth.of(psf, 500), 16, 5000, 350) for _ in range(60)]


def test_structures_crowd_emitters_but_favour_no_height(psf):
    tidy, crowded = ([near.xyz for near, _ in drawn(psf, crowding=share)] for share in (0, 1))
    apart = [np.median([KDTree(xyz).query(xyz, 2)[0][:, 1].mean() for xyz in movies]) for movies in (tidy, crowded)]
    assert apart[1] < 0.7 * apart[0]
    assert np.vstack(crowded)[:, 2].std() == pytest.approx(650 / 3**0.5, rel=0.12)


def test_fiducials_shine_brightly_in_every_frame(psf):
    photons = np.hstack([near.photons for near, _ in drawn(psf, fiducials_per_um2=0.1, density_per_um2=0.2)])
    steady = photons[:, (photons > 0).all(0)]
    assert steady.shape[1] / 60 / 5.6**2 == pytest.approx(0.1, rel=0.3)
    assert np.median(steady) > 1.5 * RANGES.photons


def test_the_background_is_as_blotchy_as_asked():
    rng, rough = np.random.default_rng(0), RANGES.model_copy(update={"blotchiness": 0.4})
    spreads = [[np.log(glow_pattern(rng, r, 4, 32, 100)).std() for _ in range(30)] for r in (RANGES, rough)]
    assert np.median(spreads[0]) < 0.2 < 0.33 < np.median(spreads[1]) < 0.5
