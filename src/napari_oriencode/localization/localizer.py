"""From any range of a movie's frames to its rows of the table, which are the same however the movie is cut."""

import math
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from napari_oriencode.device import Room
from napari_oriencode.frames import Frames
from napari_oriencode.localization import bursts
from napari_oriencode.localization.clip import STAGE, read_clip, search
from napari_oriencode.localization.cutting import Span, tiles
from napari_oriencode.localization.model import Model
from napari_oriencode.localization.tabulate import Tabulator
from napari_oriencode.memory import release_memory
from napari_oriencode.network.detection import Detections
from napari_oriencode.network.suppression import RADIUS_PX
from napari_oriencode.progress import Job, spanning
from napari_oriencode.psf.render import Spots
from napari_oriencode.table import LOG_LIKELIHOOD_RATIO, WIF
from napari_oriencode.wif.scorer import Scorer

_SEARCH_SHARE = 0.7


class Localizer:
    """`model` has the movie's own camera. `origin` is the frame, row and column where the movie's crop began."""

    def __init__(self, model: Model, room: Room, wif: bool, origin: tuple[int, ...] = (0, 0, 0)) -> None:
        self._model, self._room = model.with_network_on(room.device), room
        self._scorer = Scorer(model.psf, model.camera, model.depth.trained, room.device) if wif else None
        self._tabulate = Tabulator(model.psf, model.camera.optics.z_factor, origin)
        # A score also depends on the tails of spots beyond its window, but too little for their own context to matter.
        around_px = max(bursts.REACH_PX, self._scorer.radius_px if self._scorer else 0)
        self._halo_px = model.network.architecture.reach_px + RADIUS_PX + around_px

    def rows(self, movie: Frames, frames: range) -> Job[pd.DataFrame]:
        """In the order of their pixels, and numbered from 1."""
        return self._room.fit(partial(self._rows, movie, frames))

    def _rows(self, movie: Frames, frames: range, pixels: int) -> Job[pd.DataFrame]:
        (_, height, width), parts, scores = movie.shape, [], []
        for index, tile in enumerate(pieces := tiles((height, width), math.isqrt(pixels), self._halo_px)):
            job = self._tile(movie, frames, *tile, pixels)
            found, scored = yield from spanning(job, STAGE, index / len(pieces), (index + 1) / len(pieces))
            parts.append(found)
            scores.append(scored)
            if self._room.device.type == "cpu":
                release_memory()
        found = Detections.joined(parts)
        parts.clear()
        order = ((found.frame * height + found.pixel[:, 1]) * width + found.pixel[:, 0]).argsort()
        found = Detections(*(field.cpu() for field in found.only(order)))
        rows = self._tabulate(found)
        if self._scorer:
            rows[WIF], rows[LOG_LIKELIHOOD_RATIO] = torch.cat(scores, 1)[:, order].cpu().numpy()
        return rows

    def _tile(
        self, movie: Frames, frames: range, rows: Span, columns: Span, pixels: int
    ) -> Job[tuple[Detections, Tensor]]:
        """The emitters that it answers for, in the movie's coordinates, and their scores."""
        model, device, context = self._model, self._room.device, self._model.network.architecture.context
        clip = yield from read_clip(movie, frames, context + bool(context), rows.shown, columns.shown)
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
        scores = torch.empty(2, 0)
        if self._scorer:
            spots, counts = Spots(found.frame, found.xyz, found.photons), clip.counts[answered.start : answered.stop]
            job = self._scorer.score(counts, spots, pixels, background, chosen=own)
            scores = torch.stack((yield from spanning(job, STAGE, share, 1)))
        return placed.only(own), scores
