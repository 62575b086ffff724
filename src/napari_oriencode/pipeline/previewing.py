"""A quick look before a long job: one frame through the network, and how long the whole will take."""

import copy
from functools import cache
from time import perf_counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from napari_oriencode.device import choose_device, describe_device, mixed_precision
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.movies.selection import EVERYTHING, Selection
from napari_oriencode.localization.model import Model
from napari_oriencode.localization.stream import Chunk, chunks
from napari_oriencode.localization.tabulate import Tabulator
from napari_oriencode.network import channels
from napari_oriencode.network.architecture import Architecture
from napari_oriencode.network.network import Network
from napari_oriencode.pipeline.cameras import camera_for
from napari_oriencode.pipeline.files import AnyCamera, File, camera_settings
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.render import add_windows, windows_of
from napari_oriencode.training.settings import DEFAULT_STEPS, TrainingSettings

STAGE = "Previewing"
VIEWS = "model (photons)", "residual (σ of the noise)", *channels.NAMES
_LONGEST_SIDE_PX = 512
# What the whole jobs cost, in passes of the network over as many pixels.
_STEP_PIXELS, _LOCALIZING_PASSES, _SURVEY_SECONDS = 190_000, 1.6, 5


class Preview(NamedTuple):
    """`images` are the `VIEWS` of a region whose frame, top row and left column are `origin`."""

    rows: pd.DataFrame
    images: dict[str, NDArray[np.float32]]
    origin: tuple[int, ...]
    pixel_size_nm: float


def preview(
    movie: File,
    model: Model,
    frame: int,
    camera: AnyCamera = None,
    *,
    around_nm: tuple[float, float] = (0, 0),
    selection: Selection = EVERYTHING,
    check: bool = True,
    device: str = "auto",
) -> Job[Preview]:
    """Of one `frame`, counted from 1; if that is large, of the part `around_nm`, which is y and x."""
    on, reach = choose_device(device), model.network.architecture.context + 1
    yield Progress(STAGE)
    with Movie(movie, selection) as frames:
        used, _ = camera_for(model, frames, camera_settings(camera), check)
        at = int(np.clip(frame - 1 - frames.origin[0], 0, frames.shape[0] - 1))
        middle = np.array(around_nm) / used.pixel_size_nm - frames.origin[1:]
        room = np.maximum(np.array(frames.shape[1:]) - _LONGEST_SIDE_PX, 0)
        top, left = ((middle - _LONGEST_SIDE_PX / 2).clip(0, room).astype(int) // 4 * 4).tolist()
        clip = frames[max(at - reach, 0) : at + reach + 1][
            :, top : top + _LONGEST_SIDE_PX, left : left + _LONGEST_SIDE_PX
        ]
        origin, own = (frames.origin[0] + at, frames.origin[1] + top, frames.origin[2] + left), min(at, reach)
    for item in chunks(clip, model, used, on):
        yield Progress(STAGE, 0.3)
        if isinstance(item, Chunk):
            found, reported = item.found.only(chosen := item.found.frame == own), item.reported[chosen]
            found, light = found._replace(frame=found.frame * 0), item.background[own : own + 1].clone()
    pixel, spots = windows_of(model.psf, found.xyz, model.psf.radius_px)
    add_windows(light, found.frame, pixel, spots * found.photons[:, None, None])
    photons, network = used.to_photons(clip, on), copy.deepcopy(model.network).to(on)
    yield Progress(STAGE, 0.6)
    with torch.no_grad(), mixed_precision(on):
        raw = network.read(network(model.scales.scale_light(photons)[None])[:, own : own + 1]).cpu()
    residual = (photons[own].cpu() - light[0]) / used.variance(light[0]).sqrt()
    images = torch.cat([light, residual[None], channels.in_units(raw, model.scales, clip.shape[1:])]).numpy()
    rows = Tabulator(model.psf, used.optics.z_factor, origin)(found.only(reported))
    return Preview(rows, dict(zip(VIEWS, images, strict=True)), origin, used.pixel_size_nm)


class Pace(NamedTuple):
    """A device, and the seconds that the network takes there for each pixel."""

    device: str
    seconds_per_pixel: float

    def training_seconds(self, settings: TrainingSettings) -> float:
        step = max(_STEP_PIXELS * self.seconds_per_pixel, 0.01)
        return 60 * settings.minutes if settings.minutes else _SURVEY_SECONDS + step * (settings.steps or DEFAULT_STEPS)

    def localizing_seconds(self, pixels: int) -> float:
        return 1 + _LOCALIZING_PASSES * pixels * self.seconds_per_pixel


@cache
@torch.no_grad()
def pace_of(device: str) -> Pace:
    on, seconds = choose_device(device), []
    with torch.random.fork_rng(devices=[]):
        network = Network(Architecture()).to(on)
    frames = torch.zeros(1, 16, *(96, 96) if on.type == "cpu" else (256, 256), device=on)
    for _ in range(4):
        start = perf_counter()
        with mixed_precision(on):
            network(frames).sum().item()
        seconds.append(perf_counter() - start)
    return Pace(describe_device(on), min(seconds) / frames.numel())
