"""A PSF deeper and wider than the beads show it, from a pupil fitted to them."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from napari_oriencode.optics import Optics
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.pupil import RADIUS, pupil_images, zernike
from napari_oriencode.psf.shape import default_z_range_nm, from_middle_nm, images, is_lobed, normalised
from napari_oriencode.psf.spline import PSF, through_planes

_HAZE_DEPTH_NM, _HAZE_RADIUS_NM = 1000.0, 2000.0
# A stack that falls short by less than this is left as it is.
_NEAR_ENOUGH_NM = 150.0
_HIGHEST_ORDER, _FITTED_PLANES = 6, 11
_ROUNDS, _ITERATIONS_PER_ROUND = 10, 15
_WORST_MISFIT = 0.3
_BLEND_NM, _BLEND_PX = 150.0, 2.0


class _Pupil:
    """Aberrations, and effective values of what the user may not know: the aperture, its apodisation, a blur."""

    def __init__(self, pixel_size_nm: float, optics: Optics) -> None:
        self._pixel_size_nm = pixel_size_nm
        orders = range(1, _HIGHEST_ORDER + 1)
        self._modes = torch.stack([zernike(n, m) for n in orders for m in range(-n, n + 1, 2)], -1)
        # Supercritical rays aside, a data sheet's NA is never quite reached; the fit starts from it.
        na = optics.na or 1.3
        self._cutoff = na * pixel_size_nm / (optics.wavelength_nm or 650.0)
        self._sine = min(na / (optics.immersion_index or 1.518), 0.9)
        self.parameters = torch.zeros(self._modes.shape[-1] + 5, requires_grad=True)

    def images(self, z_nm: Tensor, radius_px: int) -> Tensor:
        aperture, steepness, blur, fading, rim = self.parameters[-5:]
        exponent = 4 * (fading * RADIUS**2 + rim * RADIUS**4).clamp(-1, 1)
        pupil = torch.exp(exponent + 1j * (self._modes @ self.parameters[:-5]))
        cutoff = self._cutoff * torch.exp(0.5 * torch.tanh(aperture))
        sine = 0.99 * torch.sigmoid(math.log(self._sine / (1 - self._sine)) + 4 * torch.tanh(steepness))
        blur_px = 0.4 * torch.exp(1.2 * torch.tanh(2 * blur))
        return pupil_images(pupil, cutoff, sine, z_nm / self._pixel_size_nm, blur_px, radius_px)


def extended(psf: PSF, optics: Optics) -> Job[tuple[PSF, float | None]]:
    """The PSF out to where haze comes from, and the pupil's misfit if one was fitted. It must be on the CPU."""
    (low, high), reach_nm = psf.measured_nm, default_z_range_nm(psf) + _HAZE_DEPTH_NM
    radius_px = round(_HAZE_RADIUS_NM / psf.pixel_size_nm)
    deep_enough = min(-low, high) > reach_nm - _NEAR_ENOUGH_NM
    tight = psf.radius_px < 0.75 * radius_px
    # A phase mask's pupil is no sum of a few smooth aberrations.
    if is_lobed(psf) or (deep_enough and not tight):
        return psf, None
    pupil = _Pupil(psf.pixel_size_nm, optics)
    misfit, scale, offset = yield from _fit(pupil, psf)
    if not misfit < _WORST_MISFIT:
        return psf, misfit

    step, radius_px = psf.z_step_nm, max(radius_px, psf.radius_px)
    below, above = (max(math.ceil((reach_nm - end) / step), 0) + 1 for end in (-low, high))
    z_nm = low + step * torch.arange(-below, round((high - low) / step) + above + 1)
    with torch.no_grad():
        computed = scale * pupil.images(z_nm, radius_px)
    # In a tight crop the tails were taken for background; `offset` gives them back.
    measured = F.pad(images(psf, z_nm) - offset * tight, (radius_px - psf.radius_px,) * 4)
    inside = (psf.radius_px - from_middle_nm(measured, 1).abs()) / _BLEND_PX
    across, along = inside.clamp(0, 1), (torch.minimum(z_nm - low, high - z_nm) / _BLEND_NM + 0.5).clamp(0, 1)
    planes = computed.lerp(measured, along[:, None, None] * across[:, None] * across)
    whole = through_planes(planes, psf.pixel_size_nm, float(z_nm[0]), step)
    return normalised(replace(whole, measured_nm=psf.measured_nm)), misfit


def _fit(pupil: _Pupil, psf: PSF) -> Job[tuple[float, float, float]]:
    """The misfit as a share of the PSF, and the scale and offset that take the pupil's images to it."""
    z_nm = torch.linspace(*psf.measured_nm, _FITTED_PLANES)
    measured = images(psf, z_nm)
    # Every plane counts alike, however spread its light.
    weight = measured.square().sum((1, 2), keepdim=True).reciprocal().expand_as(measured)
    weight = weight / weight.sum()

    def compare() -> tuple[Tensor, Tensor, Tensor]:
        computed = pupil.images(z_nm, psf.radius_px)
        ours, theirs = (values - (weight * values).sum() for values in (computed, measured))
        scale = (weight * ours * theirs).sum() / (weight * ours**2).sum()
        misfit = (weight * (scale * ours - theirs) ** 2).sum() / (weight * theirs**2).sum()
        return misfit, scale, (weight * (measured - scale * computed)).sum()

    def closure() -> Tensor:
        optimizer.zero_grad()
        # The faint pull towards no aberration settles what the planes leave open.
        loss = compare()[0] + 1e-4 * pupil.parameters.square().sum()
        loss.backward()
        return loss

    optimizer = torch.optim.LBFGS([pupil.parameters], max_iter=_ITERATIONS_PER_ROUND, line_search_fn="strong_wolfe")
    for done in range(_ROUNDS):
        yield Progress("Fitting a pupil", done / _ROUNDS)
        optimizer.step(closure)
    with torch.no_grad():
        misfit, scale, offset = compare()
    return float(misfit.sqrt()), float(scale), float(offset)
