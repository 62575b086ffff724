"""A 2D PSF with no beads: the profile of the movie's own spots, out to their tails.

A diffraction-limited spot has a quarter of its light outside its Gaussian core, too faint to see in any one spot.
It shows in how each pixel's light comes and goes with the molecules around it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.render import Spots, add_windows, windows_of
from napari_oriencode.psf.round import round_psf
from napari_oriencode.psf.shape import images, normalised
from napari_oriencode.psf.spline import PSF
from napari_oriencode.survey.still import STAGE

# The profile is a sum of Gaussians with these multiples of the core's σ. Each row below is one part of it, which is
# fitted as a whole: three for the core, the first ring, and a tail that falls as the cube of the radius.
_WIDTHS = torch.tensor([0.8, 1.0, 1.4, 2.4, 4.0, 6.5, 10.5])
_PARTS = torch.block_diag(torch.eye(4), torch.tensor([[0.5, 0.31, 0.19]]))
_CORE = 1
_FEWEST_SPOTS = 100
_MOST_DRAWN_PER_CLIP = 4000
# Beyond this share of the light, a tail is out-of-focus light that blinks with the molecules.
_LARGEST_TAIL = 0.25
# A faint pull towards the Gaussian settles what the spots leave open.
_RIDGE = 25.0


class Profile(NamedTuple):
    """The spots' photons, times `photon_factor`, are those of this `psf`."""

    psf: PSF
    photon_factor: float


def measure_profile(
    clips: list[Tensor], spots: list[Spots], single: list[Tensor], sigma_nm: float, camera: Camera
) -> Job[Profile | None]:
    """From `clips` in photons and all their `spots`, of which the `single` ones are surely one molecule each.

    `sigma_nm` is the core's width. None if there are too few spots.
    """
    if sum(int(mask.sum()) for mask in single) < _FEWEST_SPOTS:
        return None
    parts = [round_psf(sigma_nm * _WIDTHS, camera.pixel_size_nm, shares).to(clips[0].device) for shares in _PARTS]
    products = []
    for clip, found, mask in zip(clips, spots, single, strict=True):
        yield Progress(STAGE)
        frames = len(clip) if len(mask) <= _MOST_DRAWN_PER_CLIP else max(int(found.frame[_MOST_DRAWN_PER_CLIP]), 2)
        early = found.frame < frames
        products.append(_products(clip[:frames], found.only(early), mask[early], parts, camera))
    total = torch.stack(products).sum(0).cpu().double()
    gaussian = torch.eye(len(parts), dtype=torch.double)[_CORE].repeat(2)
    normal = total[:-1, :-1] + _RIDGE * torch.eye(len(gaussian))
    shares = torch.linalg.solve(normal, total[:-1, -1] + _RIDGE * gaussian)[: len(parts)].float()
    shares[-1].clamp_(0, _LARGEST_TAIL * float(shares.sum()))
    psf = round_psf(sigma_nm * _WIDTHS, camera.pixel_size_nm, shares @ _PARTS).to(clips[0].device)
    return Profile(normalised(psf), float(images(psf, torch.zeros(1, device=psf.device)).sum()))


def _products(clip: Tensor, spots: Spots, single: Tensor, parts: list[PSF], camera: Camera) -> Tensor:
    """The normal equations of weighted least squares, for the single spots' parts, the others' parts, and the data."""
    drawn = clip.new_zeros(2, len(parts), *clip.shape)
    in_focus = spots.xyz * spots.xyz.new_tensor([1, 1, 0])
    for index, part in enumerate(parts):
        pixel, light = windows_of(part, in_focus, part.radius_px)
        light = light * spots.photons[:, None, None]
        for kind, rows in enumerate((single, ~single)):
            add_windows(drawn[kind, index], spots.frame[rows], pixel[rows], light[rows])
    mean = clip.mean(0).flatten()
    weight = camera.variance(mean).rsqrt()
    series = torch.cat([drawn.flatten(0, 1), clip[None]]).flatten(2) * weight
    # The still background drops out with each pixel's mean, and the laser's flicker with the mean frame's pattern.
    if len(clip) > 1:
        series = series - series.mean(1, keepdim=True)
    patterns = torch.stack([weight, weight * mean], 1)[:, : 2 if len(clip) > 1 else 1]
    basis = torch.linalg.qr(patterns.cpu()).Q.to(clip.device)
    series = (series - series @ basis @ basis.T).flatten(1)
    return series @ series.T
