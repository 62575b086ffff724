"""The trunk: features of each frame, and a small U-Net that mixes neighbouring frames at every depth.

Features are (movies, frames, rows, columns, channels), at half or a quarter of the frame's resolution.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_oriencode.device import convolve_long, full_precision
from napari_oriencode.network.architecture import STRIDE_PX, Architecture
from napari_oriencode.network.channels import CHANNELS
from napari_oriencode.network.elastica import ElasticaGate
from napari_oriencode.network.suppression import Thresholds
from napari_oriencode.network.timeline import Timeline

_START_GAINS = {"stem": 2.0, "fusion": 2.0, "second": 0.5, "head": 0.06}


def _in_space(layer: nn.Module, features: Tensor, plus: Tensor | None = None) -> Tensor:
    changed: Tensor = layer(features.flatten(0, 1).permute(0, 3, 1, 2))
    if plus is not None:
        changed += plus.flatten(0, 1).permute(0, 3, 1, 2)
    return changed.permute(0, 2, 3, 1).unflatten(0, features.shape[:2])


def _in_time(layer: nn.Conv2d, features: Tensor, timeline: Timeline) -> Tensor:
    window = timeline.widened(layer, features, layer.kernel_size[0] // 2)
    if window.shape[1] < layer.kernel_size[0]:
        return features.new_empty(len(features), 0, *features.shape[2:4], layer.out_channels)
    changed = convolve_long(layer, window.flatten(2, 3).permute(0, 3, 1, 2))
    return changed.permute(0, 2, 3, 1).unflatten(2, features.shape[2:4])


def _levelled(features: Tensor) -> Tensor:
    """Each pixel is normalised on its own, so nothing depends on the size of the frame."""
    # CUDA's autocast would copy the features to 32 bits and back; the sums are in 32 bits either way.
    with full_precision(features.device):
        return F.layer_norm(features, features.shape[-1:])


def _gated(hidden: Tensor) -> Tensor:
    """One half of the channels times the other. That learns more than a ReLU or a sigmoid gate, and costs less."""
    return torch.mul(*hidden.chunk(2, -1))


class _Spatial(nn.Module):
    def __init__(self, channels: int, gates: int) -> None:
        super().__init__()
        self.gated = bool(gates)
        self.first = nn.Conv2d(channels, 2 * gates or channels, 3, padding=1)
        self.second = nn.Conv2d(gates or channels, channels, 1 if gates else 3, padding="same")

    def forward(self, features: Tensor) -> Tensor:
        hidden = _in_space(self.first, _levelled(features))
        return _in_space(self.second, _gated(hidden) if self.gated else F.relu(hidden), features)


class _Temporal(nn.Module):
    def __init__(self, channels: int, gates: int, context: int) -> None:
        super().__init__()
        self.context = context
        self.first = nn.Conv2d(channels, 2 * gates, (2 * context + 1, 1))
        self.second = nn.Conv2d(gates, channels, 1)

    def forward(self, features: Tensor, timeline: Timeline) -> Tensor:
        hidden = _gated(_in_time(self.first, _levelled(features), timeline))
        return _in_space(self.second, hidden, timeline.delayed(self, features, self.context))


class Network(nn.Module):
    """Calling it gives the last features; `read` turns those into the 13 channels."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = shape = architecture
        frame, fine, coarse = shape.frame_channels, shape.fine_channels, shape.coarse_channels
        self.stem = nn.Conv2d(4, frame, 3, padding=1)
        self.per_frame = nn.Conv2d(frame, frame, 3, padding=1)
        self.gate = (
            ElasticaGate(frame, shape.gate_channels, shape.directional) if shape.gate_channels else nn.Identity()
        )
        self.fusion = nn.Conv2d(frame, fine, (2 * shape.early_context + 1, 1))
        self.before = _Spatial(fine, shape.fine_gates)
        self.down = nn.Conv2d(fine, coarse, 2, stride=2)
        self.coarse = nn.ModuleList(_Spatial(coarse, shape.coarse_gates) for _ in range(shape.coarse_blocks))
        mixing = shape.coarse_blocks * bool(shape.coarse_gates)
        self.mixing = nn.ModuleList(_Temporal(coarse, shape.coarse_gates, shape.coarse_context) for _ in range(mixing))
        self.up = nn.ConvTranspose2d(coarse, fine, 2, stride=2)
        self.after = _Spatial(fine, shape.fine_gates)
        self.late = _Temporal(fine, shape.fine_gates, shape.late_context) if shape.fine_gates else None
        self.head = nn.Linear(fine, 4 * CHANNELS)
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear) and layer.bias is not None:
                # With torch's smaller start the deep units die early in training.
                layer.weight.data *= 3**0.5 * _START_GAINS.get(name.rpartition(".")[2], 1.0)
                layer.bias.data.zero_()
        self.thresholds = Thresholds()
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def forward(self, movies: Tensor, timeline: Timeline | None = None) -> Tensor:
        """Of scaled frames (movies, frames, rows, columns) of any size: whole movies, or a `timeline`'s next pass."""
        timeline = timeline or Timeline()
        movies = F.pad(movies, (0, -movies.shape[3] % STRIDE_PX, 0, -movies.shape[2] % STRIDE_PX))
        own = _in_space(self.stem, movies.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).transpose(3, 4).flatten(4))
        own = _in_space(self.gate, _in_space(self.per_frame, F.relu(own), own))
        fine = self.before(_in_time(self.fusion, own, timeline))
        coarse = _in_space(self.down, fine)
        for index, block in enumerate(self.coarse):
            coarse = self.mixing[index](block(coarse), timeline) if self.mixing else block(coarse)
        fine = timeline.delayed(self, fine, len(self.mixing) * self.architecture.coarse_context)
        fine = self.after(_in_space(self.up, coarse, fine))
        return self.late(fine, timeline) if self.late else fine

    def read(self, features: Tensor) -> Tensor:
        """Raw outputs (all frames, rows / 2, columns / 2, 2, 2, 13)."""
        # In 16 bits, z would come in steps of several nm.
        with full_precision(features.device):
            raw: Tensor = self.head(features.flatten(0, 1).float())
        return raw.unflatten(-1, (2, 2, CHANNELS))

    def adopt(self, weights: Mapping[str, Tensor]) -> None:
        """Take the weights of a network with the same layers, whose context may be longer or shorter."""
        for name, ours in self.state_dict().items():
            more = (ours.shape[2] - weights[name].shape[2]) // 2 if ours.ndim == 4 else 0
            ours.copy_(F.pad(weights[name], (0, 0, more, more)) if more else weights[name])
