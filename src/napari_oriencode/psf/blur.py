"""Gaussian blurs, which stand in for the PSF where spots are only to be found."""

import torch
from torch import Tensor
from torch.nn import functional as F


def _matrix(pixels: int, sigma_px: float, device: torch.device) -> Tensor:
    at = torch.arange(pixels, device=device)
    # Weights past the cut would be denormal numbers, which make a CPU crawl.
    distance = (at[:, None] - at) / sigma_px
    weights = torch.exp(-0.5 * distance.square().clamp(max=36)) * (distance.abs() < 5)
    return weights / weights.sum(1, keepdim=True)


def blur(images: Tensor, sigma_px: float) -> Tensor:
    """A weighted mean around each pixel of (..., rows, columns); flat images stay flat to their edge."""
    rows, columns = (_matrix(n, sigma_px, images.device) for n in images.shape[-2:])
    return rows @ images @ columns.T


def blurred_variance(variance: Tensor, sigma_px: float) -> Tensor:
    """The variance that `blur` leaves of independent pixels' noise."""
    rows, columns = (_matrix(n, sigma_px, variance.device).square() for n in variance.shape[-2:])
    return rows @ variance @ columns.T


def highest_within(images: Tensor, reach_px: int) -> Tensor:
    """The maximum over the square around each pixel."""
    for axis in -1, -2:
        pad = (reach_px, reach_px) if axis == -1 else (0, 0, reach_px, reach_px)
        images = F.pad(images, pad, value=-torch.inf).unfold(axis, 2 * reach_px + 1, 1).amax(-1)
    return images


def spot_contrast(images: Tensor, sigma_px: float) -> Tensor:
    """How far each pixel's surroundings, at the size of a spot, stand above the wider ones."""
    return blur(images, sigma_px) - blur(images, 2.5 * sigma_px)


def contrast_noise(variance: Tensor, sigma_px: float) -> Tensor:
    """Standard deviation of `spot_contrast`; taking off the wider blur removes 39 % of the variance."""
    return (0.61 * blurred_variance(variance, sigma_px)).sqrt()
