"""Directional convolutions and the elastica gate: the supplement's sections 1.1 and 1.2."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_SOBEL = torch.tensor([[-1.0, 1.0], [-2.0, 2.0], [-1.0, 1.0]]) / 4
# Anything near the usual 1e-8 is lost in 16 bits.
_EPSILON = 0.01


class DirectionalConv(nn.Module):
    """A learned derivative of each channel along x or y. The centre tap is minus the sum of the six others."""

    def __init__(self, channels: int, along_y: bool) -> None:
        super().__init__()
        self.along_y = along_y
        self.taps = nn.Parameter(_SOBEL.repeat(channels, 1, 1))

    def kernels(self) -> Tensor:
        """(channels, 3, 3)"""
        centre = F.pad(-self.taps.sum((1, 2))[:, None], (1, 1))
        kernels = torch.stack([self.taps[..., 0], centre, self.taps[..., 1]], -1)
        return kernels.mT if self.along_y else kernels

    def forward(self, features: Tensor) -> Tensor:
        # On a CPU a dense kernel that is mostly zeros trains faster than a depthwise one.
        return F.conv2d(features, torch.diag_embed(self.kernels().permute(1, 2, 0)).permute(2, 3, 0, 1), padding=1)


class ElasticaGate(nn.Module):
    """Scales features by a learned mix of the terms of Euler's elastica energy, (α + βκ²)|∇u|."""

    def __init__(self, channels: int, projected: int, directional: bool = True) -> None:
        super().__init__()
        self.project = nn.Conv2d(channels, projected, 1)
        self.along_x, self.along_y = (
            DirectionalConv(projected, along_y) if directional else nn.Conv2d(projected, projected, 3, padding=1)
            for along_y in (False, True)
        )
        self.mix = nn.Conv2d(3 * projected, channels, 1)

    def terms(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The curvature κ of the level lines of `u`, and the size of its gradient."""
        by_x, by_y = self.along_x(u), self.along_y(u)
        size = (torch.addcmul(by_x * by_x, by_y, by_y) + _EPSILON).sqrt()
        return self.along_x(by_x / size) + self.along_y(by_y / size), size

    def forward(self, features: Tensor) -> Tensor:
        curvature, size = self.terms(self.project(features))
        return features * torch.sigmoid(self.mix(torch.cat([curvature, size, curvature * curvature * size], 1)))
