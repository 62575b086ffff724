"""Pairs of ordinary frames from all through a movie, and which of their pixels show the camera's ordinary noise."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_oriencode.frames import Frames

Images = NDArray[np.float32]
Mask = NDArray[np.bool_]

_PIXELS = 1_500_000
_MOST_PAIRS = 400
_PATCH_PX = 256
# Along both axes in turn, this passes only detail finer than a microscope can form, which is noise.
_HIGH_PASS = np.array([1, -4, 6, -4, 1], np.float32) / np.float32(70**0.5)
_BOX = np.full(5, 0.2, np.float32)
# The median of a squared standard normal variable.
_MEDIAN_SQUARE = 0.455

# These are in σ of a pixel's noise.
# A spot raises the mean of a box by this much, which noise alone does not.
_SPOT = 1.2
# A frame with no spots that is so much darker than those with spots is shuttered.
_DARKER = 0.5
# One further than this from their level is an activation frame or the like. It may be near saturation, and a few per
# cent of uneven sensitivity no longer cancels against its neighbour.
_MOST_LEVEL_CHANGE = 8
_HOT = 2
# Nearer than this to the ceiling, the noise that is left unclipped is too small.
_HEADROOM = 3.5

# In σ of the sensor's fixed pattern.
_UNLIKE_THE_PATTERN = 6


class Pairs(NamedTuple):
    """Each is (pairs, rows, columns), in ADU. `mean` and `change` are a pair's average and its difference over √2.

    The rest lack a margin of two pixels. `around` and `change_around` are those two over each pixel's surroundings.
    `variance` is a squared sample of its noise, and `level` the mean count that belongs with that. `clean` is where
    those hold.
    """

    mean: Images
    change: Images
    around: Images
    change_around: Images
    level: Images
    variance: Images
    clean: Mask


def spread(mask: Mask) -> Mask:
    """Each pixel and all that a filter mixes it with."""
    return ndimage.maximum_filter(mask, 5, axes=(-2, -1))


def typical_sigma(squares: Images, axis: int | None = None) -> Any:
    """Of normal noise, from its `squares`; outliers do not move it."""
    return np.sqrt(np.median(squares, axis) / _MEDIAN_SQUARE)


def sample_pairs(movie: Frames) -> Pairs | None:
    """A single frame stands in for a pair. None if no frame has both noise and something brighter than the rest."""
    numbers, frames = _read_frames(movie)
    sound = ~spread(_defects(frames))
    ordinary = _ordinary(frames, sound)
    if not ordinary.any():
        return None
    counts = frames[ordinary][_partners(numbers[ordinary])]
    mean = counts.mean(1)
    # The difference of two frames loses the sensor's fixed pattern.
    change = (counts[:, 1] - counts[:, 0]) / np.float32(2**0.5) if counts.shape[1] > 1 else mean
    around = _filtered(mean, _BOX)
    variance = _filtered(change, _HIGH_PASS) ** 2
    ceiling = _ceiling(counts)
    clipped = ((counts == 0) | (counts >= min(ceiling, counts.max()))).any(1)
    # What does not change at all is a repeated frame, or a margin filled in by software.
    clean = sound & _inner(~spread(clipped) & spread(change != 0))
    if clean.any():
        clean &= around < ceiling - _HEADROOM * typical_sigma(variance[clean][::7])
    change_around = _filtered(change, _BOX) if counts.shape[1] > 1 else np.zeros_like(around)
    return Pairs(mean, change, around, change_around, _filtered(mean, _HIGH_PASS**2), variance, clean)


def _inner(images: NDArray[Any]) -> NDArray[Any]:
    return images[..., 2:-2, 2:-2]


def _filtered(images: Images, taps: Images) -> Images:
    """By five `taps` along the last two axes, which lose their margin."""
    return _inner(ndimage.correlate1d(ndimage.correlate1d(images, taps, -2), taps, -1))


def _read_frames(movie: Frames) -> tuple[NDArray[Any], Images]:
    """The numbers of some frames, two consecutive ones at a time, and their middles."""
    frames, height, width = movie.shape
    rows, columns = (slice(max(n - _PATCH_PX, 0) // 2, (n + _PATCH_PX) // 2) for n in (height, width))
    pairs = min(_PIXELS // (min(height, _PATCH_PX) * min(width, _PATCH_PX)), _MOST_PAIRS, max(frames // 2, 1))
    starts = np.linspace(0, max(frames - 2, 0), pairs).astype(int)
    counts = np.concatenate([movie[start : start + 2][:, rows, columns].astype(np.float32) for start in starts])
    return (starts[:, None] + np.arange(min(frames, 2))).ravel(), counts


def _partners(numbers: NDArray[Any]) -> NDArray[Any]:
    """(pairs, 2) indices into the frame `numbers`. Frames that have lost their neighbour are paired with each other."""
    if len(numbers) == 1:
        return np.zeros((1, 1), int)
    free = np.ones(len(numbers), bool)
    for index in np.flatnonzero(np.diff(numbers) == 1):
        if free[index]:
            free[index : index + 2] = False
    order = np.argsort(free, kind="stable")
    return order[: len(order) // 2 * 2].reshape(-1, 2)


def _defects(frames: Images) -> Mask:
    """The pixels, rows and columns that stand out in all frames, hot or dead, more sharply than any image can."""
    still = frames.mean(0)
    some = frames[:: 1 + len(frames) // 30]
    noise = ndimage.median_filter(typical_sigma(_filtered(some, _HIGH_PASS) ** 2, 0), 9)

    def stands_out(detail: Images, noise: Any) -> Mask:
        return (abs(detail) > _UNLIKE_THE_PATTERN * typical_sigma(detail**2)) & (abs(detail) > _HOT * noise)

    defects = stands_out(_filtered(still, _HIGH_PASS), noise)
    for axis in 0, 1:
        across = _inner(ndimage.correlate1d(still, _HIGH_PASS, axis))
        defects |= stands_out(np.median(across, 1 - axis, keepdims=True), np.median(noise))
    return defects


def _ordinary(frames: Images, sound: Mask) -> Mask:
    """Which frames are about as bright as is usual for those with spots, judged by their `sound` pixels."""
    none = np.zeros(len(frames), bool)
    if not sound.any():
        return none
    sigma = typical_sigma(_filtered(frames, _HIGH_PASS)[:, sound][:, ::3] ** 2, 1)
    level, bright, brightest = np.quantile(_filtered(frames, _BOX)[:, sound][:, ::3], [0.5, 0.998, 1], 1)
    noisy = np.ptp(frames, (1, 2)) > 0
    # Counts are whole numbers, so half of a dim frame's pixels may show no noise.
    sigma = np.maximum(sigma, 1e-3 * sigma.max() + 1e-9)
    for peak in bright, brightest:
        contrast = noisy * (peak - level) / sigma
        has_spots = contrast > max(_SPOT, np.quantile(contrast, 0.9) / 4)
        if has_spots.any():
            off = (level - np.quantile(level[has_spots], 0.5, method="lower")) / np.median(sigma[has_spots])
            return noisy & (abs(off) <= _MOST_LEVEL_CHANGE) & (has_spots | (off > -_DARKER))
    # In dark or even frames, groups of pixels would differ only by their noise, which fakes a slope.
    return none


def _ceiling(counts: Images) -> float:
    """Where saturation begins, if the highest counts pile up. Otherwise they thin out, and there is none."""
    sample = counts.ravel()[::3]
    typical, high = np.quantile(sample, [0.5, 0.9995])
    # The pile is wide if each pixel has a ceiling of its own.
    for width in np.ceil((high - typical) / np.array([20, 7])):
        below, at = (np.count_nonzero((sample > top - width) & (sample <= top)) for top in (high - width, high))
        if below and at > below + 3 * (at + below) ** 0.5:
            return float(high - width)
    return np.inf
