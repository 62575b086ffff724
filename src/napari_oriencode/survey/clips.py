"""The short pieces of a movie on which it is surveyed."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.frames import Frames
from napari_oriencode.progress import Job, Progress
from napari_oriencode.survey import light
from napari_oriencode.survey.still import STAGE, StillBackground, measure_still_background

_CLIPS = 10
_CLIP_FRAMES = 32
_CLIP_PX = 80
# Where the light alternates, clips keep its dimmer and its brighter frames by turns.
_KEPT_QUANTILES = 0.35, 0.65
# A pixel that is saturated in this share of a clip's frames is a fiducial's.
_ALWAYS = 0.6


class SurveyClip(NamedTuple):
    """`raw` is (frames, rows, columns), under steady light, and its `background` is that of its brighter parts.

    `counts` is the same with the background's edges smoothed away, since they would pass for rows of spots.
    """

    raw: NDArray[Any]
    counts: NDArray[Any]
    background: float

    def filling(self, camera: Camera, device: torch.device) -> Tensor:
        """(rows, columns): the photons that were added to each frame, to smooth the edges away."""
        return camera.to_photons(self.counts[0], device) - camera.to_photons(self.raw[0], device)

    def saturated_blinks(self) -> int:
        """Its saturated spots, over all frames, fiducials aside."""
        saturated = light.saturated_pixels(self.raw)
        return light.count_saturated_spots(saturated & (saturated.mean(0) < _ALWAYS))


class Excerpts(NamedTuple):
    """All of a movie that the survey reads. A movie of a few frames has no `still` background."""

    clips: list[SurveyClip]
    still: StillBackground | None

    def with_background_under(self, photons: float) -> "Excerpts":
        return self._replace(clips=[clip for clip in self.clips if clip.background <= photons])


def read_excerpts(movie: Frames, camera: Camera) -> Job[Excerpts]:
    """Clips from all through the movie. Of a large frame they show, by turns, a busy part and any part."""
    frames, height, width = movie.shape
    still = yield from measure_still_background(movie, camera)
    filling = still.filling() if still and still.is_sharp else None
    length = min(frames, _CLIP_FRAMES)
    rng = np.random.default_rng(0)
    places = -(-height // _CLIP_PX) * -(-width // _CLIP_PX)
    starts = np.linspace(0, frames - length, min(_CLIPS, frames // length * places)).astype(int).tolist()
    clips = []
    for index, start in enumerate(starts):
        area = _busy_area(movie, start, start + length - 1, rng, choices=1 if index % 2 else 8 * places)
        pieces = []
        for at in range(start, start + length, 8):
            yield Progress(STAGE, 0.3 * index / len(starts))
            pieces.append(movie[at : min(at + 8, start + length)][:, *area].copy())
        raw = np.concatenate(pieces)
        levels = light.block_levels(raw, camera)
        backgrounds = light.bright_level(levels)
        usual = np.argsort(backgrounds)[int(_KEPT_QUANTILES[index % 2] * length)]
        raw = raw[light.is_steady(light.light_ratio(levels, levels[usual]))]
        counts = raw
        if still and filling is not None:
            # The background may have faded, or the laser been turned up.
            still_adu = still.photons[area] * camera.adu_per_photon + camera.baseline_adu
            factor = light.light_ratio(levels[usual][None], light.block_levels(still_adu[None], camera)[0])
            counts = raw + filling[area] * factor * np.float32(camera.adu_per_photon)
        clips.append(SurveyClip(raw, counts, float(backgrounds[usual])))
    return Excerpts(clips, still)


def _busy_area(movie: Frames, first: int, last: int, rng: np.random.Generator, choices: int) -> tuple[slice, slice]:
    """Of so many random areas, one of those that change most between two frames."""
    room = [max(side - _CLIP_PX, 0) + 1 for side in movie.shape[1:]]
    areas = [np.s_[top : top + _CLIP_PX, left : left + _CLIP_PX] for top, left in rng.integers(0, room, (choices, 2))]
    before, after = (movie[at : at + 1][0].astype(np.float32) for at in (first, last))
    change = np.square(after - before if last > first else before - before.mean())
    return areas[rng.choice(np.argsort([-change[area].sum() for area in areas])[:4])]
