"""The steps of a calibration, in order."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from napari_oriencode.calibration import beads as finding
from napari_oriencode.calibration import register
from napari_oriencode.calibration.average import BeadImages, average
from napari_oriencode.calibration.beads import Bead, usable
from napari_oriencode.calibration.extend import extended
from napari_oriencode.calibration.result import Calibration, Recovery
from napari_oriencode.camera import Camera
from napari_oriencode.errors import InputError
from napari_oriencode.frames import Frames
from napari_oriencode.optics import Optics
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.fit import fit_spots
from napari_oriencode.psf.shape import centre_nm, core_radius_px, normalised, usable_range_nm
from napari_oriencode.psf.spline import PSF, interpolating

_LEAST_SLICES, _LEAST_REACH_NM = 9, 200.0
_ROUNDS = 8
_CLUMP_SHARPNESS = 0.85
_RECOVERED_SLICES = 600


def calibrate(
    stacks: Sequence[Frames], camera: Camera, z_step_nm: float, bead_diameter_nm: float, device: torch.device
) -> Job[Calibration]:
    """One PSF from the beads of all the `stacks`."""
    scans = []
    for stack in stacks:
        _check_depth(stack.shape[0], z_step_nm)
        scans.append((yield from finding.scan_stack(stack, camera, z_step_nm, device)))
    size = finding.LOBED if any(scan.lobed for scan in scans) else finding.COMPACT
    found = [bead for index, scan in enumerate(scans) for bead in finding.list_beads(index, scan, camera.pixel_size_nm)]
    found, radius_px = finding.share_out_room(found, size, camera.pixel_size_nm)

    slices, windows = max(stack.shape[0] for stack in stacks), []
    for index, stack in enumerate(stacks):
        counts = yield from finding.cut_beads(stack, [bead for bead in usable(found) if bead.stack == index], radius_px)
        windows.append(
            F.pad(camera.to_photons(counts, device), (0, 0, 0, 0, 0, slices - stack.shape[0]), value=torch.nan)
        )
    stage_nm = -z_step_nm * torch.arange(slices, device=device, dtype=torch.float32)
    found, beads = yield from _register(found, register.first_guess(torch.cat(windows), stage_nm, size, camera), camera)

    yield Progress("Checking the PSF")
    recovery = _recover(beads, normalised(average(beads)), camera)
    psf, misfit = yield from extended(normalised(average(beads, bead_diameter_nm)).to("cpu"), camera.optics)
    return Calibration(psf, misfit, found, [scan.contrast.cpu() for scan in scans], recovery)


def adopt(psf: PSF, optics: Optics) -> Job[Calibration]:
    """Another program's spline, brought to our origin and depth."""
    centre, side = centre_nm(psf), 2 * psf.radius_px + 1
    z_nm = psf.z_first_nm + psf.z_step_nm * torch.arange(len(psf.coefficients))
    planes = psf.spots(psf.centred(z_nm, psf.radius_px) - F.pad(centre[:2], (0, 1)), (side, side))
    low, high = (end - float(centre[2]) for end in psf.measured_nm)
    if not min(-low, high) >= _LEAST_REACH_NM:
        raise InputError(
            f"This calibration reaches only from {low:.0f} to {high:.0f} nm around focus. "
            f"It needs at least {_LEAST_REACH_NM:.0f} nm on either side."
        )
    first_nm = psf.z_first_nm - float(centre[2])
    moved = replace(psf, coefficients=interpolating(planes, (0, 1, 2)), z_first_nm=first_nm, measured_nm=(low, high))
    whole, misfit = yield from extended(normalised(moved), optics)
    return Calibration(whole, misfit)


def _check_depth(slices: int, z_step_nm: float) -> None:
    if slices < _LEAST_SLICES or (slices - 1) * abs(z_step_nm) < 2 * _LEAST_REACH_NM:
        raise InputError(
            f"The bead stack has {slices} slices, {abs(z_step_nm):g} nm apart. "
            f"It needs at least {_LEAST_SLICES}, over at least {2 * _LEAST_REACH_NM:.0f} nm."
        )


def _register(found: list[Bead], beads: BeadImages, camera: Camera) -> Job[tuple[list[Bead], BeadImages]]:
    """Align the beads with their own average, and leave out those that do not belong in it."""

    def reject(bad: Tensor, reason: str) -> None:
        nonlocal found, beads
        out = {bead for bead, is_bad in zip(usable(found), bad.tolist(), strict=True) if is_bad}
        found, beads = [bead.rejected_as(reason if bead in out else None) for bead in found], beads.only(~bad)
        usable(found)

    def reject_one_sided() -> None:
        z_nm = beads.z_nm.where(beads.photons > 0, 0)
        reject(~(z_nm.amax(1).minimum(-z_nm.amin(1)) >= _LEAST_REACH_NM), "seen on only one side of focus")

    near = beads.z_nm.abs() <= 500
    reject(beads.lit_within(500).sum(1) < (0.3 * near.sum(1)).clamp(min=5), "lit too briefly")
    reject_one_sided()
    # A dye that blinks is one molecule, and so no clump.
    sharpness = register.sharpness(beads).where(~beads.blinks, torch.nan)
    reject(sharpness < _CLUMP_SHARPNESS * sharpness.nanquantile(0.75), "clumped")
    for done in range(_ROUNDS):
        yield Progress("Registering beads", done / _ROUNDS)
        psf = average(beads)
        beads, misfit = register.refine(beads, psf, camera)
        centre = centre_nm(psf)
        beads = replace(beads, offset_nm=beads.offset_nm + torch.cat([centre[:2], -centre[2:]]))
        reject_one_sided()
        if 2 <= done < _ROUNDS - 2:
            reject(misfit > (2.5 * misfit.quantile(0.5)).clamp(min=0.1), "unlike the others")
    return found, beads


def _recover(beads: BeadImages, psf: PSF, camera: Camera) -> Recovery:
    """Fit single slices of the beads, as if they were molecules."""
    low, high = usable_range_nm(psf)
    chosen = ((beads.z_nm >= low) & (beads.z_nm <= high) & (beads.photons > 0)).nonzero()
    bead, slice_ = chosen[:: -(-len(chosen) // _RECOVERED_SLICES)].T
    radius = core_radius_px(psf, max(-low, high))
    core = slice(psf.radius_px - radius, psf.radius_px + radius + 1)
    fit = fit_spots(psf, camera, beads.light[bead, slice_][:, core, core] + beads.background[bead, None, None])
    return Recovery(beads.z_nm[bead, slice_].cpu(), fit.xyz[:, 2].cpu())
