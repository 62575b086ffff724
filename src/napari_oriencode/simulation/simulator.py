"""Batches of short movies, with the truth that the network is to find in them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.device import upload
from napari_oriencode.psf.aberrations import Aberrations
from napari_oriencode.psf.crlb import bound_nm
from napari_oriencode.psf.render import corner_nm, cut_out, render
from napari_oriencode.psf.shape import core_radius_px, focal_peak, focal_width_nm
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.emitters import Array, Bursts, draw_bursts, log_uniform, varied
from napari_oriencode.simulation.glow import Edges, glow_levels, glow_pattern, sensor_flaws
from napari_oriencode.simulation.ranges import Ranges

# A burst's first or last frame with less than this share of the typical photons counts as background.
_FAINTEST_TARGET, _FAINTEST_WANTED = 0.1, 0.25
# Each movie is of another part of the field, with aberrations of its own: this share of their usual size.
_FIELD_SHARE = 0.12


class Batch(NamedTuple):
    """The first three are (movies, frames, rows, columns), in photons and before the camera's noise.

    The background is all light that is not a target's, and the haze is its out-of-focus part. The rest has
    one row for each target in each frame; `frame` counts through all the movies, and `crlb_nm` allows for
    the frames of context. A target is `wanted` unless it is faint, or beyond the z range that was asked for.
    """

    light: Tensor
    background: Tensor
    haze: Tensor
    frame: Tensor
    xyz: Tensor
    photons: Tensor
    crlb_nm: Tensor
    wanted: Tensor


class Simulator:
    """Draws on `device`. `context` is how many frames the network sees on either side.

    Some of the movies lie on the real one's `edges`.
    """

    def __init__(
        self,
        optics: Aberrations,
        camera: Camera,
        depth: Depth,
        context: int,
        rng: np.random.Generator,
        device: torch.device,
        edges: Edges | None = None,
    ) -> None:
        self._edges = edges
        self._camera, self._depth, self._context, self._rng = camera, depth, context, rng
        self._fwhm_nm, self._peak = 2.355 * focal_width_nm(optics.psf), focal_peak(optics.psf)
        self._core_px = core_radius_px(optics.psf, max(map(abs, depth.reported)))
        self._optics = Aberrations(optics.psf.to(device), optics.modes.to(device))
        self._core = self._optics.psf.cropped(self._core_px + 2)

    def batch(self, ranges: Ranges, movies: int, frames: int, side_px: int) -> Batch:
        parts = [self._movie(ranges, frames, side_px, first_frame=i * frames) for i in range(movies)]
        return Batch(*(torch.cat(field) for field in zip(*parts, strict=True)))

    def _tensor(self, values: Array) -> Tensor:
        return upload(values, self._core.device)

    def _movie(self, ranges: Ranges, frames: int, side_px: int, first_frame: int) -> Batch:
        rng, pixel_nm = self._rng, self._core.pixel_size_nm
        amounts = rng.normal(0, varied(rng, _FIELD_SHARE, 0.6), len(self._optics.modes))
        psf, side_nm, shape = self._optics.changed(self._tensor(amounts)), side_px * pixel_nm, (side_px, side_px)
        level = self._tensor(glow_levels(rng, ranges, self._edges, side_px))
        if ranges.dimmest < ranges.brightest:
            typical = ranges.photons * log_uniform(rng, ranges.dimmest, ranges.brightest)
            ranges = ranges.model_copy(update={"photons": typical})
        near, far = draw_bursts(rng, ranges, self._depth, frames, side_nm, self._fwhm_nm)
        in_frame = ((near.xyz[:, :2] >= 0) & (near.xyz[:, :2] < side_nm)).all(1)
        is_target = in_frame & (near.photons >= _FAINTEST_TARGET * ranges.photons)
        split = self._tensor(np.stack([near.photons * is_target, near.photons * ~is_target]))
        signal, others = render(psf, self._tensor(near.xyz), split, shape)
        haze = render(psf, self._tensor(far.xyz), self._tensor(far.photons), shape)
        pattern = self._tensor(glow_pattern(rng, ranges, frames, side_px, pixel_nm))
        background = others + haze + (level - haze.mean()).maximum(0.2 * level) * pattern
        light = signal + background + self._tensor(sensor_flaws(rng, frames, side_px) * self._peak * ranges.photons)
        frame, xyz, photons, crlb_nm = self._targets(
            Bursts(near.xyz[in_frame], (near.photons * is_target)[:, in_frame]), light
        )
        low, high = self._depth.asked
        wanted = (photons >= _FAINTEST_WANTED * ranges.photons) & (xyz[:, 2] >= low) & (xyz[:, 2] <= high)
        return Batch(light[None], background[None], haze[None], frame + first_frame, xyz, photons, crlb_nm, wanted)

    def _targets(self, bursts: Bursts, light: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        psf, radius = self._core, self._core_px
        frame, burst = self._tensor(np.argwhere(bursts.photons).astype(float)).long().T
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
