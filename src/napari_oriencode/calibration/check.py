"""A PSF must give its own beads back the heights at which the stage put them."""

import math

import torch
from torch import Tensor

from napari_oriencode.calibration.average import BeadImages
from napari_oriencode.calibration.result import Recovery
from napari_oriencode.camera import Camera
from napari_oriencode.errors import InputError
from napari_oriencode.psf.fit import fit_spots
from napari_oriencode.psf.shape import (
    ASTIGMATIC_RANGE_NM,
    core_radius_px,
    default_z_range_nm,
    heights_near_focus_nm,
    images,
    is_planar,
    typical_crlb_nm,
    usable_range_nm,
)
from napari_oriencode.psf.spline import PSF

# Over a whole plane of the PSF, this thick. Below this, noise may pass for astigmatism or hide it.
_LEAST_SIGNAL_TO_NOISE = 2.5
_PLANE_NM = 100.0
_RECOVERED_SLICES = 600
# Dim slices are summed, over no more than this depth, so that the check judges the PSF and not their noise.
_ENOUGH_PHOTONS = 3000.0
_DEEPEST_SUM_NM = 100.0
# Good stacks come to 35 nm at most, even where the PSF varies over the field.
_WORST_ERROR_NM = 80.0
# The two ends of a double helix look alike, so a few slices may be far off.
_FAR_OFF_NM = 250.0
_MOST_FAR_OFF = 0.15
# Near focus, strong aberrations make z three times less precise in one place than in another.
_STALLED = 7.0
_HEIGHTS = 61
# The beads of a good 2D stack differ from their average by a fraction of this share of it.
_WORST_MISFIT = 0.25
# A stack runs the other way if, reversed, it differs from the first by less than this share of what it does now.
_BETTER_REVERSED = 0.5
_COMPARED_HEIGHTS = 9
_REMEDY = (
    "It needs bright, single beads, all through the same optics, and even steps in one direction with no focus lock."
)


def check_brightness(beads: BeadImages, psf: PSF, camera: Camera) -> None:
    """A PSF that holds its beads' noise gives them their z back by that noise, so `recover` cannot judge it."""
    z_nm = heights_near_focus_nm(psf, _COMPARED_HEIGHTS)
    near = beads.lit_within(float(z_nm.abs().max()))
    photons = beads.photons * near
    background = beads.background[:, None] * near
    variance = (camera.variance(background) * beads.light.shape[-1] ** 2 + camera.variance(photons))[near].sum()
    signal = photons.sum() * images(psf, z_nm).square().sum((1, 2)).mean().sqrt()
    signal_to_noise = signal * (_PLANE_NM / (z_nm[-1] - z_nm[0]) / variance).sqrt()
    if not signal_to_noise >= _LEAST_SIGNAL_TO_NOISE:
        raise InputError(
            "The beads are too dim for their shape to be told from noise. "
            "Take the stack with more light, more beads or finer steps."
        )


def recover(beads: BeadImages, psf: PSF, camera: Camera) -> Recovery:
    """Fit the slices of the beads, as if they were molecules, wherever z may be reported."""
    low, high = usable_range_nm(psf)
    low = max(min(low, -ASTIGMATIC_RANGE_NM), psf.measured_nm[0])
    high = min(max(high, ASTIGMATIC_RANGE_NM), psf.measured_nm[1])
    lit = beads.photons > 0
    chosen = ((beads.z_nm >= low) & (beads.z_nm <= high) & lit).nonzero()
    bead, middle = chosen[:: math.ceil(len(chosen) / _RECOVERED_SLICES)].T[..., None]

    step_nm = float((beads.stage_nm[1] - beads.stage_nm[0]).abs())
    wanted = math.ceil(_ENOUGH_PHOTONS / float(beads.photons[lit].median()))
    reach = int(min(wanted, _DEEPEST_SUM_NM / step_nm) // 2)
    slices = (middle + torch.arange(-reach, reach + 1, device=psf.device)).clamp(0, lit.shape[1] - 1)
    photons = beads.photons[bead, slices]
    stage_nm = (beads.z_nm[bead, slices] * photons).sum(1) / photons.sum(1)
    cores = _cores(beads, core_radius_px(psf, max(-low, high)))
    windows = (cores[bead, slices] * lit[bead, slices, None, None]).sum(1)
    return Recovery(stage_nm.cpu(), fit_spots(psf, camera, windows).xyz[:, 2].cpu())


def _cores(beads: BeadImages, radius_px: int) -> Tensor:
    """(beads, slices, side, side) photons around the pixel that each bead turned out to be in."""
    offsets_px = (beads.offset_nm[:, :2] / beads.pixel_size_nm).round().int().tolist()
    middle = beads.light.shape[-1] // 2
    core = slice(middle - radius_px, middle + radius_px + 1)
    cores = [light.roll((-y, -x), (1, 2))[:, core, core] for light, (x, y) in zip(beads.light, offsets_px, strict=True)]
    return torch.stack(cores) + beads.background[:, None, None, None]


def check_psf(psf: PSF, recovery: Recovery, misfit: Tensor) -> None:
    """`misfit` is each bead's difference from the `psf`, as a share of it. It judges a PSF that tells no z."""
    if is_planar(psf):
        if misfit.median() > _WORST_MISFIT:
            raise InputError(
                f"The PSF fails its own check: its beads differ from it by {misfit.median():.0%}. {_REMEDY}"
            )
        return
    z_nm = heights_near_focus_nm(psf, _HEIGHTS)
    z_nm = z_nm[z_nm.abs() <= ASTIGMATIC_RANGE_NM]
    bound_nm = typical_crlb_nm(psf, z_nm)[:, 2]
    if bound_nm.max() > _STALLED * bound_nm.quantile(0.1):
        raise InputError(
            f"The beads stop changing with focus near z = {z_nm[bound_nm.argmax()]:.0f} nm, as when the stage "
            "stalls or reaches its end. Take another stack, with any focus lock off."
        )
    if not recovery.error_nm <= _WORST_ERROR_NM:
        raise InputError(
            f"The PSF fails its own check: it recovers the beads' z only to {recovery.error_nm:.0f} nm RMS. {_REMEDY}"
        )
    miss_nm = (recovery.fitted_nm - recovery.stage_nm)[recovery.stage_nm.abs() <= default_z_range_nm(psf)]
    far_off = (miss_nm.abs() > _FAR_OFF_NM).float().mean()
    if far_off > _MOST_FAR_OFF:
        raise InputError(
            f"The PSF fails its own check: it puts {far_off:.0%} of the beads' slices more than "
            f"{_FAR_OFF_NM:.0f} nm from their z. {_REMEDY}"
        )


def check_one_direction(psfs: dict[int, PSF]) -> None:
    """`psfs` are those of each stack's own beads. Averaged with its reverse, an astigmatic PSF would pass as 2D."""
    (first, reference), *others = psfs.items()
    if not others or is_planar(reference):
        return
    z_nm = heights_near_focus_nm(reference, _COMPARED_HEIGHTS)
    radius = core_radius_px(reference, float(z_nm.abs().max()))

    def spots(psf: PSF, z_nm: Tensor) -> Tensor:
        return psf.spots(psf.centred(z_nm, radius), (2 * radius + 1, 2 * radius + 1))

    expected = spots(reference, z_nm)
    for stack, psf in others:
        if (spots(psf, -z_nm) - expected).norm() < _BETTER_REVERSED * (spots(psf, z_nm) - expected).norm():
            raise InputError(
                f"Bead stacks {first + 1} and {stack + 1} pass through focus in opposite directions, and cannot be "
                "pooled. Use only those that run the same way."
            )
