"""Where each bead is, to a fraction of a pixel and of a slice, and how bright."""

from dataclasses import replace

import torch
from torch import Tensor

from napari_oriencode.calibration.average import BeadImages
from napari_oriencode.calibration.beads import SPOT_SIGMA_NM
from napari_oriencode.camera import Camera
from napari_oriencode.psf.blur import spot_contrast
from napari_oriencode.psf.crlb import covariance, jacobian
from napari_oriencode.psf.spline import PSF

# Near focus and near the middle a bead says most about its position, and its neighbours least.
_CORE_DEPTH_NM, _CORE_RADIUS_NM = 600.0, 1000.0


def first_guess(windows: Tensor, stage_nm: Tensor, pixel_size_nm: float) -> BeadImages:
    """Focus from the contrast, background from the rim in focus, position from the centroid."""
    radius = windows.shape[-1] // 2
    core = _core(radius, pixel_size_nm)
    contrast = spot_contrast(windows[..., core, core], SPOT_SIGMA_NM / pixel_size_nm).amax((2, 3))
    weight = (contrast / contrast.amax(1, keepdim=True) - 0.5).clamp(min=0)
    weight = weight / weight.sum(1, keepdim=True)
    focus_nm = weight @ stage_nm
    in_focus = torch.einsum("bs,bsyx->byx", weight, windows)

    rim = torch.cat([in_focus[:, 0], in_focus[:, -1], in_focus[:, :, 0], in_focus[:, :, -1]], 1)
    background = rim.median(1).values
    light = windows - background[:, None, None, None]
    spot = in_focus[:, core, core] - background[:, None, None]
    lateral_nm = centroid_nm((spot - 0.2 * spot.amax((1, 2), keepdim=True)).clamp(min=0), pixel_size_nm)
    photons = _brightness(light.sum((2, 3)), stage_nm - focus_nm[:, None])
    offset_nm = torch.cat([lateral_nm, -focus_nm[:, None]], 1)
    return BeadImages(light, background, photons, offset_nm, stage_nm, pixel_size_nm)


def centroid_nm(images: Tensor, pixel_size_nm: float) -> Tensor:
    """(n, 2) x and y from the middle of square images."""
    at_nm = (torch.arange(images.shape[-1], device=images.device) - images.shape[-1] // 2) * pixel_size_nm
    return torch.stack([images.sum(1) @ at_nm, images.sum(2) @ at_nm], 1) / images.sum((1, 2))[:, None]


def _brightness(total: Tensor, z_nm: Tensor) -> Tensor:
    """Each bead's photons in each slice, as an exponential decay.

    Defocus also takes light out of the window, but alike on both sides of focus. So the part of
    the trend that is even in z is fitted and left in the PSF, and the odd part is bleaching.
    """
    total, z_um = total.clamp(min=1), z_nm / 1000
    terms = torch.stack([torch.ones_like(z_um), z_um, z_um**2], 1)
    weighted = terms * (total / total.amax(1, keepdim=True) * torch.exp(-((z_um / 0.8) ** 2)))[:, None]
    ridge = 1e-5 * torch.eye(3, device=total.device)
    level, rate, _ = torch.linalg.solve(weighted @ terms.mT + ridge, weighted @ total.log()[..., None]).unbind(1)
    later = (z_um[:, -1:] - z_um[:, :1]).sign()
    return torch.exp(level + (rate * later).clamp(max=0) * later * z_um)


def _core(radius_px: int, pixel_size_nm: float) -> slice:
    core = min(round(_CORE_RADIUS_NM / pixel_size_nm), radius_px - 2)
    return slice(radius_px - core, radius_px + core + 1)


def refine(beads: BeadImages, psf: PSF, camera: Camera) -> tuple[BeadImages, Tensor]:
    """One Gauss-Newton step towards the `psf` for each bead, over all its slices near focus at once.

    Also returns each bead's difference from the `psf` beyond what noise explains, as a share of it.
    """
    core = _core(beads.light.shape[-1] // 2, beads.pixel_size_nm)
    side = core.stop - core.start
    psf = psf.cropped(side // 2 + 4)
    steps, misfits = [], []
    for bead, z_nm in enumerate(beads.z_nm):
        near = z_nm.abs() <= _CORE_DEPTH_NM
        photons = beads.photons[bead, near]
        xyz = psf.centred(beads.stage_nm[near], side // 2) + beads.offset_nm[bead]
        changes = jacobian(psf.spots_and_slopes(xyz, (side, side)), photons)
        changes[:, 3] *= photons[:, None]
        changes = changes.transpose(0, 1).flatten(1)
        model = changes[3]
        variance = camera.variance(model + beads.background[bead])
        residual = beads.light[bead, near][:, core, core].flatten() - model
        step = covariance(changes[None], variance[None])[0] @ (changes @ (residual / variance))
        excess = ((residual - step @ changes).square() - variance).sum().clamp(min=0)
        steps.append(step)
        misfits.append((excess / model.square().sum()).sqrt() / (1 + step[3]).clamp(min=0.1))
    step = torch.stack(steps)
    offset_nm = beads.offset_nm + step[:, :3].clamp(-100, 100)
    photons = beads.photons * (1 + step[:, 3:4].clamp(-0.5, 0.5))
    return replace(beads, offset_nm=offset_nm, photons=photons), torch.stack(misfits)


def sharpness(beads: BeadImages) -> Tensor:
    """How concentrated each bead's light is near focus. A clump's is less so than a single bead's."""
    core = _core(beads.light.shape[-1] // 2, beads.pixel_size_nm)
    light = beads.light[..., core, core]
    # The product of neighbouring slices, unlike a square, holds no noise.
    near = beads.z_nm[:, 1:].abs() <= _CORE_DEPTH_NM / 2
    energy, total = (light[:, 1:] * light[:, :-1]).sum((2, 3)), light.sum((2, 3))
    return (energy * near).sum(1) / (total[:, 1:] * total[:, :-1] * near).sum(1)
