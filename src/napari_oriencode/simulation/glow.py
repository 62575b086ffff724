"""Light and charge that come from no emitter."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from napari_oriencode.simulation.emitters import Array, log_uniform, varied
from napari_oriencode.simulation.ranges import Ranges

_BROAD_NM, _FINEST_NM, _COARSEST_NM = 1200.0, 200.0, 500.0
_MOST_BLOTCHY = 0.45
_FLAWED_SHARE = 0.12

# An edge is simulated within the first factor of its real brightness or, now and then, the second: it may fade.
_EDGE_FACTORS = 1.25, 2.5
_FADED_SHARE = 0.2


class Edges(NamedTuple):
    """A movie's still background, (rows, columns) in `photons`, and the (n, 2) `pixels` where it has sharp edges.

    A `share` of the simulated movies lie on them.
    """

    photons: NDArray[np.float32]
    pixels: NDArray[np.intp]
    share: float

    def patch(self, rng: np.random.Generator, side_px: int) -> Array:
        """(side, side) photons with an edge somewhere in them, turned and dimmed at random, to be no place's own."""
        corner = rng.choice(self.pixels) - rng.integers(side_px, size=2)
        rows, columns = (
            (start + np.arange(side_px)).clip(0, size - 1)
            for start, size in zip(corner, self.photons.shape, strict=True)
        )
        patch = np.rot90(self.photons[np.ix_(rows, columns)], int(rng.integers(4)))
        factor = _EDGE_FACTORS[1] if rng.uniform() < _FADED_SHARE else _EDGE_FACTORS[0]
        return np.asarray(patch * log_uniform(rng, 1 / factor, factor), float)


def glow_levels(rng: np.random.Generator, ranges: Ranges, edges: Edges | None, side_px: int) -> Array:
    """(side, side) photons per pixel, haze included."""
    if edges and rng.uniform() < edges.share:
        return edges.patch(rng, side_px) * log_uniform(rng, ranges.dimmest, ranges.brightest)
    return np.full((side_px, side_px), glow_level(rng, ranges))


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
