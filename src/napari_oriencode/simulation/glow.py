"""Light and charge that come from no emitter."""

import numpy as np
from scipy.ndimage import gaussian_filter

from napari_oriencode.simulation.emitters import Array, log_uniform, varied
from napari_oriencode.simulation.ranges import Ranges

_BROAD_NM, _FINEST_NM, _COARSEST_NM = 1200.0, 200.0, 500.0
_MOST_BLOTCHY = 0.45
_FLAWED_SHARE = 0.12


def glow_level(rng: np.random.Generator, ranges: Ranges) -> float:
    """Photons per pixel, haze included."""
    level = log_uniform(rng, 0.8 * ranges.background_low, 1.2 * ranges.background_high)
    return level * log_uniform(rng, 0.2, 3) if rng.uniform() < 0.1 else level


def glow_pattern(rng: np.random.Generator, ranges: Ranges, frames: int, side_px: int, pixel_size_nm: float) -> Array:
    """(frames, side, side) factors near 1: autofluorescence in blotches, which fade, shift and flutter."""

    def field(size_nm: float) -> Array:
        smooth = gaussian_filter(rng.normal(size=(side_px, side_px)), size_nm / pixel_size_nm, truncate=2.5)
        level: Array = (smooth - smooth.mean()) / smooth.std()
        return level

    time, size_nm = np.linspace(-0.5, 0.5, frames)[:, None, None], rng.uniform(_FINEST_NM, _COARSEST_NM)
    blotches = field(size_nm) + time * rng.uniform() ** 4 * field(size_nm)
    exponent = rng.uniform(0, 0.25) * field(_BROAD_NM) + varied(rng, ranges.blotchiness, _MOST_BLOTCHY) * blotches
    pattern: Array = np.exp(exponent + time * rng.normal(0, 0.04) + rng.normal(0, varied(rng, 0, 0.05), time.shape))
    return pattern


def sensor_flaws(rng: np.random.Generator, frames: int, side_px: int) -> Array:
    """(frames, side, side), as shares of a typical spot's height: hot pixels, and spikes of a single frame."""
    flaws = np.zeros((frames, side_px, side_px))
    if rng.uniform() < _FLAWED_SHARE:
        for when in [slice(None)] * rng.integers(1, 4) + rng.integers(frames, size=rng.integers(4)).tolist():
            flaws[when, rng.integers(side_px), rng.integers(side_px)] = log_uniform(rng, 0.1, 6)
    return flaws
