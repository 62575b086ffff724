"""One step of training: the supplement's alternating update."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from napari_oriencode.device import mixed_precision, noise_generator
from napari_oriencode.network.network import Network
from napari_oriencode.training.adversary import Adversary
from napari_oriencode.training.lessons import Lesson
from napari_oriencode.training.losses import anchor_loss, localization_loss, suppression_loss, without_padding
from napari_oriencode.training.optimizer import Muon, adam
from napari_oriencode.training.recorder import Recorder

# Shares of the learning rate for the kernels, the other weights and the thresholds. At the full rate, biases
# drift far enough to switch their units off.
_PACES = 1.0, 0.4, 2.5
# Targets are padded to a multiple of this, so that a few recordings serve for all steps.
_RECORDED_ROWS = 512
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
        self._noise, self._recorder = noise_generator(network.device, seed), Recorder(network.device)
        self._clipped = [part for name, part in self._trunk.named_parameters() if "thresholds" not in name]
        self._rates = [torch.zeros((), device=network.device if network.head.weight.is_cuda else "cpu") for _ in _PACES]
        self._muon = Muon(part for part in self._clipped if part.ndim == 4)
        self._adam = adam((part for part in self._clipped if part.ndim != 4), self._rates[1])
        self._thresholds_adam = adam(network.thresholds.parameters(), self._rates[2])

    def step(self, lessons: list[Lesson], learning_rate: float, *steering: Tensor) -> None:
        """`steering` goes to the trunk."""
        stack = Lesson.stacked(lessons, _RECORDED_ROWS if self._network.device.type == "cuda" else 1)
        for rate, pace in zip(self._rates, _PACES, strict=True):
            rate.fill_(learning_rate * pace)
        # From here on, the lessons hold their movies as the network sees them.
        frames = stack.seen(stack.light, self._noise).view_as(stack.light)
        stack = stack._replace(
            light=frames, unhazed=stack.seen(stack.unhazed, self._noise) if self.adversary else frames
        )
        self._steps += 1
        anchoring = bool(self._weights.anchor) and self._steps % _ANCHOR_EVERY == 0
        self._recorder.run(partial(self._update, anchoring), (anchoring, self.adversary), *stack, *steering)

    @torch.enable_grad()
    def _update(self, anchoring: bool, *inputs: Tensor) -> None:
        lessons, steering = Lesson(*inputs[: len(Lesson._fields)]), inputs[len(Lesson._fields) :]
        self._trunk.zero_grad()
        with mixed_precision(self._network.device, learning=True):
            features = self._trunk(lessons.light.flatten(0, 1), *steering)
        raw = without_padding(self._network.read(features), lessons)
        loss = localization_loss(raw, lessons)
        if self._weights.suppression:
            loss = loss + self._weights.suppression * suppression_loss(raw, self._network.thresholds, lessons)
        if self.adversary:
            loss = loss + self.adversary.loss(features, lessons.unhazed)
        loss.backward()
        steepness = torch.nn.utils.clip_grad_norm_(self._clipped, 1.0).clamp(min=1)
        self._muon.step(self._rates[0])
        self._adam.step()
        self._thresholds_adam.step()
        self._trunk.zero_grad()

        if anchoring:
            # Stage 2 reads the same features with the updated head, and moves only that head's σ and widths.
            loss = anchor_loss(without_padding(self._network.read(features.detach()), lessons), lessons)
            (_ANCHOR_EVERY * self._weights.anchor / steepness * loss).backward()
            self._adam.step()
            self._trunk.zero_grad()
