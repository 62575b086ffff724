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
# Of the strong peaks of all slabs, 0.83 or more rest for beads, single or crowded, and 0.5 or less for phase masks.
_LEAST_RESTING = 0.7
_RESTING_WITHIN_NM = 250.0
_MOST_PEAKS_FOLLOWED = 1000
# A spot with less than this share of a saturated bead's contrast is no better than that bead.
_BETTER_SHARE = 0.1


@dataclass(frozen=True)
class Bead:
    """The middle pixel of a bead in one of the stacks, and why the bead was left out, if it was.

    `ceiling_adu` is the count at which the camera clipped it, if it did.
    """

    stack: int
    row: int
    column: int
    room_px: float
    short_of_room: str
    contrast: float
    ceiling_adu: float | None = None
    clipped_voxels: int = 0
    rejected: str | None = None

    def rejected_as(self, reason: str | None) -> "Bead":
        return replace(self, rejected=self.rejected or reason)


def name_stack(index: int, stacks: int) -> str:
    return f"bead stack {index + 1}" if stacks > 1 else "the bead stack"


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
    """A stack from above. `contrast` is that of its sharpest slab at each pixel, and `noise` belongs to it.

    `resting` has an entry for each strong peak of each slab: see `_rest`.
    """

    contrast: Tensor
    noise: Tensor
    resting: list[bool]
    steady: NDArray[np.bool_]
    clipped: NDArray[np.bool_]
    ceiling_adu: float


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

    # Cameras clip at many levels, but noise does not reach the same highest count again and again.
    ceiling = max(times_at)
    clipped = (brightest == ceiling) & (times_at[ceiling] >= 10 or ceiling in (255, 4095, 16383, 65535))
    steady = (least > 0.8 * most).cpu().numpy()
    return Scan(most, noise, _rest(trail, camera.pixel_size_nm), steady, clipped, ceiling)


def _peaks(contrast: Tensor, noise: Tensor, size: Size, pixel_size_nm: float) -> Tensor:
    """(n, 2) rows and columns of the maxima that are neither noise nor a brighter bead's ring; brightest first."""
    is_peak = contrast == highest_within(contrast, max(round(2 * size.sigma_nm / pixel_size_nm), 1))
    is_peak &= contrast > _LEAST_SIGNAL_TO_NOISE * noise
    is_peak &= contrast > _RING_SHARE * highest_within(contrast, round(_RING_REACH_NM / pixel_size_nm))
    return is_peak.nonzero()[contrast[is_peak].argsort(descending=True)]


def _rest(trail: list[tuple[Tensor, Tensor]], pixel_size_nm: float) -> list[bool]:
    """For the strong peaks of each slab, whether the slab that is sharpest nearby has a peak in the same place.

    `trail` holds each slab's peaks, (n, 2) pixels, and their contrast.
    """
    at_nm = torch.cat([at for at, _ in trail]).cpu().numpy() * pixel_size_nm
    contrast = torch.cat([contrast for _, contrast in trail]).cpu().numpy()
    slab = np.repeat(np.arange(len(trail)), [len(at) for at, _ in trail])
    tree = KDTree(at_nm)
    bright = np.flatnonzero(contrast > 0.2 * contrast.max(initial=0))
    resting = []
    for peak in bright[:: len(bright) // _MOST_PEAKS_FOLLOWED + 1]:
        near = np.array(tree.query_ball_point(at_nm[peak], LOBED.full_radius_nm))
        sharpest = near[contrast[near].argmax()]
        beside = near[slab[near] == slab[peak]]
        # Far from focus even a plain bead breaks up, and it has rings.
        if contrast[peak] >= max(0.3 * contrast[sharpest], 0.7 * contrast[beside].max()):
            apart_nm = np.linalg.norm(at_nm[near[slab[near] == slab[sharpest]]] - at_nm[peak], axis=1)
            resting.append(bool(apart_nm.min() <= _RESTING_WITHIN_NM))
    return resting


def size_of_beads(scans: list[Scan]) -> Size:
    """Through focus, a bead's peak stays where it is, even in a pair. The lobes of a shaped PSF travel."""
    resting = [rests for scan in scans for rests in scan.resting]
    return LOBED if sum(resting) < _LEAST_RESTING * len(resting) else COMPACT


def list_beads(index: int, scan: Scan, size: Size, pixel_size_nm: float) -> list[Bead]:
    contrast = scan.contrast
    noise = scan.noise
    if size is LOBED:
        clear = contrast.where(contrast > _LEAST_SIGNAL_TO_NOISE * noise, 0)
        contrast = blur(clear, LOBED.sigma_nm / pixel_size_nm)
        noise = 1e-3 * noise
    at = _peaks(contrast, noise, size, pixel_size_nm).cpu().numpy()
    to_edge = np.minimum(at, np.array(contrast.shape) - 1 - at).min(1)
    to_neighbour = _SHARE_OF_GAP * KDTree(at).query(at, k=2)[0][:, 1]
    reach = round(3 * size.sigma_nm / pixel_size_nm)
    beads = []
    for (row, column), edge, gap in zip(at.tolist(), to_edge, to_neighbour, strict=True):
        clipped = scan.clipped[max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1].any()
        bead = Bead(
            index,
            row,
            column,
            room_px=min(edge, gap),
            short_of_room="at the edge" if edge < gap else "near a neighbour",
            contrast=float(contrast[row, column]),
            ceiling_adu=scan.ceiling_adu if clipped else None,
            rejected="not changing with focus" if size is COMPACT and scan.steady[row, column] else None,
        )
        beads.append(bead)
    return beads


def prefer_unsaturated(beads: list[Bead], size: Size, pixel_size_nm: float) -> list[Bead]:
    """Reject the saturated beads, if there is a better one."""
    roomy = [
        bead for bead in beads if not bead.rejected and bead.room_px >= _radius_px(size.least_radius_nm, pixel_size_nm)
    ]
    best_whole = max((bead.contrast for bead in roomy if bead.ceiling_adu is None), default=0)
    dimmest_clipped = min((bead.contrast for bead in roomy if bead.ceiling_adu is not None), default=0)
    if best_whole < _BETTER_SHARE * dimmest_clipped:
        return beads
    return [bead.rejected_as(None if bead.ceiling_adu is None else "saturated") for bead in beads]


def _radius_px(radius_nm: float, pixel_size_nm: float) -> int:
    return max(round(radius_nm / pixel_size_nm), 4)


def share_out_room(beads: list[Bead], size: Size, pixel_size_nm: float) -> tuple[list[Bead], int]:
    """The radius of the widest window that half of the beads have to themselves; the others are rejected."""
    least = _radius_px(size.least_radius_nm, pixel_size_nm)
    full = _radius_px(size.full_radius_nm, pixel_size_nm)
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
