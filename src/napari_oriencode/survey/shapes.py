"""The size and shape of spots, measured with no PSF, so that a movie and a PSF can be held against each other."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.errors import InputError
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.blur import blur, contrast_noise, highest_within, spot_contrast
from napari_oriencode.psf.fit import Fit, fit_spots
from napari_oriencode.psf.neighbours import in_time
from napari_oriencode.psf.render import cut_out
from napari_oriencode.psf.round import gaussians
from napari_oriencode.psf.spline import PSF, through_planes
from napari_oriencode.survey.clips import Excerpts
from napari_oriencode.survey.ranges import LEAST_SPOTS, NO_MOLECULES
from napari_oriencode.survey.still import STAGE

_NARROWEST_NM = 40.0
_USUAL_NM = 140.0
_WIDEST_NM = 450.0
# To fit a width, Gaussians are stacked along z with this many nm of z for each nm of σ.
_Z_PER_SIGMA = 5.0
_LEAST_SIGNAL_TO_NOISE = 8.0
_MOST_FITTED_PER_CLIP = 250
# Spots with a neighbour fit badly. Only this share, the best, are described.
_CLEAN_SHARE = 0.4
# A spot that usually has this share of its contrast is a fiducial, whose size and height are not the molecules'.
_STEADY_SHARE = 0.7
_REFERENCE_HEIGHTS = 15
# The lobes of one molecule lie within one of these rings of each other, or two that adjoin.
_RINGS_NM = np.arange(450.0, 2501.0, 150.0)
# Frames that are this far apart have few molecules in common.
_UNRELATED_FRAMES = 11


class SpotShapes(NamedTuple):
    """Of n clean spots, or lobes: the σ of a round Gaussian, and the (n, 2) `stretch` along the axes and diagonals.

    A spot's σ along its long axis is exp(|stretch|) times its `sigma_nm`. `partners` is how many other spots
    light up together with each, at one distance, beyond those that chance and the sample's structure give.
    """

    sigma_nm: Tensor
    stretch: Tensor
    partners: float

    @property
    def across_nm(self) -> Tensor:
        """σ along the short axis, which changes little with z."""
        return self.sigma_nm * torch.exp(-self.stretch.norm(dim=1))

    def stretches(self) -> tuple[float, float]:
        """The usual stretch in the direction in which it is largest, and in that where it is only noise."""
        angles = torch.linspace(0, torch.pi, 36)
        usual = (self.stretch @ torch.stack([angles.cos(), angles.sin()])).abs().quantile(0.6, dim=0)
        return float(usual.max()), float(usual.min())


def gaussians_by_width(pixel_size_nm: float) -> PSF:
    """A stand-in for a PSF, with which the plain fit finds a round spot's width where it would find z."""
    sigma_nm = torch.arange(_NARROWEST_NM - 10, _WIDEST_NM + 11, 10)
    planes = gaussians(sigma_nm, pixel_size_nm)
    return through_planes(planes, pixel_size_nm, _Z_PER_SIGMA * float(sigma_nm[0]), _Z_PER_SIGMA * 10)


def measure_shapes(clips: list[Tensor], camera: Camera, clean_share: float = _CLEAN_SHARE) -> Job[SpotShapes]:
    """`clips` are (frames, rows, columns) in photons."""
    pixel_nm = camera.pixel_size_nm
    by_width = gaussians_by_width(pixel_nm)
    usual_px = _USUAL_NM / pixel_nm
    radius = max(round(3 * usual_px), 3)
    fits = []
    pairs = np.zeros(len(_RINGS_NM) - 1)
    counted = 0
    for clip in clips:
        yield Progress(STAGE, 0.3)
        photons = clip.cpu()
        contrast = spot_contrast(photons, usual_px)
        noise = contrast_noise(camera.variance(blur(photons, 2 * usual_px)), usual_px)
        is_peak = contrast == highest_within(contrast, radius - 1)
        peaks = (is_peak & (contrast > _LEAST_SIGNAL_TO_NOISE * noise)).nonzero()
        if len(clip) >= 2 * _UNRELATED_FRAMES and len(peaks):
            pairs += _excess_pairs(peaks, len(clip), pixel_nm)
            counted += len(peaks)
        blinks = contrast.median(0).values[peaks[:, 1], peaks[:, 2]] < _STEADY_SHARE * contrast[tuple(peaks.T)]
        if len(clip) > _REFERENCE_HEIGHTS and blinks.sum() >= LEAST_SPOTS:
            peaks = peaks[blinks]
        peaks = peaks[:: len(peaks) // _MOST_FITTED_PER_CLIP + 1]
        windows = cut_out(photons, peaks[:, 0], peaks[:, 1:].flip(1), radius, outside=torch.nan)
        fit = fit_spots(by_width, camera, windows[windows.isfinite().flatten(1).all(1)], sloped=True)
        fits.append(_described(fit, camera, 2 * radius + 1))
    described = torch.cat(fits)
    # A hot pixel fits at the narrow end of the range, and haze at the wide end.
    described = described[(described[:, 0] > _NARROWEST_NM + 1) & (described[:, 0] < _WIDEST_NM - 1)]
    clean = described[described[:, 3].argsort()[: round(clean_share * len(described))]]
    partners = float((pairs[1:] + pairs[:-1]).max() / max(counted, 1))
    return SpotShapes(clean[:, 0], clean[:, 1:3], partners)


def measure_sigma_nm(excerpts: Excerpts, camera: Camera) -> Job[float]:
    """Neighbours and defocus only ever widen a spot, so the width is the commonest among the clean ones."""
    clips = [camera.to_photons(clip.counts, torch.device("cpu")) for clip in excerpts.clips]
    sigma_nm = (yield from measure_shapes(clips, camera)).sigma_nm.sort().values
    if len(sigma_nm) < round(_CLEAN_SHARE * LEAST_SPOTS):
        raise InputError(NO_MOLECULES)
    third = max(len(sigma_nm) // 3, 1)
    densest = int((sigma_nm[third:] - sigma_nm[:-third]).argmin())
    usual_nm = float(sigma_nm[densest : densest + third + 1].mean())
    yield Progress(STAGE, 0.3, f"With no beads the job is 2D. The movie's spots have a σ of {usual_nm:.0f} nm.")
    return usual_nm


def shapes_of(psf: PSF, z_range_nm: tuple[float, float], camera: Camera) -> Job[SpotShapes]:
    """What `measure_shapes` finds in the PSF's own bright, noiseless spots, spread over a range of z."""
    side = 2 * psf.radius_px + 1
    xyz = psf.centred(torch.linspace(*z_range_nm, _REFERENCE_HEIGHTS, device=psf.device), psf.radius_px)
    frames = 1e5 * psf.spots(xyz, (side, side)) + 1e3
    return (yield from measure_shapes([frames], camera, clean_share=1))


def _described(fit: Fit, camera: Camera, side: int) -> Tensor:
    """(n, 4): σ in nm, the two stretches, and the χ² that they leave, as a share of the spot's own."""
    sigma_nm = fit.xyz[:, 2] / _Z_PER_SIGMA
    at_nm = (torch.arange(side) + 0.5) * camera.pixel_size_nm
    x = ((at_nm - fit.xyz[:, 0:1]) / sigma_nm[:, None])[:, None, :]
    y = ((at_nm - fit.xyz[:, 1:2]) / sigma_nm[:, None])[:, :, None]
    height = fit.photons * (camera.pixel_size_nm / sigma_nm) ** 2 / (2 * np.pi)
    spot = height[:, None, None] * torch.exp(-(x * x + y * y).clamp(max=50) / 2)
    # How the spot changes as it is stretched along the axes, and along the diagonals.
    changes = torch.stack([spot * (x * x - y * y), spot * 2 * x * y], 1).flatten(2)
    stretch = (changes * fit.residual[:, None]).sum(2) / changes.square().sum(2).clamp(min=1e-9)
    rest = fit.residual - (stretch[:, :, None] * changes).sum(1)
    light = spot.flatten(1)
    variance = camera.variance(light + fit.background[:, None])
    signal = ((light - light.mean(1, keepdim=True)).square() / variance).sum(1)
    misfit = (rest.square() / variance).sum(1) / signal.clamp(min=1e-9)
    return torch.column_stack([sigma_nm, stretch, misfit])


def _excess_pairs(peaks: Tensor, frames: int, pixel_size_nm: float) -> NDArray[np.intp]:
    """For each ring, the neighbours that `peaks` have in their own frame, less those in an unrelated one."""
    frame = peaks[:, 0].numpy()
    xy = peaks[:, 1:].numpy() * pixel_size_nm
    own = KDTree(in_time(frame, xy))
    unrelated = KDTree(in_time((frame + _UNRELATED_FRAMES) % frames, xy))
    return np.diff(own.count_neighbors(own, _RINGS_NM) - own.count_neighbors(unrelated, _RINGS_NM))
