"""Registered beads, averaged into one smooth spline."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from napari_oriencode.psf.spline import PSF, basis, interpolating

_KNOT_SPACING_NM = 50.0
_MARGIN_PX = 4


@dataclass(frozen=True)
class BeadImages:
    """`light` is (beads, slices, side, side), less the background; `photons` is (beads, slices), 0 where dark.

    In slice k a bead is at `offset_nm` (beads, 3) from the window's middle and from `stage_nm[k]`.
    `stack` is (beads,), the number of the stack that each is from.
    """

    light: Tensor
    background: Tensor
    photons: Tensor
    blinks: Tensor
    offset_nm: Tensor
    stack: Tensor
    stage_nm: Tensor
    pixel_size_nm: float

    @property
    def z_nm(self) -> Tensor:
        return self.stage_nm + self.offset_nm[:, 2:]

    def lit_within(self, depth_nm: float) -> Tensor:
        return (self.z_nm.abs() <= depth_nm) & (self.photons > 0)

    def only(self, chosen: Tensor) -> "BeadImages":
        per_bead = "light", "background", "photons", "blinks", "offset_nm", "stack"
        return replace(self, **{name: getattr(self, name)[chosen] for name in per_bead})


def average(beads: BeadImages, bead_diameter_nm: float = 0.0) -> PSF:
    """The spline that best explains all the beads, each at its own position and brightness."""
    z_nm, lit = beads.z_nm, beads.photons > 0
    step = max(_KNOT_SPACING_NM, float((beads.stage_nm[1] - beads.stage_nm[0]).abs()))
    low, high = float(z_nm.where(lit, 0).amin(1).quantile(0.3)), float(z_nm.where(lit, 0).amax(1).quantile(0.7))
    intervals = max(math.floor((high - low) / step + 1e-3), 1)
    step = (high - low) / intervals
    knots = low + step * torch.arange(-1, intervals + 2, device=z_nm.device)

    # Shot noise makes a bead's weight its brightness: both sides are divided by the root of that.
    root = beads.photons.sqrt()
    inside = lit & (z_nm >= low - 1) & (z_nm <= high + 1)
    design = basis((z_nm[inside][:, None] - knots) / step) * root[inside][:, None]
    recentred = shifted(beads.light, beads.offset_nm[:, None, :2], beads.pixel_size_nm, bead_diameter_nm)
    images = recentred[inside] / root[inside][:, None, None]
    planes = _smoothing_fit(design, images.flatten(1)).unflatten(1, images.shape[1:])
    return PSF(interpolating(planes, (1, 2)), beads.pixel_size_nm, low - step, step, (low, high))


def shifted(light: Tensor, from_nm: Tensor, pixel_size_nm: float, bead_diameter_nm: float = 0.0) -> Tensor:
    """`light` (beads, slices, side, side) moved to the middle, and sharpened to a point source, in Fourier space.

    `from_nm` is (beads, slices or 1, 2): the x and y, from the middle, at which it is now.
    """
    identity = torch.eye(light.shape[-1], device=light.device)
    spectrum = torch.fft.rfft(F.pad(identity, (_MARGIN_PX, _MARGIN_PX), mode="reflect"))
    padded = light.shape[-1] + 2 * _MARGIN_PX
    radians_per_nm = 2 * math.pi * torch.fft.rfftfreq(padded, pixel_size_nm, device=identity.device)
    # A uniform ball has a variance of d²/20 along each axis. Past the resolution limit is only noise.
    sharpen = torch.exp(bead_diameter_nm**2 / 40 * radians_per_nm.clamp(max=2 * math.pi / 250) ** 2)
    shift = torch.exp(1j * radians_per_nm * from_nm[..., None, None])
    along: Tensor = torch.fft.irfft(spectrum * sharpen * shift, padded)[..., _MARGIN_PX:-_MARGIN_PX]
    return along[:, :, 1].mT @ light @ along[:, :, 0]


def _smoothing_fit(design: Tensor, data: Tensor) -> Tensor:
    """Least squares with a penalty on roughness along z, as strong as cross-validation asks."""
    gram, moments = (design.T @ design).cpu().double(), (design.T @ data).cpu().double()
    total = data.square().sum(1).cpu().double().sum()
    rough = torch.diff(torch.eye(len(gram), dtype=gram.dtype), n=3, dim=0)
    penalty = rough.T @ rough * gram.diagonal().mean()
    # The residual of every strength follows from this, with no need to fit each pixel.
    products = moments @ moments.T

    def cross_validation(inverse: Tensor) -> float:
        residual = total - ((2 * inverse - inverse @ gram @ inverse) * products).sum()
        return float(residual / (len(design) - (inverse @ gram).trace()) ** 2)

    inverses = (torch.linalg.inv(gram + 10 ** (power / 2) * penalty) for power in range(-4, 7))
    planes: Tensor = min(inverses, key=cross_validation) @ moments
    return planes.to(data.device, data.dtype)
