"""Who shines where and when: the supplement's sections 2.1 and 2.2, with the habits of real dyes and samples.

These few thousand numbers are drawn on the host, so that the device never has to report a size.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.ranges import Ranges

Array: TypeAlias = NDArray[np.float64]

# A little of everything is always there, whether or not the survey saw it.
_LEAST_HAZE_PER_UM2, _LEAST_FIDUCIALS_PER_UM2 = 0.1, 0.008
_SURPRISE_SHARE = 0.12
# Emitters this far outside the frame still shine into it.
_FOCUS_MARGIN_NM, _HAZE_MARGIN_NM = 300.0, 700.0
_NEVER_DARK_SHARE, _RETURNING_SHARE = 0.003, 0.06
# On thinner structures the network would learn to pull neighbours together, and so sharpen pictures falsely.
_THINNEST_NM, _THICKEST_NM = 30.0, 150.0


class Bursts(NamedTuple):
    """`xyz` is (n, 3) in nm and `photons` is (frames, n)."""

    xyz: Array
    photons: Array


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def varied(rng: np.random.Generator, surveyed: float, most: float) -> float:
    """A figure of roughness: near what the survey saw or, now and then, anything up to `most`."""
    return rng.uniform(0, most) if rng.uniform() < _SURPRISE_SHARE else surveyed * rng.uniform(0.6, 1.3)


def blink(rng: np.random.Generator, lit: float, on_time_frames: float, frames: int) -> Array:
    """(frames, n): the share of each frame for which each burst shines, with `lit` in an average frame."""
    starts_per_frame = lit / (on_time_frames + 1)
    # On-times are exponential, so a burst under way at the first frame is as good as new.
    under_way = np.zeros(rng.poisson(starts_per_frame * on_time_frames))
    start = np.concatenate([under_way, rng.uniform(0, frames, rng.poisson(starts_per_frame * frames))])
    stop = start + rng.exponential(on_time_frames, len(start))
    frame = np.arange(frames)[:, None]
    return np.clip(np.minimum(frame + 1, stop) - np.maximum(frame, start), 0, None)


def on_structures(rng: np.random.Generator, count: int, low: Array, high: Array) -> Array:
    """(count, 3) positions on a few curved filaments or, shrunk to little length, clusters."""
    clusters = rng.uniform() < 0.25
    shapes = rng.integers(8, 30) if clusters else rng.integers(1, 5)
    middle, way, bend = rng.uniform(low, high, (shapes, 3)), *rng.normal(size=(2, shapes, 3))
    way /= np.linalg.norm(way[:, :2], axis=1, keepdims=True).clip(min=0.3)
    which, along = rng.integers(shapes, size=count), rng.uniform(-0.5, 0.5, (count, 1)) * (0.05 if clusters else 1)
    path = middle[which] + (way[which] * along + 0.4 * bend[which] * along**2) * (high - low) * [1, 1, 0.4]
    xyz = path + rng.normal(0, log_uniform(rng, _THINNEST_NM, _THICKEST_NM), (count, 3))
    # Wrapped, so that no place and no height is likelier than another.
    wrapped: Array = low + (xyz - low) % (high - low)
    return wrapped


def draw_bursts(
    rng: np.random.Generator, ranges: Ranges, depth: Depth, frames: int, side_nm: float, fwhm_nm: float
) -> tuple[Bursts, Bursts]:
    """The in-focus and the out-of-focus emitters of one short movie of a square field."""
    on_time = ranges.on_time_frames * log_uniform(rng, 0.75, 1.35)
    typical, flicker = ranges.photons * log_uniform(rng, 0.85, 1.15), varied(rng, ranges.flicker, 0.3)

    def scatter(per_um2: float, margin_nm: float) -> tuple[Array, Array]:
        shares = blink(rng, per_um2 * ((side_nm + 2 * margin_nm) / 1000) ** 2, on_time, frames)
        return rng.uniform(-margin_nm, side_nm + margin_nm, (shares.shape[1], 2)), shares

    def light_up(xyz: Array, shares: Array) -> Bursts:
        spread = np.where(rng.uniform(size=len(xyz)) < 0.04, 0.9, max(ranges.photon_spread, 0.2))
        flux = typical * np.exp(spread * rng.normal(size=len(xyz)))
        return Bursts(xyz, shares * flux * rng.lognormal(0, flicker, shares.shape))

    xy, shares = scatter(ranges.density_per_um2 * rng.uniform(0.6, 1.4), _FOCUS_MARGIN_NM)
    xyz = np.column_stack([xy, rng.uniform(*depth.trained, len(xy))])
    placed = rng.uniform(size=len(xyz)) < varied(rng, ranges.crowding, 1)
    low, high = np.array([*[(-_FOCUS_MARGIN_NM, side_nm + _FOCUS_MARGIN_NM)] * 2, depth.trained]).T
    xyz[placed] = on_structures(rng, int(placed.sum()), low, high)
    fiducials_per_um2 = max(ranges.fiducials_per_um2, _LEAST_FIDUCIALS_PER_UM2)
    beads = rng.uniform(low, high, (rng.poisson(fiducials_per_um2 * ((high - low)[:2] / 1000).prod()), 3))
    # Molecules in a fiducial's glare are the hardest to find, so some are put there.
    glared = min(len(xyz) // 4, 3 * len(beads))
    xyz[:glared, :2] = beads.repeat(3, 0)[:glared, :2] + rng.normal(0, 0.8 * fwhm_nm, (glared, 2))
    habit = rng.uniform(size=len(xyz))
    returning = habit < _RETURNING_SHARE
    shares[:, returning] = np.maximum(shares, rng.permutation(shares, axis=1))[:, returning]
    shares[:, habit > 1 - _NEVER_DARK_SHARE] = 1

    haze_per_um2 = max(ranges.haze_per_um2, _LEAST_HAZE_PER_UM2) * rng.uniform(0.5, 1.3) * depth.has_haze
    companions = varied(rng, ranges.companions, min(haze_per_um2 / ranges.density_per_um2, 2)) * depth.has_haze
    beside = np.repeat(np.arange(len(xyz)), np.floor(companions + rng.uniform(size=len(xyz))).astype(int))
    reach_nm = rng.uniform(1, 2) * fwhm_nm
    shift = rng.uniform(0, reach_nm, len(beside)) * np.exp(2j * np.pi * rng.uniform(size=len(beside)))
    far_xy, far_shares = scatter(max(haze_per_um2 - companions * ranges.density_per_um2, 0), _HAZE_MARGIN_NM)
    far_xy = np.vstack([far_xy, xyz[beside, :2] + np.column_stack([shift.real, shift.imag])])
    far_xyz = np.column_stack([far_xy, depth.haze_z_nm(rng.uniform(size=len(far_xy)))])

    steady = rng.lognormal(1, 0.7, len(beads)) * np.ones((frames, 1))
    near = light_up(np.vstack([xyz, beads]), np.hstack([shares, steady]))
    return near, light_up(far_xyz, np.hstack([far_shares, shares[:, beside]]))
