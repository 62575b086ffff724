"""How well the network does so far, on simulated frames that it is never trained on."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_oriencode import table as t
from napari_oriencode.analysis.comparison import Comparison, compare
from napari_oriencode.device import mixed_precision, noise_generator
from napari_oriencode.localization.model import Model
from napari_oriencode.network.detection import detect
from napari_oriencode.progress import finish
from napari_oriencode.psf.aberrations import Aberrations
from napari_oriencode.simulation.simulator import Simulator

_EXAMS, _LEAST_STEPS_APART = 20, 20
_MOVIES, _FRAMES, _SIDE_PX, _LEAST_DENSITY_PER_UM2 = 3, 16, 48, 0.2


class Exam(NamedTuple):
    """The marks after so many steps, and a simulated and a real frame, in photons."""

    steps: int
    marks: Comparison
    simulated: NDArray[np.float32]
    real: NDArray[np.float32]


class Examiner:
    def __init__(self, model: Model, counts: list[NDArray[Any]]) -> None:
        device, context, rng = model.psf.device, model.network.architecture.context, np.random.default_rng([0, 1])
        simulator = Simulator(Aberrations.blur_only(model.psf), model.camera, model.depth, context, rng, device)
        batch = simulator.batch(model.ranges.at_least(_LEAST_DENSITY_PER_UM2), _MOVIES, _FRAMES, _SIDE_PX)
        self._model, self._axes = model, [t.X, t.Y, t.Z][: 2 if model.scales.planar else 3]
        self._frames = model.camera.expose(batch.light, noise_generator(device, 0))
        self._truth, self._taken, self._steps = self._table(batch.frame, batch.xyz), 0, -_LEAST_STEPS_APART
        top, left = (max(side - _SIDE_PX, 0) // 2 for side in counts[0].shape[1:])
        self._real = model.camera.to_photons(
            counts[0][:, top : top + _SIDE_PX, left : left + _SIDE_PX], torch.device("cpu")
        )

    def _table(self, frame: Tensor, xyz: Tensor) -> pd.DataFrame:
        return pd.DataFrame({t.FRAME: frame.cpu().numpy(), **dict(zip(self._axes, xyz.cpu().numpy().T, strict=False))})

    @torch.no_grad()
    def when_due(self, done: float, steps: int) -> Exam | None:
        if done * _EXAMS < self._taken or steps < self._steps + _LEAST_STEPS_APART:
            return None
        network, scales = self._model.network, self._model.scales
        self._taken, self._steps = self._taken + 1, steps
        with mixed_precision(network.device):
            raw = network.read(network(scales.scale_light(self._frames)))
        found = detect(raw, network.thresholds, scales, self._frames.shape[2:])
        marks = finish(compare(self._table(found.frame, found.xyz), self._truth))
        shown = (
            frames[5 * self._taken % len(frames)].cpu().numpy() for frames in (self._frames.flatten(0, 1), self._real)
        )
        return Exam(steps, marks, *shown)
