"""One step of training: the supplement's alternating update, then the thresholds."""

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
_ADAM_PACE, _THRESHOLDS_PACE = 0.4, 1.0
# The supplement's λ.
ANCHOR_WEIGHT = 0.1
# The small parts learn quickly, so they are trained only on every so many steps.
_EVERY = 4


class Learner:
    """The state of a network's optimisation. `trunk` stands in for the network, if something steers it."""

    def __init__(
        self, network: Network, seed: int, anchor: float = ANCHOR_WEIGHT, trunk: nn.Module | None = None
    ) -> None:
        self.adversary: Adversary | None = None
        self._network, self._trunk, self._anchor, self._steps = network, trunk or network, anchor, 0
        self._noise = noise_generator(network.device, seed)
        self._weights = [weights for name, weights in self._trunk.named_parameters() if "thresholds" not in name]
        self._muon = Muon(weights for weights in self._weights if weights.ndim == 4)
        groups = [weights for weights in self._weights if weights.ndim != 4], network.thresholds.parameters()
        self._adam, self._thresholding = (torch.optim.Adam(group, betas=(0.9, 0.99), foreach=True) for group in groups)
        self._scaler = torch.amp.GradScaler("cuda", enabled=compute_dtype(network.device) == torch.float16)

    @torch.enable_grad()
    def step(self, batch: Batch, camera: Camera, scales: Scales, learning_rate: float) -> None:
        def seen(light: Tensor) -> Tensor:
            return scales.scale_light(camera.expose(light, self._noise))

        frames = seen(batch.light)
        with mixed_precision(self._network.device):
            features = self._trunk(frames)
        loss = localization_loss(self._network.read(features), batch, scales)
        if self.adversary:
            flattened = batch.light - batch.haze + batch.haze.mean((1, 2, 3), keepdim=True)
            loss = loss + self.adversary.loss(features, seen(flattened))
        self._scaler.scale(loss).backward()
        for optimizer in self._muon, self._adam:
            self._scaler.unscale_(optimizer)
        steepness = torch.nn.utils.clip_grad_norm_(self._weights, 1.0).nan_to_num(torch.inf).clamp(min=1)
        for optimizer, pace in (self._muon, 1.0), (self._adam, _ADAM_PACE):
            _set_rate(optimizer, learning_rate * pace)
            self._scaler.step(optimizer)
            optimizer.zero_grad()
        self._scaler.update()

        self._steps += 1
        if self._steps % _EVERY == 0 and len(batch.frame):
            # Stage 2 reads the same features with the updated head, and moves only that head's σ and widths.
            raw = self._network.read(features.detach())
            if self._anchor:
                loss = _EVERY * self._anchor / steepness * anchor_loss(raw, batch, scales)
                _descend(self._adam, loss, learning_rate * _ADAM_PACE)
            loss = suppression_loss(raw.detach(), self._network.thresholds, batch, scales)
            _descend(self._thresholding, loss, learning_rate * _THRESHOLDS_PACE)


def _set_rate(optimizer: torch.optim.Optimizer, learning_rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = learning_rate


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor, learning_rate: float) -> None:
    loss.backward()
    _set_rate(optimizer, learning_rate)
    optimizer.step()
    optimizer.zero_grad()
