"""A first look at a movie, before there is a network: short clips, and a plain fit of their spots."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from napari_oriencode.camera import Camera
from napari_oriencode.frames import Frames
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.blur import blur, highest_within
from napari_oriencode.psf.fit import Fit, fit_spots, shape_ladder
from napari_oriencode.psf.render import Spots, corner_nm, cut_out
from napari_oriencode.psf.shape import core_radius_px, extent_nm
from napari_oriencode.psf.spline import PSF
from napari_oriencode.simulation.depth import Depth

STAGE = "Surveying the movie"
_CLIPS, _CLIP_FRAMES, _CLIP_PX = 10, 32, 80
_LEAST_SIGNAL_TO_NOISE = 5.0


def read_clips(movie: Frames) -> Job[list[NDArray[Any]]]:
    """Pieces from all through the movie. Of a large frame they show, by turns, a busy part and any part."""
    frames, height, width = movie.shape
    length, rng = min(frames, _CLIP_FRAMES), np.random.default_rng(0)
    places = -(-height // _CLIP_PX) * -(-width // _CLIP_PX)
    starts = np.linspace(0, frames - length, min(_CLIPS, frames // length * places)).astype(int).tolist()
    room, clips = [max(height - _CLIP_PX, 0) + 1, max(width - _CLIP_PX, 0) + 1], []
    for index, start in enumerate(starts):
        corners = rng.integers(0, room, (1 if index % 2 else 8 * places, 2))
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


def fit_clip(photons: Tensor, psf: PSF, camera: Camera, depth: Depth) -> tuple[Spots, Tensor, Fit]:
    """The in-focus spots that stand clear of the noise, with the window around each and its fit."""
    radius = core_radius_px(psf, 0.7 * max(map(abs, depth.reported)))
    peaks = _peaks(photons, psf, camera, depth, radius)
    windows = cut_out(photons, peaks[:, 0], peaks[:, 1:].flip(1), radius, outside=torch.nan)
    windows = windows.where(windows.isfinite(), windows.flatten(1).nanmedian(1).values[:, None, None])
    fit = fit_spots(psf, camera, windows)

    moved_px = (fit.xyz[:, :2] / psf.pixel_size_nm - radius - 0.5).norm(dim=1)
    good = (moved_px < 2) & (fit.xyz[:, 2] > depth.trained[0]) & (fit.xyz[:, 2] < depth.trained[1])
    spots = Spots(peaks[good, 0], (fit.xyz + corner_nm(psf, peaks[:, 1:].flip(1), radius))[good], fit.photons[good])
    return spots, windows[good], Fit(*(field[good] for field in fit))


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
