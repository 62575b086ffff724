"""Resolution by Fourier ring correlation (Nieuwenhuizen et al., Nat. Methods 10, 557)."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft, ndimage

from napari_oriencode import table as t
from napari_oriencode.analysis.linking import CORRELATED_FRAMES, Array
from napari_oriencode.errors import InputError
from napari_oriencode.progress import Job, Progress

THRESHOLD = 1 / 7
_LEAST_BLOCK_FRAMES, _MOST_BLOCKS = 50, 100
# A wider field is folded onto itself. That samples its spectrum more sparsely, and changes none of the samples.
_PIXEL_NM, _SIDE_PX, _RING_PX = 3.0, 2048, 4
_LEAST_ROWS = 500


class Resolution(NamedTuple):
    per_nm: Array
    correlation: Array
    resolution_nm: float


def resolution(rows: pd.DataFrame) -> Job[Resolution]:
    """The halves are alternate blocks of frames, with the first frames of each block left out."""
    frame = rows[t.FRAME].to_numpy()
    length = max(int(np.ptp(frame)) // _MOST_BLOCKS, _LEAST_BLOCK_FRAMES) if len(frame) else 1
    block, within = np.divmod(frame, length)
    x, y = ((rows[axis].to_numpy() // _PIXEL_NM).astype(np.int64) % _SIDE_PX for axis in (t.X, t.Y))
    spectra = []
    for half in 0, 1:
        yield Progress("Measuring the resolution", half / 2)
        own = (block % 2 == half) & (within >= CORRELATED_FRAMES)
        if own.sum() < _LEAST_ROWS:
            raise InputError(f"The resolution takes {2 * length} frames or more, and about {3 * _LEAST_ROWS:,} rows.")
        image = np.bincount(y[own] * _SIDE_PX + x[own], minlength=_SIDE_PX**2).reshape(_SIDE_PX, _SIDE_PX)
        spectra.append(fft.rfft2((image - image.mean()).astype(np.float32)))
    (a, b), rings = spectra, _SIDE_PX // 2 // _RING_PX
    ring = (np.hypot(fft.fftfreq(_SIDE_PX)[:, None], fft.rfftfreq(_SIDE_PX)) * _SIDE_PX / _RING_PX).astype(int).ravel()
    shared, *powers = (
        np.bincount(ring, (one * other.conj()).real.ravel())[:rings] for one, other in ((a, b), (a, a), (b, b))
    )
    curve = ndimage.gaussian_filter1d(shared / np.sqrt(powers[0] * powers[1]), 2, mode="nearest")
    per_nm = (np.arange(rings) + 0.5) * _RING_PX / _SIDE_PX / _PIXEL_NM
    first = int((curve < THRESHOLD).argmax())
    if not first:
        above = "never falls to 1/7: the same spots, such as fiducials, fill both halves"
        raise InputError(f"The Fourier ring correlation {above if curve[0] >= THRESHOLD else 'shows no structure'}.")
    crossing = np.interp(THRESHOLD, curve[[first, first - 1]], per_nm[[first, first - 1]])
    return Resolution(per_nm, curve, float(1 / crossing))
