"""How long a job will take on a device."""

from functools import cache
from time import perf_counter
from typing import NamedTuple

import torch

from napari_oriencode.device import choose_device, describe_device, mixed_precision
from napari_oriencode.network.architecture import Architecture
from napari_oriencode.network.network import Network
from napari_oriencode.training.settings import DEFAULT_STEPS, TrainingSettings

# What the whole jobs cost, in passes of the network over as many pixels.
_STEP_PIXELS, _LOCALIZING_PASSES, _SURVEY_SECONDS = 190_000, 1.6, 5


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
