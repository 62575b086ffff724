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
from napari_oriencode.survey.light import MOST_SATURATED, saturated_pixels

STAGE = "Localizing"
_READ_PIXELS = 2**22
_SATURATED_WITHIN_PX = 3


class Clip(NamedTuple):
    """Raw counts from the movie's frame `first` on. `opening` and `closing` say that no frame lends context
    before them, and after them.
    """

    counts: NDArray[Any]
    first: int = 0
    opening: bool = True
    closing: bool = True

    def answered(self, model: Model) -> range:
        """Which of its frames have their whole context in it."""
        context = model.network.architecture.context
        return range(0 if self.opening else context, len(self.counts) - (0 if self.closing else context))


def frames_per_read(movie: Frames) -> int:
    return max(_READ_PIXELS // (movie.shape[1] * movie.shape[2]), 1)


def read_clip(movie: Frames, frames: range, stretch: range, margin: int, rows: slice, columns: slice) -> Job[Clip]:
    """Those of the `frames` that are in the `stretch`, with a `margin` on either side as far as that has one."""
    first = max(frames.start - margin, stretch.start)
    stop = min(frames.stop + margin, stretch.stop)
    parts = []
    for start in range(first, stop, step := frames_per_read(movie)):
        yield Progress(STAGE)
        parts.append(np.ascontiguousarray(movie[start : min(start + step, stop)][:, rows, columns]))
    return Clip(np.concatenate(parts), first, first == stretch.start, stop == stretch.stop)


def outputs(clip: Clip, model: Model, pixels: int) -> Iterator[Tensor]:
    """The raw output for the `answered` frames, from passes over so many `pixels`. The first may bring no frames."""
    network, timeline = model.network, Timeline(opening=clip.opening, closing=False)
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
    at_ceiling = saturated_pixels(counts)
    if not at_ceiling.any():
        return found
    saturated = torch.as_tensor(at_ceiling, device=found.frame.device)
    near = cut_out(saturated, found.frame, found.pixel, _SATURATED_WITHIN_PX, outside=False)
    return found.only(near.sum((1, 2)) <= MOST_SATURATED)
