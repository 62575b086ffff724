"""Running a model over a movie in chunks of frames and in tiles, with no seams."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.device import mixed_precision
from napari_oriencode.frames import Frames
from napari_oriencode.localization.bursts import BurstPool
from napari_oriencode.localization.model import Model
from napari_oriencode.network.detection import MERGE_RADIUS_PX, Detections, detect
from napari_oriencode.network.network import STRIDE_PX, Network
from napari_oriencode.progress import Job, Progress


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


def _tiles(pixels: int, longest: int, halo: int) -> Iterator[tuple[slice, range]]:
    """Along one axis: what the network is shown, and the part of that which the tile answers for."""
    step = STRIDE_PX * math.ceil(pixels / math.ceil(pixels / longest) / STRIDE_PX)
    for start in range(0, pixels, step):
        yield slice(max(start - halo, 0), start + step + halo), range(start, start + step)


def find_emitters(
    movie: Frames,
    model: Model,
    camera: Camera,
    device: torch.device,
    deliver: Callable[[Detections], object],
    sizes: Sizes | None = None,
) -> Job[None]:
    """Hand `deliver` the emitters of each chunk in turn, on the CPU and in the order of their pixels."""
    frames, height, width = movie.shape
    sizes = sizes or Sizes.suiting(device, height * width)
    network = copy.deepcopy(model.network).to(device)
    context = network.architecture.context
    halo = STRIDE_PX * math.ceil((network.architecture.reach_px + MERGE_RADIUS_PX) / STRIDE_PX)
    tiles = list(itertools.product(_tiles(height, sizes.tile_px, halo), _tiles(width, sizes.tile_px, halo)))
    low, high = model.depth.reported
    pool = BurstPool(frames)

    for start in range(0, frames, sizes.chunk_frames):
        stop = min(start + sizes.chunk_frames, frames)
        first, last = max(start - context, 0), min(stop + context, frames)
        counts, lacking = movie[first:last], (first - start + context, stop + context - last)
        parts = []
        for index, ((rows, own_rows), (columns, own_columns)) in enumerate(tiles):
            for done, found in _run_tile(counts[:, rows, columns], lacking, network, model, camera, sizes):
                yield Progress("Localizing", (start + (stop - start) * (index + done) / len(tiles)) / frames)
                if found is None:
                    continue
                corner = torch.tensor([columns.start, rows.start, 0])
                pixel, xyz = found.pixel + corner[:2], found.xyz + corner * camera.pixel_size_nm
                keep = torch.ones_like(found.frame, dtype=torch.bool)
                for at, own in zip(pixel.T, (own_columns, own_rows), strict=True):
                    keep &= (at >= own.start) & (at < own.stop)
                parts.append(found._replace(frame=found.frame + start, pixel=pixel, xyz=xyz).only(keep))
        chunk = Detections.joined(parts)
        chunk = chunk.only(((chunk.frame * height + chunk.pixel[:, 1]) * width + chunk.pixel[:, 0]).argsort())
        chunk = pool.add(chunk, stop) if context else chunk
        deliver(chunk.only((chunk.xyz[:, 2] >= low) & (chunk.xyz[:, 2] <= high)))


def _run_tile(
    counts: NDArray[Any],
    lacking: tuple[int, int],
    network: Network,
    model: Model,
    camera: Camera,
    sizes: Sizes,
) -> Iterator[tuple[float, Detections | None]]:
    """The share done and the emitters found, pass by pass. `lacking` counts context beyond the movie's ends."""
    device, window = network.head.weight.device, 2 * network.architecture.context
    per_pass, total = max(sizes.pass_pixels // counts[0].size, 1), len(counts) + sum(lacking)
    features: Tensor | None = None
    finished = 0
    for start in range(0, len(counts), per_pass):
        found = None
        with torch.no_grad(), mixed_precision(device):
            new = network.encode(model.scales.scale_light(camera.to_photons(counts[start : start + per_pass], device)))
            before = new.new_zeros(lacking[0], *new.shape[1:]) if features is None else features
            after = new.new_zeros(lacking[1] if start + per_pass >= len(counts) else 0, *new.shape[1:])
            features = torch.cat([before, new, after])
            raw = network.decode(features[None]) if len(features) > window else None
        if raw is not None:
            found = Detections(*(field.cpu() for field in detect(raw, model.scales, counts.shape[1:])))
            found = found._replace(frame=found.frame + finished)
            features, finished = features[len(raw) :], finished + len(raw)
        yield finished / (total - window), found
