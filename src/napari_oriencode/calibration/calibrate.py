"""The steps of a calibration, in order."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from napari_oriencode.calibration import register
from napari_oriencode.calibration.average import BeadImages, average
from napari_oriencode.calibration.beads import Bead, count_rejections, cut_beads, find_beads, usable
from napari_oriencode.calibration.settings import CalibrationSettings
from napari_oriencode.camera import Camera
from napari_oriencode.errors import InputError
from napari_oriencode.frames import Frames
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.fit import fit_spots
from napari_oriencode.psf.shape import core_radius_px, widths_nm
from napari_oriencode.psf.spline import PSF

_LEAST_SLICES, _LEAST_REACH_NM = 9, 200.0
_ROUNDS = 6
_CLUMP_SHARPNESS = 0.85
_CHECKED_NM = 500.0
_CENTROID_RADIUS_NM = 700.0


@dataclass(frozen=True)
class Calibration:
    """`z_error_nm` is the RMS of fitted less stage z, over the used beads' slices within ±500 nm."""

    psf: PSF
    beads: list[Bead]
    z_error_nm: float

    def __str__(self) -> str:
        low, high = self.psf.z_range_nm
        rejections = count_rejections(self.beads)
        return (
            f"PSF from {len(usable(self.beads))} of {len(self.beads)} beads"
            + (f" (left out: {rejections})" if rejections else "")
            + f", z from {low:.0f} to {high:.0f} nm. It recovers the beads' z to {self.z_error_nm:.0f} nm RMS."
        )


def calibrate(stack: Frames, camera: Camera, settings: CalibrationSettings, device: torch.device) -> Job[Calibration]:
    slices, step = stack.shape[0], settings.z_step_nm
    if slices < _LEAST_SLICES or (slices - 1) * abs(step) < 2 * _LEAST_REACH_NM:
        raise InputError(
            f"The bead stack has {slices} slices, {abs(step):g} nm apart. "
            f"It needs at least {_LEAST_SLICES}, over at least {2 * _LEAST_REACH_NM:.0f} nm."
        )
    found, radius_px = yield from find_beads(stack, camera, step, device)
    windows = yield from cut_beads(stack, usable(found), radius_px, camera, device)
    stage_nm = -step * torch.arange(slices, device=device, dtype=torch.float32)
    beads = register.first_guess(windows, stage_nm, camera.pixel_size_nm)

    def reject(bad: Tensor, reason: str) -> None:
        nonlocal found, beads
        out = {bead for bead, is_bad in zip(usable(found), bad.tolist(), strict=True) if is_bad}
        found, beads = [bead.rejected_as(reason if bead in out else None) for bead in found], beads.only(~bad)
        usable(found)

    def reject_one_sided() -> None:
        reach_nm = beads.z_nm.amax(1).minimum(-beads.z_nm.amin(1))
        reject(~(reach_nm >= _LEAST_REACH_NM), "in focus at an end of the stack")

    reject_one_sided()
    total = beads.light.sum((2, 3)) / beads.photons
    near = beads.z_nm.abs() <= _CHECKED_NM
    reject(((total - 1).abs() * near).sum(1) > 0.3 * near.sum(1), "blinking or too dim")
    sharpness = register.sharpness(beads)
    reject(~(sharpness >= _CLUMP_SHARPNESS * sharpness.nanquantile(0.75)), "clumped")

    for done in range(_ROUNDS):
        yield Progress("Registering beads", done / _ROUNDS)
        psf = average(beads)
        beads, misfit = register.refine(beads, psf, camera)
        beads = replace(beads, offset_nm=beads.offset_nm - _centre_nm(psf))
        if 1 <= done < _ROUNDS - 2:
            reject(misfit > (2.5 * misfit.quantile(0.5)).clamp(min=0.1), "unlike the others")

    reject_one_sided()
    z_error_nm = _z_error_nm(beads, average(beads), camera)
    if not z_error_nm < _CHECKED_NM / 3:
        raise InputError(
            f"The beads' shape does not tell their z (the error is {z_error_nm:.0f} nm RMS). "
            "Check that the cylindrical lens is in, and that the file is a z-stack of beads."
        )
    return Calibration(_normalised(average(beads, settings.bead_diameter_nm)).to("cpu"), found, z_error_nm)


def _centre_nm(psf: PSF) -> Tensor:
    """What to take off the beads' positions, so that the PSF is most compact at 0 and centred there."""
    low, high = psf.z_range_nm
    z_nm = torch.arange(max(low, -_CHECKED_NM), min(high, _CHECKED_NM), 5.0, device=psf.device)
    focus_nm = z_nm[widths_nm(psf, z_nm).square().sum(1).argmin()][None]
    radius = min(round(_CENTROID_RADIUS_NM / psf.pixel_size_nm), psf.radius_px - 1)
    spot = psf.spots(psf.centred(focus_nm, radius), (2 * radius + 1, 2 * radius + 1))
    return torch.cat([-register.centroid_nm(spot, psf.pixel_size_nm)[0], focus_nm])


def _normalised(psf: PSF) -> PSF:
    side = 2 * psf.radius_px + 1
    in_focus = psf.spots(psf.centred(torch.zeros(1, device=psf.device), psf.radius_px), (side, side))
    return replace(psf, coefficients=psf.coefficients / in_focus.sum())


def _z_error_nm(beads: BeadImages, psf: PSF, camera: Camera) -> float:
    near = beads.z_nm.abs() <= _CHECKED_NM
    radius = core_radius_px(psf, _CHECKED_NM)
    core = slice(psf.radius_px - radius, psf.radius_px + radius + 1)
    windows = (beads.light[..., core, core] + beads.background[:, None, None, None])[near]
    every = max(len(windows) // 1000, 1)
    fitted = fit_spots(psf, camera, windows[::every])
    return float((fitted.xyz[:, 2] - beads.z_nm[near][::every]).square().mean().sqrt())
