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
from napari_oriencode.localization.model import Model
from napari_oriencode.network.architecture import Architecture
from napari_oriencode.network.network import Network
from napari_oriencode.progress import Job, Progress, within
from napari_oriencode.psf.aberrations import Aberrations, aberrations_of
from napari_oriencode.psf.shape import default_z_range_nm, is_planar
from napari_oriencode.psf.spline import PSF
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.ranges import Ranges
from napari_oriencode.simulation.simulator import Simulator
from napari_oriencode.survey.look import look_at
from napari_oriencode.survey.noise import Noise
from napari_oriencode.survey.ranges import NO_MOLECULES
from napari_oriencode.survey.spots import STAGE as SURVEYING
from napari_oriencode.training import lessons
from napari_oriencode.training.adversary import Adversary
from napari_oriencode.training.examiner import Examiner
from napari_oriencode.training.learner import Learner, Weights
from napari_oriencode.training.lessons import Lesson
from napari_oriencode.training.resurvey import resurvey
from napari_oriencode.training.schedule import Schedule
from napari_oriencode.training.settings import TrainingSettings
from napari_oriencode.training.starter import starting_weights

STAGE = "Training"
# However sparse the movie, the network learns fastest from many emitters; it ends on frames more like it.
_FIRST_DENSITY_PER_UM2, _LAST_DENSITY_PER_UM2 = 0.8, 0.15
# By then the network knows this PSF. It surveys the movie again, and becomes the adversary's teacher.
_SETTLED_SHARE, _SETTLED_STEPS = 0.25, 200
_REPLAYED, _CLEARLY = 128, 3


class Recipe(NamedTuple):
    """The method's parts, for the published ablation. Given an `architecture`, training starts from scratch."""

    architecture: Architecture | None = None
    learning_rate: float = 0.001
    weights: Weights = Weights()
    haze: bool = True


_WHOLE_METHOD = Recipe()


def train(
    movie: Frames,
    psf: PSF,
    camera: Camera,
    noise: Noise | None,
    settings: TrainingSettings,
    device: torch.device,
    start: Model | None = None,
    stop: Event | None = None,
    recipe: Recipe = _WHOLE_METHOD,
) -> Job[Model]:
    """Train on from the `start` model, or else from the starter. Once `stop` is set, training winds up in seconds."""
    schedule, rng = Schedule(settings, stop), np.random.default_rng(settings.seed)
    z_range_nm = settings.z_range_nm or (start.z_range_nm if start else default_z_range_nm(psf))
    psf, depth = psf.to(device), Depth.of(psf, z_range_nm)
    counts, impression, mirror = yield from look_at(movie, psf, camera, depth)
    if impression is None:
        raise InputError(NO_MOLECULES)
    light = camera.to_photons(counts[0], device).median()
    if light < -_CLEARLY * camera.variance(0 * light).sqrt():
        raise InputError("The movie's counts lie below the camera's baseline. Check that, and that the frames are raw.")
    if mirror:
        psf = psf.mirrored(mirror)
        note = f"The movie is the mirror image of the beads along {mirror}; the PSF is reversed to match."
        yield Progress(SURVEYING, 0.99, note)
    optics = yield from within(aberrations_of(psf, camera.optics), surveying := Progress(SURVEYING, 0.99))
    look_again = partial(resurvey, counts=counts, optics=optics, correct=not settings.keep_psf)

    def first_model(psf: PSF, ranges: Ranges) -> Model:
        planar = is_planar(psf)
        scales = (
            start.scales.model_copy(update={"planar": planar})
            if start
            else lessons.scales_for(psf, ranges, depth, planar)
        )
        shape = recipe.architecture or (start.network.architecture if start else Architecture())
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            network = Network(shape.with_context(not settings.single_frames))
        if not recipe.architecture:
            network.adopt(start.network.state_dict() if start else starting_weights(psf, camera, ranges, scales))
        steps = start.steps if start else 0
        return Model(network.to(device), psf, camera, scales, ranges, z_range_nm, steps, impression, noise)

    def simulator_for(model: Model) -> Simulator:
        lit = depth if recipe.haze else replace(depth, lit=depth.trained)
        context = model.network.architecture.context
        return Simulator(Aberrations(model.psf, optics.modes), camera, lit, context, rng, device)

    model, amounts = first_model(psf, impression.ranges), torch.zeros(0)
    # A network that has not met a PSF with lobes would survey it worse than the plain fit did.
    if not recipe.architecture and (start or lessons.roominess(psf) < 2):
        ranges, amounts = yield from within(look_again(model), surveying)
        model = first_model(optics.changed(amounts), ranges)

    learner, simulator = Learner(model.network, settings.seed, recipe.weights), simulator_for(model)
    replay, room = lessons.Replay[Lesson](rng, _REPLAYED), Room(device)
    side_px, roominess, settled = lessons.whole_side_px(psf, z_range_nm), lessons.roominess(psf), False
    examiner = Examiner(model, counts)

    def step(ranges: Ranges, learning_rate: float, pixels: int) -> Job[None]:
        def new() -> Lesson:
            batch = simulator.batch(ranges, lessons.MOVIES, lessons.FRAMES, lessons.trimmed(rng, side_px))
            return Lesson.of(batch, camera, model.scales)

        learner.step(replay.draw(new, lessons.at_once(device, pixels, side_px)), learning_rate)
        yield Progress(STAGE, done, sight=examiner.when_due(done, schedule.steps))

    for done, pace in schedule:
        if not settled and _SETTLED_SHARE <= done < 2 * _SETTLED_SHARE and schedule.steps >= _SETTLED_STEPS:
            ranges, amounts = yield from within(look_again(model), Progress(STAGE, done))
            model, settled = replace(model, psf=optics.changed(amounts), ranges=ranges), True
            simulator = simulator_for(model)
        if settings.adversarial and not learner.adversary and done >= _SETTLED_SHARE:
            learner.adversary = Adversary(model.network)
        ranges = model.ranges.at_least((_FIRST_DENSITY_PER_UM2 * (1 - done) + _LAST_DENSITY_PER_UM2 * done) / roominess)
        yield from room.fit(partial(step, ranges, recipe.learning_rate * pace))

    if not all(weights.isfinite().all() for weights in model.network.parameters()):
        raise InputError("Training broke down. Check the camera's settings, or try another seed.")
    if amounts.any():
        yield Progress(STAGE, 0.99, f"The PSF is corrected for what the movie shows: {optics.describe(amounts)}.")
    return replace(model, network=model.network.cpu(), psf=model.psf.to("cpu"), steps=model.steps + schedule.steps)
