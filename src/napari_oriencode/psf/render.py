"""Between emitters and frames: drawing the one into the other, and cutting them out again."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from napari_oriencode.psf.spline import PSF

# Spots are drawn in groups of about this many pixels, which on a CPU stay in the cache.
_GROUP_PIXELS = {"cpu": 2**18}


class Spots(NamedTuple):
    """One row for each emitter in each frame; `xyz` is (n, 3) in nm."""

    frame: Tensor
    xyz: Tensor
    photons: Tensor

    def only(self, rows: Tensor | slice) -> "Spots":
        return Spots(*(field[rows] for field in self))

    def between(self, start: int, stop: int) -> "Spots":
        """Of rows in order of frame, those of frames `start` to `stop`, which then count from 0."""
        rows = self.only(slice(*torch.searchsorted(self.frame, self.frame.new_tensor([start, stop])).tolist()))
        return rows._replace(frame=rows.frame - start)


def render(psf: PSF, xyz: Tensor, photons: Tensor, shape: tuple[int, int]) -> Tensor:
    """Noiseless frames (..., rows, columns) of n emitters, from their `photons` (..., n) in each."""
    group = max(_GROUP_PIXELS.get(psf.device.type, 2**24) // (shape[0] * shape[1]), 16)
    weights = photons.flatten(0, -2)
    light = photons.new_zeros(len(weights), shape[0] * shape[1])
    for start in range(0, len(xyz), group):
        part = slice(start, start + group)
        light.addmm_(weights[:, part], psf.spots(xyz[part], shape).flatten(1))
    return light.view(*photons.shape[:-1], *shape)


def windows_of(psf: PSF, xyz: Tensor, radius_px: int) -> tuple[Tensor, Tensor]:
    """Each emitter's column and row, and its image in the square window around that pixel."""
    pixel = (xyz[:, :2] / psf.pixel_size_nm).floor().long()
    return pixel, psf.spots(xyz - corner_nm(psf, pixel, radius_px), (2 * radius_px + 1, 2 * radius_px + 1))


def corner_nm(psf: PSF, column_row: Tensor, radius_px: int) -> Tensor:
    """(n, 3): the outer corner of the window around each pixel, with a z of 0."""
    return F.pad((column_row - radius_px) * psf.pixel_size_nm, (0, 1))


def _window_pixels(frames: Tensor, frame: Tensor, column_row: Tensor, radius_px: int) -> tuple[Tensor, Tensor]:
    """(n, side, side): the nearest pixel's index in the flattened frames, and whether it is the very one."""
    _, height, width = frames.shape
    columns, rows = (column_row[..., None] + torch.arange(-radius_px, radius_px + 1, device=frames.device)).unbind(1)
    near_rows, near_columns = rows.clamp(0, height - 1), columns.clamp(0, width - 1)
    index = ((frame[:, None] * height + near_rows) * width)[:, :, None] + near_columns[:, None]
    return index, (rows == near_rows)[:, :, None] & (columns == near_columns)[:, None]


def cut_out(frames: Tensor, frame: Tensor, column_row: Tensor, radius_px: int, outside: float) -> Tensor:
    """Square windows (n, side, side) around the given pixels; `outside` fills what the frame lacks."""
    index, inside = _window_pixels(frames, frame, column_row, radius_px)
    return frames.reshape(-1).index_select(0, index.flatten()).view_as(index).where(inside, outside)


def add_windows(frames: Tensor, frame: Tensor, column_row: Tensor, windows: Tensor) -> None:
    """The reverse of `cut_out`. For a few short-lived emitters in large frames it is cheaper than `render`."""
    index, inside = _window_pixels(frames, frame, column_row, windows.shape[-1] // 2)
    frames.view(-1).index_add_(0, index.flatten(), (windows * inside).flatten())
