"""A pupil that would give a measured PSF."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from napari_oriencode.optics import Optics
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.pupil import RADIUS, pupil_images, zernike
from napari_oriencode.psf.shape import images
from napari_oriencode.psf.spline import PSF

_HIGHEST_ORDER, _FITTED_PLANES = 6, 11
_ROUNDS, _ITERATIONS_PER_ROUND = 10, 15
_WORST_MISFIT = 0.3


class Pupil:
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

    def images(self, z_nm: Tensor, radius_px: int, more_rad: Tensor | float = 0.0) -> Tensor:
        """`more_rad` is added to the wavefront."""
        aperture, steepness, blur, fading, rim = self.parameters[-5:]
        exponent = 4 * (fading * RADIUS**2 + rim * RADIUS**4).clamp(-1, 1)
        pupil = torch.exp(exponent + 1j * (self._modes @ self.parameters[:-5] + more_rad))
        cutoff = self._cutoff * torch.exp(0.5 * torch.tanh(aperture))
        sine = 0.99 * torch.sigmoid(math.log(self._sine / (1 - self._sine)) + 4 * torch.tanh(steepness))
        blur_px = 0.4 * torch.exp(1.2 * torch.tanh(2 * blur))
        return pupil_images(pupil, cutoff, sine, z_nm / self._pixel_size_nm, blur_px, radius_px)


class PupilFit(NamedTuple):
    """`misfit` is a share of the PSF; `scale` and `offset` take the pupil's images to it."""

    pupil: Pupil
    misfit: float
    scale: float
    offset: float

    @property
    def good(self) -> bool:
        return self.misfit < _WORST_MISFIT


def fit_pupil(psf: PSF, optics: Optics) -> Job[PupilFit]:
    """The PSF must be on the CPU, and have no lobes: a phase mask is no sum of a few smooth aberrations."""
    pupil, z_nm = Pupil(psf.pixel_size_nm, optics), torch.linspace(*psf.measured_nm, _FITTED_PLANES)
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
    return PupilFit(pupil, float(misfit.sqrt()), float(scale), float(offset))
