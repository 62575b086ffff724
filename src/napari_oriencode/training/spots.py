"""A first look at a movie, before there is a network: short clips, and a plain fit of their spots."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from napari_oriencode.camera import Camera
from napari_oriencode.frames import Frames
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.blur import blur, contrast_noise, spot_contrast
from napari_oriencode.psf.fit import fit_spots
from napari_oriencode.psf.render import cut_out
from napari_oriencode.psf.shape import core_radius_px, focal_width_nm
from napari_oriencode.psf.spline import PSF
from napari_oriencode.simulation.depth import Depth

STAGE = "Surveying the movie"
_CLIPS, _CLIP_FRAMES, _CLIP_PX = 10, 32, 80
_LEAST_SIGNAL_TO_NOISE = 4.5


class Spots(NamedTuple):
    frame: Tensor
    xyz: Tensor
    photons: Tensor


def read_clips(movie: Frames, rng: np.random.Generator) -> Job[list[NDArray[Any]]]:
    """Pieces from all through the movie. Of a large frame they show, by turns, a busy part and any part."""
    frames, height, width = movie.shape
    length = min(frames, _CLIP_FRAMES)
    places = -(-height // _CLIP_PX) * -(-width // _CLIP_PX)
    starts = np.linspace(0, frames - length, min(_CLIPS, frames // length * places)).astype(int).tolist()
    clips = []
    for index, start in enumerate(starts):
        corners = rng.integers(
            0,
            [max(height - _CLIP_PX, 0) + 1, max(width - _CLIP_PX, 0) + 1],
            (1 if index % 2 else 8 * places, 2),
        )
        windows = [np.s_[top : top + _CLIP_PX, left : left + _CLIP_PX] for top, left in corners]
        first, last = (movie[at : at + 1][0].astype(np.float32) for at in (start, start + length - 1))
        change = np.square(last - first if length > 1 else first - first.mean())
        busy = rng.choice(np.argsort([-change[window].sum() for window in windows])[:4])
        pieces = []
        for at in range(start, start + length, 8):
            yield Progress(STAGE, 0.3 * index / len(starts))
            pieces.append(movie[at : min(at + 8, start + length)][:, *windows[busy]].copy())
        clips.append(np.concatenate(pieces))
    return clips


def fit_clip(photons: Tensor, psf: PSF, camera: Camera, depth: Depth) -> Spots:
    """The in-focus spots that stand clear of the noise."""
    sigma_px = focal_width_nm(psf) / psf.pixel_size_nm
    contrast = spot_contrast(photons, sigma_px)
    noise = contrast_noise(camera.variance(blur(photons, 2.5 * sigma_px)), sigma_px)
    is_peak = (contrast == F.max_pool2d(contrast, 5, 1, 2)) & (contrast > _LEAST_SIGNAL_TO_NOISE * noise)
    peaks = is_peak.nonzero()
    radius = max(min(core_radius_px(psf, max(map(abs, depth.reported))), round(4 * sigma_px)), 2)
    windows = cut_out(photons, peaks[:, 0], peaks[:, 1:].flip(1), radius, outside=torch.nan)
    rest = windows.flatten(1).nanmedian(1).values[:, None, None]
    fit = fit_spots(psf, camera, windows.where(windows.isfinite(), rest))

    moved_px = (fit.xyz[:, :2] / psf.pixel_size_nm - radius - 0.5).norm(dim=1)
    good = (moved_px < 2) & (fit.xyz[:, 2] > depth.trained[0]) & (fit.xyz[:, 2] < depth.trained[1])
    corner_nm = F.pad((peaks[:, 1:].flip(1) - radius) * psf.pixel_size_nm, (0, 1))
    return Spots(peaks[good, 0], (fit.xyz + corner_nm)[good], fit.photons[good])
