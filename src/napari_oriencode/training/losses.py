"""What the network is asked to get right. `raw` is its output for all the frames of stacked `lessons`."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from napari_oriencode.network import channels, suppression
from napari_oriencode.network.channels import Guess
from napari_oriencode.network.suppression import Thresholds
from napari_oriencode.psf.render import cut_out
from napari_oriencode.training.lessons import Lesson

_BACKGROUND_WEIGHT = 0.01
# The supplement's section 2.3: a match lies within this distance laterally, and twice it axially.
_MATCH_NM = 250.0
_MATCH_RADIUS_PX, _CANDIDATES_PER_TARGET = 3, 3
# A larger RMSE is scaled down to this. Otherwise, on a dim sample or early in training, it would pay to report nothing.
_MOST_RMSE_NM, _ENOUGH_FOUND = 40.0, 0.4
# Thresholds are drawn back below this. Once at 1 they would pass nothing, and have no gradient to return by.
_STRICTEST_LOGIT = 2.5
# Averaging with neighbouring frames, and samples tidier than the simulator, then bring this share to the usual 68 %.
_WITHIN_SIGMA = 0.645


class _Targets(NamedTuple):
    """The rows of all the lessons, one after another. `frame` counts through them all."""

    frame: Tensor
    mean: Tensor
    bound: Tensor
    worth: Tensor

    @classmethod
    def of(cls, lessons: Lesson) -> "_Targets":
        frame, mean, bound, worth = lessons.targets.flatten(0, 1).split([1, 4, 3, 1], 1)
        lesson = torch.arange(len(frame), device=frame.device) // lessons.targets.shape[1]
        return cls(frame[:, 0].long() + lesson * lessons.light.shape[1:3].numel(), mean, bound, worth[:, 0])

    def pixels(self, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        return self.mean[:, 1].long().clamp(max=shape[0] - 1), self.mean[:, 0].long().clamp(max=shape[1] - 1)


def without_padding(raw: Tensor, lessons: Lesson) -> Tensor:
    """The output with p = 0 in the pixels that only pad the frames."""
    beyond = (lessons.inside - 1).unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3)[:, None, ..., None]
    shift = F.pad(1e4 * beyond, (channels.PROBABILITY, channels.CHANNELS - channels.PROBABILITY - 1))
    return (raw.unflatten(0, (len(shift), -1)) + shift).flatten(0, 1)


def _log_normal(miss: Tensor, sigma: Tensor) -> Tensor:
    return -(0.5 * (miss / sigma).square() + sigma.log()).sum(-1)


def _around(targets: _Targets, raw: Tensor, shape: tuple[int, ...]) -> tuple[Guess, Tensor]:
    """The guesses of the 3 x 3 pixels around each target, and the log density that each gives it."""
    guess = channels.guesses_around(raw, targets.frame, *targets.pixels(shape), 1, shape)
    return guess, F.logsigmoid(guess.logit) + _log_normal(targets.mean[:, None] - guess.mean, guess.sigma)


def localization_loss(raw: Tensor, lessons: Lesson) -> Tensor:
    """Stage 1, per thousand pixels: a Poisson point process's likelihood, and the background's error."""
    shape, targets = lessons.inside.shape[1:], _Targets.of(lessons)
    explained = _around(targets, raw, shape)[1].logsumexp(1) * (targets.worth > 0)
    detection = torch.sigmoid(channels.logits(raw)).sum() - explained.sum()
    miss = channels.as_image(raw[..., channels.BACKGROUND], shape).view_as(lessons.light) - lessons.background
    weight = _BACKGROUND_WEIGHT * lessons.inside * lessons.contrast[:, None, None].square()
    return (detection + (weight * miss.square().sum((1, 2))).sum()) * 1000 / lessons.light.numel()


def anchor_loss(raw: Tensor, lessons: Lesson) -> Tensor:
    """Stage 2, per thousand pixels: the supplement's L_B on logarithms, weighted by detached responsibilities."""
    guess, explained = _around(targets := _Targets.of(lessons), raw, lessons.inside.shape[1:])
    anchored = _log_normal(targets.bound.clamp(min=1e-6).log()[:, None] - guess.sigma[..., :3].log(), guess.width)
    each = (explained.detach().log_softmax(1) + anchored).logsumexp(1) * (targets.worth > 0)
    return -each.sum() * 1000 / lessons.light.numel()


def _match(xyz: Tensor, frame: Tensor, pixel: Tensor, lessons: Lesson, units_nm: Tensor) -> tuple[Tensor, Tensor]:
    """Each candidate's nearest target among those in the pixels around it, and whether that is near enough."""
    (height, width), targets = lessons.inside.shape[1:], _Targets.of(lessons)
    row, column = targets.pixels((height, width))
    at = (targets.frame * height + row) * width + column
    # Floats are exact for so few rows, and Apple GPUs cannot scatter a maximum of integers before macOS 15.
    number = torch.arange(len(row), dtype=torch.float32, device=row.device).where(targets.worth > 0, -1)
    owners = number.new_full((lessons.light.numel(),), -1).scatter_reduce(0, at, number, "amax").long()
    near = cut_out(owners.view(-1, height, width), frame, pixel, _MATCH_RADIUS_PX, outside=-1).flatten(1)
    x, y, z = ((xyz[:, None] - targets.mean[near, :3]) * units_nm[:, None]).square().unbind(2)
    distance, which = (x + y + z / 4).where(near >= 0, torch.inf).min(1)
    # A candidate with no match points at a row of its own lesson, where it counts for nothing.
    own = frame // lessons.light.shape[1:3].numel() * lessons.targets.shape[1]
    return near.gather(1, which[:, None])[:, 0].maximum(own), distance < _MATCH_NM**2


def suppression_loss(raw: Tensor, thresholds: Thresholds, lessons: Lesson) -> Tensor:
    error, upkeep = efficiency_and_upkeep(raw, thresholds, lessons)
    return error.log().mean() + upkeep


def efficiency_and_upkeep(raw: Tensor, thresholds: Thresholds, lessons: Lesson) -> tuple[Tensor, Tensor]:
    """Each lesson's soft Jaccard index and RMSE, joined as in the SMLM challenge; and losses for σ and thresholds."""
    shape, targets, (count, rows, _) = lessons.inside.shape[1:], _Targets.of(lessons), lessons.targets.shape
    logits = channels.as_image(channels.logits(raw), shape).reshape(count, -1)
    logit, index = logits.topk(min(_CANDIDATES_PER_TARGET * rows, logits.shape[1]), sorted=False)
    index = (index + logits.shape[1] * torch.arange(count, device=raw.device)[:, None]).flatten()
    frame, row, column = index // shape.numel(), index // shape[1] % shape[0], index % shape[1]
    candidates = suppression.pool(channels.guesses_around(raw, frame, row, column, suppression.RADIUS_PX, shape))
    passing, sigma, strictness = thresholds(candidates)
    kept = (passing * suppression.soft_local_maximum(candidates)).view_as(logit) * (logit > suppression.LEAST_LOGIT)

    xyz, units_nm = candidates.mean[:, :3], lessons.units_nm.repeat_interleave(logit.shape[1], 0)
    nearest, near_enough = _match(xyz.detach(), frame, torch.stack([column, row], 1), lessons, units_nm)
    matched, miss = kept * near_enough.view_as(kept), (xyz - targets.mean[nearest, :3]).abs()
    found = torch.zeros_like(targets.worth).index_add(0, nearest, matched.flatten()).clamp(max=1).view(count, rows)
    worth, counted = targets.worth.view(count, rows), matched * targets.worth[nearest].view_as(matched)
    earned, possible = (worth * found).sum(1), worth.sum(1).clamp(min=1e-6)
    missed = 100 * (1 - earned / (possible + kept.sum(1) - found.sum(1)).clamp(min=1e-6))
    share = (counted / counted.sum(1, keepdim=True).clamp(min=1e-6)).view(-1, 1)
    x, y, z = (share * (miss * units_nm).square()).view(count, -1, 3).sum(1).T
    # The RMSE of a few counts for less, or reporting the first would cost more than it gains.
    say = (earned / possible / _ENOUGH_FOUND).clamp(max=1)
    say = say / ((x + y + z / 4).detach() / 2 / _MOST_RMSE_NM**2).clamp(min=1)
    lateral, axial = (missed**2 + say * (x + y) + 1).sqrt(), (missed**2 + say * z / 4 + 1).sqrt()
    error = torch.lerp((lateral + axial) / 2, lateral, lessons.planar)

    # This is least where `_WITHIN_SIGMA` of the errors lie within σ, for every kind of emitter alike.
    excess = (miss.detach() + 1e-4).log() - sigma.log()
    calibration = (share.detach() * torch.maximum(_WITHIN_SIGMA * excess, (_WITHIN_SIGMA - 1) * excess)).sum() / count
    return error, calibration + 0.01 * F.relu(strictness - _STRICTEST_LOGIT).square().mean()
