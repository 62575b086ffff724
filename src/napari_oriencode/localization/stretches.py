"""The stretches of a movie under steady light, and the frames and spots that a model cannot serve.

Frames give each other context only within a stretch, so a shutter or a flash does not reach its neighbours.
"""

import itertools
from typing import NamedTuple, TypedDict

import numpy as np
import torch

from napari_oriencode.camera import Camera
from napari_oriencode.frames import Frames
from napari_oriencode.localization.clip import STAGE, frames_per_read
from napari_oriencode.localization.cutting import PERIOD_FRAMES
from napari_oriencode.network.detection import Detections
from napari_oriencode.progress import Job, Progress
from napari_oriencode.survey import light

# A period is too bright if so many places are, each a square of so many pixels, and that share of all. A few
# fiducials cannot decide it.
_FEWEST_PLACES = 5
_PLACE_PX = 4
_BRIGHT_SHARE = 0.35


class LeftOut(TypedDict):
    """What has no rows: `frames`, as the table numbers them, and spots that were `saturated`."""

    frames: list[int]
    saturated: int


class Lighting(NamedTuple):
    """The `stretches` that have any of the frames asked for. Of those frames, some are `too_bright` to be in one."""

    stretches: list[range]
    too_bright: list[int]
    saturated_spots: int


def read_lighting(movie: Frames, frames: range, margin: int, camera: Camera, most_photons: float) -> Job[Lighting]:
    """A stretch that lasts beyond the `margin` of frames is taken to run to the movie's end."""
    first = max(frames.start - margin, 0)
    stop = min(frames.stop + margin, movie.shape[0])
    parts = []
    saturated_spots = 0
    for start in range(first, stop, step := frames_per_read(movie)):
        yield Progress(STAGE)
        counts = movie[start : min(start + step, stop)]
        parts.append(light.block_levels(counts, camera))
        served = light.bright_level(parts[-1]) <= most_photons
        own = np.isin(np.arange(start, start + len(counts)), frames)
        saturated_spots += light.count_saturated_spots(light.saturated_pixels(counts[own & served]))
    levels = np.concatenate(parts)
    too_bright = light.bright_level(levels) > most_photons
    breaks = first + 1 + np.flatnonzero(light.jumps(levels) | too_bright[1:] | too_bright[:-1])
    stretches = [
        range(start, end)
        for start, end in itertools.pairwise([0, *breaks.tolist(), movie.shape[0]])
        if start < frames.stop and end > frames.start and not too_bright[max(start - first, 0)]
    ]
    return Lighting(stretches, [at for at in frames if too_bright[at - first]], saturated_spots)


def frames_of_bright_molecules(found: Detections, frames: range, most_photons: float) -> list[int]:
    """Those of the `frames` in whose period many molecules give more than so many photons in a frame."""
    places = torch.column_stack([found.frame // PERIOD_FRAMES, found.pixel // _PLACE_PX]).numpy()
    all_places, bright_places = (
        np.bincount(np.unique(rows, axis=0)[:, 0], minlength=frames.stop // PERIOD_FRAMES + 1)
        for rows in (places, places[found.photons.numpy() > most_photons])
    )
    bright = (bright_places >= _FEWEST_PLACES) & (bright_places > _BRIGHT_SHARE * all_places)
    return [at for at in frames if bright[at // PERIOD_FRAMES]]
