"""One step of training: the supplement's alternating update."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from napari_oriencode.device import mixed_precision, noise_generator
from napari_oriencode.network.network import Network
from napari_oriencode.training.adversary import Adversary
from napari_oriencode.training.lessons import Lesson
from napari_oriencode.training.losses import anchor_loss, localization_loss, suppression_loss, without_padding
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

    @torch.enable_grad()
    def step(self, chosen: list[Lesson], learning_rate: float, *steering: Tensor) -> None:
        """It never waits for the device. `steering` goes to the trunk."""
        lessons, network = Lesson.stacked(chosen), self._network
        frames = lessons.seen(lessons.light, self._noise)
        self._trunk.zero_grad()
        with mixed_precision(network.device, learning=True):
            features = self._trunk(frames, *steering)
        raw = without_padding(network.read(features), lessons)
        loss = localization_loss(raw, lessons)
        if self._weights.suppression:
            loss = loss + self._weights.suppression * suppression_loss(raw, network.thresholds, lessons)
        if self.adversary:
            loss = loss + self.adversary.loss(features, lessons.seen(lessons.unhazed, self._noise))
        loss.backward()
        steepness = torch.nn.utils.clip_grad_norm_(self._clipped, 1.0).clamp(min=1)
        for group in self._adam.param_groups:
            group["lr"] = learning_rate * group["pace"]
        self._muon.step(learning_rate)
        self._adam.step()
        self._trunk.zero_grad()

        self._steps += 1
        if self._weights.anchor and self._steps % _ANCHOR_EVERY == 0:
            # Stage 2 reads the same features with the updated head, and moves only that head's σ and widths.
            loss = anchor_loss(without_padding(network.read(features.detach()), lessons), lessons)
            (_ANCHOR_EVERY * self._weights.anchor / steepness * loss).backward()
            self._adam.step()
            self._trunk.zero_grad()
