"""What the network is asked to get right."""

import torch
from torch import Tensor
from torch.nn import functional as F

from napari_oriencode.network import channels
from napari_oriencode.network.channels import Scales
from napari_oriencode.simulation.simulator import Batch

_ANCHOR_WEIGHT = 0.07
_BACKGROUND_WEIGHT = 0.015


def _log_normal(miss: Tensor, sigma: Tensor) -> Tensor:
    return -(0.5 * (miss / sigma).square() + sigma.log()).sum(-1)


def loss(raw: Tensor, batch: Batch, scales: Scales) -> Tensor:
    """Per thousand pixels: a Poisson point process's likelihood, the CRLB anchor and the background's error."""
    shape = batch.frames.shape[2:]
    truth = scales.scale_emitters(batch.xyz, batch.photons)
    column, row = truth[:, :2].long().unbind(1)
    guess = channels.guesses_around(
        raw, batch.frame, row.clamp(max=shape[0] - 1), column.clamp(max=shape[1] - 1), 1, shape
    )
    explained = F.logsigmoid(guess.logit) + _log_normal(truth[:, None] - guess.mean, guess.sigma)
    expected = torch.sigmoid(channels.as_image(channels.logits(raw), shape)).sum()
    detection = expected - explained.logsumexp(1).sum()

    # The supplement's Eq. (1), on logarithms, with each pixel weighted by its detached responsibility.
    bound = (batch.crlb_nm / scales.units_nm(truth)).clamp(max=2)
    anchored = _log_normal(bound.log()[:, None] - guess.sigma[..., :3].log(), guess.width)
    anchor = -(explained.detach().log_softmax(1) + anchored).logsumexp(1).sum()

    miss = channels.as_image(raw[..., channels.BACKGROUND], shape) - scales.scale_light(batch.background.flatten(0, 1))
    background = (miss * scales.contrast).square().sum()
    return (detection + _ANCHOR_WEIGHT * anchor + _BACKGROUND_WEIGHT * background) * 1000 / batch.frames.numel()
