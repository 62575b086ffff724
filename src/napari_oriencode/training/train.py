"""Survey the movie, then train a network on frames simulated to look like it."""

from dataclasses import replace
from functools import partial
from threading import Event
from typing import NamedTuple

import numpy as np
import torch

from napari_oriencode.camera import Camera
from napari_oriencode.device import Room
from napari_oriencode.errors import InputError
from napari_oriencode.frames import Frames
from napari_oriencode.localization.inspection import inspect
from napari_oriencode.localization.model import Model
from napari_oriencode.network.architecture import Architecture
from napari_oriencode.progress import Job, Progress, within
from napari_oriencode.psf.aberrations import Aberrations
from napari_oriencode.psf.spline import PSF
from napari_oriencode.simulation.ranges import Ranges
from napari_oriencode.simulation.simulator import Simulator
from napari_oriencode.survey.clips import Excerpts
from napari_oriencode.survey.look import look_at
from napari_oriencode.survey.noise import Noise
from napari_oriencode.training import lessons
from napari_oriencode.training.adversary import Adversary
from napari_oriencode.training.examiner import Examiner
from napari_oriencode.training.learner import Learner, Weights
from napari_oriencode.training.lessons import Lesson
from napari_oriencode.training.preparation import Preparation
from napari_oriencode.training.schedule import Schedule
from napari_oriencode.training.settings import TrainingSettings

STAGE = "Training"
# However sparse the movie, the network learns fastest from many emitters; it ends on frames more like it.
_FIRST_DENSITY_PER_UM2, _LAST_DENSITY_PER_UM2 = 0.8, 0.15
# By then the network knows this PSF. It surveys the movie again, and becomes the adversary's teacher.
_SETTLED_SHARE, _SETTLED_STEPS = 0.25, 200
_REPLAYED = 128


class Recipe(NamedTuple):
    """The method's parts, for the published ablation. Given an `architecture`, training starts from scratch."""

    architecture: Architecture | None = None
    learning_rate: float = 0.001
    weights: Weights = Weights()
    haze: bool = True


_WHOLE_METHOD = Recipe()


def train(
    movie: Frames,
    psf: PSF | None,
    camera: Camera,
    noise: Noise | None,
    settings: TrainingSettings,
    device: torch.device,
    start: Model | None = None,
    stop: Event | None = None,
    recipe: Recipe = _WHOLE_METHOD,
    check: bool = True,
) -> Job[Model]:
    """Train on from the `start` model, or else from the starter. Once `stop` is set, training winds up in seconds."""
    schedule, rng = Schedule(settings, stop), np.random.default_rng(settings.seed)
    preparation = Preparation(camera, noise, settings, device, start, recipe.architecture, check)
    model, estimate, resurveyor, clips, edges = yield from preparation.prepare(movie, psf)

    def simulator_for(optics: Aberrations) -> Simulator:
        lit = model.depth if recipe.haze else replace(model.depth, lit=model.depth.trained)
        return Simulator(optics, camera, lit, model.network.architecture.context, rng, device, edges)

    learner, simulator = Learner(model.network, settings.seed, recipe.weights), simulator_for(estimate.optics)
    replay, room = lessons.Replay[Lesson](rng, _REPLAYED), Room(device)
    side_px, roominess = lessons.whole_side_px(model.psf, model.z_range_nm), lessons.roominess(model.psf)
    examiner, settled = Examiner(model, [clip.raw for clip in clips]), False

    def step(ranges: Ranges, learning_rate: float, pixels: int) -> Job[None]:
        def new() -> Lesson:
            batch = simulator.batch(ranges, lessons.MOVIES, lessons.FRAMES, lessons.trimmed(rng, side_px))
            return Lesson.of(batch, camera, model.scales)

        learner.step(replay.draw(new, lessons.at_once(device, pixels, side_px)), learning_rate)
        yield Progress(STAGE, done, sight=examiner.when_due(done, schedule.steps))

    for done, pace in schedule:
        if not settled and _SETTLED_SHARE <= done < 2 * _SETTLED_SHARE and schedule.steps >= _SETTLED_STEPS:
            inspected = yield from within(inspect(model, clips), Progress(STAGE, done))
            estimate = yield from within(resurveyor.estimate(model, inspected), Progress(STAGE, done))
            model, settled = replace(model, psf=estimate.optics.psf, ranges=estimate.ranges), True
            simulator = simulator_for(estimate.optics)
        if settings.adversarial and not learner.adversary and done >= _SETTLED_SHARE:
            learner.adversary = Adversary(model.network)
        ranges = model.ranges.at_least((_FIRST_DENSITY_PER_UM2 * (1 - done) + _LAST_DENSITY_PER_UM2 * done) / roominess)
        yield from room.fit(partial(step, ranges, recipe.learning_rate * pace))

    if not all(weights.isfinite().all() for weights in model.network.parameters()):
        raise InputError("Training broke down. Check the camera's settings, or try another seed.")
    if estimate.change:
        yield Progress(STAGE, 0.99, f"The PSF is corrected for what the movie shows: {estimate.change}.")
    if psf is None:
        # Other movies will be seen through the PSF that was learned, in which their molecules are brighter.
        look = yield from within(look_at(Excerpts(clips, None), model.psf, camera, model.depth), Progress(STAGE, 1))
        seen = {"ranges": look.impression.ranges, "misfit": look.impression.misfit} if look else {}
        model = replace(model, impression=model.impression.model_copy(update=seen))
    return replace(model, network=model.network.cpu(), psf=model.psf.to("cpu"), steps=model.steps + schedule.steps)
