"""Finding the beads in a stack, and those among them that have room and are not saturated."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional as F

from napari_oriencode.camera import Camera
from napari_oriencode.errors import InputError
from napari_oriencode.frames import Frames
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.blur import contrast_noise, spot_contrast

SPOT_SIGMA_NM = 150.0
_SLAB_NM = 100.0
_LEAST_SIGNAL_TO_NOISE = 8.0
# A defocused bead's rings peak this far from it, at less than this share of its contrast in focus.
_RING_REACH_NM, _RING_SHARE = 2500.0, 0.15
# The wider radius holds the light of an emitter 1.5 µm out of focus.
_LEAST_RADIUS_NM, _FULL_RADIUS_NM = 700.0, 2000.0
# A window may reach this share of the way to the next bead.
_SHARE_OF_GAP = 0.55
_MOST_BEADS = 50


@dataclass(frozen=True)
class Bead:
    """The brightest pixel of a bead, and why the bead was left out, if it was."""

    row: int
    column: int
    rejected: str | None = None

    def rejected_as(self, reason: str | None) -> "Bead":
        return replace(self, rejected=self.rejected or reason)


def count_rejections(beads: list[Bead]) -> str:
    return ", ".join(f"{n} {why}" for why, n in Counter(b.rejected for b in beads if b.rejected).items())


def usable(beads: list[Bead]) -> list[Bead]:
    kept = [bead for bead in beads if not bead.rejected]
    if not kept:
        raise InputError(
            f"None of the spots in the bead stack is a usable bead ({count_rejections(beads)}). "
            "It needs single beads, a few µm apart and below saturation, that pass through focus."
        )
    return kept


def find_beads(stack: Frames, camera: Camera, z_step_nm: float, device: torch.device) -> Job[tuple[list[Bead], int]]:
    """Every bead, brightest first, and the radius in pixels of the window that the usable ones have."""
    slices, slab = stack.shape[0], max(1, min(round(_SLAB_NM / abs(z_step_nm)), stack.shape[0] // 8))
    sigma_px = SPOT_SIGMA_NM / camera.pixel_size_nm
    most = torch.full(stack.shape[1:], -torch.inf, device=device)
    least, noise, brightest = -most, torch.zeros_like(most), np.full(stack.shape[1:], -np.inf)
    times_at: Counter[float] = Counter()
    for start in range(0, slices, slab):
        yield Progress("Finding beads", start / slices)
        counts = stack[start : start + slab]
        brightest = np.maximum(brightest, counts.max(0))
        times_at[float(counts.max())] += int((counts == counts.max()).sum())
        photons = camera.to_photons(counts, device).mean(0)
        contrast = spot_contrast(photons, sigma_px)
        noise = noise.where(contrast <= most, contrast_noise(camera.variance(photons) / len(counts), sigma_px))
        most, least = most.maximum(contrast), least.minimum(contrast)

    peaks = _peaks(most, noise, camera.pixel_size_nm)
    if not len(peaks):
        raise InputError("No beads were found in the bead stack. Check the file and the camera's gain.")
    # Cameras clip at many levels, but noise does not reach the same highest count again and again.
    ceiling = max(times_at)
    clipped = (brightest == ceiling) & (times_at[ceiling] >= 10 or ceiling in (255, 4095, 16383, 65535))
    steady = (least > 0.8 * most).cpu().numpy()
    beads = [
        Bead(row, column)
        .rejected_as("saturated" if clipped[max(row - 4, 0) : row + 5, max(column - 4, 0) : column + 5].any() else None)
        .rejected_as("not changing with focus" if steady[row, column] else None)
        for row, column in peaks.tolist()
    ]
    return _share_out_room(beads, stack.shape[1:], camera.pixel_size_nm)


def _peaks(contrast: Tensor, noise: Tensor, pixel_size_nm: float) -> Tensor:
    """(n, 2) rows and columns of the maxima that are neither noise nor a brighter bead's ring."""

    def highest_within(reach_nm: float) -> Tensor:
        reach = max(round(reach_nm / pixel_size_nm), 1)
        along_rows = F.max_pool2d(contrast[None], (2 * reach + 1, 1), 1, (reach, 0))
        return F.max_pool2d(along_rows, (1, 2 * reach + 1), 1, (0, reach))[0]

    is_peak = (contrast == highest_within(2 * SPOT_SIGMA_NM)) & (contrast > _LEAST_SIGNAL_TO_NOISE * noise)
    is_peak &= contrast > _RING_SHARE * highest_within(_RING_REACH_NM)
    return is_peak.nonzero()[contrast[is_peak].argsort(descending=True)]


def _share_out_room(beads: list[Bead], shape: tuple[int, ...], pixel_size_nm: float) -> tuple[list[Bead], int]:
    """The widest window that half of the beads have to themselves; the others are rejected."""
    at = np.array([(bead.row, bead.column) for bead in beads])
    to_edge = np.minimum(at, np.array(shape) - 1 - at).min(1)
    to_neighbour = _SHARE_OF_GAP * KDTree(at).query(at, k=2)[0][:, 1]
    room = np.minimum(to_edge, to_neighbour)
    least, full = (round(nm / pixel_size_nm) for nm in (_LEAST_RADIUS_NM, _FULL_RADIUS_NM))
    offers = [r for r, bead in zip(room, beads, strict=True) if r >= least and not bead.rejected]
    radius = min(full, int(np.median(offers))) if offers else least
    beads = [
        bead.rejected_as("at the edge" if edge < radius else "near a neighbour" if gap < radius else None)
        for bead, edge, gap in zip(beads, to_edge, to_neighbour, strict=True)
    ]
    spare = set(usable(beads)[_MOST_BEADS:])
    return [bead.rejected_as("not needed" if bead in spare else None) for bead in beads], radius


def cut_beads(stack: Frames, beads: list[Bead], radius_px: int, camera: Camera, device: torch.device) -> Job[Tensor]:
    """Photons around each bead, (beads, slices, side, side)."""
    slices = []
    for index in range(stack.shape[0]):
        yield Progress("Reading beads", index / stack.shape[0])
        counts, r = stack[index : index + 1][0], radius_px
        slices.append(np.stack([counts[b.row - r : b.row + r + 1, b.column - r : b.column + r + 1] for b in beads]))
    return camera.to_photons(np.stack(slices, 1), device)
