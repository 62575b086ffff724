"""Survey the movie, then train a network on frames simulated to look like it."""

from dataclasses import replace
from time import monotonic
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from napari_oriencode.camera import Camera
from napari_oriencode.device import compute_dtype, mixed_precision
from napari_oriencode.errors import InputError
from napari_oriencode.frames import Frames
from napari_oriencode.localization.model import Model
from napari_oriencode.localization.stream import find_emitters
from napari_oriencode.network.channels import Scales
from napari_oriencode.network.network import STRIDE_PX, Architecture, Network
from napari_oriencode.progress import Job, Progress, within
from napari_oriencode.psf.render import Spots
from napari_oriencode.psf.shape import core_radius_px, default_z_range_nm, extent_nm, images
from napari_oriencode.psf.spline import PSF
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.ranges import Ranges
from napari_oriencode.simulation.simulator import Batch, Simulator
from napari_oriencode.survey.look import look_at
from napari_oriencode.survey.noise import Noise
from napari_oriencode.survey.ranges import LEAST_SPOTS, NO_MOLECULES, survey
from napari_oriencode.survey.spots import STAGE
from napari_oriencode.training.losses import loss
from napari_oriencode.training.optimizer import optimizers
from napari_oriencode.training.settings import DEFAULT_STEPS, TrainingSettings

_MOVIES, _FRAMES, _SIDE_PX = 2, 16, 32
# However sparse the movie, the network learns fastest from many emitters; it ends on frames more like it.
_FIRST_DENSITY_PER_UM2, _LAST_DENSITY_PER_UM2 = 1.5, 0.4
_COMPACT_NM = 220.0
_LEARNING_RATE, _WARM_UP_STEPS = 0.005, 30
# By then the network sees the movie better than the plain fit did, and the survey is repeated with it.
_SECOND_SURVEY_SHARE, _SECOND_SURVEY_STEPS = 0.25, 300


class Learner:
    """A network and the state of its optimisation."""

    def __init__(self, network: Network, scales: Scales) -> None:
        self._network, self._scales = network, scales
        self._device = network.head.weight.device
        self._optimizers = optimizers(network)
        self._scaler = torch.amp.GradScaler("cuda", enabled=compute_dtype(self._device) == torch.float16)

    def step(self, batch: Batch, learning_rate: float) -> None:
        with torch.enable_grad():
            with mixed_precision(self._device):
                raw = self._network(self._scales.scale_light(batch.frames))
            self._scaler.scale(loss(raw, batch, self._scales)).backward()
        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(self._network.parameters(), 1.0)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * group.get("pace", 1.0)
            self._scaler.step(optimizer)
            optimizer.zero_grad()
        self._scaler.update()


def train(
    movie: Frames, psf: PSF, camera: Camera, noise: Noise | None, settings: TrainingSettings, device: torch.device
) -> Job[Model]:
    began, rng = monotonic(), np.random.default_rng(settings.seed)
    z_range_nm = settings.z_range_nm or default_z_range_nm(psf)
    psf, depth = psf.to(device), Depth.of(psf, z_range_nm)
    counts, impression, mirror = yield from look_at(movie, psf, camera, depth)
    if impression is None:
        raise InputError(NO_MOLECULES)
    if mirror:
        psf = psf.mirrored(mirror)
        yield Progress(
            STAGE, 0.99, f"The movie is the mirror image of the beads along {mirror}; the PSF is reversed to match."
        )
    ranges = impression.ranges

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        network = Network(Architecture()).to(device)
    model = Model(network, psf, camera, _scales(psf, ranges, depth), ranges, z_range_nm, 0, impression, noise)
    learner = Learner(network, model.scales)
    simulator = Simulator(psf, camera, depth, network.architecture.context, settings.seed, device)
    # Lobed spots take more room: fewer of them, in larger frames.
    roominess = max(float(extent_nm(psf, torch.zeros(1, device=device))) / _COMPACT_NM, 1) ** 2
    whole_side_px = max(_SIDE_PX, STRIDE_PX * round(3 * core_radius_px(psf, 0.5 * z_range_nm) / STRIDE_PX))
    surveyed, steps, done, surveyed_again = monotonic(), 0, 0.0, False
    while done < 1:
        yield (progress := Progress("Training", done))
        if not surveyed_again and done >= _SECOND_SURVEY_SHARE and steps >= _SECOND_SURVEY_STEPS:
            ranges = yield from within(_survey_with(model, counts), progress)
            surveyed_again = True
        # Sizes vary so that the network learns the edge of a frame that is no multiple of its stride.
        side_px = whole_side_px - int(rng.choice(STRIDE_PX, p=[0.7, 0.1, 0.1, 0.1]))
        least_per_um2 = (_FIRST_DENSITY_PER_UM2 * (1 - done) + _LAST_DENSITY_PER_UM2 * done) / roominess
        batch = simulator.batch(ranges.at_least(least_per_um2), _MOVIES, _FRAMES, side_px)
        steps += 1
        learner.step(batch, _LEARNING_RATE * min(steps / _WARM_UP_STEPS, 1) * (1 - done))
        if settings.minutes:
            done = (monotonic() - surveyed) / max(60 * settings.minutes - (surveyed - began), 1e-3)
        else:
            done = steps / (settings.steps or DEFAULT_STEPS)

    if not all(weights.isfinite().all() for weights in network.parameters()):
        raise InputError("Training broke down. Check the camera's settings, or try another seed.")
    return replace(model, network=network.cpu(), psf=psf.to("cpu"), ranges=ranges, steps=steps)


def _scales(psf: PSF, ranges: Ranges, depth: Depth) -> Scales:
    background = ranges.background
    peak = ranges.photons * float(images(psf, torch.zeros(1, device=psf.device)).max())
    return Scales(
        pixel_size_nm=psf.pixel_size_nm,
        z_nm=(depth.trained[1] - depth.trained[0]) / 5,
        photons=ranges.photons,
        background=background,
        contrast=((background + peak) ** 0.5 - background**0.5) / 3,
    )


def _survey_with(model: Model, counts: list[NDArray[Any]]) -> Job[Ranges]:
    device, spots = model.psf.device, []
    for clip in counts:
        found = yield from find_emitters(clip, model, model.camera, device)
        spots.append(Spots(found.frame.to(device), found.xyz.to(device), found.photons.to(device)))
    if sum(len(found.frame) for found in spots) < LEAST_SPOTS:
        return model.ranges
    clips = [model.camera.to_photons(clip, device) for clip in counts]
    return (yield from survey(clips, spots, model.psf, model.camera, model.depth))
