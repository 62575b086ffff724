"""A microscope in closed form, in numpy alone: the outside truth that the product is tested against."""

import numpy as np
import pandas as pd
import torch
from scipy.optimize import linear_sum_assignment
from scipy.special import ndtr

from napari_oriencode.camera import Camera
from napari_oriencode.psf.spline import through_planes

CPU = torch.device("cpu")
PIXEL = 100.0
EMCCD = Camera(
    pixel_size_nm=PIXEL, baseline_adu=100, electrons_per_adu=20, em_gain=100, read_noise_e=40, quantum_efficiency=0.9
)
CMOS = Camera(pixel_size_nm=PIXEL, baseline_adu=100, electrons_per_adu=0.5, read_noise_e=1.5, quantum_efficiency=0.8)
XYZ = ["x [nm]", "y [nm]", "z [nm]"]


def widths(z):
    return 130 * np.hypot(1, (z - 250) / 400), 130 * np.hypot(1, (z + 250) / 400)


def spot(x, y, z, shape):
    """An astigmatic Gaussian, integrated over each pixel."""
    sigma_x, sigma_y = widths(z)
    rows, columns = (np.arange(n + 1) * PIXEL for n in shape)
    return np.outer(np.diff(ndtr((rows - y) / sigma_y)), np.diff(ndtr((columns - x) / sigma_x)))


def leaning(x, y, z, shape):
    """A spot with a tail to one side, as coma gives. Its centroid is the emitter's position."""
    return 0.75 * spot(x - 60, y - 20, z, shape) + 0.25 * spot(x + 180, y + 60, z, shape)


def round_spot(x, y, z, shape):
    """No astigmatism: alike on both sides of focus."""
    rows, columns = (np.arange(n + 1) * PIXEL for n in shape)
    sigma = 130 * np.hypot(1, z / 400)
    return np.outer(np.diff(ndtr((rows - y) / sigma)), np.diff(ndtr((columns - x) / sigma)))


def double_helix(x, y, z, shape):
    """Two lobes that turn about the emitter, and part a little away from focus."""
    arm = 450 * np.hypot(1, z / 2000) * np.exp(1j * np.pi * z / 2400)
    return sum(round_spot(x + side * arm.real, y + side * arm.imag, z / 3, shape) for side in (-1, 1)) / 2


def gaussian_psf(spot=spot):
    planes = np.stack([spot(2050, 2050, z, (41, 41)) for z in np.arange(-1550, 1551, 50)])
    return through_planes(torch.tensor(planes, dtype=torch.float32), PIXEL, -1550.0, 50.0)


def expose(light, camera=EMCCD, seed=0):
    rng = np.random.default_rng(seed)
    electrons = rng.poisson(light * camera.quantum_efficiency)
    if camera.em_gain > 1:
        electrons = rng.gamma(electrons, camera.em_gain)
    counts = rng.normal(electrons, camera.read_noise_e) / camera.electrons_per_adu + camera.baseline_adu
    return counts.round().clip(0, 65535).astype(np.uint16)


def bead_light(beads, shape=(110, 120), heights=None, bleached_to=1.0, spot=spot):
    """`beads` are rows of x, y, z and photons. By default the focus moves into the sample in 25 nm steps."""
    heights = np.arange(1000, -1001, -25) if heights is None else heights
    return 5 + np.stack(
        [
            left * sum(photons * spot(x, y, z + height, shape) for x, y, z, photons in beads)
            for height, left in zip(heights, np.geomspace(1, bleached_to, len(heights)), strict=True)
        ]
    )


BEADS = [(2530, 2570, 20, 4e4), (9410, 2480, -35, 3e4), (2590, 8530, 0, 5e4), (9550, 8420, 60, 3.5e4)]


def blinking(frames=120, shape=(45, 58), lit=4, haze=0, photons=5000, background=40, on_time=2.0, seed=0, spot=spot):
    """Noiseless frames, and a row for each in-focus emitter in each frame."""
    rng = np.random.default_rng(seed)
    light, rows = np.full((frames, *shape), float(background)), []
    for count, far in (lit, False), (haze, True):
        for _ in range(round(count * frames / (on_time + 1))):
            x, y = rng.uniform(0, shape[1] * PIXEL), rng.uniform(0, shape[0] * PIXEL)
            z = rng.choice([-1, 1]) * rng.uniform(*((700, 1500) if far else (0, 500)))
            start, flux = rng.uniform(0, frames), photons * rng.lognormal(0, 0.2)
            stop, image = min(start + rng.exponential(on_time), frames), spot(x, y, z, shape)
            for frame in range(int(start), int(np.ceil(stop))):
                shone = flux * (min(frame + 1, stop) - max(frame, start))
                light[frame] += shone * image
                rows += [] if far else [(frame + 1, x, y, z, shone)]
    return light, pd.DataFrame(rows, columns=["frame", *XYZ, "photons"])


def matched(table, truth):
    """Pairs of rows within 250 nm laterally and 500 nm axially, one to one in each frame."""
    pairs = []
    for frame, true in truth.groupby("frame"):
        found = table[table["frame"] == frame]
        miss = found[XYZ].to_numpy()[:, None] - true[XYZ].to_numpy()
        near = (np.hypot(miss[..., 0], miss[..., 1]) <= 250) & (abs(miss[..., 2]) <= 500)
        i, j = linear_sum_assignment(np.where(near, np.linalg.norm(miss, axis=2), 1e4))
        pairs += [(found.index[a], true.index[b]) for a, b in zip(i, j, strict=True) if near[a, b]]
    return table.loc[[a for a, _ in pairs]], truth.loc[[b for _, b in pairs]]


def localized(frames=600, per_frame=12, molecules=None, sigma=(8, 8, 20), shared=0.0, drift=lambda t: 0, seed=0):
    """A table of bursts on six filaments, with errors of which the frames of a burst have a `shared` part.

    `drift` gives (n, 3) nm for times from 0 to 1. With a number of `molecules`, each blinks again and again.
    """
    rng, count = np.random.default_rng(seed), frames * per_frame // 2
    ends, along = rng.uniform([0, 0, -400], [8000, 8000, 400], (2, 6, 3)), rng.uniform(size=(molecules or count, 1))
    strand = rng.integers(6, size=len(along))
    places = ends[0, strand] * along + ends[1, strand] * (1 - along) + rng.normal(0, 15, (len(along), 3))
    lengths = rng.integers(1, 4, count)
    burst = np.repeat(np.arange(count), lengths)
    frame = rng.integers(1, frames - 1, count)[burst] + np.concatenate([np.arange(n) for n in lengths])
    true = places[rng.integers(molecules, size=count) if molecules else np.arange(count)][burst]
    errors = shared**0.5 * rng.normal(size=(count, 3))[burst] + (1 - shared) ** 0.5 * rng.normal(size=true.shape)
    table = pd.DataFrame(true + errors * sigma + drift(frame[:, None] / frames), columns=XYZ)
    table = table.assign(frame=frame, burst=burst, **{f"true {axis}": true[:, i] for i, axis in enumerate("xyz")})
    table[["uncertainty_xy [nm]", "uncertainty_z [nm]", "intensity [photon]"]] = float(sigma[0]), float(sigma[2]), 1e3
    return table.sort_values("frame", kind="stable", ignore_index=True)


def with_fiducial(table, at, drift=lambda t: 0, seed=0):
    frame = np.arange(1, table["frame"].max() + 1)
    xyz = at + drift(frame[:, None] / len(frame)) + np.random.default_rng(seed).normal(0, 3, (len(frame), 3))
    bead = pd.DataFrame(xyz, columns=XYZ).assign(frame=frame, burst=-1)
    return pd.concat([table, bead]).fillna(3.0).sort_values("frame", kind="stable", ignore_index=True)
