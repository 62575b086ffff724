"""The PSF of a microscope, computed from its pupil."""

import math

import torch
from torch import Tensor

from napari_oriencode.psf.spline import PSF, interpolating

_PUPIL_SAMPLES = 64
_OVERSAMPLING = 3
_Z_STEP_NM = 50.0


def astigmatic_psf(
    pixel_size_nm: float,
    *,
    na: float = 1.25,
    refractive_index: float = 1.45,
    wavelength_nm: float = 670.0,
    astigmatism_rad: float = 0.6,
    radius_nm: float = 2400.0,
    depth_nm: float = 1600.0,
) -> PSF:
    """Scalar diffraction through a cylindrical lens; `astigmatism_rad` is the wavefront's RMS."""
    u = (torch.arange(_PUPIL_SAMPLES) + 0.5) * 2 / _PUPIL_SAMPLES - 1
    radius_squared = u[:, None] ** 2 + u**2
    wavenumber = 2 * math.pi / wavelength_nm
    axial = wavenumber * (refractive_index**2 - na**2 * radius_squared.clamp(max=1)).sqrt()
    planes = math.ceil(depth_nm / _Z_STEP_NM) + 1
    z_nm = torch.arange(-planes, planes + 1) * _Z_STEP_NM
    phase = astigmatism_rad * math.sqrt(6) * (u**2 - u[:, None] ** 2) + z_nm[:, None, None] * axial
    pupils = torch.polar((radius_squared <= 1).float().expand_as(phase), phase)
    images = _pixel_images(pupils, wavenumber * na * u * pixel_size_nm, round(radius_nm / pixel_size_nm))
    return PSF(interpolating(images / images[planes].sum(), (0, 1, 2)), pixel_size_nm, float(z_nm[0]), _Z_STEP_NM)


def _pixel_images(pupils: Tensor, radians_per_px: Tensor, radius_px: int) -> Tensor:
    """Intensity of each pupil's Fourier transform, summed over the area of each pixel."""
    side = 2 * radius_px + 1
    at_px = (torch.arange(side * _OVERSAMPLING) + 0.5) / _OVERSAMPLING - side / 2
    transform = torch.exp(1j * at_px[:, None] * radians_per_px)
    intensity = (transform @ pupils @ transform.T).abs().square()
    return intensity.view(-1, side, _OVERSAMPLING, side, _OVERSAMPLING).sum((2, 4))
