"""The steps of a calibration, in order."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from napari_oriencode.calibration import beads as finding
from napari_oriencode.calibration import check, clipping, register
from napari_oriencode.calibration.average import BeadImages, average
from napari_oriencode.calibration.beads import Bead, Size, name_stack, usable
from napari_oriencode.calibration.extend import extended
from napari_oriencode.calibration.lean import Lean, measure_lean, straightened
from napari_oriencode.calibration.result import Calibration
from napari_oriencode.calibration.settings import LeanCause
from napari_oriencode.calibration.sweep import check_one_sweep
from napari_oriencode.camera import Camera
from napari_oriencode.errors import InputError
from napari_oriencode.frames import Frames
from napari_oriencode.optics import Optics
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.shape import centre_nm, is_planar, normalised
from napari_oriencode.psf.spline import PSF, interpolating

_LEAST_SLICES, _LEAST_REACH_NM = 9, 200.0
_CHECKING = "Checking the PSF"
_ROUNDS = 8
_CLUMP_SHARPNESS = 0.85


def calibrate(
    stacks: Sequence[Frames],
    camera: Camera,
    z_step_nm: float,
    bead_diameter_nm: float,
    device: torch.device,
    lean: LeanCause | None = None,
) -> Job[Calibration]:
    """One PSF from the beads of all the `stacks`. It has passed its own check."""
    scans = []
    for stack in stacks:
        _check_depth(stack.shape[0], z_step_nm)
        scans.append((yield from finding.scan_stack(stack, camera, z_step_nm, device)))
    pixel_size_nm = camera.pixel_size_nm
    size = finding.size_of_beads(scans)
    found = [bead for index, scan in enumerate(scans) for bead in finding.list_beads(index, scan, size, pixel_size_nm)]
    found = finding.prefer_unsaturated(found, size, pixel_size_nm)
    found, beads = yield from _read(stacks, found, size, camera, z_step_nm, device)
    check_one_sweep(beads, size is finding.LOBED, len(stacks))
    found, beads, misfit = yield from _register(found, beads, camera)

    psf = normalised(average(beads))
    # Lobes that were seen to travel stand clear of the noise.
    if size is finding.COMPACT:
        check.check_brightness(beads, psf, camera)
    by_stack, leans = yield from _stack_by_stack(beads, psf, camera)
    steepest = max(each.nm_per_um for each in leans.values())
    if lean == "stage":
        beads = yield from straightened(beads)
        found, beads, misfit = yield from _register(found, beads, camera)
        psf = normalised(average(beads))
        by_stack, leans = yield from _stack_by_stack(beads, psf, camera)
    yield Progress(_CHECKING, 1)
    check.check_one_direction(by_stack)
    recovery = check.recover(beads, psf, camera)
    check.check_psf(psf, recovery, misfit)
    # With no z, there is nothing to shear.
    planar = is_planar(psf)
    if lean != "optics" and not planar:
        _check_leans(leans, len(stacks), asked=lean is not None)

    psf, pupil_misfit = yield from extended(normalised(average(beads, bead_diameter_nm)).to("cpu"), camera.optics)
    views = [scan.contrast.cpu() for scan in scans]
    return Calibration(psf, pupil_misfit, found, views, recovery, None if planar else steepest, lean == "stage")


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


def _read(
    stacks: Sequence[Frames], found: list[Bead], size: Size, camera: Camera, z_step_nm: float, device: torch.device
) -> Job[tuple[list[Bead], BeadImages]]:
    """The images of the beads that have room, and of which no more than the very peak is clipped."""
    found, radius_px = finding.share_out_room(found, size, camera.pixel_size_nm)
    slices = max(stack.shape[0] for stack in stacks)
    windows = []
    for index, stack in enumerate(stacks):
        places = [place for place, bead in enumerate(found) if bead.stack == index and not bead.rejected]
        cut = yield from finding.cut_beads(stack, [found[place] for place in places], radius_px)
        for place, counts in zip(places, cut, strict=True):
            bead = found[place]
            if bead.ceiling_adu is not None:
                if not clipping.is_slightly_clipped(counts, bead.ceiling_adu):
                    found[place] = bead.rejected_as("saturated")
                    continue
                yield Progress("Reading beads", 1)
                found[place] = replace(bead, clipped_voxels=int((counts == bead.ceiling_adu).sum()))
                counts[:] = clipping.unclipped(counts, bead.ceiling_adu)
            lacking = (0, 0, 0, 0, 0, slices - len(counts))
            windows.append(F.pad(camera.to_photons(counts, device), lacking, value=torch.nan))
    from_stack = torch.tensor([bead.stack for bead in usable(found)], device=device)
    stage_nm = -z_step_nm * torch.arange(slices, device=device, dtype=torch.float32)
    return found, register.first_guess(torch.stack(windows), from_stack, stage_nm, size, camera)


def _register(found: list[Bead], beads: BeadImages, camera: Camera) -> Job[tuple[list[Bead], BeadImages, Tensor]]:
    """Align the beads with their own average, and leave out those that do not belong in it.

    Also returns each bead's misfit, as `register.refine` gives it.
    """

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
    return found, beads, misfit


def _stack_by_stack(beads: BeadImages, psf: PSF, camera: Camera) -> Job[tuple[dict[int, PSF], dict[int, Lean]]]:
    """The PSF and the lean of each stack that has beads, by its number. `psf` is that of all the beads."""
    stacks = beads.stack.unique().tolist()
    psfs = {}
    leans = {}
    for done, stack in enumerate(stacks):
        yield Progress(_CHECKING, done / len(stacks))
        own = beads.only(beads.stack == stack)
        psfs[stack] = normalised(average(own)) if len(stacks) > 1 else psf
        leans[stack] = measure_lean(own, psfs[stack], camera)
    return psfs, leans


def _check_leans(leans: dict[int, Lean], stacks: int, asked: bool) -> None:
    """Stop at a lean that ordinary optics do not explain. If the user was `asked`, it should be gone by now."""
    for stack, lean in leans.items():
        beads = f"The beads of {name_stack(stack, stacks)}"
        if lean.jumps:
            raise InputError(
                f"{beads} jump sideways by {lean.jump_nm:.0f} nm, as when the stage is knocked. "
                "Take another stack or, if the PSF is made to move so, give the lean as optics."
            )
        if lean.too_steep and not asked:
            raise InputError(
                f"{beads} move sideways by {lean.nm_per_um:.0f} nm for each µm of z, more than ordinary optics "
                "explain. If the stage slid, this would shear every result. Give the lean: stage to take it out, "
                "or optics to keep it."
            )
