"""A PSF deeper and wider than the beads show it, from a pupil fitted to them."""

import math
from dataclasses import replace

import torch
from torch.nn import functional as F

from napari_oriencode.optics import Optics
from napari_oriencode.progress import Job
from napari_oriencode.psf.pupil_fit import fit_pupil
from napari_oriencode.psf.shape import default_z_range_nm, from_middle_nm, images, is_lobed, normalised
from napari_oriencode.psf.spline import PSF, through_planes

_HAZE_DEPTH_NM, _HAZE_RADIUS_NM = 1000.0, 2000.0
# A stack that falls short by less than this is left as it is.
_NEAR_ENOUGH_NM = 150.0
_BLEND_NM, _BLEND_PX = 150.0, 2.0


def extended(psf: PSF, optics: Optics) -> Job[tuple[PSF, float | None]]:
    """The PSF out to where haze comes from, and the pupil's misfit if one was fitted. It must be on the CPU."""
    (low, high), reach_nm = psf.measured_nm, default_z_range_nm(psf) + _HAZE_DEPTH_NM
    radius_px = round(_HAZE_RADIUS_NM / psf.pixel_size_nm)
    deep_enough = min(-low, high) > reach_nm - _NEAR_ENOUGH_NM
    tight = psf.radius_px < 0.75 * radius_px
    if is_lobed(psf) or (deep_enough and not tight):
        return psf, None
    fit = yield from fit_pupil(psf, optics)
    if not fit.good:
        return psf, fit.misfit

    step, radius_px = psf.z_step_nm, max(radius_px, psf.radius_px)
    below, above = (max(math.ceil((reach_nm - end) / step), 0) + 1 for end in (-low, high))
    z_nm = low + step * torch.arange(-below, round((high - low) / step) + above + 1)
    with torch.no_grad():
        computed = fit.scale * fit.pupil.images(z_nm, radius_px)
    # In a tight crop the tails were taken for background; the offset gives them back.
    measured = F.pad(images(psf, z_nm) - fit.offset * tight, (radius_px - psf.radius_px,) * 4)
    inside = (psf.radius_px - from_middle_nm(measured, 1).abs()) / _BLEND_PX
    across, along = inside.clamp(0, 1), (torch.minimum(z_nm - low, high - z_nm) / _BLEND_NM + 0.5).clamp(0, 1)
    planes = computed.lerp(measured, along[:, None, None] * across[:, None] * across)
    whole = through_planes(planes, psf.pixel_size_nm, float(z_nm[0]), step)
    return normalised(replace(whole, measured_nm=psf.measured_nm)), fit.misfit
