"""Resolution by Fourier ring correlation (Nieuwenhuizen et al., Nat. Methods 10, 557)."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft, ndimage
from scipy.spatial import KDTree

from napari_oriencode import table as t
from napari_oriencode.analysis.linking import CORRELATED_FRAMES, Array, Indices, frame_counts, whole_blinks
from napari_oriencode.errors import InputError
from napari_oriencode.progress import Job, Progress, within

STAGE = "Measuring the resolution"
THRESHOLD = 1 / 7
_LEAST_FRAMES = 100
_LEAST_BLOCK_FRAMES = 100
_MOST_BLOCKS = 20
# A block lasts this many times as long as a long blink. What lasts twice as long as that is a fiducial.
_BLINKS_PER_BLOCK = 5
# A wider field is folded onto itself. That samples its spectrum more sparsely, and changes none of the samples.
_PIXEL_NM, _SIDE_PX, _RING_PX = 3.0, 2048, 4
# A crossing in the first rings, or beyond the last, is measured again with pixels this many times as large or as small.
_LEAST_RINGS = 13
_OTHER_PIXELS = 3
_LEAST_ROWS = 500
_MOST_COUNTED_BLINKS = 50_000


class Resolution(NamedTuple):
    """`channels` is a phrase that gives each channel's figure, if the table has several."""

    per_nm: Array
    correlation: Array
    resolution_nm: float
    channels: str = ""


def resolution(rows: pd.DataFrame) -> Job[Resolution]:
    """Of a table of one channel."""
    frame = frame_counts(rows)
    too_few = InputError(f"The resolution takes {_LEAST_FRAMES} frames or more, and about {3 * _LEAST_ROWS:,} rows.")
    if len(rows) < 2 * _LEAST_ROWS or np.ptp(frame) + 1 < _LEAST_FRAMES:
        raise too_few
    blink = yield from within(whole_blinks(rows), Progress(STAGE))
    half = _halves(frame, blink)
    xy = rows[[t.X, t.Y]].to_numpy()
    halves = [xy[half[blink] == which] for which in (0, 1)]
    if min(map(len, halves)) < _LEAST_ROWS:
        raise too_few

    per_nm, curve = yield from _correlation(halves, _PIXEL_NM)
    if (curve[:_LEAST_RINGS] < THRESHOLD).any():
        per_nm, curve = yield from _correlation(halves, _PIXEL_NM * _OTHER_PIXELS)
    elif (curve >= THRESHOLD).all():
        per_nm, curve = yield from _correlation(halves, _PIXEL_NM / _OTHER_PIXELS)
    if (curve >= THRESHOLD).all():
        raise InputError("The Fourier ring correlation never falls to 1/7: the same spots fill both halves.")
    first = int((curve < THRESHOLD).argmax())
    if first:
        resolution_nm = float(1 / np.interp(THRESHOLD, curve[[first, first - 1]], per_nm[[first, first - 1]]))
        places = np.zeros((len(half), 2))
        places[blink] = xy
        if _has_structure(places[half == 0], places[half == 1], resolution_nm):
            return Resolution(per_nm, curve, resolution_nm)
    raise InputError("The Fourier ring correlation shows no structure, so there is no resolution to give.")


def _halves(frame: Indices, blink: Indices) -> Indices:
    """For each blink 0 or 1, by the block of frames in which it begins, or -1 if it is left out.

    Those that begin in a block's first frames are, since they may share their error with the block before.
    """
    start = np.full(blink.max() + 1, frame.max())
    np.minimum.at(start, blink, frame)
    lasting = np.bincount(blink)
    long = int(_BLINKS_PER_BLOCK * np.quantile(lasting, 0.9))
    first, last = np.quantile(frame, [0.001, 0.999]).astype(int)
    frames = last - first + 1
    pairs = max(frames // max(frames // _MOST_BLOCKS, _LEAST_BLOCK_FRAMES, long) // 2, 1)
    block, into = np.divmod(start - first, -(-frames // (2 * pairs)))
    kept = ((into >= CORRELATED_FRAMES) | (block <= 0)) & (lasting <= max(2 * long, _LEAST_BLOCK_FRAMES // 2))
    return np.where(kept, block.clip(0, 2 * pairs - 1) % 2, -1)


def _correlation(halves: list[Array], pixel_nm: float) -> Job[tuple[Array, Array]]:
    """Each ring's frequency, per nm, and its correlation."""
    spectra = []
    for done, xy in enumerate(halves):
        yield Progress(STAGE, done / 2)
        pixel = (xy // pixel_nm % _SIDE_PX).astype(np.int64) @ [1, _SIDE_PX]
        image = np.bincount(pixel, minlength=_SIDE_PX**2).reshape(_SIDE_PX, _SIDE_PX)
        spectra.append(fft.rfft2((image - image.mean()).astype(np.float32)))
    a, b = spectra
    rings = _SIDE_PX // 2 // _RING_PX
    ring = (np.hypot(fft.fftfreq(_SIDE_PX)[:, None], fft.rfftfreq(_SIDE_PX)) * _SIDE_PX / _RING_PX).astype(int).ravel()
    shared, *powers = (
        np.bincount(ring, (one * other.conj()).real.ravel())[:rings] for one, other in ((a, b), (a, a), (b, b))
    )
    curve = ndimage.gaussian_filter1d(shared / np.sqrt(powers[0] * powers[1]), 2, mode="nearest")
    return (np.arange(rings) + 0.5) * _RING_PX / _SIDE_PX / pixel_nm, curve


def _has_structure(one: Array, other: Array, resolution_nm: float) -> bool:
    """Whether the halves' blinks lie closer together, at that scale, than the field's outline and chance explain.

    The outline alone, of an evenly filled field, correlates to a few hundred nm.
    """
    trees = [KDTree(xy[:: len(xy) // _MOST_COUNTED_BLINKS + 1]) for xy in (one, other)]
    near, far = trees[0].count_neighbors(trees[1], resolution_nm * np.array([1 / 3, 1]))
    width_nm = np.ptp(np.quantile(one, [0.01, 0.99], axis=0), axis=0).max()
    even = far / 9
    # The edge of a square field takes 0.6 of this ratio from the far pairs; that of a narrow strip takes more.
    return bool(near > even * (1 + 2 * resolution_nm / max(width_nm, 2 * resolution_nm)) + 4 * np.sqrt(even))
