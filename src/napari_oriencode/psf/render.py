"""Between emitters and frames: drawing the one into the other, and cutting them out again."""

import torch
from torch import Tensor

from napari_oriencode.psf.spline import PSF

# Spots are drawn in groups of about this many pixels, which on a CPU stay in the cache.
_GROUP_PIXELS = {"cpu": 2**18}


def render(psf: PSF, xyz: Tensor, photons: Tensor, shape: tuple[int, int]) -> Tensor:
    """Noiseless frames (..., rows, columns) of n emitters, from their `photons` (..., n) in each."""
    group = max(_GROUP_PIXELS.get(psf.device.type, 2**24) // (shape[0] * shape[1]), 16)
    weights = photons.flatten(0, -2)
    light = photons.new_zeros(len(weights), shape[0] * shape[1])
    for start in range(0, len(xyz), group):
        part = slice(start, start + group)
        light.addmm_(weights[:, part], psf.spots(xyz[part], shape).flatten(1))
    return light.view(*photons.shape[:-1], *shape)


def cut_out(frames: Tensor, frame: Tensor, column_row: Tensor, radius_px: int, outside: float) -> Tensor:
    """Square windows (n, side, side) around the given pixels; `outside` fills what the frame lacks."""
    steps = torch.arange(-radius_px, radius_px + 1, device=frames.device)
    rows, columns = column_row[:, 1, None, None] + steps[:, None], column_row[:, 0, None, None] + steps
    near_rows, near_columns = rows.clamp(0, frames.shape[1] - 1), columns.clamp(0, frames.shape[2] - 1)
    inside = (rows == near_rows) & (columns == near_columns)
    return frames[frame[:, None, None], near_rows, near_columns].where(inside, outside)
