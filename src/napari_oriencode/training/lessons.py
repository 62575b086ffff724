"""What the network is shown: the size of a batch, the scale of its numbers, and batches used more than once."""

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np
import torch

from napari_oriencode.network.architecture import STRIDE_PX
from napari_oriencode.network.channels import Scales
from napari_oriencode.psf.shape import core_radius_px, extent_nm, focal_peak
from napari_oriencode.psf.spline import PSF
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.ranges import Ranges

_T = TypeVar("_T")
MOVIES, FRAMES = 2, 18
_SIDE_PX = 32
_COMPACT_NM = 220.0
_NEW_SHARE, _LEAST_RECENT = 0.35, 32


def scales_for(psf: PSF, ranges: Ranges, depth: Depth, planar: bool) -> Scales:
    background, peak = ranges.background, ranges.photons * focal_peak(psf)
    return Scales(
        pixel_size_nm=psf.pixel_size_nm,
        z_nm=(depth.trained[1] - depth.trained[0]) / 5,
        photons=ranges.photons,
        background=background,
        contrast=((background + peak) ** 0.5 - background**0.5) / 3,
        planar=planar,
    )


def roominess(psf: PSF) -> float:
    """How many compact spots would fit in the room that this one takes; more than 1 if it has lobes."""
    return max(float(extent_nm(psf, torch.zeros(1, device=psf.device))) / _COMPACT_NM, 1) ** 2


def whole_side_px(psf: PSF, z_range_nm: float) -> int:
    return max(_SIDE_PX, STRIDE_PX * round(3 * core_radius_px(psf, 0.5 * z_range_nm) / STRIDE_PX))


def trimmed(rng: np.random.Generator, side_px: int) -> int:
    """Sizes vary so that the network learns the edge of a frame that is no multiple of its stride."""
    return side_px - int(rng.choice(STRIDE_PX, p=[0.76, 0.08, 0.08, 0.08]))


class Replay(Generic[_T]):
    """New emitters cost far more than new noise, so most batches are recent ones again."""

    def __init__(self, rng: np.random.Generator, longest: int) -> None:
        self._rng = rng
        self._recent: deque[_T] = deque(maxlen=longest)

    def draw(self, new: Callable[[], _T]) -> _T:
        if len(self._recent) >= _LEAST_RECENT and self._rng.uniform() > _NEW_SHARE:
            return self._recent[self._rng.integers(len(self._recent))]
        self._recent.append(new())
        return self._recent[-1]
