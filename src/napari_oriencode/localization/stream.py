"""Running a model over a movie in chunks of frames and in tiles, with no seams."""

import copy
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.device import mixed_precision
from napari_oriencode.frames import Frames
from napari_oriencode.localization.bursts import BurstPool
from napari_oriencode.localization.model import Model
from napari_oriencode.network.architecture import STRIDE_PX
from napari_oriencode.network.channels import BACKGROUND, as_image
from napari_oriencode.network.detection import Detections, detect
from napari_oriencode.network.network import Network
from napari_oriencode.network.suppression import RADIUS_PX
from napari_oriencode.network.timeline import Timeline
from napari_oriencode.progress import Job, Progress

STAGE = "Localizing"


class Sizes(NamedTuple):
    """How the work is cut up: frames read at once, a tile's longest side, pixels in one pass."""

    chunk_frames: int
    tile_px: int
    pass_pixels: int

    @classmethod
    def suiting(cls, device: torch.device, frame_pixels: int) -> "Sizes":
        # A CPU is fastest when one pass stays in its cache, a GPU when it has much to do at once.
        pass_pixels = 2**18 if device.type == "cpu" else 2**22
        return cls(max(min(8_000_000 // frame_pixels, 1024), 20), 512, pass_pixels)


class _Span(NamedTuple):
    """A tile along one axis: what the network is `shown`, and the part of it that is the tile's `own`."""

    shown: slice
    own: slice

    @property
    def within(self) -> slice:
        return slice(self.own.start - self.shown.start, self.own.stop - self.shown.start)


def _tiles(pixels: int, longest: int, halo: int) -> Iterator[_Span]:
    step = STRIDE_PX * math.ceil(pixels / math.ceil(pixels / longest) / STRIDE_PX)
    for start in range(0, pixels, step):
        yield _Span(slice(max(start - halo, 0), start + step + halo), slice(start, start + step))


class Chunk(NamedTuple):
    """Consecutive frames from `first` on, with what was found in them, in the order of its pixels.

    `background` is the network's map of all other light, in photons. Only the `reported` rows are in the z range.
    """

    first: int
    counts: NDArray[Any]
    background: Tensor
    found: Detections
    reported: Tensor


def chunks(
    movie: Frames, model: Model, camera: Camera, device: torch.device, sizes: Sizes | None = None
) -> Iterator[Progress | Chunk]:
    """The movie's chunks in turn, on the CPU, with progress in between."""
    frames, height, width = movie.shape
    sizes = sizes or Sizes.suiting(device, height * width)
    network = copy.deepcopy(model.network).to(device)
    context = network.architecture.context
    halo = STRIDE_PX * math.ceil((network.architecture.reach_px + RADIUS_PX) / STRIDE_PX)
    tiles = list(itertools.product(_tiles(height, sizes.tile_px, halo), _tiles(width, sizes.tile_px, halo)))
    (low, high), pool, waiting = model.depth.reported, BurstPool(frames), torch.empty(0, height, width)

    for start in range(0, frames, sizes.chunk_frames):
        stop = min(start + sizes.chunk_frames, frames)
        first, last = max(start - context, 0), min(stop + context, frames)
        counts, background, parts = movie[first:last], torch.empty(stop - start, height, width), []
        for index, (rows, columns) in enumerate(tiles):
            # Near the movie's ends the network also answers for frames of context, which belong to other chunks.
            at, tile = first and start, counts[:, rows.shown, columns.shown]
            for found, glow in _run_tile(tile, (first == 0, last == frames), network, model, camera, sizes):
                own = slice(max(at, start), min(at + len(glow), stop))
                if own.start < own.stop:
                    inside = glow[own.start - at : own.stop - at, rows.within, columns.within]
                    background[own.start - start : own.stop - start, rows.own, columns.own] = inside
                    parts.append(_placed(found._replace(frame=found.frame + at), own, rows, columns, camera))
                at += len(glow)
                done = (index + min(max(at - start, 0) / (stop - start), 1)) / len(tiles)
                yield Progress(STAGE, (start + (stop - start) * done) / frames)
        found = Detections.joined(parts)
        found = found.only(((found.frame * height + found.pixel[:, 1]) * width + found.pixel[:, 0]).argsort())
        # The pool keeps a chunk's last frame until it has seen the next.
        found, ready = pool.add(found, stop) if context else (found, range(start, stop))
        background, waiting = torch.cat([waiting, background]).tensor_split([len(ready)])
        reported = (found.xyz[:, 2] >= low) & (found.xyz[:, 2] <= high)
        yield Chunk(ready.start, counts[ready.start - first : ready.stop - first], background, found, reported)


def find_emitters(
    movie: Frames, model: Model, camera: Camera, device: torch.device, sizes: Sizes | None = None
) -> Job[Detections]:
    """All that is reported for a short movie."""
    parts = []
    for item in chunks(movie, model, camera, device, sizes):
        if isinstance(item, Progress):
            yield item
        else:
            parts.append(item.found.only(item.reported))
    return Detections.joined(parts)


def _placed(found: Detections, frames: slice, rows: _Span, columns: _Span, camera: Camera) -> Detections:
    """The emitters that a tile answers for, in the whole frame's coordinates."""
    corner = torch.tensor([columns.shown.start, rows.shown.start, 0])
    keep = (found.frame >= frames.start) & (found.frame < frames.stop)
    for at, span in zip(found.pixel.T, (columns, rows), strict=True):
        keep &= (at >= span.within.start) & (at < span.within.stop)
    return found._replace(pixel=found.pixel + corner[:2], xyz=found.xyz + corner * camera.pixel_size_nm).only(keep)


def _run_tile(
    counts: NDArray[Any], ends: tuple[bool, bool], network: Network, model: Model, camera: Camera, sizes: Sizes
) -> Iterator[tuple[Detections, Tensor]]:
    """Pass by pass, the emitters and background of the next frames. `ends` says which of the movie's are here."""
    timeline, shape = Timeline(opening=ends[0], closing=False), counts.shape[1:]
    # The first pass must bring one frame's whole context.
    least, per_pass = (2 - ends[0]) * network.architecture.context + 1, max(sizes.pass_pixels // counts[0].size, 1)
    for start, stop in itertools.pairwise([0, *range(max(least, per_pass), len(counts), per_pass), len(counts)]):
        timeline.closing = ends[1] and stop == len(counts)
        with torch.no_grad():
            with mixed_precision(network.device):
                light = model.scales.scale_light(camera.to_photons(counts[start:stop], network.device))
                raw = network.read(network(light[None], timeline))
            found = Detections(*(field.cpu() for field in detect(raw, network.thresholds, model.scales, shape)))
        yield found, model.scales.light(as_image(raw[..., BACKGROUND], shape)).cpu()
