"""The ways in which depth and field position make a sample's PSF differ from the beads'."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from napari_oriencode.optics import Optics
from napari_oriencode.progress import Job
from napari_oriencode.psf.pupil import zernike
from napari_oriencode.psf.pupil_fit import fit_pupil
from napari_oriencode.psf.shape import is_lobed, is_planar
from napari_oriencode.psf.spline import PSF, interpolating

# Zernike order and turns, and the usual size in radians RMS. Astigmatism along the lens's axes is not among them:
# no movie can tell it from a change of the z scale.
_WAVEFRONTS = {"spherical aberration": (4, 0, 0.12), "coma along x": (3, 1, 0.08), "coma along y": (3, -1, 0.08)}
_USUAL_BLUR_NM = 35.0
_FITTED_RADIUS_NM = 1000.0


@dataclass(frozen=True, eq=False)
class Aberrations:
    """A PSF, and for each mode what an aberration of the usual size adds to its coefficients."""

    psf: PSF
    modes: Tensor

    def changed(self, amounts: Tensor) -> PSF:
        return replace(self.psf, coefficients=self.psf.coefficients + torch.tensordot(amounts, self.modes, 1))

    def describe(self, amounts: Tensor) -> str:
        blur, *wavefronts = amounts.tolist()
        parts = [f"{_USUAL_BLUR_NM * abs(blur) ** 0.5:.0f} nm {'more' if blur > 0 else 'less'} blur"] * bool(blur)
        for (name, (_, _, size_rad)), amount in zip(_WAVEFRONTS.items(), wavefronts, strict=False):
            parts += [f"{amount * size_rad:.2f} rad of {name}"] * bool(amount)
        return ", ".join(parts)

    @classmethod
    def blur_only(cls, psf: PSF) -> "Aberrations":
        """Scattering widens any PSF, by diffusion."""
        wider = F.pad(psf.coefficients, (1, 1, 1, 1), mode="replicate")
        curvature = wider.diff(2, 1)[:, :, 1:-1] + wider.diff(2, 2)[:, 1:-1]
        return cls(psf, 0.5 * (_USUAL_BLUR_NM / psf.pixel_size_nm) ** 2 * curvature[None])


def aberrations_of(psf: PSF, optics: Optics) -> Job[Aberrations]:
    """Blur and, where a pupil can be fitted to a 3D PSF, spherical aberration and coma."""
    blurred = Aberrations.blur_only(psf)
    if is_lobed(psf) or is_planar(psf):
        return blurred
    fit = yield from fit_pupil(psf.to("cpu").cropped(round(_FITTED_RADIUS_NM / psf.pixel_size_nm)), optics)
    if not fit.good:
        return blurred
    modes = []
    for order, turns, size_rad in _WAVEFRONTS.values():
        with torch.no_grad():
            more, less = (
                fit.pupil.images(psf.knots_nm.cpu(), psf.radius_px, sign * size_rad * zernike(order, turns))
                for sign in (0.5, -0.5)
            )
        modes.append(interpolating(fit.scale * (more - less), (0, 1, 2)))
    return Aberrations(psf, torch.cat([blurred.modes, torch.stack(modes).to(psf.device)]))
