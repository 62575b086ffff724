"""How wide a PSF is."""

import torch
from torch import Tensor

from napari_oriencode.psf.spline import PSF


def widths_nm(psf: PSF, z_nm: Tensor) -> Tensor:
    """(n, 2) widths along x and y, from the steepness of the spot. For a Gaussian they are its σ."""
    side = 2 * psf.radius_px - 1
    images = psf.spots_and_slopes(psf.centred(z_nm, side // 2), (side, side))
    energy = images.square().sum((2, 3))
    return (energy[:, 3:] / (2 * energy[:, :2])).sqrt()


def focal_width_nm(psf: PSF) -> float:
    return float(widths_nm(psf, torch.zeros(1, device=psf.device)).mean())


def core_radius_px(psf: PSF, z_nm: float) -> int:
    """The radius of a window that holds the informative part of any spot within ±`z_nm`."""
    widest = float(widths_nm(psf, torch.linspace(-z_nm, z_nm, 5, device=psf.device)).max())
    return min(max(round(2.5 * widest / psf.pixel_size_nm), 3), psf.radius_px - 1)
