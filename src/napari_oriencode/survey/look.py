"""Looking at a movie through a PSF: which way round it is, how well it fits, and whether a model suits it."""

from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.frames import Frames
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.fit import Fit, fit_spots
from napari_oriencode.psf.spline import PSF, Axis
from napari_oriencode.settings import Settings
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.ranges import Ranges
from napari_oriencode.survey.ranges import LEAST_SPOTS, survey
from napari_oriencode.survey.spots import STAGE, fit_clip, read_clips

_JUDGED_SPOTS, _LEAST_JUDGED = 400, 30
_CLEAR_EVIDENCE = 4.0
# How far a movie may differ, as a factor, from the one that a model was trained for.
_MOST_BRIGHTER, _MOST_DIMMER, _MOST_BACKGROUND, _MOST_HAZE = 3.0, 2.5, 4.0, 5.0
_WORSE_MISFIT = 0.06


class Impression(Settings):
    """A movie as the plain fit sees it. `misfit` is the share of a clean spot that the PSF fails to explain."""

    ranges: Ranges
    spots: int
    misfit: float


class Look(NamedTuple):
    """`mirror` is the axis along which the PSF must be reversed. With no spots there is no `impression`."""

    counts: list[NDArray[Any]]
    impression: Impression | None
    mirror: Axis | None


def look_at(movie: Frames, psf: PSF, camera: Camera, depth: Depth) -> Job[Look]:
    counts = yield from read_clips(movie)
    clips, fitted = [camera.to_photons(clip, psf.device) for clip in counts], []
    for index, clip in enumerate(clips):
        yield Progress(STAGE, 0.3 + 0.5 * index / len(clips))
        fitted.append(fit_clip(clip, psf, camera, depth))
    spots, windows, fits = zip(*fitted, strict=True)
    fit = Fit(*(torch.cat(field) for field in zip(*fits, strict=True)))
    if len(fit.photons) < LEAST_SPOTS:
        return Look(counts, None, None)
    ranges = yield from survey(clips, list(spots), psf, camera, depth)

    # The brightest spots are often two, and the dimmest say little of their shape.
    order = fit.photons.argsort()
    chosen = order[len(order) // 3 : len(order) - len(order) // 10]
    judged = torch.cat(windows)[chosen[:: -(-len(chosen) // _JUDGED_SPOTS)]]
    mirror, fit = _mirror(judged, psf, camera)
    return Look(counts, Impression(ranges=ranges, spots=len(order), misfit=_misfit(judged, fit, camera)), mirror)


def _mirror(windows: Tensor, psf: PSF, camera: Camera) -> tuple[Axis | None, Fit]:
    """The way round that clearly fits best. A camera's two readouts differ along x, so that is tried first."""
    mirror: Axis | None = None
    best = fit_spots(psf, camera, windows)
    axes: tuple[Axis, ...] = ("x", "y") if len(windows) >= _LEAST_JUDGED else ()
    for axis in axes:
        fit = fit_spots(psf.mirrored(axis), camera, windows)
        # Spots with a neighbour in their window fit badly either way, and must not outvote the rest.
        gain = (best.misfit - fit.misfit) / (best.misfit + fit.misfit).square()
        if gain.mean() > _CLEAR_EVIDENCE * gain.std() / len(gain) ** 0.5 + 1e-4:
            mirror, best = axis, fit
    return mirror, best


def _misfit(windows: Tensor, fit: Fit, camera: Camera) -> float:
    signal = ((windows - windows.mean((1, 2), keepdim=True)).square() / camera.variance(windows)).mean((1, 2))
    return float(((fit.misfit - 1).clamp(min=0) / signal.clamp(min=1)).sqrt().quantile(0.3))


def unsuitable(trained: Impression, look: Look) -> str | None:
    """Why a model trained on a movie that gave the impression `trained` cannot serve this one, if it cannot."""
    seen = look.impression
    if seen is None or seen.spots < _LEAST_JUDGED:
        return None
    if look.mirror:
        return f"its spots are the mirror image, along {look.mirror}, of the model's PSF"
    now, then = seen.ranges, trained.ranges
    # Neighbours spoil a spot's fit too, so a more crowded movie is allowed a worse one.
    crowding = (now.density_per_um2 + now.haze_per_um2 + 0.1) / (then.density_per_um2 + then.haze_per_um2 + 0.1)
    if seen.misfit > trained.misfit * max(crowding, 1.3) ** 0.7 + _WORSE_MISFIT:
        return f"the model's PSF misses {seen.misfit:.0%} of its spots' shape, where it missed {trained.misfit:.0%}"
    if now.haze_per_um2 > _MOST_HAZE * max(then.haze_per_um2, 0.3):
        return (
            f"it has {now.haze_per_um2:.1f} overlapping emitters per µm², and the model expects {then.haze_per_um2:.1f}"
        )
    if not 1 / _MOST_DIMMER < now.photons / then.photons < _MOST_BRIGHTER:
        return f"its molecules give {now.photons:.0f} photons a frame, and the model expects {then.photons:.0f}"
    if (
        not (then.background_low + 3) / _MOST_BACKGROUND
        < now.background + 3
        < (then.background_high + 3) * _MOST_BACKGROUND
    ):
        return f"its background is {now.background:.0f} photons, and the model expects {then.background:.0f}"
    return None
