"""What goes into the network, and what its 13 output channels mean."""

from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from napari_oriencode.device import upload
from napari_oriencode.settings import Settings

CHANNELS = 13
PROBABILITY, MEAN, SIGMA, WIDTH, BACKGROUND = 0, slice(1, 5), slice(5, 9), slice(9, 12), 12
NAMES = (
    *("probability", "x offset (nm)", "y offset (nm)", "z (nm)", "photons"),
    *("σ x (nm)", "σ y (nm)", "σ z (nm)", "σ photons", "width x", "width y", "width z", "background (photons)"),
)

# An untrained network then starts near the truth: few pixels hold an emitter.
_LOGIT_OFFSET = -5.0


class Guess(NamedTuple):
    """Pixels' opinions. `mean` and `sigma` are of x and y in pixels, then scaled z and brightness.

    `width` is how far the logarithms of the first three σ may lie from their Cramér-Rao bounds.
    """

    logit: Tensor
    mean: Tensor
    sigma: Tensor
    width: Tensor


class Scales(Settings):
    """Fixed factors that bring inputs and outputs near 1. None depends on the frame in hand."""

    pixel_size_nm: float = Field(gt=0)
    z_nm: float = Field(gt=0)
    photons: float = Field(gt=0)
    background: float = Field(ge=0)
    contrast: float = Field(gt=0, description="A typical spot's height in square-rooted photons, halved.")
    planar: bool = Field(default=False, description="Whether z only stands for a spot's width, and is not reported.")

    def scale_light(self, photons: Tensor) -> Tensor:
        return scale_light(photons, self.background, self.contrast)

    def light(self, scaled: Tensor) -> Tensor:
        level: float = (self.background + 1) ** 0.5
        return ((scaled * self.contrast + level).clamp(min=1)).square() - 1

    def scale_emitters(self, xyz: Tensor, photons: Tensor) -> Tensor:
        """(n, 4), to compare with `Guess.mean`."""
        return torch.cat([xyz / self.units_nm(xyz), 2 * (photons[:, None] / self.photons).sqrt()], 1)

    def emitters(self, mean: Tensor) -> tuple[Tensor, Tensor]:
        return mean[:, :3] * self.units_nm(mean), (mean[:, 3] / 2).square() * self.photons

    def units_nm(self, like: Tensor) -> Tensor:
        return upload([self.pixel_size_nm, self.pixel_size_nm, self.z_nm], like.device)


def scale_light(photons: Tensor, background: float | Tensor, contrast: float | Tensor) -> Tensor:
    """The square root makes shot noise alike everywhere."""
    return ((photons + 1).clamp(min=0).sqrt() - (background + 1) ** 0.5) / contrast


def logits(raw: Tensor) -> Tensor:
    return raw[..., PROBABILITY] + _LOGIT_OFFSET


def as_image(channel: Tensor, shape: tuple[int, ...]) -> Tensor:
    """One channel of the raw output, (n, rows / 2, columns / 2, 2, 2), as frames of `shape`."""
    return channel.transpose(2, 3).flatten(3, 4).flatten(1, 2)[:, : shape[0], : shape[1]]


def at_pixels(raw: Tensor, frame: Tensor, row: Tensor, column: Tensor) -> Tensor:
    """The 13 channels of the given pixels."""
    quad = (frame * raw.shape[1] + row // 2) * raw.shape[2] + column // 2
    index = 4 * quad + 2 * (row % 2) + column % 2
    return raw.reshape(-1, CHANNELS).index_select(0, index.flatten()).view(*index.shape, CHANNELS)


def guesses_around(
    raw: Tensor, frame: Tensor, row: Tensor, column: Tensor, radius: int, shape: tuple[int, ...]
) -> Guess:
    """The guesses (n, pixels, ...) of the square around each given pixel; those off the frame have p = 0."""
    steps = torch.arange(-radius, radius + 1, device=raw.device)
    rows, columns = (
        row[:, None] + steps.repeat_interleave(2 * radius + 1),
        column[:, None] + steps.repeat(len(steps)),
    )
    near_rows, near_columns = rows.clamp(0, shape[0] - 1), columns.clamp(0, shape[1] - 1)
    values = at_pixels(raw, frame[:, None], near_rows, near_columns)
    guess = _guess(values, columns + 0.5, rows + 0.5)
    return guess._replace(logit=guess.logit.where((rows == near_rows) & (columns == near_columns), -1e4))


def in_units(raw: Tensor, scales: Scales, shape: tuple[int, ...]) -> Tensor:
    """(13, rows, columns): one frame's channels, as `NAMES` lists them."""
    values = torch.stack([as_image(channel, shape).flatten() for channel in raw.unbind(-1)], 1)
    guess = _guess(values, *torch.zeros(2, len(values)))
    (xyz, photons), light = scales.emitters(guess.mean), scales.light(values[:, BACKGROUND])
    sigmas = guess.sigma[:, :3] * scales.units_nm(xyz), guess.sigma[:, 3] * guess.mean[:, 3].abs() * scales.photons / 2
    return torch.column_stack([torch.sigmoid(guess.logit), xyz, photons, *sigmas, guess.width, light]).T.reshape(
        -1, *shape
    )


def _guess(values: Tensor, x_px: Tensor, y_px: Tensor) -> Guess:
    return Guess(
        logit=logits(values),
        mean=values[..., MEAN] + torch.stack([x_px, y_px, torch.zeros_like(x_px), torch.full_like(x_px, 2)], -1),
        sigma=0.005 + 3 * torch.sigmoid(2 * values[..., SIGMA] - 1.5),
        width=0.25 + torch.sigmoid(values[..., WIDTH]),
    )
