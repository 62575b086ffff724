"""WIF and the likelihood ratio for each localization, from the pixels around it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.blur import blur
from napari_oriencode.psf.render import Spots, add_windows, cut_out, windows_of
from napari_oriencode.psf.shape import core_radius_px, widths_nm
from napari_oriencode.psf.spline import PSF
from napari_oriencode.wif.flux import NODES, directions, inward_share, settle

STAGE = "Scoring"
# The ring's radii, as a share of the spot's widths.
_RING = 0.6
# Rings are drawn beforehand, for this many places across a pixel and at most this many heights.
_PLACES, _HEIGHTS, _FINEST_Z_NM = 8, 49, 25.0
_LEAST_RADIUS_NM, _TAIL_PX = 700.0, 3
_HAZE_SIGMA_NM = 400.0
# With room for so many pixels, problems are built for a 512th as many rows, which then fit a CPU's cache. More rows
# than that are solved together, and more pixels are drawn.
_PIXELS_PER_ROW, _SOLVED_PER_BUILT, _DRAWN_PER_PIXEL = 512, 24, 16


class Scores(NamedTuple):
    wif: Tensor
    log_likelihood_ratio: Tensor


class Scorer:
    """Works on `device`, for localizations whose z lies in `z_range_nm`. It looks at windows of `radius_px`."""

    def __init__(self, psf: PSF, camera: Camera, z_range_nm: tuple[float, float], device: torch.device) -> None:
        low, high = z_range_nm
        self._camera, self.radius_px = (
            camera,
            max(core_radius_px(psf, 0.5 * max(-low, high)), round(_LEAST_RADIUS_NM / psf.pixel_size_nm)),
        )
        self._psf = psf.cropped(self.radius_px + _TAIL_PX + 1).to(device)
        self._z_nm = torch.linspace(low, high, min(round((high - low) / _FINEST_Z_NM) + 1, _HEIGHTS), device=device)
        rings = torch.empty(len(self._z_nm), _PLACES**2, 3 * NODES, (2 * self.radius_px + 1) ** 2, device=device)
        for index, z_nm in enumerate(self._z_nm):
            rings[index] = self._draw_rings(z_nm)
        self._rings = rings.flatten(0, 1)
        self._excess = camera.excess_noise(camera.em_gain) / camera.quantum_efficiency

    def _draw_rings(self, z_nm: Tensor) -> Tensor:
        """(places², 24, pixels): each node's spot, and its change as the node moves by a ring radius."""
        psf, side = self._psf, 2 * self.radius_px + 1
        radii = _RING * widths_nm(psf, z_nm[None])[0]
        across = (self.radius_px + (torch.arange(_PLACES, device=psf.device) + 0.5) / _PLACES) * psf.pixel_size_nm
        xy = torch.cartesian_prod(across, across)[:, None] + directions(psf.device).T * radii
        xyz = torch.cat([xy, z_nm.expand(*xy.shape[:2], 1)], -1)
        by_x, by_y, _, spots = psf.spots_and_slopes(xyz.flatten(0, 1), (side, side)).flatten(2).unbind(1)
        return torch.cat([part.unflatten(0, (-1, NODES)) for part in (spots, radii[0] * by_x, radii[1] * by_y)], 1)

    def score(
        self,
        counts: NDArray[Any],
        spots: Spots,
        pixels: int,
        background: Tensor | None = None,
        chosen: Tensor | None = None,
        measure_photons: bool = False,
    ) -> Job[Scores]:
        """`spots` are all that was found in the frames `counts`, in order of frame; all or the `chosen` are scored.

        `background` is all other light, in photons. Without it, what the spots leave over is smoothed.
        """
        device, step = self._psf.device, max(_DRAWN_PER_PIXEL * pixels // counts[0].size, 1)
        spots, parts = Spots(*(field.to(device) for field in spots)), [torch.empty(2, 0, device=device)]
        for start in range(0, len(counts), step):
            own, inside = spots.between(start, start + step), (spots.frame >= start) & (spots.frame < start + step)
            scored = torch.arange(len(own.frame), device=device) if chosen is None else chosen[inside].nonzero()[:, 0]
            if not len(scored):
                continue
            frames = self._camera.to_photons(counts[start : start + step], device)
            own = own._replace(photons=self._photons(frames, own)) if measure_photons else own
            glow = None if background is None else background[start : start + step].to(device, torch.float32)
            for part in self.score_frames(frames, own, scored, glow, pixels // _PIXELS_PER_ROW):
                yield Progress(STAGE, start / len(counts))
                parts += [] if part is None else [part]
        return Scores(*torch.cat(parts, 1))

    def _photons(self, frames: Tensor, spots: Spots) -> Tensor:
        """Each spot's brightness by least squares, over a flat background."""
        pixel, images = windows_of(self._psf, spots.xyz, self.radius_px)
        seen = cut_out(frames, spots.frame, pixel, self.radius_px, outside=torch.nan)
        images = images.where(seen.isfinite(), torch.nan)
        images = images - images.nanmean((1, 2), keepdim=True)
        return ((images * seen).nansum((1, 2)) / images.square().nansum((1, 2)).clamp(min=1e-12)).clamp(min=0)

    def score_frames(
        self, frames: Tensor, spots: Spots, scored: Tensor, glow: Tensor | None, built: int
    ) -> Iterator[Tensor | None]:
        """The (2, rows) scores of each batch of the `scored` rows in turn, and None where there is only a pause."""
        light, core, shapes = torch.zeros_like(frames), slice(_TAIL_PX, -_TAIL_PX), []
        for rows in _batches(0, len(spots.frame), 4 * built):
            yield None
            pixel, images = windows_of(self._psf, spots.xyz[rows], self.radius_px + _TAIL_PX)
            add_windows(light, spots.frame[rows], pixel, images * spots.photons[rows, None, None])
            shapes.append(images[:, core, core].flatten(1))
        if glow is None:
            glow = blur(frames - light, _HAZE_SIGMA_NM / self._psf.pixel_size_nm)
        light, shape = light.add_(glow), torch.cat(shapes)

        for batch in _batches(0, len(scored), _SOLVED_PER_BUILT * built):
            problems = [
                self._problem(frames, light, spots.only(scored[rows]), shape[scored[rows]])
                for rows in _batches(batch.start, batch.stop, built)
            ]
            gram, moments, penalty, ratio = (torch.cat(part) for part in zip(*problems, strict=True))
            yield torch.stack([inward_share(settle(gram, moments, penalty, spots.photons[scored[batch]])), ratio])

    def _problem(self, frames: Tensor, light: Tensor, spots: Spots, shape: Tensor) -> tuple[Tensor, ...]:
        """The ring's quadratic problem with a free constant background, and the likelihood ratio."""
        at = spots.xyz[:, :2] / self._psf.pixel_size_nm
        pixel = at.floor().long()
        place = ((at - pixel) * _PLACES).long().clamp(0, _PLACES - 1)
        height = (spots.xyz[:, 2:] - self._z_nm).abs().argmin(1)
        ring = self._rings.index_select(0, (height * _PLACES + place[:, 0]) * _PLACES + place[:, 1])

        seen = cut_out(frames, spots.frame, pixel, self.radius_px, outside=0).flatten(1)
        model = cut_out(light, spots.frame, pixel, self.radius_px, outside=torch.inf).flatten(1)
        inside, own = model.isfinite(), spots.photons[:, None] * shape
        weight, model = self._excess / self._camera.variance(model.clamp(min=1)), model.where(inside, 1)
        weighted = ring * weight[:, None]
        excess, total = seen - model + own, weight.sum(1, keepdim=True).clamp(min=1e-12)
        sums = weighted.sum(2)
        gram = torch.baddbmm(-sums[:, :, None] * (sums / total)[:, None], weighted, ring.mT)
        moments = ((excess - (weight * excess).sum(1, keepdim=True) / total)[:, None] @ weighted.mT)[:, 0]
        penalty = (self._excess * (weight * shape * shape).sum(1)).sqrt()
        # With the read noise's variance added to both, a count is again as good as Poisson.
        seen = seen + self._camera.noise_floor_photons
        model = model + self._camera.noise_floor_photons
        ratio = (_log_likelihood(seen, model, inside) - _log_likelihood(seen, model - own, inside)) / self._excess
        return gram, moments, penalty, ratio


def _batches(start: int, stop: int, most: int) -> Iterator[slice]:
    """Of even size, since a small one costs as many calls as a full one."""
    size = math.ceil((stop - start) / math.ceil((stop - start) / most))
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


def _log_likelihood(seen: Tensor, model: Tensor, inside: Tensor) -> Tensor:
    """Poisson's, less that of a model equal to the data, with a constant added to suit it best."""
    model, seen = model.clamp(min=0.5), seen.clamp(min=1e-3)
    for _ in range(2):
        weight = inside / model
        offset = (weight * (seen - model)).sum(1, keepdim=True) / weight.sum(1, keepdim=True).clamp(min=1e-12)
        model = (model + offset).clamp_(min=0.5)
    return ((seen * (model / seen).log() - model + seen) * inside).sum(1)
