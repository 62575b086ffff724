"""Where each bead is, to a fraction of a pixel and of a slice, and how bright."""

from dataclasses import replace

import torch
from torch import Tensor

from napari_oriencode.calibration.average import BeadImages
from napari_oriencode.calibration.beads import Size
from napari_oriencode.camera import Camera
from napari_oriencode.psf.blur import spot_contrast
from napari_oriencode.psf.crlb import covariance, jacobian
from napari_oriencode.psf.shape import centroid_nm
from napari_oriencode.psf.spline import PSF

# Near focus and near the middle a bead says most about its position, and its neighbours least.
_CORE_DEPTH_NM, _CORE_RADIUS_NM = 600.0, 1200.0
# A slice with less than this share of a bead's usual light is dark, and is not used.
_DARK = 0.4


def first_guess(windows: Tensor, stack: Tensor, stage_nm: Tensor, size: Size, camera: Camera) -> BeadImages:
    """Focus from the contrast, background from the rim in focus, position from the centroid.

    Slices that a shorter stack lacks are NaN in `windows`.
    """
    core, pixel_size_nm = _core(windows.shape[-1] // 2, camera.pixel_size_nm), camera.pixel_size_nm
    taken, windows = windows[:, :, 0, 0].isfinite(), windows.nan_to_num()
    contrast = spot_contrast(windows, size.sigma_nm / pixel_size_nm)[..., core, core].amax((2, 3))
    weight = (contrast / contrast.amax(1, keepdim=True) - 0.5).clamp(min=0)
    weight = weight / weight.sum(1, keepdim=True)
    focus_nm = weight @ stage_nm
    in_focus = torch.einsum("bs,bsyx->byx", weight, windows)

    rim = torch.cat([in_focus[:, 0], in_focus[:, -1], in_focus[:, :, 0], in_focus[:, :, -1]], 1)
    # The mean is unbiased where noise is skewed, once a neighbour's light is cut off it.
    low, middle = rim.quantile(rim.new_tensor([0.16, 0.5]), 1, keepdim=True)
    background = rim.minimum(middle + 4 * (middle - low)).mean(1)
    light = (windows - background[:, None, None, None]) * taken[..., None, None]
    spot = in_focus[:, core, core] - background[:, None, None]
    lateral_nm = centroid_nm((spot - 0.2 * spot.amax((1, 2), keepdim=True)).clamp(min=0), pixel_size_nm)
    noise = camera.variance(windows).sum((2, 3)).sqrt()
    photons, blinks = _brightness(light.sum((2, 3)), noise, weight, stage_nm - focus_nm[:, None], taken)
    offset_nm = torch.cat([lateral_nm, -focus_nm[:, None]], 1)
    return BeadImages(light, background, photons, blinks, offset_nm, stack, stage_nm, pixel_size_nm)


def _brightness(total: Tensor, noise: Tensor, in_focus: Tensor, z_nm: Tensor, taken: Tensor) -> tuple[Tensor, Tensor]:
    """Each bead's photons in each slice, and whether it blinks. If it does not, they decay exponentially.

    Defocus also takes light out of the window, but alike on both sides of focus. So the part of
    the trend that is even in z is fitted and left in the PSF, and the odd part is bleaching.
    """
    usual, z_um = (in_focus * total).sum(1, keepdim=True).clamp(min=1), z_nm / 1000
    near = torch.exp(-((z_um / 0.8) ** 2)) * taken
    terms = torch.stack([torch.ones_like(z_um), z_um, z_um**2], 1)
    weighted, ridge = terms * near[:, None], 1e-5 * torch.eye(3, device=total.device)
    logarithm = total.maximum(0.2 * usual).log()[..., None]
    trend = torch.linalg.solve(weighted @ terms.mT + ridge, weighted @ logarithm)
    stray = ((total - (trend.mT @ terms)[:, 0].exp()).square() - noise.square()) * near
    blinks = stray.sum(1) / near.sum(1) > (0.15 * usual[:, 0]) ** 2 + 0.5 * noise.square().mean(1)

    level, rate, _ = trend.unbind(1)
    later = (z_um[:, -1:] - z_um[:, :1]).sign()
    decay = torch.exp(level + (rate * later).clamp(max=0) * later * z_um)
    return torch.where(blinks[:, None], total * (total > _DARK * usual), decay) * taken, blinks


def _core(radius_px: int, pixel_size_nm: float) -> slice:
    core = min(round(_CORE_RADIUS_NM / pixel_size_nm), radius_px - 2)
    return slice(radius_px - core, radius_px + core + 1)


def refine(beads: BeadImages, psf: PSF, camera: Camera) -> tuple[BeadImages, Tensor]:
    """One Gauss-Newton step towards the `psf` for each bead, over all its slices near focus at once.

    Also returns each bead's difference from the `psf` beyond what noise explains, as a share of it.
    """
    core = _core(beads.light.shape[-1] // 2, beads.pixel_size_nm)
    side = core.stop - core.start
    psf, brightness = psf.cropped(side // 2 + 4), beads.photons.clone()
    steps, misfits = [], []
    for bead, near in enumerate(beads.lit_within(_CORE_DEPTH_NM)):
        light = beads.light[bead, near][:, core, core]
        xyz = psf.centred(beads.stage_nm[near], side // 2) + beads.offset_nm[bead]
        slopes = psf.spots_and_slopes(xyz, (side, side))
        if beads.blinks[bead]:
            seen = (slopes[:, 3] * light).sum((1, 2)) / slopes[:, 3].square().sum((1, 2))
            brightness[bead, near] = seen.maximum(brightness[bead, near] / 2)
        photons = brightness[bead, near]
        changes = jacobian(slopes, photons)
        changes[:, 3] *= photons[:, None]
        changes = changes.transpose(0, 1).flatten(1)
        model = changes[3]
        variance, residual = camera.variance(model + beads.background[bead]), light.flatten() - model
        step = covariance(changes[None], variance[None])[0] @ (changes @ (residual / variance))
        excess = ((residual - step @ changes).square() - variance).sum().clamp(min=0)
        steps.append(step)
        misfits.append((excess / model.square().sum()).sqrt() / (1 + step[3]).clamp(min=0.1))
    step = torch.stack(steps)
    offset_nm = beads.offset_nm + step[:, :3].clamp(-100, 100)
    photons = brightness * (1 + step[:, 3:4].clamp(-0.5, 0.5))
    return replace(beads, offset_nm=offset_nm, photons=photons), torch.stack(misfits)


def sharpness(beads: BeadImages) -> Tensor:
    """How concentrated each bead's light is near focus. A clump's is less so than a single bead's."""
    core = _core(beads.light.shape[-1] // 2, beads.pixel_size_nm)
    light, near = beads.light[..., core, core], beads.lit_within(_CORE_DEPTH_NM / 2)
    # The product of neighbouring slices, unlike a square, holds no noise.
    energy, total = (light[:, 1:] * light[:, :-1]).sum((2, 3)), light.sum((2, 3))
    both = near[:, 1:] & near[:, :-1]
    return (energy * both).sum(1) / (total[:, 1:] * total[:, :-1] * both).sum(1)
