"""Who shines where and when: the supplement's sections 2.1 and 2.2, with blinking.

These few thousand numbers are drawn on the host, so that the device never has to report a size.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.ranges import Ranges

Array: TypeAlias = NDArray[np.float64]

# A little haze is always there, whether or not the survey saw it.
_LEAST_HAZE_PER_UM2 = 0.1
# Emitters this far outside the frame still shine into it.
_FOCUS_MARGIN_NM, _HAZE_MARGIN_NM = 300.0, 700.0


class Bursts(NamedTuple):
    """`xyz` is (n, 3) in nm and `photons` is (frames, n)."""

    xyz: Array
    photons: Array


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def blink(rng: np.random.Generator, lit: float, on_time_frames: float, frames: int) -> Array:
    """(frames, n): the share of each frame for which each burst shines, with `lit` in an average frame."""
    starts_per_frame = lit / (on_time_frames + 1)
    # On-times are exponential, so a burst under way at the first frame is as good as new.
    under_way = np.zeros(rng.poisson(starts_per_frame * on_time_frames))
    start = np.concatenate([under_way, rng.uniform(0, frames, rng.poisson(starts_per_frame * frames))])
    stop = start + rng.exponential(on_time_frames, len(start))
    frame = np.arange(frames)[:, None]
    return np.clip(np.minimum(frame + 1, stop) - np.maximum(frame, start), 0, None)


def draw_bursts(
    rng: np.random.Generator, ranges: Ranges, depth: Depth, frames: int, side_nm: float, fwhm_nm: float
) -> tuple[Bursts, Bursts]:
    """The in-focus and the out-of-focus emitters of one short movie of a square field."""
    on_time = ranges.on_time_frames * log_uniform(rng, 0.7, 1.5)
    typical, flicker = ranges.photons * log_uniform(rng, 0.8, 1.25), 0.25 * rng.uniform() ** 2

    def scatter(per_um2: float, margin_nm: float) -> tuple[Array, Array]:
        shares = blink(rng, per_um2 * ((side_nm + 2 * margin_nm) / 1000) ** 2, on_time, frames)
        return rng.uniform(-margin_nm, side_nm + margin_nm, (shares.shape[1], 2)), shares

    def light_up(xy: Array, z: Array, shares: Array) -> Bursts:
        spread = np.where(rng.uniform(size=len(z)) < 0.08, 0.9, max(ranges.photon_spread, 0.25))
        flux = typical * np.exp(spread * rng.normal(size=len(z)))
        return Bursts(np.column_stack([xy, z]), shares * flux * rng.lognormal(0, flicker, shares.shape))

    xy, shares = scatter(ranges.density_per_um2 * rng.uniform(0.6, 1.5), _FOCUS_MARGIN_NM)
    shares[:, rng.uniform(size=len(xy)) < 0.003] = 1  # Fiducials, and molecules that never go dark.
    in_focus = light_up(xy, rng.uniform(*depth.trained, len(xy)), shares)

    haze_per_um2 = max(ranges.haze_per_um2, _LEAST_HAZE_PER_UM2) * rng.uniform(0.4, 1.4) * depth.has_haze
    # In a third of the movies, part of the haze is companions, which shine beside an emitter and with it.
    companions_each = min(haze_per_um2 / ranges.density_per_um2, 2) * max(rng.uniform(-2, 1), 0)
    beside = np.repeat(np.arange(len(xy)), rng.poisson(companions_each, len(xy)))
    shift = rng.uniform(0, 2 * fwhm_nm, len(beside)) * np.exp(2j * np.pi * rng.uniform(size=len(beside)))
    far_xy, far_shares = scatter(max(haze_per_um2 - companions_each * ranges.density_per_um2, 0), _HAZE_MARGIN_NM)
    far_xy = np.vstack([far_xy, xy[beside] + np.column_stack([shift.real, shift.imag])])
    far_z = depth.haze_z_nm(rng.uniform(size=len(far_xy)))
    return in_focus, light_up(far_xy, far_z, np.hstack([far_shares, shares[:, beside]]))
