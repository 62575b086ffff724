"""Looking at a movie through a PSF, before there is a network."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.fit import Fit
from napari_oriencode.psf.spline import PSF
from napari_oriencode.settings import Settings
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.ranges import Ranges
from napari_oriencode.survey.clips import Excerpts, SurveyClip
from napari_oriencode.survey.light import FLOOR_PHOTONS
from napari_oriencode.survey.motion import Motion, measure_motion
from napari_oriencode.survey.ranges import LEAST_SPOTS, survey
from napari_oriencode.survey.spots import fit_clip
from napari_oriencode.survey.still import STAGE

# A clip with less than this share of the usual spots is shuttered, or beside the sample.
_EMPTY_SHARE = 0.1
# One with so many times the usual background still glares, and a network trained for it too would serve none well.
_GLARE_FACTOR = 8.0


class Impression(Settings):
    """A movie as the plain fit sees it. `misfit` is the share of a clean spot that the PSF fails to explain.

    `edge_contrast` and `bright_background` are of its still background, over the whole frame. `better_orientation`
    is one in which the PSF would have fitted better than in the one that was kept.
    """

    ranges: Ranges
    spots: int
    misfit: float
    edge_contrast: float = 0
    bright_background: float = 0
    better_orientation: str | None = None


class Look(NamedTuple):
    """`clips` are those that have molecules, and `windows` (n, side, side) their spots, in photons.

    `least_misfit` is the `misfit` of the spots that fit best. `saturated_share` is of the blinking spots.
    """

    clips: list[SurveyClip]
    windows: Tensor
    impression: Impression
    least_misfit: float
    motion: Motion | None
    saturated_share: float


def look_at(excerpts: Excerpts, psf: PSF, camera: Camera, depth: Depth) -> Job[Look | None]:
    """None if there are no spots to speak of."""
    fitted = []
    for index, clip in enumerate(excerpts.clips):
        yield Progress(STAGE, 0.3 + 0.5 * index / len(excerpts.clips))
        fitted.append(fit_clip(camera.to_photons(clip.counts, psf.device), psf, camera, depth))
    rates = np.array([len(clip.windows) / len(clip.photons) for clip in fitted])
    if sum(len(clip.windows) for clip in fitted) < LEAST_SPOTS:
        return None
    lit = np.flatnonzero(rates > _EMPTY_SHARE * np.quantile(rates, 0.75))
    backgrounds = np.array([excerpts.clips[index].background + FLOOR_PHOTONS for index in lit])
    lit = lit[backgrounds < _GLARE_FACTOR * np.quantile(backgrounds, 0.5, method="lower")]
    clips = [excerpts.clips[index] for index in lit]
    fitted = [fitted[index] for index in lit]
    ranges = yield from survey(clips, [clip.spots for clip in fitted], psf, camera, depth)
    motion = measure_motion(fitted, psf, camera)

    fit = Fit(*(torch.cat(field) for field in zip(*(clip.fit for clip in fitted), strict=True)))
    spots = len(fit.photons)
    # The brightest spots are often two, and the dimmest say little of their shape.
    judged = fit.photons.argsort()[spots // 3 : spots - spots // 10]
    windows = torch.cat([clip.windows for clip in fitted])[judged]
    misfit, least_misfit = _misfits(windows, fit.misfit[judged], camera)
    impression = Impression(ranges=ranges, spots=spots, misfit=misfit)
    if still := excerpts.still:
        figures = {"edge_contrast": still.contrast, "bright_background": still.bright_level}
        impression = impression.model_copy(update=figures)
    saturated = sum(clip.saturated_blinks() for clip in clips)
    return Look(clips, windows, impression, least_misfit, motion, min(saturated / spots, 1))


def _misfits(windows: Tensor, chi2: Tensor, camera: Camera) -> list[float]:
    """The share of its shape that the PSF misses, for a clean spot and for the very cleanest."""
    signal = ((windows - windows.mean((1, 2), keepdim=True)).square() / camera.variance(windows)).mean((1, 2))
    missed = ((chi2 - 1).clamp(min=0) / signal.clamp(min=1)).sqrt()
    return missed.quantile(missed.new_tensor([0.3, 0.05])).tolist()
