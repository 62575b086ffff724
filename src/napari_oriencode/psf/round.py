"""Round PSFs for 2D, made of Gaussians that widen alike above and below focus."""

import torch
from torch import Tensor

from napari_oriencode.psf.spline import PSF, through_planes

# A focused beam is √2 times as wide about three of its σ from focus.
_DEPTH_PER_SIGMA = 3.0
_Z_STEP_NM = 50.0
_DEPTH_NM = 1300.0
_RADIUS_NM = 1800.0


def gaussians(sigma_nm: Tensor, pixel_size_nm: float) -> Tensor:
    """(n, side, side): the share of each Gaussian that falls on each pixel."""
    radius = max(round(_RADIUS_NM / pixel_size_nm), 6)
    edges_nm = (torch.arange(-radius, radius + 2) - 0.5) * pixel_size_nm
    across = torch.special.ndtr(edges_nm / sigma_nm[:, None]).diff()
    # Smaller values would be denormal once multiplied, which makes a CPU crawl.
    across = across * (across > 1e-7)
    return across[:, :, None] * across[:, None]


def round_psf(sigma_nm: float | Tensor, pixel_size_nm: float, shares: Tensor | None = None) -> PSF:
    """A Gaussian of `sigma_nm` in focus, or the sum of several with those `shares` of the light."""
    z_nm = torch.arange(-_DEPTH_NM, _DEPTH_NM + 1, _Z_STEP_NM)
    widths_nm = (torch.as_tensor(sigma_nm).view(-1, 1) ** 2 + (z_nm / _DEPTH_PER_SIGMA) ** 2).sqrt()
    parts = gaussians(widths_nm.flatten(), pixel_size_nm).unflatten(0, widths_nm.shape)
    planes = parts[0] if shares is None else torch.tensordot(shares, parts, 1).clamp(min=0)
    return through_planes(planes, pixel_size_nm, -_DEPTH_NM, _Z_STEP_NM)
