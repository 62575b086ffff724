"""Differentiable non-maximum suppression: the supplement's section 1.4.

A pixel's neighbourhood is the pixels around it that predict the same position, so two emitters side by side
both pass and one whose probability is split passes once. Only pixels that could pass are looked at.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_oriencode.network.channels import Guess

# An emitter's probability spreads over the pixels up to this far apart.
RADIUS_PX = 2
LEAST_LOGIT = -2.5
# Two guesses are of one emitter if they differ by less than this, squared and in units of their σ.
_SAME_EMITTER = 12.0
_SHARPNESS, _TEMPERATURE = 20.0, 0.02
_FIRST_THRESHOLDS = 0.6, 0.1, 0.6
_OWN = (2 * RADIUS_PX + 1) ** 2 // 2
_CLUES, _HIDDEN = 20, 48


class Candidates(NamedTuple):
    """Pixels, each pooled with its neighbourhood. `mean` and `sigma` are as in `Guess`; `total` is the summed p."""

    probabilities: Tensor
    total: Tensor
    mean: Tensor
    sigma: Tensor
    clues: Tensor

    @property
    def highest(self) -> Tensor:
        return self.probabilities.argmax(1) == _OWN


def pool(guess: Guess) -> Candidates:
    """From the guesses of the square of `RADIUS_PX` around each pixel."""
    xyz, variance, around = guess.mean[..., :3], guess.sigma[..., :3].square(), torch.sigmoid(guess.logit)
    distance = ((xyz - xyz[:, _OWN, None]).square() / (variance + variance[:, _OWN, None])).sum(-1)
    probabilities = around * (distance < _SAME_EMITTER)
    total = probabilities.sum(1, keepdim=True).clamp(min=1e-6)
    # A pixel far from the emitter guesses vaguely, and so has little say.
    weight = probabilities[..., None] / guess.sigma.square()
    precision = weight.sum(1).clamp(min=1e-12)
    mean, sigma = (weight * guess.mean).sum(1) / precision, (total / precision).sqrt()

    # Pixels that nearly agree, but not quite, tell of a second emitter or of an error beyond σ.
    nearly = around * (distance < 4 * _SAME_EMITTER)
    scatter = (nearly[..., None] * (xyz - mean[:, None, :3]).square()).sum(1) / total / sigma[:, :3].square()
    sums = torch.cat([around[:, _OWN, None], total, nearly.sum(1, keepdim=True), around.sum(1, keepdim=True)], 1)
    z, brightness, widths = mean[:, 2:3] / 2, mean[:, 3:] - 2, 2 * guess.width[:, _OWN] - 1
    clues = [2 * sums - 1, sums.diff(), sigma.log() + 2, scatter.log1p(), z, z.square() - 1, brightness, widths]
    return Candidates(probabilities, total[:, 0], mean, sigma, torch.cat(clues, 1))


class Verdict(NamedTuple):
    """Algorithm 1 but for its local maximum, from 0 to 1; the σ of x, y and z; and the three thresholds' logits."""

    passing: Tensor
    sigma: Tensor
    logits: Tensor


class Thresholds(nn.Module):
    """The light network that predicts t_low, t_high and t_cum, and the factors that calibrate σ.

    Untrained, it gives fixed thresholds and factors of 1.
    """

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(_CLUES, _HIDDEN), nn.Linear(_HIDDEN, _HIDDEN)
        self.last = nn.Linear(_HIDDEN, 6)
        nn.init.zeros_(self.last.weight)
        self.last.bias.data = F.pad(torch.tensor(_FIRST_THRESHOLDS).logit(), (0, 3))

    def forward(self, candidates: Candidates) -> Verdict:
        output = self.last(F.silu(self.second(F.silu(self.first(candidates.clues.detach())))))
        low, high, cumulative = torch.sigmoid(output[:, :3]).unbind(1)
        own = candidates.probabilities[:, _OWN]
        sparse, weak, summed = torch.sigmoid(
            _SHARPNESS * torch.stack([own - low, own - high, candidates.total - cumulative])
        )
        sigma = candidates.sigma[:, :3].detach() * output[:, 3:].exp()
        return Verdict(torch.maximum(sparse, weak * summed), sigma, output[:, :3])


def soft_local_maximum(candidates: Candidates) -> Tensor:
    """`Candidates.highest` is its limit."""
    return torch.softmax(candidates.probabilities / _TEMPERATURE, 1)[:, _OWN]
