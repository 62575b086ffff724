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
from napari_oriencode.network.channels import BACKGROUND, as_image
from napari_oriencode.network.detection import MERGE_RADIUS_PX, Detections, detect
from napari_oriencode.network.network import STRIDE_PX, Network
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
        pass_pixels = 2**17 if device.type == "cpu" else 2**22
        return cls(max(min(2**22 // frame_pixels, 1024), 16), 512, pass_pixels)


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
    halo = STRIDE_PX * math.ceil((network.architecture.reach_px + MERGE_RADIUS_PX) / STRIDE_PX)
    tiles = list(itertools.product(_tiles(height, sizes.tile_px, halo), _tiles(width, sizes.tile_px, halo)))
    (low, high), pool, waiting = model.depth.reported, BurstPool(frames), torch.empty(0, height, width)

    for start in range(0, frames, sizes.chunk_frames):
        stop = min(start + sizes.chunk_frames, frames)
        first, last = max(start - context, 0), min(stop + context, frames)
        counts, lacking = movie[first:last], (first - start + context, stop + context - last)
        background, parts = torch.empty(stop - start, height, width), []
        for index, (rows, columns) in enumerate(tiles):
            tile = counts[:, rows.shown, columns.shown]
            for done, output in _run_tile(tile, lacking, network, model, camera, sizes):
                yield Progress(STAGE, (start + (stop - start) * index / len(tiles) + done / len(tiles)) / frames)
                if output:
                    found, glow = output
                    background[done - len(glow) : done, rows.own, columns.own] = glow[:, rows.within, columns.within]
                    parts.append(_placed(found, start + done - len(glow), rows, columns, camera.pixel_size_nm))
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


def _placed(found: Detections, first_frame: int, rows: _Span, columns: _Span, pixel_size_nm: float) -> Detections:
    """The emitters that a tile answers for, in the whole movie's coordinates."""
    corner, keep = torch.tensor([columns.shown.start, rows.shown.start, 0]), torch.ones_like(found.frame).bool()
    for at, span in zip(found.pixel.T, (columns, rows), strict=True):
        keep &= (at >= span.within.start) & (at < span.within.stop)
    pixel, xyz = found.pixel + corner[:2], found.xyz + corner * pixel_size_nm
    return found._replace(frame=found.frame + first_frame, pixel=pixel, xyz=xyz).only(keep)


def _run_tile(
    counts: NDArray[Any], lacking: tuple[int, int], network: Network, model: Model, camera: Camera, sizes: Sizes
) -> Iterator[tuple[int, tuple[Detections, Tensor] | None]]:
    """Pass by pass, the frames done, and the emitters and background of the latest ones.

    `lacking` counts the frames of context that lie beyond the movie's ends.
    """
    device, window = network.head.weight.device, 2 * network.architecture.context
    per_pass, done = max(sizes.pass_pixels // counts[0].size, 1), 0
    features: Tensor | None = None
    for start in range(0, len(counts), per_pass):
        with torch.no_grad(), mixed_precision(device):
            new = network.encode(model.scales.scale_light(camera.to_photons(counts[start : start + per_pass], device)))
            before = new.new_zeros(lacking[0], *new.shape[1:]) if features is None else features
            after = new.new_zeros(lacking[1] if start + per_pass >= len(counts) else 0, *new.shape[1:])
            features = torch.cat([before, new, after])
            raw = network.decode(features[None]) if len(features) > window else None
        if raw is None:
            yield done, None
            continue
        found = Detections(*(field.cpu() for field in detect(raw, model.scales, counts.shape[1:])))
        features, done = features[len(raw) :], done + len(raw)
        yield done, (found, model.scales.light(as_image(raw[..., BACKGROUND], counts.shape[1:])).cpu())
