"""Whether molecules stand still from frame to frame, as frames of context assume. It rests on single-frame fits.

In a crowd, a neighbour that lights up moves a fit too. So a step counts only if the two frames differ by nothing else,
and only within a run of such steps.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.psf.neighbours import nearest_later
from napari_oriencode.psf.render import corner_nm, cut_out
from napari_oriencode.psf.spline import PSF
from napari_oriencode.survey.spots import FittedClip

_LONGEST_STEP_NM = 600.0
_MOST_MISFIT = 1.25
_MOST_PHOTON_CHANGE = 0.2
# The PSF may miss this share of what a step changes in the image.
_SHAPE_ERROR = 0.2
# A step's χ², with two degrees of freedom: the median for a molecule at rest, and what 1 % of them exceed.
_MEDIAN_CHI2 = 1.386
_LARGE_CHI2 = 9.2
# Unseen neighbours raise that median by up to these factors, over runs of so many steps.
_FEIGNED_FACTORS = {2: 1.35, 4: 1.6}
# They also give two large steps in a row, this often.
_FEIGNED_SHARE = 0.05
# Shorter steps are below the network's own error.
_SHORTEST_STEP_NM = 3.0
_CLEAR_SIGMAS = 3.5
_SAME_PLACE_NM = 100.0


class Motion(NamedTuple):
    """The typical step along one axis, of those molecules that move. If they `alternate`, they come back again."""

    step_nm: float
    alternate: bool

    def warnings(self) -> list[str]:
        remedy = "Give frames such as 1-:2 and 2-:2, to have a table for each."
        return [f"The movie's frames alternate between two images. {remedy}"] if self.alternate else []

    def __str__(self) -> str:
        if self.alternate:
            return "its frames alternate between two images, as interleaved channels do"
        return f"its molecules move by about {self.step_nm:.0f} nm a frame"


class _Steps(NamedTuple):
    """From one spot to the next, which are numbered through all clips. `nm` and its `variance` are (n, 2).

    `misfit` is χ² per pixel of what else differs between the frames, and `noise` that of its finest detail alone.
    """

    first: NDArray[np.intp]
    second: NDArray[np.intp]
    nm: NDArray[np.float32]
    variance: NDArray[np.float32]
    misfit: NDArray[np.float32]
    noise: NDArray[np.float32]


def measure_motion(clips: list[FittedClip], psf: PSF, camera: Camera) -> Motion | None:
    """None unless the movie clearly shows that molecules, or a good part of them, do not stand still."""
    if _blink_in_turn(clips):
        return Motion(0, alternate=True)
    starts = np.cumsum([0, *(len(clip.spots.frame) for clip in clips)])
    parts = [_steps(clip, start, psf, camera) for clip, start in zip(clips, starts, strict=False)]
    steps = _Steps(*(np.concatenate(field) for field in zip(*parts, strict=True)))
    if not len(steps.first):
        return None
    # The camera's gain need not be exact, so the noise is taken from the frames.
    noise = float(np.median(steps.noise))
    clean = steps.misfit < _MOST_MISFIT * noise
    steps = _Steps._make(field[clean] for field in steps)
    variance = steps.variance * noise

    pairs = _runs(steps, 2)
    chi2 = (steps.nm**2 / variance).sum(1)[pairs]
    moving = chi2.min(1) > _LARGE_CHI2
    if _clearly_often(chi2[:, 0] > _FEIGNED_FACTORS[2] * _MEDIAN_CHI2, 0.5):
        moving[:] = True
    elif not _clearly_often(moving, _FEIGNED_SHARE):
        # Steps that are small beside the noise show once they add up.
        longer = _runs(steps, 4)
        chi2_overall = (steps.nm[longer].sum(1) ** 2 / variance[longer[:, 0]]).sum(1)
        if not _clearly_often(chi2_overall > _FEIGNED_FACTORS[4] * _MEDIAN_CHI2, 0.5, correlated=3):
            return None
        moving[:] = True
    nm = steps.nm[pairs[moving]]
    squared_nm2 = np.median((nm**2).sum(2)) / _MEDIAN_CHI2
    step_nm = float(np.sqrt(max(squared_nm2 - np.median(variance), 0)))
    net_nm2 = np.median((nm.sum(1) ** 2).sum(1)) / _MEDIAN_CHI2
    return Motion(step_nm, alternate=bool(net_nm2 < squared_nm2 / 2)) if step_nm > _SHORTEST_STEP_NM else None


def _clearly_often(events: NDArray[np.bool_], share: float, correlated: float = 1) -> bool:
    """Whether more than a `share` of the `events` happen. So many in a row are `correlated`."""
    error = np.sqrt(correlated * len(events) * share * (1 - share))
    return bool(events.sum() > share * len(events) + _CLEAR_SIGMAS * error + 2)


def _blink_in_turn(clips: list[FittedClip]) -> bool:
    """Whether a spot is more often there again two frames later than in the very next."""
    again = np.zeros(2)
    for clip in clips:
        frame = clip.spots.frame.cpu().numpy()
        xyz = clip.spots.xyz.cpu().numpy()
        again += [(nearest_later(frame, xyz, later, _SAME_PLACE_NM) < len(frame)).sum() for later in (1, 2)]
    return bool(again[1] > 1.3 * again[0] + 2 * _CLEAR_SIGMAS * again.sum() ** 0.5)


def _runs(steps: _Steps, length: int) -> NDArray[np.intp]:
    """(n, length): the numbers of steps that follow each other."""
    step_from = np.full(steps.second.max(initial=0) + 1, -1)
    step_from[steps.first] = np.arange(len(steps.first))
    runs = np.arange(len(steps.first))[:, None]
    for _ in range(length - 1):
        following = step_from[steps.second[runs[:, -1]]]
        runs = np.column_stack([runs, following])[following >= 0]
    return runs


def _steps(clip: FittedClip, start: int, psf: PSF, camera: Camera) -> _Steps:
    """Of the spots that keep their brightness into the next frame. The clip's first spot has the number `start`."""
    spots = clip.spots
    nearest = nearest_later(spots.frame.cpu().numpy(), spots.xyz.cpu().numpy(), 1, _LONGEST_STEP_NM)
    first = torch.as_tensor(np.flatnonzero(nearest < len(nearest)), device=psf.device)
    second = torch.as_tensor(nearest, device=psf.device)[first]
    steady = (spots.photons[second] / spots.photons[first]).log().abs() < _MOST_PHOTON_CHANGE
    first = first[steady]
    second = second[steady]

    side = clip.windows.shape[-1]
    core = psf.cropped(side // 2 + 4)
    pixel = ((spots.xyz[first, :2] + spots.xyz[second, :2]) / 2 / psf.pixel_size_nm).long()
    corner = corner_nm(psf, pixel, side // 2)

    def explained(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        model = spots.photons[rows, None, None] * core.spots(spots.xyz[rows] - corner, (side, side))
        seen = cut_out(clip.photons, spots.frame[rows], pixel, side // 2, outside=torch.nan)
        return model, seen - model, camera.variance(model + clip.fit.background[rows, None, None])

    model_before, rest_before, variance_before = explained(first)
    model_after, rest_after, variance_after = explained(second)
    model_change = model_after - model_before
    variance = variance_before + variance_after
    rest = rest_after - rest_before
    rest = rest - rest.nanmean((1, 2), keepdim=True)
    misfit = (rest.square() / (variance + (_SHAPE_ERROR * model_change).square())).nanmean((1, 2))
    # Second differences along both axes pass hardly any light that went through the optics.
    noise = (rest / variance.sqrt()).diff(2, 1).diff(2, 2).square().nanmean((1, 2)) / 36
    step_nm = (spots.xyz[second] - spots.xyz[first])[:, :2]
    step_variance = (clip.fit.sigma[first].square() + clip.fit.sigma[second].square())[:, :2]
    fields = first + start, second + start, step_nm, step_variance, misfit, noise
    return _Steps(*(field[noise.isfinite()].cpu().numpy() for field in fields))
