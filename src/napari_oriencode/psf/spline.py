"""The PSF as a tricubic B-spline, with one knot per pixel laterally."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F


def basis(t: Tensor) -> Tensor:
    """The cubic B-spline, `t` knots from its centre."""
    t = t.abs()
    return ((2 - t).clamp(min=0) ** 3 - 4 * (1 - t).clamp(min=0) ** 3) / 6


def _basis_slope(t: Tensor) -> Tensor:
    size = t.abs()
    return t.sign() * (2 * (1 - size).clamp(min=0) ** 2 - (2 - size).clamp(min=0) ** 2 / 2)


def interpolating(samples: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Coefficients of the spline that passes through `samples` along `axes`."""
    values = samples.cpu().numpy()
    for axis in axes:
        values = ndimage.spline_filter1d(values, axis=axis, mode="mirror")
    return torch.as_tensor(values, dtype=samples.dtype, device=samples.device)


def through_planes(samples: Tensor, pixel_size_nm: float, z_first_nm: float, z_step_nm: float) -> PSF:
    """The PSF whose images at its knots are `samples`."""
    z_range_nm = z_first_nm + z_step_nm, z_first_nm + (len(samples) - 2) * z_step_nm
    return PSF(interpolating(samples, (0, 1, 2)), pixel_size_nm, z_first_nm, z_step_nm, z_range_nm)


@dataclass(frozen=True, eq=False)
class PSF:
    """The share of an emitter's photons that each pixel receives.

    `coefficients` is (z, rows, columns), square with an odd side; plane k is the knot at
    `z_first_nm + k * z_step_nm`. Positions `xyz` are (n, 3) in nm, from the outer corner of the
    first pixel of the image asked for. Beyond `z_range_nm` the PSF stays as it is at that end.
    `measured_nm` is the part of that range that beads have shown; the rest is computed.
    """

    coefficients: Tensor
    pixel_size_nm: float
    z_first_nm: float
    z_step_nm: float
    measured_nm: tuple[float, float]

    @property
    def device(self) -> torch.device:
        return self.coefficients.device

    @property
    def radius_px(self) -> int:
        return self.coefficients.shape[-1] // 2

    @property
    def z_range_nm(self) -> tuple[float, float]:
        planes = len(self.coefficients)
        return self.z_first_nm + self.z_step_nm, self.z_first_nm + (planes - 2) * self.z_step_nm

    @property
    def knots_nm(self) -> Tensor:
        return self.z_first_nm + self.z_step_nm * torch.arange(len(self.coefficients), device=self.device)

    def to(self, device: torch.device | str) -> PSF:
        return replace(self, coefficients=self.coefficients.to(device))

    def cropped(self, radius_px: int) -> PSF:
        """The same PSF without its far tails, which makes small images cheaper."""
        cut = max(self.radius_px - radius_px, 0)
        keep = slice(cut, self.coefficients.shape[-1] - cut)
        return replace(self, coefficients=self.coefficients[:, keep, keep].contiguous())

    def centred(self, z_nm: Tensor, radius_px: int) -> Tensor:
        """Positions at the given heights, in the middle of an image of that radius."""
        middle = torch.full_like(z_nm, (radius_px + 0.5) * self.pixel_size_nm)
        return torch.stack([middle, middle, z_nm], -1)

    def spots(self, xyz: Tensor, shape: tuple[int, int]) -> Tensor:
        """Images of emitters of one photon, (n, rows, columns)."""
        x, y, z = xyz.unbind(-1)
        return self._placement(y, shape[0]) @ self._planes(z) @ self._placement(x, shape[1]).mT

    def spots_and_slopes(self, xyz: Tensor, shape: tuple[int, int]) -> Tensor:
        """(n, 4, rows, columns): the derivatives by the emitter's x, y and z, per nm, then the image."""
        x, y, z = xyz.unbind(-1)
        rows, columns, planes = self._placement(y, shape[0]), self._placement(x, shape[1]).mT, self._planes(z)
        placed = rows @ planes
        by_x = placed @ self._placement(x, shape[1], slope=True).mT
        by_y = self._placement(y, shape[0], slope=True) @ planes @ columns
        by_z = rows @ self._planes(z, slope=True) @ columns
        return torch.stack([by_x, by_y, by_z, placed @ columns], 1)

    def _planes(self, z_nm: Tensor, slope: bool = False) -> Tensor:
        """The lateral coefficients at each height."""
        knot = (z_nm.clamp(*self.z_range_nm) - self.z_first_nm) / self.z_step_nm
        first = knot.long().clamp(1, len(self.coefficients) - 3)
        nearest = first[:, None] + torch.arange(-1, 3, device=self.device)
        t = knot[:, None] - nearest
        weights = _basis_slope(t) / self.z_step_nm if slope else basis(t)
        planes = F.embedding_bag(nearest, self.coefficients.flatten(1), per_sample_weights=weights, mode="sum")
        return planes.unflatten(1, self.coefficients.shape[1:])

    def _placement(self, at_nm: Tensor, pixels: int, slope: bool = False) -> Tensor:
        """(n, pixels, knots): the matrices that take coefficients to pixels along one axis."""
        radius = self.radius_px
        t = torch.arange(-radius, pixels + radius, device=self.device) + 0.5 - at_nm[:, None] / self.pixel_size_nm
        weights = -_basis_slope(t) / self.pixel_size_nm if slope else basis(t)
        return weights.unfold(1, 2 * radius + 1, 1).flip(-1)
