"""What the network is asked to get right."""

import torch
from torch import Tensor
from torch.nn import functional as F

from napari_oriencode.network import channels, suppression
from napari_oriencode.network.channels import Guess, Scales
from napari_oriencode.network.suppression import Thresholds
from napari_oriencode.psf.render import cut_out
from napari_oriencode.simulation.simulator import Batch

_BACKGROUND_WEIGHT = 0.01
# The supplement's section 2.3: a match lies within these distances.
_MATCH_NM = 250.0, 250.0, 500.0
_MATCH_RADIUS_PX, _CANDIDATES_PER_TARGET = 3, 3
# Faint emitters, and those past the z range, are then reported only where the network is surer of them.
_UNWANTED_WORTH = 0.1
# A larger RMSE is scaled down to this. Otherwise, on a dim sample or early in training, it would pay to report nothing.
_MOST_RMSE_NM, _ENOUGH_FOUND = 40.0, 0.4
# Thresholds are drawn back below this. Once at 1 they would pass nothing, and have no gradient to return by.
_STRICTEST_LOGIT = 2.5
# Averaging with neighbouring frames, and samples tidier than the simulator, then bring this share to the usual 68 %.
_WITHIN_SIGMA = 0.645


def _log_normal(miss: Tensor, sigma: Tensor) -> Tensor:
    return -(0.5 * (miss / sigma).square() + sigma.log()).sum(-1)


def _around_targets(raw: Tensor, batch: Batch, scales: Scales) -> tuple[Guess, Tensor]:
    """The guesses of the 3 x 3 pixels around each target, and the log density that each gives it."""
    shape, truth = batch.light.shape[2:], scales.scale_emitters(batch.xyz, batch.photons)
    column, row = truth[:, :2].long().unbind(1)
    guess = channels.guesses_around(
        raw, batch.frame, row.clamp(max=shape[0] - 1), column.clamp(max=shape[1] - 1), 1, shape
    )
    return guess, F.logsigmoid(guess.logit) + _log_normal(truth[:, None] - guess.mean, guess.sigma)


def localization_loss(raw: Tensor, batch: Batch, scales: Scales) -> Tensor:
    """Stage 1, per thousand pixels: a Poisson point process's likelihood, and the background's error."""
    shape = batch.light.shape[2:]
    expected = torch.sigmoid(channels.as_image(channels.logits(raw), shape)).sum()
    detection = expected - _around_targets(raw, batch, scales)[1].logsumexp(1).sum()
    miss = channels.as_image(raw[..., channels.BACKGROUND], shape) - scales.scale_light(batch.background.flatten(0, 1))
    return (detection + _BACKGROUND_WEIGHT * (miss * scales.contrast).square().sum()) * 1000 / batch.light.numel()


def anchor_loss(raw: Tensor, batch: Batch, scales: Scales) -> Tensor:
    """Stage 2, per thousand pixels: the supplement's L_B on logarithms, weighted by detached responsibilities."""
    guess, explained = _around_targets(raw, batch, scales)
    bound = (batch.crlb_nm / scales.units_nm(raw)).clamp(max=2)
    anchored = _log_normal(bound.log()[:, None] - guess.sigma[..., :3].log(), guess.width)
    return -(explained.detach().log_softmax(1) + anchored).logsumexp(1).sum() * 1000 / batch.light.numel()


def _match(xyz: Tensor, frame: Tensor, pixel: Tensor, batch: Batch, pixel_size_nm: float) -> tuple[Tensor, Tensor]:
    """Each candidate's nearest target among those in the pixels around it, and whether that is near enough."""
    height, width = batch.light.shape[2:]
    column, row = (batch.xyz[:, :2] / pixel_size_nm).long().unbind(1)
    at = (batch.frame * height + row.clamp(max=height - 1)) * width + column.clamp(max=width - 1)
    owners = at.new_full((batch.light.numel(),), -1).scatter_reduce(
        0, at, torch.arange(len(at), device=at.device), "amax"
    )
    near = cut_out(owners.view(-1, height, width), frame, pixel, _MATCH_RADIUS_PX, outside=-1).flatten(1)
    distances = ((xyz[:, None] - batch.xyz[near]) / xyz.new_tensor(_MATCH_NM)).norm(dim=2)
    distance, which = distances.where(near >= 0, torch.inf).min(1)
    return near.gather(1, which[:, None])[:, 0].clamp(min=0), distance < 1


def suppression_loss(raw: Tensor, thresholds: Thresholds, batch: Batch, scales: Scales) -> Tensor:
    error, upkeep = efficiency_and_upkeep(raw, thresholds, batch, scales)
    return error.log() + upkeep


def efficiency_and_upkeep(raw: Tensor, thresholds: Thresholds, batch: Batch, scales: Scales) -> tuple[Tensor, Tensor]:
    """Soft Jaccard index and RMSE, joined as in the SMLM challenge; and the losses for σ and the thresholds."""
    shape, targets = batch.light.shape[2:], len(batch.frame)
    logits = channels.as_image(channels.logits(raw), shape)
    logit, index = logits.flatten().topk(min(_CANDIDATES_PER_TARGET * targets, logits.numel()))
    frame, row, column = index // (shape[0] * shape[1]), index // shape[1] % shape[0], index % shape[1]
    candidates = suppression.pool(channels.guesses_around(raw, frame, row, column, suppression.RADIUS_PX, shape))
    passing, sigma, strictness = thresholds(candidates)
    kept = passing * suppression.soft_local_maximum(candidates) * (logit > suppression.LEAST_LOGIT)

    xyz = scales.emitters(candidates.mean)[0]
    nearest, near_enough = _match(xyz.detach(), frame, torch.stack([column, row], 1), batch, scales.pixel_size_nm)
    matched, miss = kept * near_enough, (xyz - batch.xyz[nearest]).abs()
    found = raw.new_zeros(targets).index_add(0, nearest, matched).clamp(max=1)
    worth = batch.wanted.float().clamp(min=_UNWANTED_WORTH)
    missed = 100 * (1 - worth @ found / (worth.sum() + kept.sum() - found.sum()))
    share = matched * worth[nearest] / (matched @ worth[nearest]).clamp(min=1e-6)
    squares = share @ miss.square()
    x, y, z = squares / ((squares[:2].sum() + squares[2] / 4).detach() / 2 / _MOST_RMSE_NM**2).clamp(min=1)
    # The RMSE of a few counts for less, or reporting the first would cost more than it gains.
    say = (worth @ found / worth.sum() / _ENOUGH_FOUND).clamp(max=1)
    lateral, axial = (missed**2 + say * (x + y) + 1).sqrt(), (missed**2 + say * z / 4 + 1).sqrt()
    error = lateral if scales.planar else (lateral + axial) / 2

    # This is least where `_WITHIN_SIGMA` of the errors lie within σ, for every kind of emitter alike.
    excess = (miss.detach() / scales.units_nm(raw) + 1e-4).log() - sigma.log()
    calibration = (share.detach() @ torch.maximum(_WITHIN_SIGMA * excess, (_WITHIN_SIGMA - 1) * excess)).sum()
    return error, calibration + 0.01 * F.relu(strictness - _STRICTEST_LOGIT).square().mean()
