"""The simulator's ranges, measured from clips of the movie and the spots found in them."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional as F

from napari_oriencode.camera import Camera
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.blur import blur, blurred_variance
from napari_oriencode.psf.neighbours import in_time, nearest_later
from napari_oriencode.psf.render import Spots, cut_out, render
from napari_oriencode.psf.spline import PSF
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.emitters import Array
from napari_oriencode.simulation.ranges import Ranges
from napari_oriencode.survey import roughness
from napari_oriencode.survey.clips import SurveyClip
from napari_oriencode.survey.still import STAGE

LEAST_SPOTS = 5
NO_MOLECULES = (
    "No single molecules were found in the movie. Check that it is the right file, that the camera's "
    "settings are those it was taken with, and that any beads are from the same microscope."
)
_SAME_SPOT_NM = 120.0
# In a shorter clip, a burst that fills it need not be a fiducial.
_LONG_CLIP = 20
_NEIGHBOURHOOD_NM = 1500.0
_HAZE_SIGMA_NM = 400.0
# Beyond these, in emitters per µm², the simulation would be slow and the network could learn nothing.
_MOST_DENSITY, _MOST_HAZE = 6.0, 8.0
_MOST_COMPANIONS, _MOST_FIDUCIALS = 3.0, 0.1

# The simulator covers less of a change in brightness anyway, and one network cannot serve more.
_LEAST_BRIGHTNESS_CHANGE = 1.3
_MOST_BRIGHTNESS_CHANGE = 8.0
_FEWEST_BURSTS = 8
_DARKER_THAN_SPOTS = 3.0


class _Bursts(NamedTuple):
    """Each burst's length in frames, its photons in a typical frame, and whether it fills the clip.

    `steps` are the changes of log photons between frames that a burst fills, and `xy` is where each burst began.
    """

    frames: Array
    photons: Array
    steady: Array
    steps: Array
    xy: Array


def survey(clips: list[SurveyClip], spots: list[Spots], psf: PSF, camera: Camera, depth: Depth) -> Job[Ranges]:
    """`spots` are those found in each of the `clips`."""
    backgrounds, at_spots, flutters, bursts, blotches, beside = [], [], [], [], [], []
    for index, (clip, found) in enumerate(zip(clips, spots, strict=True)):
        yield Progress(STAGE, 0.8 + 0.2 * index / len(clips))
        light = camera.to_photons(clip.raw, psf.device)
        in_frame = F.one_hot(found.frame, len(light)).T * found.photons
        rest = light - render(psf, found.xyz, in_frame, (light.shape[1], light.shape[2]))
        background = blur(rest.mean(0), _HAZE_SIGMA_NM / psf.pixel_size_nm)
        backgrounds.append(background.flatten())
        pixel = (found.xyz[:, :2] / psf.pixel_size_nm).long()
        at_spots.append(cut_out(background[None], 0 * found.frame, pixel, 0, outside=torch.nan).flatten())
        flutters.append(_flutter(rest, camera.variance(light), psf))
        bursts.append(_link(found, len(light)))
        blotches.append(roughness.blotchiness(rest + clip.filling(camera, psf.device), psf.pixel_size_nm))
        beside.append(roughness.companions(rest, found, psf, depth))

    frames, photons, steady, steps, _ = (np.concatenate(field) for field in zip(*bursts, strict=True))
    factors = _brightness_factors(bursts)
    photons = photons / np.repeat(factors, [len(part.photons) for part in bursts])
    # Only a burst of three frames or more has a frame that it surely fills.
    filled = photons[frames >= 3] if (frames >= 3).sum() >= 10 else photons[photons >= np.quantile(photons, 0.3)]
    dim, typical, bright = np.quantile(filled, [0.16, 0.5, 0.84])
    # A burst touches one frame more than it lasts, but its faint ends go unseen.
    on_time = max(float(frames[steady == 0].mean() if (steady == 0).any() else frames.mean()) - 0.7, 0.3)
    low, high = np.quantile(torch.cat(backgrounds).cpu().numpy(), [0.02, 0.98]).clip(min=0.1)
    # Outside a field stop there is neither light nor a molecule to learn.
    low = min(np.fmax(low, float(torch.cat(at_spots).nanquantile(0.02)) / _DARKER_THAN_SPOTS), high)
    haze = float(np.mean(flutters / factors**2)) / _flutter_of_haze(psf, depth, float(np.mean(filled**2)), on_time)
    area_um2 = sum(clip.raw[0].size for clip in clips) * (psf.pixel_size_nm / 1000) ** 2
    return Ranges(
        photons=typical,
        photon_spread=min(np.log(bright / dim) / 2, 1.0),
        dimmest=max(factors.min(initial=1), 1 / _MOST_BRIGHTNESS_CHANGE),
        brightest=min(factors.max(initial=1), _MOST_BRIGHTNESS_CHANGE),
        background_low=low,
        background_high=high,
        density_per_um2=min(_density_per_um2(clips, spots, psf.pixel_size_nm), _MOST_DENSITY),
        haze_per_um2=float(np.clip(haze, 0, _MOST_HAZE)),
        on_time_frames=on_time,
        flicker=roughness.flicker(steps),
        blotchiness=float(np.median(blotches)),
        crowding=roughness.crowding([part.xy for part in bursts]),
        companions=float(np.clip(torch.cat(beside).mean().item(), 0, _MOST_COMPANIONS)),
        fiducials_per_um2=min(float(steady.sum()) / area_um2 if len(clips[0].raw) > _LONG_CLIP else 0, _MOST_FIDUCIALS),
    )


def _brightness_factors(bursts: list[_Bursts]) -> Array:
    """How many times as bright as usual each clip's molecules are; exactly 1 unless they clearly differ."""
    logs = [np.log(part.photons.clip(min=1)) for part in bursts]
    counted = np.array([len(values) >= _FEWEST_BURSTS for values in logs])
    if counted.sum() < 2:
        return np.ones(len(bursts))
    # The brighter bursts, since the faintest are seen only where the light is strong.
    levels = np.array([np.quantile(values, 0.7) if len(values) else 0 for values in logs])
    errors = np.array([1.3 * values.std() / len(values) ** 0.5 if len(values) else 0 for values in logs])
    changes = levels - np.quantile(levels[counted], 0.5, method="lower")
    clear = counted & (abs(changes) > np.log(_LEAST_BRIGHTNESS_CHANGE) + 2 * errors)
    return np.asarray(np.exp(changes * clear))


def _link(found: Spots, clip_frames: int) -> _Bursts:
    following = nearest_later(found.frame.cpu().numpy(), found.xyz.cpu().numpy(), 1, _SAME_SPOT_NM).tolist()
    count, photons = len(following), found.photons.tolist()
    chains, steps, firsts = [], [], sorted(set(range(count)) - set(following))
    for spot in firsts:
        chain = []
        while spot < count:
            chain.append(photons[spot])
            spot = following[spot]
        chains.append((len(chain), np.median(chain[1:-1]) if len(chain) >= 3 else max(chain)))
        steps += np.diff(np.log(np.maximum(chain[1:-1], 1))).tolist()
    frames, typical = np.array(chains, float).reshape(-1, 2).T
    return _Bursts(frames, typical, frames >= 0.8 * clip_frames, np.array(steps), found.xyz[firsts, :2].cpu().numpy())


def _density_per_um2(clips: list[SurveyClip], spots: list[Spots], pixel_size_nm: float) -> float:
    """The mean over the field or, where emitters crowd on structures, what they see around them."""
    count = sum(len(found.frame) for found in spots)
    trees = (KDTree(in_time(found.frame.cpu().numpy(), found.xyz.cpu().numpy())) for found in spots)
    neighbours = sum(tree.count_neighbors(tree, _NEIGHBOURHOOD_NM) for tree in trees) / count - 1
    mean = count / sum(clip.raw.size for clip in clips) / pixel_size_nm**2
    return 1e6 * float(max(mean, neighbours / (np.pi * _NEIGHBOURHOOD_NM**2)))


def _flutter(rest: Tensor, variance: Tensor, psf: PSF) -> float:
    """The variance over time, beyond shot noise, of the blurred light that no spot explains."""
    if len(rest) < 2:
        return 0.0
    sigma_px = _HAZE_SIGMA_NM / psf.pixel_size_nm
    smooth = blur(rest, sigma_px)
    # A laser's flicker and the background's fading move the whole frame at once.
    smooth = smooth - smooth.mean((1, 2), keepdim=True)
    return float((smooth.var(0) - blurred_variance(variance.mean(0), sigma_px)).mean())


def _flutter_of_haze(psf: PSF, depth: Depth, mean_square_photons: float, on_time_frames: float) -> float:
    """`_flutter` for one out-of-focus emitter per µm², by Campbell's theorem."""
    spots = roughness.haze_spots(psf, depth, psf.radius_px + round(2 * _HAZE_SIGMA_NM / psf.pixel_size_nm))
    energy = float(blur(spots, _HAZE_SIGMA_NM / psf.pixel_size_nm).square().sum((1, 2)).mean())
    # The mean square of the share of a frame that an exponential burst fills.
    t = on_time_frames
    filling = 2 * t**2 * (1 - t * (1 - float(np.exp(-1 / t)))) / (t + 1)
    return energy * mean_square_photons * filling * (psf.pixel_size_nm / 1000) ** 2
