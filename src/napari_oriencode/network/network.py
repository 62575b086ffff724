"""The trunk: features of each frame, a fusion of neighbouring frames, and a small U-Net."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from napari_oriencode.network.channels import CHANNELS
from napari_oriencode.network.elastica import ElasticaGate
from napari_oriencode.settings import Settings

# Tiles that start at multiples of this many pixels see the frame as the whole does.
STRIDE_PX = 4
_START_GAINS = {"stem": 2.0, "fusion": 2.0, "second": 0.5, "head": 0.06}


class Architecture(Settings):
    context: int = Field(default=3, ge=0, le=16, description="Frames seen on either side of each frame.")
    frame_channels: int = Field(default=32, ge=4, le=512)
    gate_channels: int = Field(default=8, ge=1, le=512)
    fine_channels: int = Field(default=48, ge=4, le=512)
    coarse_channels: int = Field(default=64, ge=4, le=512)
    coarse_blocks: int = Field(default=2, ge=0, le=16)

    @property
    def reach_px(self) -> int:
        """No output depends on a pixel further away than this."""
        # The stem; seven 3 x 3 kernels at half size; the step down and up; the coarse blocks.
        return 3 + 7 * 2 + 2 + self.coarse_blocks * 2 * 4


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        # Each pixel is normalised on its own, so nothing depends on the size of the frame.
        level = F.layer_norm(features.permute(0, 2, 3, 1), features.shape[1:2]).permute(0, 3, 1, 2)
        return features + self.second(F.relu_(self.first(level)))


class Network(nn.Module):
    """Works at half and a quarter of the frame's resolution, channels last.

    Each frame's features are computed once, and shared by every window of frames that holds it.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        frame, fine, coarse = (
            architecture.frame_channels,
            architecture.fine_channels,
            architecture.coarse_channels,
        )
        self.stem = nn.Conv2d(4, frame, 3, padding=1)
        self.per_frame = nn.Conv2d(frame, frame, 3, padding=1)
        self.gate = ElasticaGate(frame, architecture.gate_channels)
        self.fusion = nn.Conv2d(frame, fine, (2 * architecture.context + 1, 1))
        self.before = _Residual(fine)
        self.down = nn.Conv2d(fine, coarse, 2, stride=2)
        self.coarse = nn.Sequential(*(_Residual(coarse) for _ in range(architecture.coarse_blocks)))
        self.up = nn.ConvTranspose2d(coarse, fine, 2, stride=2)
        self.after = _Residual(fine)
        self.head = nn.Linear(fine, 4 * CHANNELS)
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear) and layer.bias is not None:
                # With torch's smaller start the deep units die early in training.
                layer.weight.data *= 3**0.5 * _START_GAINS.get(name.rpartition(".")[2], 1.0)
                layer.bias.data.zero_()
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def encode(self, images: Tensor) -> Tensor:
        """Features (n, rows / 2, columns / 2, channels) of scaled frames (n, rows, columns) of any size."""
        images = F.pad(images, (0, -images.shape[2] % STRIDE_PX, 0, -images.shape[1] % STRIDE_PX))
        quads = images.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3).flatten(3)
        features = self.stem(quads.permute(0, 3, 1, 2))
        features = self.gate(features + self.per_frame(F.relu(features)))
        return features.permute(0, 2, 3, 1)

    def decode(self, features: Tensor) -> Tensor:
        """Raw outputs (n, rows / 2, columns / 2, 2, 2, 13) from (movies, frames + 2 context, ...) features.

        Frames that a movie lacks, at its ends, have features of zero.
        """
        size = features.shape[2:4]
        fused = self.fusion(features.flatten(2, 3).permute(0, 3, 1, 2))
        fine = self.before(fused.permute(0, 2, 3, 1).flatten(0, 1).unflatten(1, size).permute(0, 3, 1, 2))
        fine = self.after(fine + self.up(self.coarse(self.down(fine))))
        # In 16 bits, z would come in steps of several nm.
        with torch.autocast("cuda" if fine.is_cuda else "cpu", enabled=False):
            raw: Tensor = self.head(fine.permute(0, 2, 3, 1).float())
        return raw.unflatten(-1, (2, 2, CHANNELS))

    def forward(self, movies: Tensor) -> Tensor:
        """Raw outputs for every frame of whole movies (movies, frames, rows, columns)."""
        features = self.encode(movies.flatten(0, 1)).unflatten(0, movies.shape[:2])
        context = self.architecture.context
        return self.decode(F.pad(features, (0, 0, 0, 0, 0, 0, context, context)))
