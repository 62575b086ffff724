"""How the beads move sideways through focus. If the stage moved them, the PSF would shear every result."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_oriencode.calibration.average import BeadImages, average, shifted
from napari_oriencode.camera import Camera
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.shape import (
    centroid_nm,
    core_radius_px,
    default_z_range_nm,
    heights_near_focus_nm,
    images,
    is_lobed,
)
from napari_oriencode.psf.spline import PSF

# Leans are in nm sideways for each nm of z. Aberrations leave the centroid of all the light on a
# line along z; only uneven light in the pupil tilts that line. Real astigmatic beads lean by up to 0.06.
_COMPACT_LEAN = 0.07
# Lobes travel, so if one is brighter it takes the centroid along. Real tetrapods at the edge of
# the field lean by up to 0.3, and by about the square of their lopsidedness.
_EVEN_LOBES_LEAN = 0.05
_LOPSIDED_LEAN = 1.3
# A jump shows within this much z. By that measure real beads jump by up to 45 nm.
_JUMP_WITHIN_NM = 150.0
_JUMP_NM = 70.0
# The noise of a jump is that of a lean, over about this much z.
_JUMP_LEVER_NM = 1000.0
_STANDARD_ERRORS = 3.0
_HEIGHTS = 25
_HEIGHTS_A_STRETCH = 3
_ROUNDS = 3


class Lean(NamedTuple):
    """`slope` is (2,): nm along x and y for each nm of z. `jump_nm` is the largest sudden move."""

    slope: NDArray[np.float64]
    jump_nm: float
    too_steep: bool
    jumps: bool

    @property
    def nm_per_um(self) -> float:
        return float(1000 * np.hypot(*self.slope))


def measure_lean(beads: BeadImages, psf: PSF, camera: Camera) -> Lean:
    """The lean of the `psf`, which is the average of the `beads` of one stack."""
    z_nm = heights_near_focus_nm(psf, _HEIGHTS)
    path_nm, spots = _follow(psf, z_nm)
    explained = _COMPACT_LEAN
    if is_lobed(psf):
        lopsided = ((spots - spots.flip(1, 2)).norm(dim=(1, 2)) / spots.norm(dim=(1, 2))).mean()
        explained = _EVEN_LOBES_LEAN + _LOPSIDED_LEAN * float(lopsided) ** 2
    doubt = _STANDARD_ERRORS * _standard_error(beads, camera, float(z_nm.abs().max()))

    # Coma tilts the core alone, and stray light the whole window alone. A stage tilts both.
    slope = _slope(psf)
    core_slope = np.polyfit(z_nm.cpu(), path_nm.cpu(), 2)[1]
    too_steep = min(np.hypot(*slope), np.hypot(*core_slope)) > np.hypot(explained, doubt)
    jump_nm = _largest_jump_nm(psf)
    return Lean(slope, jump_nm, bool(too_steep), jump_nm > _JUMP_NM + doubt * _JUMP_LEVER_NM)


def _follow(psf: PSF, z_nm: Tensor) -> tuple[Tensor, Tensor]:
    """(n, 2) centroids of the spot's core, each in a window centred on it, and those (n, side, side) windows."""
    radius = core_radius_px(psf, float(z_nm.abs().max()))
    shape = (2 * radius + 1, 2 * radius + 1)
    xyz = psf.centred(z_nm, radius)
    path_nm = torch.zeros_like(xyz)
    for _ in range(_ROUNDS):
        path_nm[:, :2] += centroid_nm(psf.spots(xyz - path_nm, shape), psf.pixel_size_nm)
    return path_nm[:, :2], psf.spots(xyz - path_nm, shape)


def _largest_jump_nm(psf: PSF) -> float:
    """By how much the spot's move over a short stretch of z differs from its moves just before and after."""
    stretch_nm = max(_JUMP_WITHIN_NM, psf.z_step_nm)
    reach_nm = default_z_range_nm(psf) + stretch_nm
    low, high = psf.measured_nm
    z_nm = torch.arange(max(low, -reach_nm), min(high, reach_nm), stretch_nm / _HEIGHTS_A_STRETCH, device=psf.device)
    path_nm, _ = _follow(psf, z_nm)
    for _ in range(3):
        path_nm = path_nm[_HEIGHTS_A_STRETCH:] - path_nm[:-_HEIGHTS_A_STRETCH]
    return max(path_nm.norm(dim=1).tolist(), default=0.0) / 2


def straightened(beads: BeadImages) -> Job[BeadImages]:
    """The beads with each stack's lean taken out of its slices. Each stays where it is in focus."""
    slopes = torch.zeros_like(beads.offset_nm[:, :2])
    straight = beads
    # Light that has slid out of the window hides some of the lean at first.
    for done in range(_ROUNDS):
        for stack in beads.stack.unique():
            yield Progress("Taking out the lean", done / _ROUNDS)
            own = beads.stack == stack
            slopes[own] += slopes.new_tensor(_slope(average(straight.only(own))))
        slid_nm = slopes[:, None] * beads.z_nm[..., None]
        straight = replace(beads, light=shifted(beads.light, slid_nm, beads.pixel_size_nm))
    return straight


def _slope(psf: PSF) -> NDArray[np.float64]:
    """(2,) the lean of the centroid of all the light, at focus."""
    z_nm = heights_near_focus_nm(psf, _HEIGHTS)
    slope: NDArray[np.float64] = np.polyfit(z_nm.cpu(), centroid_nm(images(psf, z_nm), psf.pixel_size_nm).cpu(), 2)[1]
    return slope


def _standard_error(beads: BeadImages, camera: Camera, depth_nm: float) -> float:
    """Of `_slope`, from the noise of the background, which the far pixels of a window weigh most."""
    side = beads.light.shape[-1]
    moment_variance = camera.variance(beads.background) * side**2 * (side * beads.pixel_size_nm) ** 2 / 12
    information = (beads.photons * beads.z_nm * beads.lit_within(depth_nm)).square() / moment_variance[:, None]
    return float(information.sum().rsqrt())
