"""From a map of probabilities to a list of emitters."""

from typing import NamedTuple

import torch
from torch import Tensor

from napari_oriencode.network import channels
from napari_oriencode.network.channels import Scales

# An emitter's probability spreads over the pixels up to this far apart.
MERGE_RADIUS_PX = 2
_LEAST_LOGIT = -2.2
_LEAST_PROBABILITY = 0.6
# Two guesses are of one emitter if they differ by less than this, squared and in units of their σ.
_SAME_EMITTER = 12.0


class Detections(NamedTuple):
    """One row for each emitter in each frame. `xyz` and `sigma` are (n, 3) in nm; `pixel` is (column, row)."""

    frame: Tensor
    pixel: Tensor
    xyz: Tensor
    sigma: Tensor
    photons: Tensor
    background: Tensor
    probability: Tensor

    def only(self, chosen: Tensor) -> "Detections":
        return Detections(*(field[chosen] for field in self))

    @classmethod
    def joined(cls, parts: "list[Detections]") -> "Detections":
        return cls(*(torch.cat(field) for field in zip(*parts, strict=True)))


def detect(raw: Tensor, scales: Scales, shape: tuple[int, ...]) -> Detections:
    """Pool the pixels that predict the same position, under the most probable of them."""
    frame, row, column = (channels.as_image(channels.logits(raw), shape) > _LEAST_LOGIT).nonzero().unbind(1)
    guess = channels.guesses_around(raw, frame, row, column, MERGE_RADIUS_PX, shape)
    own = guess.logit.shape[1] // 2
    mean, variance = guess.mean[..., :3], guess.sigma[..., :3].square()
    same = ((mean - mean[:, own, None]).square() / (variance + variance[:, own, None])).sum(-1) < _SAME_EMITTER
    logit = guess.logit.where(same, -torch.inf)
    probability = torch.sigmoid(logit)
    total = probability.sum(1)

    # A pixel far from the emitter guesses vaguely, and so has little say.
    weight = probability[..., None] / guess.sigma.square()
    precision = weight.sum(1)
    xyz, photons = scales.emitters((weight * guess.mean).sum(1) / precision)
    sigma = (total[:, None] / precision[:, :3]).sqrt() * scales.units_nm(xyz)
    background = scales.light(channels.at_pixels(raw, frame, row, column)[:, channels.BACKGROUND])
    found = Detections(frame, torch.stack([column, row], 1), xyz, sigma, photons, background, total.clamp(max=1))
    return found.only((logit.argmax(1) == own) & (total > _LEAST_PROBABILITY))
