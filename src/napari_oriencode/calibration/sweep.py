"""Whether a stack passes each focus once, as its z step says, or comes back to one that it has left."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from torch import Tensor

from napari_oriencode.calibration.average import BeadImages
from napari_oriencode.calibration.beads import name_stack
from napari_oriencode.errors import InputError

# Slices are averaged over this depth against noise, and into no more slabs than this for speed.
_SLAB_NM = 75.0
_MOST_SLABS = 80
_BEADS_ASKED = 5
# Finer detail than this is mostly noise.
_FINEST_PERIOD_NM = 350.0
# A slab with less than this share of the light of a bright one is not compared: a dye may have blinked.
_DARK = 0.3
# Two slabs show the same focus if they differ by less than this share of what those between them do.
_ALIKE = 0.3
_LEAST_SLABS_BETWEEN = 3
_LEAST_PAIRS = 2


def check_one_sweep(beads: BeadImages, lobed: bool, stacks: int) -> None:
    """Stop if most of the brightest beads of any stack look the same at two depths."""
    step_nm = float((beads.stage_nm[1] - beads.stage_nm[0]).abs())
    slab = max(round(_SLAB_NM / step_nm), math.ceil(len(beads.stage_nm) / _MOST_SLABS))
    for stack in beads.stack.unique().tolist():
        lights = beads.light[beads.stack == stack][:_BEADS_ASKED].cpu()
        by_bead = [_returns(_slabs(light, slab), beads.pixel_size_nm, lobed) for light in lights]
        if sum(len(pairs) >= _LEAST_PAIRS for pairs in by_bead) > len(by_bead) / 2:
            course = _describe_course(np.concatenate(by_bead), slab)
            raise InputError(
                f"The focus of {name_stack(stack, stacks)} {course}. It must move one way throughout. "
                "Save one sweep on its own, or choose its frames."
            )


def _describe_course(pairs: NDArray[np.int_], slab: int) -> str:
    """`pairs` of slabs that are alike lie around one slice if the stack turns, and one period apart if it repeats."""
    first, second = (pairs.T + 0.5) * slab + 0.5
    turn = np.median(first + second) / 2
    period = np.median(second - first)
    if np.median(abs((first + second) / 2 - turn)) <= slab / 2:
        return f"sweeps one way and then back, turning near slice {turn:.0f}"
    if np.median(abs(second - first - period)) <= slab:
        return f"sweeps more than once, and repeats after about {period:.0f} slices"
    return "sweeps up and down, or its slices are out of order"


def _slabs(light: Tensor, slab: int) -> Tensor:
    return light.unfold(0, slab, slab).mean(-1)


def _returns(slabs: Tensor, pixel_size_nm: float, lobed: bool) -> NDArray[np.int_]:
    """(n, 2) pairs of one bead's `slabs` (slabs, side, side) that show the same focus, with another between them."""
    total = slabs.sum((1, 2))
    lit = (total > _DARK * total.quantile(0.8)).nonzero()[:, 0].numpy()
    if len(lit) < _LEAST_SLABS_BETWEEN + 2:
        return np.empty((0, 2), int)
    # The spectrum's amplitude is the same wherever the bead has slid to.
    amplitude = torch.fft.fftshift(torch.fft.fft2(slabs[lit]), (1, 2)).abs().numpy()
    per_nm = np.fft.fftshift(np.fft.fftfreq(slabs.shape[-1], pixel_size_nm))
    frequency = np.hypot(per_nm, per_nm[:, None])
    band = (frequency > 0) & (frequency < 1 / _FINEST_PERIOD_NM)
    amplitude = amplitude / np.linalg.norm(amplitude[:, band], axis=1)[:, None, None]
    looks = amplitude[:, band]
    difference = cdist(looks, looks)
    elongation = np.linalg.norm(looks - np.rot90(amplitude, axes=(1, 2))[:, band], axis=1)
    sharpness = looks**2 @ frequency[band]

    pairs = []
    for first in range(len(lit) - _LEAST_SLABS_BETWEEN - 1):
        earliest = first + _LEAST_SLABS_BETWEEN + 1
        second = earliest + difference[first, earliest:].argmin()
        between = slice(first + 1, second)
        away = np.median(difference[[first, second], between].min(0))
        # A round spot is alike on either side of its focus, and a double helix after half a turn.
        across_focus = sharpness[(first + second) // 2] > sharpness[[first, second]].max()
        by_optics = across_focus and (lobed or elongation[first] < away)
        if difference[first, second] < _ALIKE * away and not by_optics:
            pairs.append((lit[first], lit[second]))
    return np.array(pairs, int).reshape(-1, 2)
