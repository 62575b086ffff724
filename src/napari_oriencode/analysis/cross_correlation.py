"""The lateral shifts of stretches of time, to within a bin, by cross-correlation of their images."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from napari_oriencode.analysis.linking import Array, Indices
from napari_oriencode.progress import Job, Progress

_BIN_NM = 30.0
# A wide field is folded onto itself, which keeps the peak where it is. The least leaves room for a jump of 6 µm.
_LEAST_BINS = 400
_MOST_BINS = 1024
# A peak far from the last stretch's loses this share of its height, so a jump must be clearly better than none.
_JUMP_HANDICAP = 0.3
_NEAR_NM = 500.0
# A stretch that shows nothing has a peak below this share of the usual one, and far from its neighbours' peaks.
_FAINT_PEAK = 0.5
_ASTRAY_NM = 120.0


class Correlator:
    """Finds how far sets of bursts lie from the image of those that have been added. Shifts are whole bins."""

    def __init__(self, xy: Array) -> None:
        bins = np.clip(np.ptp(xy, axis=0).max() / _BIN_NM + 64, _LEAST_BINS, _MOST_BINS)
        self._side = fft.next_fast_len(int(bins), real=True)
        self._lags_nm = _BIN_NM * fft.fftfreq(self._side, 1 / self._side).round()
        flat = np.ones((self._side, self._side // 2 + 1), np.complex64)
        self._band = ndimage.fourier_gaussian(flat, 1.2, self._side) - ndimage.fourier_gaussian(flat, 8, self._side)
        distance_nm = np.hypot(self._lags_nm[:, None], self._lags_nm)
        self._favour = (1 + _JUMP_HANDICAP * np.expm1(-distance_nm / _NEAR_NM)).astype(np.float32)
        self._reference = np.zeros_like(flat)

    def _spectrum(self, xy: Array) -> NDArray[np.complex64]:
        pixel = (xy // _BIN_NM % self._side).astype(np.int64) @ [self._side, 1]
        image = np.bincount(pixel, minlength=self._side**2).reshape(self._side, self._side)
        # A fiducial's or a clump's bins must not outweigh all the rest.
        return np.asarray(fft.rfft2(np.sqrt(image, dtype=np.float32)))

    def add(self, xy: Array) -> None:
        self._reference += self._spectrum(xy).conj() * self._band

    def peak(self, xy: Array) -> tuple[Array, float]:
        """The shift in nm, and the height of the correlation there."""
        match = fft.irfft2(self._spectrum(xy) * self._reference, self._favour.shape) * self._favour
        return self._lags_nm[list(np.unravel_index(match.argmax(), match.shape))], float(match.max())


def rough_shifts(xy: Array, segment: Indices, progress: Progress) -> Job[Array]:
    """(segments, 2) nm, each against all that are already aligned; NaN for one that matches nothing.

    It works outwards from the middle, since a movie's first and last frames are its poorest.
    """
    correlator = Correlator(xy)
    count = segment.max() + 1
    middle = count // 2
    shifts = np.zeros((count, 2))
    heights = np.full(count, np.inf)
    for aligned, index in enumerate(np.argsort(abs(np.arange(count) - middle), kind="stable")):
        yield progress
        own = xy[segment == index]
        if aligned:
            nearest = shifts[index + np.sign(middle - index)]
            step, height = correlator.peak(own - nearest)
            shifts[index] = nearest + step
            heights[index] = height / aligned
        correlator.add(own - shifts[index])

    far = np.r_[True, np.hypot(*np.diff(shifts, axis=0).T) > _ASTRAY_NM, True]
    shifts[far[1:] & far[:-1] & (heights < _FAINT_PEAK * np.median(heights))] = np.nan
    return shifts
