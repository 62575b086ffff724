"""A quick look before a long job: one frame through the network."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from napari_oriencode.device import Room, use_device
from napari_oriencode.errors import InputError
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.movies.selection import EVERYTHING, Selection
from napari_oriencode.localization.clip import finished, outputs, read_clip
from napari_oriencode.localization.model import Model
from napari_oriencode.localization.stretches import read_lighting
from napari_oriencode.localization.tabulate import Tabulator
from napari_oriencode.network import channels
from napari_oriencode.network.architecture import STRIDE_PX
from napari_oriencode.network.detection import detect
from napari_oriencode.pipeline.cameras import find_camera_for_model
from napari_oriencode.pipeline.files import AnyCamera, File, camera_settings
from napari_oriencode.progress import Job, Progress, within
from napari_oriencode.psf.render import add_windows, windows_of
from napari_oriencode.survey.compatibility import brightest_background

STAGE = "Previewing"
VIEWS = "model (photons)", "residual (σ of the noise)", *channels.NAMES
_LONGEST_SIDE_PX = 512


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
    on = yield from use_device(device)
    yield Progress(STAGE)
    with Movie(movie, selection) as frames:
        used = yield from find_camera_for_model(model, frames, camera_settings(camera), check)
        model = replace(model, camera=used)
        at = int(np.clip(round((frame - 1 - frames.origin[0]) / frames.frame_step), 0, frames.shape[0] - 1))
        middle = np.array(around_nm) / used.pixel_size_nm - frames.origin[1:]
        room = np.maximum(np.array(frames.shape[1:]) - _LONGEST_SIDE_PX, 0)
        top, left = ((middle - _LONGEST_SIDE_PX / 2).clip(0, room).astype(int) // STRIDE_PX * STRIDE_PX).tolist()
        area = (slice(start, start + _LONGEST_SIDE_PX) for start in (top, left))
        origin = frames.origin[0] + at * frames.frame_step, frames.origin[1] + top, frames.origin[2] + left
        shown = range(at, at + 1)
        most_photons = brightest_background(model.impression) if check else np.inf
        lighting = yield from within(
            read_lighting(frames, shown, model.margin_frames, used, most_photons), Progress(STAGE)
        )
        if lighting.too_bright:
            raise InputError(
                f"Frame {origin[0] + 1} is far brighter than those the model was trained for, and would be left out. "
                "Preview another, or train a model for this movie."
            )
        reading = read_clip(frames, shown, lighting.stretches[0], model.margin_frames, *area)
        clip = yield from within(reading, Progress(STAGE))
    parts, shape, own = [], clip.counts.shape[1:], at - clip.first - clip.answered(model).start
    for part in outputs(clip, model.with_network_on(on), Room(on).pixels):
        parts.append(part.cpu())
        yield Progress(STAGE, 0.5)
    raw = torch.cat(parts)
    found = finished(detect(raw, model.network.thresholds, model.scales, shape), clip, model)
    found = found._replace(frame=found.frame - own).only(found.frame == own)
    views = channels.in_units(raw[own : own + 1], model.scales, shape)
    light = views[channels.BACKGROUND, None].clone()
    pixel, spots = windows_of(model.psf, found.xyz, model.psf.radius_px)
    add_windows(light, found.frame, pixel, spots * found.photons[:, None, None])
    residual = (used.to_photons(clip.counts[at - clip.first], light.device) - light) / used.variance(light).sqrt()
    images = torch.cat([light, residual, views]).numpy()
    rows = Tabulator(model, origin)(found.only(model.depth.reports(found.xyz[:, 2])))
    return Preview(rows, dict(zip(VIEWS, images, strict=True)), origin, used.pixel_size_nm)
