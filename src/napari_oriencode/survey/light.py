"""How much light each frame holds, whatever molecules are in it: shutters, flashes, laser steps and saturation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_oriencode.camera import Camera

# A median over so wide a block hardly feels a spot.
_BLOCK_PX = 16
# Added to every level, so that the noise of a dark background is no large ratio.
FLOOR_PHOTONS = 3.0
# The network bears a sudden change of background up to this factor.
STEADY_FACTOR = 2.0
_BRIGHT_QUANTILE = 0.9
# A spot with no more saturated pixels than this is still fitted well.
MOST_SATURATED = 4


def block_levels(counts: NDArray[Any], camera: Camera) -> NDArray[np.float32]:
    """(frames, blocks): the median photons in each block of the frames, plus `FLOOR_PHOTONS`."""
    frames, height, width = counts.shape
    rows = max(height // _BLOCK_PX, 1)
    columns = max(width // _BLOCK_PX, 1)
    cropped = counts[:, : height // rows * rows, : width // columns * columns]
    blocks = cropped.reshape(frames, rows, height // rows, columns, -1)[:, :, ::2, :, ::2]
    pixels = blocks.swapaxes(2, 3).reshape(frames, rows * columns, -1)
    medians = np.sort(pixels)[..., pixels.shape[2] // 2].astype(np.float32)
    photons: NDArray[np.float32] = (medians - camera.baseline_adu) / camera.adu_per_photon
    return photons.clip(min=0) + FLOOR_PHOTONS


def bright_level(levels: NDArray[np.float32]) -> NDArray[np.float32]:
    """(frames,): the background, in photons, of each frame's brighter parts."""
    return np.asarray(np.quantile(levels, _BRIGHT_QUANTILE, axis=1) - FLOOR_PHOTONS, np.float32)


def light_ratio(levels: NDArray[np.float32], reference: NDArray[np.float32]) -> NDArray[np.float32]:
    """(frames,): how many times as bright as the `reference` blocks most of each frame is.

    Blocks count by the light that they have in both, so neither an unlit margin nor a passing molecule decides.
    """
    weights = np.minimum(levels, reference)
    return np.asarray(np.quantile(levels / reference, 0.5, axis=1, weights=weights, method="inverted_cdf"))


def is_steady(ratio: NDArray[np.float32]) -> NDArray[np.bool_]:
    return (ratio < STEADY_FACTOR) & (ratio > 1 / STEADY_FACTOR)


def jumps(levels: NDArray[np.float32]) -> NDArray[np.bool_]:
    """(frames - 1,): whether the light changes abruptly from each frame to the next."""
    return ~is_steady(light_ratio(levels[1:], levels[:-1])) if len(levels) > 1 else np.zeros(0, bool)


def saturated_pixels(counts: NDArray[Any]) -> NDArray[np.bool_]:
    """The pixels at their frame's highest count, in those frames where too many share it for chance.

    So the camera's ceiling need not be known, and no other frame has a say.
    """
    at_top: NDArray[np.bool_] = counts == counts.max((1, 2), keepdims=True)
    at_top[np.count_nonzero(at_top, (1, 2)) <= MOST_SATURATED] = False
    return at_top


def count_saturated_spots(saturated: NDArray[np.bool_]) -> int:
    """The patches, over all frames, that have too many saturated pixels to be fitted. A blank frame has none."""
    count = 0
    for frame in saturated[saturated.any((1, 2)) & ~saturated.all((1, 2))]:
        patches, _ = ndimage.label(frame, np.ones((3, 3)))
        count += int((np.bincount(patches.ravel())[1:] > MOST_SATURATED).sum())
    return count
