"""Finding the beads in a stack, and those among them that have room and are not saturated."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.errors import InputError
from napari_oriencode.frames import Frames
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.blur import blur, contrast_noise, highest_within, spot_contrast


class Size(NamedTuple):
    """The σ of a whole spot, and the least and the full radius of a window around it, in nm."""

    sigma_nm: float
    least_radius_nm: float
    full_radius_nm: float


# The full radius holds the light of an emitter 1.5 µm out of focus.
COMPACT, LOBED = Size(150.0, 700.0, 2000.0), Size(600.0, 1400.0, 3200.0)
_SLAB_NM = 100.0
_LEAST_SIGNAL_TO_NOISE = 8.0
# A defocused bead's rings peak this far from it, at less than this share of its contrast in focus.
_RING_REACH_NM, _RING_SHARE = 2500.0, 0.15
# A window may reach this share of the way to the next bead.
_SHARE_OF_GAP = 0.55
_MOST_BEADS = 50


@dataclass(frozen=True)
class Bead:
    """The middle pixel of a bead in one of the stacks, and why the bead was left out, if it was."""

    stack: int
    row: int
    column: int
    room_px: float
    short_of_room: str
    rejected: str | None = None

    def rejected_as(self, reason: str | None) -> "Bead":
        return replace(self, rejected=self.rejected or reason)


def count_rejections(beads: list[Bead]) -> str:
    return ", ".join(f"{n} {why}" for why, n in Counter(b.rejected for b in beads if b.rejected).items())


def usable(beads: list[Bead]) -> list[Bead]:
    if not beads:
        raise InputError("No beads were found in the bead stack. Check that it is the right file.")
    kept = [bead for bead in beads if not bead.rejected]
    if not kept:
        raise InputError(
            f"None of the spots in the bead stack is a usable bead ({count_rejections(beads)}). "
            "It needs single beads, a few µm apart and below saturation, that pass through focus."
        )
    return kept


class Scan(NamedTuple):
    """A stack from above. `contrast` is that of its sharpest slab at each pixel, and `lobed` its PSF's kind."""

    contrast: Tensor
    peaks: Tensor
    lobed: bool
    steady: NDArray[np.bool_]
    clipped: NDArray[np.bool_]


def scan_stack(stack: Frames, camera: Camera, z_step_nm: float, device: torch.device) -> Job[Scan]:
    slices, slab = stack.shape[0], max(1, min(round(_SLAB_NM / abs(z_step_nm)), stack.shape[0] // 8))
    sigma_px = COMPACT.sigma_nm / camera.pixel_size_nm
    most = torch.full(stack.shape[1:], -torch.inf, device=device)
    least, noise, brightest = -most, torch.zeros_like(most), np.full(stack.shape[1:], -np.inf)
    times_at: Counter[float] = Counter()
    trail = []
    for start in range(0, slices, slab):
        yield Progress("Finding beads", start / slices)
        counts = stack[start : start + slab]
        brightest = np.maximum(brightest, counts.max(0))
        times_at[float(counts.max())] += int((counts == counts.max()).sum())
        photons = camera.to_photons(counts, device).mean(0)
        contrast, unsure = spot_contrast(photons, sigma_px), contrast_noise(camera.variance(photons), sigma_px)
        noise = noise.where(contrast <= most, unsure / len(counts) ** 0.5)
        most, least = most.maximum(contrast), least.minimum(contrast)
        at = _peaks(contrast, unsure / len(counts) ** 0.5, COMPACT, camera.pixel_size_nm)
        trail.append((at, contrast[at[:, 0], at[:, 1]]))

    peaks = _peaks(most, noise, COMPACT, camera.pixel_size_nm)
    lobed = bool(len(peaks)) and _lobes_wander(trail, most, camera.pixel_size_nm)
    if lobed:
        clear = most.where(most > _LEAST_SIGNAL_TO_NOISE * noise, 0)
        peaks = _peaks(blur(clear, LOBED.sigma_nm / camera.pixel_size_nm), 1e-3 * noise, LOBED, camera.pixel_size_nm)
    # Cameras clip at many levels, but noise does not reach the same highest count again and again.
    ceiling = max(times_at)
    clipped = (brightest == ceiling) & (times_at[ceiling] >= 10 or ceiling in (255, 4095, 16383, 65535))
    return Scan(most, peaks, lobed, ((least > 0.8 * most) & (not lobed)).cpu().numpy(), clipped)


def _peaks(contrast: Tensor, noise: Tensor, size: Size, pixel_size_nm: float) -> Tensor:
    """(n, 2) rows and columns of the maxima that are neither noise nor a brighter bead's ring; brightest first."""
    is_peak = contrast == highest_within(contrast, max(round(2 * size.sigma_nm / pixel_size_nm), 1))
    is_peak &= contrast > _LEAST_SIGNAL_TO_NOISE * noise
    is_peak &= contrast > _RING_SHARE * highest_within(contrast, round(_RING_REACH_NM / pixel_size_nm))
    return is_peak.nonzero()[contrast[is_peak].argsort(descending=True)]


def _lobes_wander(trail: list[tuple[Tensor, Tensor]], most: Tensor, pixel_size_nm: float) -> bool:
    """Through focus, a bead's peak stays where it is, even in a pair. The lobes of a shaped PSF travel."""
    at, contrast = (torch.cat(part) for part in zip(*trail, strict=True))
    around = highest_within(most, round(1500 / pixel_size_nm))[at[:, 0], at[:, 1]]
    strong = at[(contrast > 0.5 * around) & (contrast > 0.2 * contrast.max())].cpu().numpy() * pixel_size_nm
    tree = KDTree(strong)
    near, same = (tree.query_ball_point(strong, nm, return_length=True) for nm in (1500, 250))
    return bool(np.median(same / near) < 0.3)


def list_beads(index: int, scan: Scan, pixel_size_nm: float) -> list[Bead]:
    at = scan.peaks.cpu().numpy()
    to_edge = np.minimum(at, np.array(scan.contrast.shape) - 1 - at).min(1)
    to_neighbour = _SHARE_OF_GAP * KDTree(at).query(at, k=2)[0][:, 1]
    reach = round(3 * (LOBED if scan.lobed else COMPACT).sigma_nm / pixel_size_nm)
    beads = []
    for (row, column), edge, gap in zip(at.tolist(), to_edge, to_neighbour, strict=True):
        clipped = scan.clipped[max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1].any()
        fault = "saturated" if clipped else "not changing with focus" if scan.steady[row, column] else None
        beads.append(
            Bead(index, row, column, min(edge, gap), "at the edge" if edge < gap else "near a neighbour", fault)
        )
    return beads


def share_out_room(beads: list[Bead], size: Size, pixel_size_nm: float) -> tuple[list[Bead], int]:
    """The radius of the widest window that half of the beads have to themselves; the others are rejected."""
    least, full = (max(round(nm / pixel_size_nm), 4) for nm in (size.least_radius_nm, size.full_radius_nm))
    offers = [bead.room_px for bead in beads if bead.room_px >= least and not bead.rejected]
    radius = min(full, int(np.median(offers))) if offers else least
    beads = [bead.rejected_as(bead.short_of_room if bead.room_px < radius else None) for bead in beads]
    spare = set(usable(beads)[_MOST_BEADS:])
    return [bead.rejected_as("not needed" if bead in spare else None) for bead in beads], radius


def cut_beads(stack: Frames, beads: list[Bead], radius_px: int) -> Job[NDArray[Any]]:
    """Counts around each bead, (beads, slices, side, side)."""
    windows, r = np.empty((len(beads), stack.shape[0], 2 * radius_px + 1, 2 * radius_px + 1), np.float32), radius_px
    for index in range(stack.shape[0] if beads else 0):
        yield Progress("Reading beads", index / stack.shape[0])
        counts = stack[index : index + 1][0]
        windows[:, index] = [counts[b.row - r : b.row + r + 1, b.column - r : b.column + r + 1] for b in beads]
    return windows
