"""One step of training: the supplement's alternating update."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from napari_oriencode.camera import Camera
from napari_oriencode.device import compute_dtype, mixed_precision, noise_generator
from napari_oriencode.network.channels import Scales
from napari_oriencode.network.network import Network
from napari_oriencode.simulation.simulator import Batch
from napari_oriencode.training.adversary import Adversary
from napari_oriencode.training.losses import anchor_loss, localization_loss, suppression_loss
from napari_oriencode.training.optimizer import Muon

# Shares of the learning rate. At the full rate, biases drift far enough to switch their units off.
_ADAM_PACE, _THRESHOLDS_PACE = 0.4, 2.5
# Stage 2 moves little, so it follows only every so many steps of stage 1, and weighs that much more.
_ANCHOR_EVERY = 4


class Weights(NamedTuple):
    """Of the losses beside the likelihood. `anchor` is the supplement's λ."""

    anchor: float = 0.1
    suppression: float = 30.0


class Learner:
    """The state of a network's optimisation. `trunk` stands in for the network, if something steers it."""

    def __init__(self, network: Network, seed: int, weights: Weights, trunk: nn.Module | None = None) -> None:
        self.adversary: Adversary | None = None
        self._network, self._trunk, self._weights, self._steps = network, trunk or network, weights, 0
        self._noise = noise_generator(network.device, seed)
        self._clipped = [part for name, part in self._trunk.named_parameters() if "thresholds" not in name]
        self._muon = Muon(part for part in self._clipped if part.ndim == 4)
        groups = [
            {"params": [part for part in self._clipped if part.ndim != 4], "pace": _ADAM_PACE},
            {"params": list(network.thresholds.parameters()), "pace": _THRESHOLDS_PACE},
        ]
        self._adam = torch.optim.Adam(groups, betas=(0.9, 0.99), foreach=True)
        self._scaler = torch.amp.GradScaler("cuda", enabled=compute_dtype(network.device) == torch.float16)

    @torch.enable_grad()
    def step(self, batch: Batch, camera: Camera, scales: Scales, learning_rate: float) -> None:
        def seen(light: Tensor) -> Tensor:
            return scales.scale_light(camera.expose(light, self._noise))

        frames = seen(batch.light)
        with mixed_precision(self._network.device):
            features = self._trunk(frames)
        raw = self._network.read(features)
        loss = localization_loss(raw, batch, scales)
        if self._weights.suppression and len(batch.frame):
            loss = loss + self._weights.suppression * suppression_loss(raw, self._network.thresholds, batch, scales)
        if self.adversary:
            flattened = batch.light - batch.haze + batch.haze.mean((1, 2, 3), keepdim=True)
            loss = loss + self.adversary.loss(features, seen(flattened))
        self._scaler.scale(loss).backward()
        for optimizer in self._muon, self._adam:
            self._scaler.unscale_(optimizer)
        steepness = torch.nn.utils.clip_grad_norm_(self._clipped, 1.0).nan_to_num(torch.inf).clamp(min=1)
        for optimizer in self._muon, self._adam:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * group.get("pace", 1.0)
            self._scaler.step(optimizer)
            optimizer.zero_grad()
        self._scaler.update()

        self._steps += 1
        if self._weights.anchor and self._steps % _ANCHOR_EVERY == 0:
            # Stage 2 reads the same features with the updated head, and moves only that head's σ and widths.
            loss = anchor_loss(self._network.read(features.detach()), batch, scales)
            (_ANCHOR_EVERY * self._weights.anchor / steepness * loss).backward()
            self._adam.step()
            self._adam.zero_grad()
