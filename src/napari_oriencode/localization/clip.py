"""A piece of a movie, and the network run over it a few frames at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_oriencode.device import mixed_precision
from napari_oriencode.frames import Frames
from napari_oriencode.localization.bursts import pooled
from napari_oriencode.localization.model import Model
from napari_oriencode.network.channels import BACKGROUND, as_image
from napari_oriencode.network.detection import Detections, detect
from napari_oriencode.network.timeline import Timeline
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.render import cut_out

STAGE = "Localizing"
_READ_PIXELS = 2**22
_MOST_SATURATED, _SATURATED_WITHIN_PX = 4, 3


class Clip(NamedTuple):
    """Raw counts from the movie's frame `first` on. `closing` says that they run to its last."""

    counts: NDArray[Any]
    first: int = 0
    closing: bool = True

    def answered(self, model: Model) -> range:
        """Which of its frames have their whole context in it."""
        context = model.network.architecture.context
        return range(context if self.first else 0, len(self.counts) - (0 if self.closing else context))


def read_clip(movie: Frames, frames: range, margin: int, rows: slice, columns: slice) -> Job[Clip]:
    """With a `margin` of frames on either side, as far as the movie has them."""
    first, stop = max(frames.start - margin, 0), min(frames.stop + margin, movie.shape[0])
    step, parts = max(_READ_PIXELS // (movie.shape[1] * movie.shape[2]), 1), []
    for start in range(first, stop, step):
        yield Progress(STAGE)
        parts.append(np.ascontiguousarray(movie[start : min(start + step, stop)][:, rows, columns]))
    return Clip(np.concatenate(parts), first, stop == movie.shape[0])


def outputs(clip: Clip, model: Model, pixels: int) -> Iterator[Tensor]:
    """The raw output for the `answered` frames, from passes over so many `pixels`. The first may bring no frames."""
    network, timeline = model.network, Timeline(opening=not clip.first, closing=False)
    parts = np.array_split(clip.counts, min(-(-clip.counts.size // pixels), len(clip.counts)))
    for counts in parts:
        timeline.closing = clip.closing and counts is parts[-1]
        with torch.no_grad(), mixed_precision(network.device):
            light = model.scales.scale_light(model.camera.to_photons(counts, network.device))
            raw = network.read(network(light[None], timeline))
        yield raw


def search(clip: Clip, model: Model, pixels: int, background: Tensor | None = None) -> Job[Detections]:
    """The emitters, with the `answered` frames counted from 0. A `background` gets the map of all other light."""
    shape, parts, at = clip.counts.shape[1:], [], 0
    for raw in outputs(clip, model, pixels):
        found = detect(raw, model.network.thresholds, model.scales, shape)
        parts.append(found._replace(frame=found.frame + at))
        if background is not None:
            background[at : at + len(raw)] = model.scales.light(as_image(raw[..., BACKGROUND], shape))
        at += len(raw)
        yield Progress(STAGE, at / len(clip.counts))
    return finished(Detections.joined(parts), clip, model)


def finished(found: Detections, clip: Clip, model: Model) -> Detections:
    """Those of the `answered` frames that are clear of saturation, pooled unless the model takes frames singly."""
    answered = clip.answered(model)
    found = _clear_of_saturation(found, clip.counts[answered.start :])
    return pooled(found, (len(answered), *clip.counts.shape[1:])) if model.network.architecture.context else found


def _clear_of_saturation(found: Detections, counts: NDArray[Any]) -> Detections:
    """The network has never seen a plateau at the camera's ceiling, and would make up molecules on one."""
    ceiling = (peaks := counts.max((1, 2))).max()
    if np.count_nonzero(counts[peaks == ceiling] == ceiling) <= _MOST_SATURATED:
        return found
    saturated = torch.as_tensor(counts == ceiling, device=found.frame.device)
    near = cut_out(saturated, found.frame, found.pixel, _SATURATED_WITHIN_PX, outside=False)
    return found.only(near.sum((1, 2)) <= _MOST_SATURATED)
