"""From any range of a movie's frames to its rows of the table, which are the same however the movie is cut."""

import itertools
import math
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd
import torch
from torch import Tensor

from napari_oriencode.device import Room
from napari_oriencode.frames import Frames
from napari_oriencode.localization import bursts
from napari_oriencode.localization.clip import STAGE, read_clip, search
from napari_oriencode.localization.cutting import Span, tiles
from napari_oriencode.localization.model import Model
from napari_oriencode.localization.stretches import LeftOut, frames_of_bright_molecules, read_lighting
from napari_oriencode.localization.tabulate import Tabulator
from napari_oriencode.memory import release_memory
from napari_oriencode.network.detection import Detections
from napari_oriencode.network.suppression import RADIUS_PX
from napari_oriencode.progress import Job, spanning
from napari_oriencode.psf.render import Spots
from napari_oriencode.survey.compatibility import brightest_background, brightest_molecules
from napari_oriencode.table import LOG_LIKELIHOOD_RATIO, WIF

if TYPE_CHECKING:
    from napari_oriencode.wif.scorer import Scorer

_SEARCH_SHARE = 0.7


class Localizer:
    """`model` has the movie's own camera. Unless it is `checked`, frames that it cannot serve get rows too."""

    def __init__(
        self,
        model: Model,
        room: Room,
        scorer: "Scorer | None" = None,
        tabulator: Tabulator | None = None,
        checked: bool = True,
    ) -> None:
        self._model = model.with_network_on(room.device)
        self._room = room
        self._scorer = scorer
        self._tabulate = tabulator or Tabulator(model)
        self._most_background = brightest_background(model.impression) if checked else math.inf
        self._most_photons = brightest_molecules(model.ranges) if checked else math.inf
        # A score also depends on the tails of spots beyond its window, but too little for their own context to matter.
        around_px = max(bursts.REACH_PX, scorer.radius_px if scorer else 0)
        self._halo_px = model.network.architecture.reach_px + RADIUS_PX + around_px

    def rows(self, movie: Frames, frames: range) -> Job[pd.DataFrame]:
        """In the order of their pixels, and numbered from 1. Their `attrs` are a `LeftOut`."""
        return self._room.fit(partial(self._rows, movie, frames))

    def _rows(self, movie: Frames, frames: range, pixels: int) -> Job[pd.DataFrame]:
        _, height, width = movie.shape
        model = self._model
        lighting = yield from read_lighting(movie, frames, model.margin_frames, model.camera, self._most_background)
        areas = tiles((height, width), math.isqrt(pixels), self._halo_px)
        pieces = list(itertools.product(lighting.stretches, areas))
        parts = [Detections.none(self._room.device)]
        scores = [torch.empty(2, 0, device=self._room.device)]
        for index, (stretch, (lines, columns)) in enumerate(pieces):
            job = self._tile(movie, frames, stretch, lines, columns, pixels)
            found, scored = yield from spanning(job, STAGE, index / len(pieces), (index + 1) / len(pieces))
            parts.append(found)
            scores.append(scored)
            if self._room.device.type == "cpu" and (len(areas) > 1 or index + 1 == len(pieces)):
                release_memory()
        found = Detections(*(field.cpu() for field in Detections.joined(parts)))
        parts.clear()
        left_out = sorted({*lighting.too_bright, *frames_of_bright_molecules(found, frames, self._most_photons)})
        order = ((found.frame * height + found.pixel[:, 1]) * width + found.pixel[:, 0]).argsort()
        order = order[~torch.isin(found.frame[order], torch.tensor(left_out, dtype=torch.long))]
        rows = self._tabulate(found.only(order))
        if self._scorer:
            rows[WIF], rows[LOG_LIKELIHOOD_RATIO] = torch.cat(scores, 1).cpu()[:, order].numpy()
        numbers = self._tabulate.frame_numbers(left_out).tolist()
        rows.attrs.update(LeftOut(frames=numbers, saturated=lighting.saturated_spots).items())
        return rows

    def _tile(
        self, movie: Frames, frames: range, stretch: range, rows: Span, columns: Span, pixels: int
    ) -> Job[tuple[Detections, Tensor]]:
        """The emitters that it answers for, in the movie's coordinates, and their scores."""
        model = self._model
        device = self._room.device
        clip = yield from read_clip(movie, frames, stretch, model.margin_frames, rows.shown, columns.shown)
        answered, share = clip.answered(model), _SEARCH_SHARE if self._scorer else 1
        shape = len(answered), *clip.counts.shape[1:]
        background = torch.empty(shape, device=device) if self._scorer else None
        found = yield from spanning(search(clip, model, pixels, background), STAGE, 0, share)

        corner = torch.tensor([columns.shown.start, rows.shown.start, 0], device=device)
        placed = found._replace(
            frame=found.frame + clip.first + answered.start,
            pixel=found.pixel + corner[:2],
            xyz=found.xyz + corner * model.camera.pixel_size_nm,
        )
        own = model.depth.reports(found.xyz[:, 2])
        spans = slice(frames.start, frames.stop), columns.own, rows.own
        for at, span in zip((placed.frame, *placed.pixel.T), spans, strict=True):
            own &= (at >= span.start) & (at < span.stop)
        scores = torch.empty(2, 0, device=device)
        if self._scorer:
            spots, counts = Spots(found.frame, found.xyz, found.photons), clip.counts[answered.start : answered.stop]
            job = self._scorer.score(counts, spots, pixels, background, chosen=own)
            scores = torch.stack((yield from spanning(job, STAGE, share, 1)))
        return placed.only(own), scores
