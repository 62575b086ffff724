"""The classical fit: one emitter and a flat background in each window."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from napari_oriencode.camera import Camera
from napari_oriencode.psf.crlb import covariance, jacobian
from napari_oriencode.psf.spline import PSF

_ITERATIONS = 8
_LONGEST_Z_STEP_NM = 100.0


class Fit(NamedTuple):
    """`xyz` and its standard deviations `sigma` are (n, 3) in nm, from the window's outer corner.

    `misfit` is χ² per pixel: 1 where only noise is left. `residual` is (n, pixels), the data less the model in photons.
    """

    xyz: Tensor
    photons: Tensor
    background: Tensor
    misfit: Tensor
    sigma: Tensor
    residual: Tensor

    def only(self, rows: Tensor) -> "Fit":
        return Fit(*(field[rows] for field in self))


def fit_spots(psf: PSF, camera: Camera, windows: Tensor, sloped: bool = False, variance: Tensor | None = None) -> Fit:
    """Maximum likelihood by Fisher scoring, for square `windows` of photons with a spot near the middle.

    A `sloped` background may also tilt, which keeps out-of-focus light from pulling at the position.
    Windows from which other light has been taken off come with the `variance` that it left.
    """
    side = windows.shape[-1]
    psf, data = psf.cropped(side // 2 + 4), windows.flatten(1)
    xyz, photons, background = _first_guess(psf, data, side)
    longest = xyz.new_tensor([psf.pixel_size_nm / 2, psf.pixel_size_nm / 2, _LONGEST_Z_STEP_NM])
    ramps = background_shapes(side, psf.device)[: 2 if sloped else 0]
    tilts = data.new_zeros(len(data), len(ramps))
    for _ in range(_ITERATIONS):
        slopes = psf.spots_and_slopes(xyz, (side, side))
        model = photons[:, None] * slopes[:, 3].flatten(1) + background[:, None] + tilts @ ramps
        changes = torch.cat([jacobian(slopes, photons), ramps.expand(len(data), -1, -1)], 1)
        noise = camera.variance(model) if variance is None else variance.flatten(1)
        spread = covariance(changes, noise)
        step = (spread @ (changes @ ((data - model) / noise)[..., None]))[..., 0]
        step = step / (step[:, :3] / longest).abs().amax(1, keepdim=True).clamp(min=1)
        xyz = xyz + step[:, :3]
        xyz[:, 2].clamp_(*psf.z_range_nm)
        photons, background = (photons + step[:, 3]).maximum(photons / 2), background + step[:, 4]
        tilts = tilts + step[:, 5:]
    sigma = spread.diagonal(dim1=1, dim2=2)[:, :3].sqrt()
    return Fit(xyz, photons, background, ((data - model) ** 2 / noise).mean(1), sigma, data - model)


def background_shapes(side: int, device: torch.device) -> Tensor:
    """(5, side²): x, y, x², xy and y² over a window, in which x and y run from -1 to 1."""
    at = torch.linspace(-1, 1, side, device=device)
    x = at.repeat(side)
    y = at.repeat_interleave(side)
    return torch.stack([x, y, x * x, x * y, y * y])


def shape_ladder(psf: PSF, z_nm: Tensor, radius_px: int) -> Tensor:
    """(heights, pixels): centred spots less their mean, of unit length. They are blind to a flat background."""
    spots = psf.spots(psf.centred(z_nm, radius_px), (2 * radius_px + 1, 2 * radius_px + 1)).flatten(1)
    return F.normalize(spots - spots.mean(1, keepdim=True))


def _first_guess(psf: PSF, data: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best of a ladder of heights, since the likelihood can have several maxima in z."""
    low, high = psf.z_range_nm
    z_nm = torch.linspace(low, high, round((high - low) / _LONGEST_Z_STEP_NM) + 2, device=psf.device)
    shapes, ladder = shape_ladder(psf, z_nm, side // 2), psf.centred(z_nm, side // 2)
    spots = psf.spots(ladder, (side, side)).flatten(1)
    overlap, best = (data @ shapes.T).max(1)
    photons = (overlap / (spots * shapes).sum(1).clamp(min=1e-12)[best]).clamp(min=1)
    return ladder[best], photons, data.mean(1) - photons * spots.mean(1)[best]
