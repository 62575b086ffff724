"""The PSF of a microscope, computed from its pupil by scalar diffraction."""

import math

import torch
from torch import Tensor

from napari_oriencode.psf.shape import normalised
from napari_oriencode.psf.spline import PSF, through_planes

_SAMPLES = 48
_ACROSS = (torch.arange(_SAMPLES) + 0.5) * 2 / _SAMPLES - 1
# The pupil's polar coordinates, and how much of each sample lies inside its rim.
RADIUS = torch.hypot(_ACROSS, _ACROSS[:, None])
ANGLE = torch.atan2(_ACROSS[:, None], _ACROSS)
_OPEN = ((1 - RADIUS) * _SAMPLES / 2 + 0.5).clamp(0, 1)
_OVERSAMPLING = 2
_Z_STEP_NM = 50.0


def zernike(order: int, turns: int) -> Tensor:
    """The Zernike polynomial with an RMS of 1; negative `turns` give the sine's."""
    size, half = abs(turns), (order - abs(turns)) // 2
    terms = ((-1) ** k * math.comb(order - k, k) * math.comb(order - 2 * k, half - k) for k in range(half + 1))
    radial = torch.stack([term * RADIUS.clamp(max=1) ** (order - 2 * k) for k, term in enumerate(terms)]).sum(0)
    around = torch.cos(size * ANGLE) if turns >= 0 else torch.sin(size * ANGLE)
    return math.sqrt((order + 1) * (2 if turns else 1)) * radial * around


def pupil_images(
    pupil: Tensor, cutoff_per_px: Tensor, sine: Tensor, z_px: Tensor, blur_px: Tensor, radius_px: int
) -> Tensor:
    """(heights, side, side) images of a complex `pupil`, each of which would sum to 1 were it endless.

    Lengths are in pixels. `cutoff_per_px` is NA / wavelength, and `sine` is NA / refractive index.
    `blur_px` is the σ of a Gaussian that stands for what scalar theory leaves out.
    """
    pupil = pupil * _OPEN
    axial = 2 * math.pi * cutoff_per_px / sine * (1 - (sine * RADIUS.clamp(max=1)) ** 2).sqrt()
    pixels = torch.arange(-radius_px, radius_px + 1)
    fine = (torch.arange(-(radius_px + 2) * _OVERSAMPLING, (radius_px + 2) * _OVERSAMPLING) + 0.5) / _OVERSAMPLING
    transform = torch.exp(2j * math.pi * cutoff_per_px * fine[:, None] * _ACROSS)
    field = transform @ (pupil * torch.exp(1j * z_px[:, None, None] * axial)) @ transform.T
    apart = pixels[:, None] - fine
    collect = (torch.erf((apart + 0.5) / blur_px / 2**0.5) - torch.erf((apart - 0.5) / blur_px / 2**0.5)) / 2
    scale = (2 * cutoff_per_px / _SAMPLES / _OVERSAMPLING) ** 2 / pupil.abs().square().sum()
    return scale * collect @ torch.view_as_real(field).square().sum(-1) @ collect.T


def astigmatic_psf(
    pixel_size_nm: float,
    *,
    na: float = 1.25,
    refractive_index: float = 1.45,
    wavelength_nm: float = 670.0,
    astigmatism_rad: float = 0.6,
    blur_nm: float = 30.0,
    radius_nm: float = 2400.0,
    depth_nm: float = 1600.0,
) -> PSF:
    """A microscope with a cylindrical lens; `astigmatism_rad` is the wavefront's RMS."""
    planes = math.ceil(depth_nm / _Z_STEP_NM) + 1
    z_nm = torch.arange(-planes, planes + 1) * _Z_STEP_NM
    cutoff, sine, blur = torch.tensor([na * pixel_size_nm / wavelength_nm, na / refractive_index, blur_nm])
    pupil, radius_px = torch.exp(1j * astigmatism_rad * zernike(2, 2)), round(radius_nm / pixel_size_nm)
    images = pupil_images(pupil, cutoff, sine, z_nm / pixel_size_nm, blur / pixel_size_nm, radius_px)
    return normalised(through_planes(images, pixel_size_nm, float(z_nm[0]), _Z_STEP_NM))
