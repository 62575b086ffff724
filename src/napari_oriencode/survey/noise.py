"""What a movie's own noise says of the camera: variance against mean, the photon-transfer line."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_oriencode.frames import Frames
from napari_oriencode.settings import Settings

_PIXELS, _MOST_PAIRS, _PATCH_PX = 1_500_000, 200, 256
# Its square in two dimensions passes only detail finer than a microscope can form, which is noise.
_HIGH_PASS = np.array([1, -4, 6, -4, 1], np.float32) / np.float32(70**0.5)
_BIN_EDGES = 1 - np.geomspace(1, 0.002, 25)


class Noise(Settings):
    """A pixel whose mean is m ADU has a variance of `variance_per_adu * (m - baseline_adu)`.

    Read noise cannot be told from a slightly lower baseline, and is counted as one. The line is
    surest at `typical_adu`, the median count; `doubt` is the relative standard error of its slope.
    """

    variance_per_adu: float
    baseline_adu: float
    typical_adu: float
    doubt: float
    em_register: bool | None = None

    @property
    def typical_variance(self) -> float:
        return self.variance_per_adu * (self.typical_adu - self.baseline_adu)


def measure_noise(movie: Frames) -> Noise | None:
    """None where the frames are too few, too even or too clean to tell."""
    frames, height, width = movie.shape
    if min(height, width) < 8:
        return None
    rows, columns = (slice(max(n - _PATCH_PX, 0) // 2, (n + _PATCH_PX) // 2) for n in (height, width))
    pairs = min(_PIXELS // (min(height, _PATCH_PX) * min(width, _PATCH_PX)), _MOST_PAIRS, max(frames // 2, 1))
    starts = np.linspace(0, max(frames - 2, 0), pairs).astype(int)
    counts = np.stack([movie[start : start + 2][:, rows, columns].astype(np.float32) for start in starts])
    around, mean, variance = _local_statistics(counts)
    if len(mean) < 2000:
        return None

    # Pixels are grouped by their surroundings, not their own count, so that noise does not choose the group.
    group = np.searchsorted(np.quantile(around, _BIN_EDGES[1:]), around)
    size = np.bincount(group)
    x, y = (np.bincount(group, values)[size > 20] / size[size > 20] for values in (mean, variance))
    if len(x) < 4 or y.min() <= 0:
        return None
    # A group's variance is uncertain in proportion to itself; about one pixel in four is independent.
    error = y * np.sqrt(8 / size[size > 20] + 0.01**2)
    (slope, intercept), covariance = np.polyfit(x - x[0], y, 1, w=1 / error, cov="unscaled")
    doubt = float(covariance[0, 0] ** 0.5 / slope)
    if not 0 < doubt < 0.15:
        return None
    baseline, typical = x[0] - intercept / slope, max(float(np.median(mean)), x[0])
    return Noise(variance_per_adu=slope, baseline_adu=baseline, typical_adu=typical, doubt=doubt)


def _local_statistics(counts: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """For pairs of frames: each pixel's surroundings, and a mean and a variance that belong together."""

    def filtered(images: NDArray[Any], taps: NDArray[Any]) -> NDArray[Any]:
        return ndimage.correlate1d(ndimage.correlate1d(images, taps, 1), taps, 2)[:, 2:-2, 2:-2]

    mean = counts.mean(1)
    # The difference of two frames loses the sensor's fixed pattern and its hot pixels.
    change = (counts[:, 1] - counts[:, 0]) / np.float32(2**0.5) if counts.shape[1] > 1 else mean
    box = np.full(5, 0.2, np.float32)
    # Saturated pixels, and margins filled in by software, have no noise.
    clean = filtered(((counts == counts.max()) | (counts == 0)).any(1).astype(np.float32), box) == 0
    return filtered(mean, box)[clean], filtered(mean, _HIGH_PASS**2)[clean], filtered(change, _HIGH_PASS)[clean] ** 2
