"""Beads that just reach the camera's ceiling. Their clipped voxels are left out, and follow from the others."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

# Of the voxels above half the ceiling, this share is clipped when the peak is about twice the ceiling.
# Up to there the others tell them to a few per cent.
_MOST_CLIPPED_SHARE = 0.33
# There is one equation for each.
_MOST_CLIPPED_VOXELS = 1000
_ROUNDS = 5
# The share of the slices, at either end, over which a stack is faded out so that its ends join.
_FADED_SHARE = 0.25


def is_slightly_clipped(counts: NDArray[Any], ceiling_adu: float) -> bool:
    """Whether enough is left of one bead's `counts` (slices, side, side) to tell what was clipped."""
    clipped = (counts == ceiling_adu).sum()
    bright = (counts > (ceiling_adu + np.median(counts)) / 2).sum()
    return bool(clipped <= min(_MOST_CLIPPED_SHARE * bright, _MOST_CLIPPED_VOXELS))


def unclipped(counts: NDArray[Any], ceiling_adu: float) -> NDArray[Any]:
    """One bead's `counts` (slices, side, side), with the likeliest values in place of those at the ceiling.

    A microscope passes only a small part of the stack's 3D spectrum, and a flat top adds to all the
    rest. So the values are those that add least where the bead's own spectrum is weak.
    """
    clipped = counts == ceiling_adu
    at = np.argwhere(clipped)
    apart = tuple(np.moveaxis(at[:, None] - at, -1, 0))
    from_end = 0.5 - abs((np.arange(len(counts)) + 0.5) / len(counts) - 0.5)
    fading = np.sin(np.pi / 2 * (from_end / _FADED_SHARE).clip(max=1))[:, None, None] ** 2
    background = np.median(counts)
    light = (counts - background) * fading
    for _ in range(_ROUNDS):
        spectrum = fft.fftn(light)
        power = ndimage.uniform_filter(abs(spectrum) ** 2, 3, mode="wrap")
        # The floor is for a stack with no noise.
        weight = 1 / power.clip(min=1e-12 * power.max())
        light[clipped] -= np.linalg.solve(fft.ifftn(weight).real[apart], fft.ifftn(weight * spectrum).real[clipped])
    return np.where(clipped, light / fading + background, counts)
