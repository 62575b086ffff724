"""How far a sample is from the tidy one of the textbooks. `rest` is a clip in photons, less its fitted spots."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from napari_oriencode.psf.blur import blur
from napari_oriencode.psf.render import Spots, cut_out
from napari_oriencode.psf.spline import PSF
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.emitters import Array

_FINE_NM, _BROAD_NM = 150.0, 600.0
# The band between those keeps only part of the blotches, and haze dilutes them.
_BLOTCH_FACTOR = 2.2
_LEAST_STEPS, _USUAL_FLICKER, _PHOTON_ERROR = 20, 0.1, 0.06
# Nearer than the first, two bursts may be of one molecule.
_RINGS_NM = np.array([80.0, 300.0, 1500.0])
_LEAST_PAIRS = 100
_BESIDE_NM = 400.0


def blotchiness(rest: Tensor, pixel_size_nm: float) -> float:
    """From the pattern that a clip's two halves share; noise and blinking haze differ between them."""
    if len(rest) < 2:
        return 0.0
    halves = torch.stack([half.mean(0) for half in rest.tensor_split(2)])
    fine, broad = (blur(halves, size_nm / pixel_size_nm).clamp(min=0) + 1 for size_nm in (_FINE_NM, _BROAD_NM))
    # At the edge, a mere slope would pass for a blotch.
    edge = max(min(round(1.5 * _BROAD_NM / pixel_size_nm), min(rest.shape[1:]) // 4), 1)
    pattern = (fine / broad).log().clamp(-0.5, 0.5)[:, edge:-edge, edge:-edge]
    return _BLOTCH_FACTOR * float(pattern.prod(0).mean().clamp(min=0).sqrt())


def flicker(steps: Array) -> float:
    if len(steps) < _LEAST_STEPS:
        return _USUAL_FLICKER
    variance = np.quantile(abs(steps), 0.68) ** 2 / 2 - _PHOTON_ERROR**2
    return float(np.sqrt(np.clip(variance, 0, 0.25)))


def crowding(clips_xy: list[Array]) -> float:
    """Near neighbours grow with the square of the distance among bursts at random, and in step with it on a line."""
    pairs = np.sum([tree.count_neighbors(tree, _RINGS_NM) for tree in map(KDTree, clips_xy)], 0)
    near, all_ = pairs[1:] - pairs[0]
    on_line, at_random = (np.diff(_RINGS_NM**power)[0] / np.ptp(_RINGS_NM**power) for power in (1, 2))
    return float(np.clip((near - at_random * all_) / (on_line - at_random) / max(all_, _LEAST_PAIRS), 0, 1))


def haze_spots(psf: PSF, depth: Depth, radius_px: int) -> Tensor:
    """Centred spots at heights spread evenly over the out-of-focus range."""
    z_nm = torch.tensor(depth.haze_z_nm(np.linspace(0.05, 0.95, 10)).tolist(), device=psf.device)
    return psf.spots(psf.centred(z_nm, radius_px), (2 * radius_px + 1, 2 * radius_px + 1))


def companions(rest: Tensor, found: Spots, psf: PSF, depth: Depth) -> Tensor:
    """For each spot, the light that comes and goes with it, in out-of-focus emitters of its clip's mean brightness."""
    sigma_px = _BESIDE_NM / psf.pixel_size_nm
    smooth = blur(rest - rest.mean(0), sigma_px)
    beside = cut_out(smooth, found.frame, (found.xyz[:, :2] / psf.pixel_size_nm).long(), 0, outside=0).flatten()
    one = blur(haze_spots(psf, depth, psf.radius_px).mean(0), sigma_px)
    return beside / found.photons.mean() / one[psf.radius_px, psf.radius_px + round(sigma_px / 2)]
