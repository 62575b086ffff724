"""What a PSF looks like, and what follows from that: its centre, its kind and how deep it can see."""

from dataclasses import replace

import torch
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.psf.crlb import crlb_nm
from napari_oriencode.psf.spline import PSF

# The molecule for which a PSF's precision is judged, on a camera with no noise of its own.
TYPICAL_PHOTONS, TYPICAL_BACKGROUND = 2500.0, 25.0
_IDEAL = Camera(pixel_size_nm=100, baseline_adu=0, electrons_per_adu=1, em_gain=1)
_NO_Z_NM, _NO_Z_FACTOR, _USABLE_FACTOR = 90.0, 2.5, 3.0
_CENTROID_RADIUS_NM = 700.0
_NEAR_FOCUS_NM = 600.0
# Astigmatism of 0.07 and of 0.17 rad RMS changes the elongation by about so much. A cylindrical lens gives 0.5 rad.
_NO_ASTIGMATISM = 0.2
_CLEAR_ASTIGMATISM = 0.45
# Closer to focus than this, even an astigmatic spot is nearly round.
_ROUND_WITHIN_NM = 100.0
# Further out, the noise of dim beads would make any spot look round.
_ELONGATION_RADIUS_NM = 1000.0
ASTIGMATIC_RANGE_NM, _PLANAR_RANGE_NM = 500.0, 200.0


def images(psf: PSF, z_nm: Tensor) -> Tensor:
    """The whole PSF at each height, with the emitter in the middle pixel."""
    side = 2 * psf.radius_px + 1
    return psf.spots(psf.centred(z_nm, psf.radius_px), (side, side))


def widths_nm(psf: PSF, z_nm: Tensor) -> Tensor:
    """(n, 2) widths along x and y, from the steepness of the spot. For a Gaussian they are its σ."""
    side = 2 * psf.radius_px - 1
    energy = psf.spots_and_slopes(psf.centred(z_nm, side // 2), (side, side)).square().sum((2, 3))
    return (energy[:, 3:] / (2 * energy[:, :2])).sqrt()


def focal_width_nm(psf: PSF) -> float:
    return float(widths_nm(psf, torch.zeros(1, device=psf.device)).mean())


def focal_peak(psf: PSF) -> float:
    """The share of an in-focus emitter's photons that its brightest pixel gets."""
    return float(images(psf, torch.zeros(1, device=psf.device)).max())


def from_middle_nm(images: Tensor, pixel_size_nm: float) -> Tensor:
    return (torch.arange(images.shape[-1], device=images.device) - images.shape[-1] // 2) * pixel_size_nm


def centroid_nm(images: Tensor, pixel_size_nm: float) -> Tensor:
    """(n, 2) x and y from the middle of square images."""
    at_nm = from_middle_nm(images, pixel_size_nm)
    return torch.stack([images.sum(1) @ at_nm, images.sum(2) @ at_nm], 1) / images.sum((1, 2))[:, None]


def spread_nm2(psf: PSF, z_nm: Tensor) -> Tensor:
    """(n, 2, 2) covariance of x and y over the spot. It is taken from the square, which has no far tails."""
    squared = images(psf, z_nm).square()
    squared = (squared - 1e-3 * squared.amax((1, 2), keepdim=True)).clamp(min=0)
    at_nm = from_middle_nm(squared, psf.pixel_size_nm)
    grid = torch.stack(torch.meshgrid(at_nm, at_nm, indexing="xy"))
    apart = grid - centroid_nm(squared, psf.pixel_size_nm)[..., None, None]
    return 2 * torch.einsum("nayx,nbyx,nyx->nab", apart, apart, squared) / squared.sum((1, 2))[:, None, None]


def extent_nm(psf: PSF, z_nm: Tensor) -> Tensor:
    """How far the light is spread, lobes and all. For a round Gaussian this is its σ."""
    return spread_nm2(psf, z_nm).diagonal(dim1=1, dim2=2).mean(1).sqrt()


def core_radius_px(psf: PSF, z_nm: float) -> int:
    """The radius of a window that holds the informative part of any spot within ±`z_nm`."""
    heights = torch.linspace(-z_nm, z_nm, 5, device=psf.device)
    longest = spread_nm2(psf, heights).diagonal(dim1=1, dim2=2).max().sqrt()
    radius_nm = float(longest + 1.5 * widths_nm(psf, heights).max())
    return min(max(round(radius_nm / psf.pixel_size_nm), 3), psf.radius_px - 1)


def is_lobed(psf: PSF) -> bool:
    """Whether the light falls in separate lobes even near focus, as a double helix's or a tetrapod's does."""
    z_nm = torch.linspace(-200, 200, 5, device=psf.device)
    return bool((extent_nm(psf, z_nm) / widths_nm(psf, z_nm).mean(1)).mean() > 1.6)


def centre_nm(psf: PSF) -> Tensor:
    """The x, y and z of the in-focus centroid, where focus is the height at which the PSF is most compact."""
    low, high = psf.measured_nm
    z_nm = torch.arange(max(low, -1000), min(high, 1000), 5.0, device=psf.device)
    extent = extent_nm(psf, z_nm)
    # The middle of the trough is steadier than its lowest point.
    weight = (1.02 * extent.min() - extent).clamp(min=0)
    focus_nm = (weight @ z_nm / weight.sum())[None]
    # A double helix may be no more compact anywhere than at one end. Its focus is then the stack's middle.
    if is_lobed(psf) and abs(focus_nm - (low + high) / 2) > (high - low) / 4:
        focus_nm = torch.full_like(focus_nm, (low + high) / 2)
    radius = min(round(max(_CENTROID_RADIUS_NM, 3 * float(extent.min())) / psf.pixel_size_nm), psf.radius_px - 1)
    spot = psf.spots(psf.centred(focus_nm, radius), (2 * radius + 1, 2 * radius + 1))
    return torch.cat([centroid_nm(spot, psf.pixel_size_nm)[0], focus_nm])


def normalised(psf: PSF) -> PSF:
    return replace(psf, coefficients=psf.coefficients / images(psf, torch.zeros(1, device=psf.device)).sum())


def typical_crlb_nm(psf: PSF, z_nm: Tensor) -> Tensor:
    return crlb_nm(psf, _IDEAL, z_nm, TYPICAL_PHOTONS, TYPICAL_BACKGROUND * (psf.pixel_size_nm / 100) ** 2)


def heights_near_focus_nm(psf: PSF, count: int) -> Tensor:
    """Evenly spaced over the measured heights at which a spot is bright."""
    low, high = psf.measured_nm
    return torch.linspace(max(low, -_NEAR_FOCUS_NM), min(high, _NEAR_FOCUS_NM), count, device=psf.device)


def _change_of_elongation(psf: PSF) -> float:
    """From below focus to above: 0 for a round spot, and 2 for a line that turns by a right angle."""
    z_nm = heights_near_focus_nm(psf, 25)
    core = psf.cropped(round(_ELONGATION_RADIUS_NM / psf.pixel_size_nm))
    xx, xy, _, yy = spread_nm2(core, z_nm).flatten(1).T
    elongation = torch.stack([xx - yy, 2 * xy], 1) / (xx + yy)[:, None]
    return float((elongation[z_nm > _ROUND_WITHIN_NM].mean(0) - elongation[z_nm < -_ROUND_WITHIN_NM].mean(0)).norm())


def is_planar(psf: PSF) -> bool:
    """Whether the PSF serves only for 2D, as one with neither astigmatism nor lobes does.

    Spherical aberration makes z more precise on one side of focus and less on the other, with a lens
    or without. So the precision decides only where the spot's shape leaves a doubt.
    """
    astigmatism = _change_of_elongation(psf)
    if astigmatism > _CLEAR_ASTIGMATISM:
        return False
    if astigmatism < _NO_ASTIGMATISM and not is_lobed(psf):
        return True
    # With too little astigmatism, a spot all but stops changing with z somewhere near focus.
    z_nm = heights_near_focus_nm(psf, 121)
    bound = typical_crlb_nm(psf, z_nm)[:, 2]
    return bool(bound[z_nm.abs() <= 250].max() > min(_NO_Z_NM, _NO_Z_FACTOR * float(bound.quantile(0.1))))


def usable_range_nm(psf: PSF) -> tuple[float, float]:
    """The measured heights around focus where the 3D precision is within three times its best."""
    low, high = psf.measured_nm
    z_nm = torch.linspace(low, high, 201, device=psf.device)
    precision = typical_crlb_nm(psf, z_nm)[:, : 2 if is_planar(psf) else 3].norm(dim=1)
    poor = z_nm[precision > _USABLE_FACTOR * precision.quantile(0.1)].tolist()
    return max([low, *(z for z in poor if z < 0)]), min([high, *(z for z in poor if z > 0)])


def default_z_range_nm(psf: PSF) -> float:
    if is_planar(psf):
        return _PLANAR_RANGE_NM
    return max(map(abs, usable_range_nm(psf))) if is_lobed(psf) else ASTIGMATIC_RANGE_NM
