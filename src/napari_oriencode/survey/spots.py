"""A first look at a movie, before there is a network: a plain fit of its clips' spots."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from napari_oriencode.camera import Camera
from napari_oriencode.psf.blur import blur, highest_within
from napari_oriencode.psf.fit import Fit, fit_spots, shape_ladder
from napari_oriencode.psf.render import Spots, corner_nm, cut_out
from napari_oriencode.psf.shape import core_radius_px, extent_nm
from napari_oriencode.psf.spline import PSF
from napari_oriencode.simulation.depth import Depth

_LEAST_SIGNAL_TO_NOISE = 5.0


class FittedClip(NamedTuple):
    """A clip in `photons`, and the in-focus `spots` that stand clear of its noise, each with its window and its fit."""

    photons: Tensor
    spots: Spots
    windows: Tensor
    fit: Fit


def fit_clip(photons: Tensor, psf: PSF, camera: Camera, depth: Depth) -> FittedClip:
    """Each frame of (frames, rows, columns) is fitted on its own."""
    radius = core_radius_px(psf, 0.7 * max(map(abs, depth.reported)))
    peaks = _peaks(photons, psf, camera, depth, radius)
    windows = cut_out(photons, peaks[:, 0], peaks[:, 1:].flip(1), radius, outside=torch.nan)
    windows = windows.where(windows.isfinite(), windows.flatten(1).nanmedian(1).values[:, None, None])
    fit = fit_spots(psf, camera, windows, sloped=True)

    moved_px = (fit.xyz[:, :2] / psf.pixel_size_nm - radius - 0.5).norm(dim=1)
    good = (moved_px < 2) & (fit.xyz[:, 2] > depth.trained[0]) & (fit.xyz[:, 2] < depth.trained[1])
    spots = Spots(peaks[good, 0], (fit.xyz + corner_nm(psf, peaks[:, 1:].flip(1), radius))[good], fit.photons[good])
    return FittedClip(photons, spots, windows[good], fit.only(good))


def _peaks(photons: Tensor, psf: PSF, camera: Camera, depth: Depth, radius: int) -> Tensor:
    """(n, 3) frames, rows and columns where the PSF, at some height, matches best. It may have any shape."""
    shapes = shape_ladder(psf, torch.linspace(*depth.reported, 8, device=psf.device), radius)
    smooth = blur(photons, radius / 2)
    # Repeating the edge's own pixels would repeat their noise too.
    padded = F.pad(smooth[:, None], (radius,) * 4, mode="replicate") + F.pad((photons - smooth)[:, None], (radius,) * 4)
    match = F.conv2d(padded, shapes.view(len(shapes), 1, 2 * radius + 1, -1)).amax(1)
    noise = camera.variance(smooth).sqrt()
    # One lobe of a spot also matches the other lobe of the PSF, a spot's width away.
    apart = round(2 * float(extent_nm(psf, torch.zeros(1, device=psf.device))) / psf.pixel_size_nm) + 1
    return ((match == highest_within(match, apart)) & (match > _LEAST_SIGNAL_TO_NOISE * noise)).nonzero()
