"""What the network is shown: batches of what size, in what units, and how often."""

from collections import deque
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from napari_oriencode.camera import Camera, expose
from napari_oriencode.device import upload
from napari_oriencode.network.architecture import STRIDE_PX
from napari_oriencode.network.channels import Scales, scale_light
from napari_oriencode.psf.shape import core_radius_px, extent_nm, focal_peak
from napari_oriencode.psf.spline import PSF
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.ranges import Ranges
from napari_oriencode.simulation.simulator import Batch

_T = TypeVar("_T")
MOVIES, FRAMES = 2, 18
_SIDE_PX = 32
# Learning from a pixel takes so many times the memory of localizing in it.
_MOST_AT_ONCE, _ROOM_TO_LEARN = 8, 4
_COMPACT_NM = 220.0
_NEW_SHARE, _LEAST_RECENT = 0.35, 32
# Faint emitters, and those past the z range, are then reported only where the network is surer of them.
_UNWANTED_WORTH = 0.1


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


def at_once(device: torch.device, pixels: int, side_px: int) -> int:
    """The lessons in a step, with room for so many `pixels`. One alone would leave a GPU idle."""
    fitting = pixels // (_ROOM_TO_LEARN * MOVIES * FRAMES * side_px**2)
    return min(max(fitting, 1), _MOST_AT_ONCE) if device.type == "cuda" else 1


def trimmed(rng: np.random.Generator, side_px: int) -> int:
    """Sizes vary so that the network learns the edge of a frame that is no multiple of its stride."""
    return side_px - int(rng.choice(STRIDE_PX, p=[0.76, 0.08, 0.08, 0.08]))


class Lesson(NamedTuple):
    """A batch in the network's units, with its camera and scales, so that lessons of any microscopes can be stacked.

    Frames are padded to the network's stride; `inside` marks the real pixels. `light` and `unhazed` are in photons.
    A row of `targets` has its frame, its `Guess.mean`, the bounds of its x, y and z, and its worth, which is 0 in
    rows that only pad.
    """

    light: Tensor
    unhazed: Tensor
    background: Tensor
    inside: Tensor
    sensor: Tensor
    usual_light: Tensor
    contrast: Tensor
    units_nm: Tensor
    planar: Tensor
    targets: Tensor

    @classmethod
    def of(cls, batch: Batch, camera: Camera, scales: Scales) -> "Lesson":
        device, more = batch.light.device, -batch.light.shape[-1] % STRIDE_PX
        unhazed = batch.light - batch.haze + batch.haze.mean((1, 2, 3), keepdim=True)
        images = batch.light, unhazed, scales.scale_light(batch.background), torch.ones_like(batch.light[0, 0])
        units_nm, worth = scales.units_nm(batch.xyz), batch.wanted.float().clamp(min=_UNWANTED_WORTH)
        truth, bound = scales.scale_emitters(batch.xyz, batch.photons), (batch.crlb_nm / units_nm).clamp(max=2)
        return cls._make(
            [
                *(F.pad(image, (0, more, 0, more)) for image in images),
                *(upload(figure, device) for figure in (camera.sensor, scales.background, scales.contrast)),
                units_nm,
                upload(scales.planar, device),
                torch.column_stack([batch.frame, truth, bound, worth]),
            ]
        )

    @classmethod
    def stacked(cls, lessons: "list[Lesson]") -> "Lesson":
        """Each field gains a first axis, and the targets are padded to the same length, of one row at least."""
        *fields, targets = zip(*lessons, strict=True)
        padded = pad_sequence(list(targets), batch_first=True)
        return cls._make([*map(torch.stack, fields), F.pad(padded, (0, 0, 0, int(not padded.shape[1])))])

    def seen(self, light: Tensor, noise: torch.Generator) -> Tensor:
        """Of stacked lessons: all their movies with fresh noise, as the network takes them."""
        each = slice(None), None, None, None, None
        frames = scale_light(expose(light, self.sensor[each], noise), self.usual_light[each], self.contrast[each])
        return (frames * self.inside[:, None, None]).flatten(0, 1)


class Replay(Generic[_T]):
    """New emitters cost far more than new noise, so most lessons are recent ones again."""

    def __init__(self, rng: np.random.Generator, longest: int) -> None:
        self._rng = rng
        self._recent: deque[_T] = deque(maxlen=longest)

    def draw(self, new: Callable[[], _T], count: int) -> list[_T]:
        """At most one of them is new."""
        fresh = [new()] if len(self._recent) < _LEAST_RECENT or self._rng.uniform() < _NEW_SHARE else []
        self._recent += fresh
        return fresh + [self._recent[at] for at in self._rng.integers(len(self._recent), size=count - len(fresh))]
