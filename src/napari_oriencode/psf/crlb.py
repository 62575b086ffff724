"""The Cramér-Rao lower bound: the best precision that a spot's photons allow."""

import torch
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.psf.spline import PSF


def jacobian(slopes: Tensor, photons: Tensor) -> Tensor:
    """(n, 5, pixels): how each pixel changes with x, y, z, photons and a flat background."""
    slopes = slopes.flatten(2)
    spot = slopes[:, 3:]
    return torch.cat([slopes[:, :3] * photons[:, None, None], spot, torch.ones_like(spot)], 1)


def covariance(jacobian: Tensor, variance: Tensor) -> Tensor:
    """Inverse of the Fisher information, for pixels of the given `variance` (n, pixels)."""
    information = (jacobian / variance[:, None]) @ jacobian.mT
    # The parameters' units span many decades, too many for float32 unless they are levelled.
    scale = information.diagonal(dim1=1, dim2=2).clamp(min=1e-20).rsqrt()
    level = scale[:, :, None] * scale[:, None]
    ridge = 1e-5 * torch.eye(jacobian.shape[1], device=jacobian.device)
    inverse: Tensor = torch.linalg.inv_ex(information * level + ridge).inverse
    return inverse * level


def bound_nm(slopes: Tensor, photons: Tensor, variance: Tensor) -> Tensor:
    """(n, 3) least standard deviations of x, y and z, when photons and background are unknown too."""
    return covariance(jacobian(slopes, photons), variance.flatten(1)).diagonal(dim1=1, dim2=2)[:, :3].sqrt()


def crlb_nm(psf: PSF, camera: Camera, z_nm: Tensor, photons: float, background: float) -> Tensor:
    """`bound_nm` for lone emitters at heights `z_nm`, on a flat background (photons per pixel)."""
    side = 2 * psf.radius_px - 1
    slopes = psf.spots_and_slopes(psf.centred(z_nm, side // 2), (side, side))
    variance = camera.variance(photons * slopes[:, 3] + background)
    return bound_nm(slopes, torch.full_like(z_nm, photons), variance)
