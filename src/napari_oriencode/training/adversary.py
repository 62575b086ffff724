"""Adversarial feature training: with haze, the network is to have the features that a teacher has without it."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_oriencode.device import mixed_precision
from napari_oriencode.network.network import Network

_HIDDEN, _LEARNING_RATE, _WEIGHT = 64, 1e-3, 0.5


class Adversary:
    """A frozen copy of the network as the teacher, and a critic that judges the last features pixel by pixel."""

    def __init__(self, network: Network) -> None:
        self._teacher, width = copy.deepcopy(network).requires_grad_(False), network.architecture.fine_channels
        layers = nn.LayerNorm(width), nn.Linear(width, _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, 1)
        self._critic = nn.Sequential(*layers).to(network.device)
        self._optimizer = torch.optim.Adam(self._critic.parameters(), _LEARNING_RATE, betas=(0.5, 0.99))

    def loss(self, features: Tensor, without_haze: Tensor) -> Tensor:
        """Teach the critic to tell the two apart, then say how well it can."""
        with mixed_precision(features.device, learning=True):
            taught = self._teacher(without_haze)
        self._optimizer.zero_grad()
        doubt = F.softplus(-self._critic(taught.float())) + F.softplus(self._critic(features.detach().float()))
        doubt.mean().backward()
        self._optimizer.step()
        return _WEIGHT * F.softplus(-self._critic(features.float())).mean()
