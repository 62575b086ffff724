"""Batches of short noisy movies, with the truth that the network is to find in them."""

from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.device import noise_generator
from napari_oriencode.psf.blur import blur
from napari_oriencode.psf.crlb import bound_nm
from napari_oriencode.psf.render import corner_nm, cut_out, render
from napari_oriencode.psf.shape import core_radius_px, focal_width_nm
from napari_oriencode.psf.spline import PSF
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.emitters import Array, Bursts, draw_bursts, log_uniform
from napari_oriencode.simulation.ranges import Ranges

# A burst's first or last frame with less than this share of the typical photons counts as background.
_FAINTEST_TARGET = 0.1
_NEW_SHARE, _LEAST_RECENT, _MOST_RECENT = 0.33, 32, 128


class Batch(NamedTuple):
    """`frames` and `background` are (movies, frames, rows, columns), in photons.

    The background is all light that is not a target's. The rest has one row for each target in each
    frame; `frame` counts through all the movies, and `crlb_nm` allows for the frames of context.
    """

    frames: Tensor
    background: Tensor
    frame: Tensor
    xyz: Tensor
    photons: Tensor
    crlb_nm: Tensor


class Simulator:
    """Draws frames on `device`. `context` is how many frames the network sees on either side."""

    def __init__(self, psf: PSF, camera: Camera, depth: Depth, context: int, seed: int, device: torch.device) -> None:
        self._psf, self._camera, self._depth, self._context = psf.to(device), camera, depth, context
        self._rng, self._noise = np.random.default_rng(seed), noise_generator(device, seed)
        self._fwhm_nm = 2.355 * focal_width_nm(psf)
        self._core_px = core_radius_px(psf, max(map(abs, depth.reported)))
        self._core = self._psf.cropped(self._core_px + 2)
        self._recent: deque[Batch] = deque(maxlen=_MOST_RECENT)

    def batch(self, ranges: Ranges, movies: int, frames: int, side_px: int) -> Batch:
        """Fresh noise on new emitters or, since those cost far more, on some of the recent ones."""
        if len(self._recent) < _LEAST_RECENT or self._rng.uniform() < _NEW_SHARE:
            parts = [self._movie(ranges, frames, side_px, first_frame=i * frames) for i in range(movies)]
            clean = Batch(*(torch.cat(field) for field in zip(*parts, strict=True)))
            self._recent.append(clean)
        else:
            clean = self._recent[self._rng.integers(len(self._recent))]
        return clean._replace(frames=self._camera.expose(clean.frames, self._noise))

    def _tensor(self, values: Array) -> Tensor:
        return torch.as_tensor(values.astype(np.float32), device=self._psf.device)

    def _movie(self, ranges: Ranges, frames: int, side_px: int, first_frame: int) -> Batch:
        """A batch of one, before the camera."""
        side_nm, shape = side_px * self._psf.pixel_size_nm, (side_px, side_px)
        near, far = draw_bursts(self._rng, ranges, self._depth, frames, side_nm, self._fwhm_nm)
        in_frame = ((near.xyz[:, :2] >= 0) & (near.xyz[:, :2] < side_nm)).all(1)
        is_target = in_frame & (near.photons >= _FAINTEST_TARGET * ranges.photons)
        split = self._tensor(np.stack([near.photons * is_target, near.photons * ~is_target]))
        signal, others = render(self._psf, self._tensor(near.xyz), split, shape)
        haze = render(self._psf, self._tensor(far.xyz), self._tensor(far.photons), shape)
        background = others + haze + self._glow(ranges, haze)
        light = signal + background
        frame, *truth = self._targets(Bursts(near.xyz[in_frame], (near.photons * is_target)[:, in_frame]), light)
        return Batch(light[None], background[None], frame + first_frame, *truth)

    def _glow(self, ranges: Ranges, haze: Tensor) -> Tensor:
        """Steady, uneven light that brings the haze up to a background like the movie's."""
        rng = self._rng
        level = log_uniform(rng, 0.7 * ranges.background_low, 1.3 * ranges.background_high)
        if rng.uniform() < 0.1:
            level *= log_uniform(rng, 0.2, 3)
        exponent = torch.zeros_like(haze[0])
        for size_nm, depth in (1200, rng.uniform(0, 0.4)), (rng.uniform(200, 500), 0.4 * rng.uniform() ** 3):
            field = blur(self._tensor(rng.normal(size=haze.shape[1:])), size_nm / self._psf.pixel_size_nm)
            exponent += depth * (field - field.mean()) / field.std()
        fade = self._tensor(np.linspace(0, rng.normal(0, 0.03), len(haze)))[:, None, None]
        return (level - haze.mean()).clamp(min=0.2 * level) * torch.exp(exponent + fade)

    def _targets(self, bursts: Bursts, light: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        psf, radius = self._core, self._core_px
        frame, burst = (torch.as_tensor(index, device=psf.device) for index in np.nonzero(bursts.photons))
        xyz, photons = self._tensor(bursts.xyz), self._tensor(bursts.photons)[frame, burst]
        pixel = (xyz[:, :2] / psf.pixel_size_nm).long()
        slopes = psf.spots_and_slopes(xyz - corner_nm(psf, pixel, radius), (2 * radius + 1, 2 * radius + 1))
        variance = cut_out(self._camera.variance(light), frame, pixel[burst], radius, outside=torch.inf)
        information = light.new_zeros(len(light), len(xyz), 3)
        information[frame, burst] = bound_nm(slopes[burst], photons, variance) ** -2
        at = torch.arange(len(light), device=psf.device)
        seen = ((at[:, None] - at).abs() <= self._context).float()
        pooled = (seen @ information.flatten(1)).view_as(information)
        return frame, xyz[burst], photons, pooled[frame, burst].rsqrt()
