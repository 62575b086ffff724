"""From a map of probabilities to a list of emitters."""

from typing import NamedTuple

import torch
from torch import Tensor

from napari_oriencode.network import channels
from napari_oriencode.network.channels import Scales
from napari_oriencode.network.suppression import LEAST_LOGIT, RADIUS_PX, Thresholds, pool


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
        # A mask would be searched for each field, and each time the host would wait for the device.
        rows = chosen.nonzero()[:, 0] if chosen.dtype == torch.bool else chosen
        return Detections(*(field.index_select(0, rows) for field in self))

    @classmethod
    def none(cls, device: torch.device) -> "Detections":
        whole = torch.empty(0, 2, dtype=torch.long, device=device)
        real = torch.empty(0, 3, device=device)
        return cls(whole[:, 0], whole, real, real, real[:, 0], real[:, 0], real[:, 0])

    @classmethod
    def joined(cls, parts: "list[Detections]") -> "Detections":
        return cls(*(torch.cat(field) for field in zip(*parts, strict=True)))


@torch.no_grad()
def detect(raw: Tensor, thresholds: Thresholds, scales: Scales, shape: tuple[int, ...]) -> Detections:
    """The emitters that pass non-maximum suppression, each pooled from the pixels that predict it."""
    frame, row, column = (channels.as_image(channels.logits(raw), shape) > LEAST_LOGIT).nonzero().unbind(1)
    candidates = pool(channels.guesses_around(raw, frame, row, column, RADIUS_PX, shape))
    passing, sigma, _ = thresholds(candidates)
    xyz, photons = scales.emitters(candidates.mean)
    background = scales.light(channels.at_pixels(raw, frame, row, column)[:, channels.BACKGROUND])
    pixel, probability = torch.stack([column, row], 1), candidates.total.clamp(max=1)
    found = Detections(frame, pixel, xyz, sigma * scales.units_nm(xyz), photons, background, probability)
    return found.only(candidates.highest & (passing > 0.5))
