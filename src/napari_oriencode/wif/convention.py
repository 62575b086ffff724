"""The constants by which another program's table differs from our PSF's conventions."""

from typing import NamedTuple

import torch
from scipy.stats import theilslopes
from torch import Tensor

from napari_oriencode.errors import InputError
from napari_oriencode.psf.blur import spot_contrast
from napari_oriencode.psf.render import Spots, add_windows, windows_of
from napari_oriencode.psf.shape import core_radius_px, focal_width_nm, is_planar
from napari_oriencode.psf.spline import PSF

_MOST_SHIFT_PX = 0.8
# A factor is believed only if the table, drawn with it, agrees this much better with the frames.
_BETTER = 1.01


class Convention(NamedTuple):
    """Programs differ in where they put a PSF's centre and focus, and in what they count as a photon."""

    shift_nm: tuple[float, float, float] = (0.0, 0.0, 0.0)
    z_scale: float = 1.0
    photon_scale: float = 1.0

    def __str__(self) -> str:
        x, y, z = self.shift_nm
        scales = {"z": self.z_scale, "photons": self.photon_scale}
        scaled = "".join(f", and its {name} times {scale:.3g}" for name, scale in scales.items() if scale != 1)
        return f"To meet the PSF, the table is scored as if moved by ({x:.0f}, {y:.0f}, {z:.0f}) nm{scaled}."

    def applied(self, spots: Spots) -> Spots:
        xyz = spots.xyz * torch.tensor([1, 1, self.z_scale]) + torch.tensor(self.shift_nm)
        return Spots(spots.frame, xyz, spots.photons * self.photon_scale)


def measure_convention(rows: Spots, fitted: Spots, samples: list[tuple[Tensor, Spots]], psf: PSF) -> Convention:
    """`fitted` are plain fits of some `rows`; `samples` are frames in photons, each with all of its rows.

    Neighbours and haze bias plain fits, so they only propose a factor and the frames decide.
    """
    pixel_nm, ones = psf.pixel_size_nm, torch.ones(3)

    def trial(scale: Tensor) -> tuple[float, float, Tensor]:
        shift = (fitted.xyz - scale * rows.xyz).median(0).values * torch.tensor([1, 1, not is_planar(psf)])
        return *_agreement(samples, psf, scale, shift), shift

    agreement, photon_scale, shift = trial(ones)
    widest, z_scale = int(rows.xyz[:, :2].std(0).argmax()), 1.0
    slope = _slope(rows.xyz[:, widest], fitted.xyz[:, widest])[0]
    if abs(slope - 1) > 0.005 and trial(torch.tensor([slope, slope, 1]))[0] > _BETTER * agreement:
        raise InputError(f"its units suit pixels of about {pixel_nm / slope:.0f} nm, not {pixel_nm:g} nm.")
    if shift[:2].abs().max() > _MOST_SHIFT_PX * pixel_nm:
        raise InputError(f"its origin is off by {-shift[0]:.0f} nm in x and {-shift[1]:.0f} nm in y.")

    slope, least, most = _slope(rows.xyz[:, 2], fitted.xyz[:, 2])
    if not is_planar(psf) and (least > 1.1 or most < 0.85):
        rescaled = trial(torch.tensor([1, 1, slope]))
        if rescaled[0] > _BETTER * agreement and slope < 0:
            raise InputError("its z has the opposite sign. Negate it, or calibrate with the opposite z step.")
        if rescaled[0] > _BETTER * agreement and not 0.2 < slope < 5:
            raise InputError("the unit of its z is not nm.")
        if rescaled[0] > 1.002 * agreement and 0.5 < slope < 2:
            z_scale, (_, photon_scale, shift) = slope, rescaled
    x, y, z = shift.tolist()
    return Convention((x, y, z), z_scale, 1.0 if 0.7 < photon_scale < 1.4 else photon_scale)


def _agreement(samples: list[tuple[Tensor, Spots]], psf: PSF, scale: Tensor, shift_nm: Tensor) -> tuple[float, float]:
    """How the table's picture correlates with the frames, haze aside, and how much brighter they are."""
    radius, sigma_px = core_radius_px(psf, 500), 0.7 * focal_width_nm(psf) / psf.pixel_size_nm
    psf, products = psf.cropped(radius + 1), torch.zeros(2, 2)
    for frames, spots in samples:
        drawn, (pixel, images) = torch.zeros_like(frames), windows_of(psf, spots.xyz * scale + shift_nm, radius)
        add_windows(drawn, spots.frame, pixel, images * spots.photons[:, None, None])
        both = spot_contrast(torch.stack([drawn, frames]), sigma_px).flatten(1)
        products += both @ both.T
    products = products.clamp(min=1e-12)
    return float(products[0, 1] / products.diagonal().sqrt().prod()), float(products[0, 1] / products[0, 0])


def _slope(x: Tensor, y: Tensor) -> tuple[float, float, float]:
    """Theil and Sen's, with its 99.9 % interval; 1 where `x` does not vary."""
    every = -(-len(x) // 500)
    if not x[::every].std() > 0:
        return 1.0, 1.0, 1.0
    slope, _, least, most = theilslopes(y[::every], x[::every], alpha=0.999)
    return float(slope), float(least), float(most)
