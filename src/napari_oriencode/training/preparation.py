"""All that precedes training: what the movie is like, whether the PSF is its own, and the network to start from."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from napari_oriencode.camera import Camera
from napari_oriencode.errors import InputError
from napari_oriencode.frames import Frames
from napari_oriencode.localization.inspection import Inspected, inspect, orientation_in
from napari_oriencode.localization.model import Model
from napari_oriencode.network.architecture import Architecture
from napari_oriencode.network.network import Network
from napari_oriencode.progress import Job, Progress, warn, within
from napari_oriencode.psf.aberrations import aberrations_of
from napari_oriencode.psf.round import round_psf
from napari_oriencode.psf.shape import default_z_range_nm, images, is_planar
from napari_oriencode.psf.spline import PSF
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.glow import Edges
from napari_oriencode.simulation.ranges import Ranges
from napari_oriencode.survey.clips import Excerpts, SurveyClip, read_excerpts
from napari_oriencode.survey.compatibility import check_not_saturated, shape_mismatch
from napari_oriencode.survey.look import Look, look_at
from napari_oriencode.survey.noise import Noise
from napari_oriencode.survey.orientation import AS_BEADS, Orientation, find_orientation, oriented
from napari_oriencode.survey.ranges import NO_MOLECULES
from napari_oriencode.survey.shapes import measure_sigma_nm
from napari_oriencode.survey.still import STAGE
from napari_oriencode.training import lessons
from napari_oriencode.training.resurvey import Estimate, Resurveyor
from napari_oriencode.training.settings import TrainingSettings
from napari_oriencode.training.starter import starting_weights

_SURVEYING = Progress(STAGE, 0.99)
_CLEARLY = 3
# The pretrained network has not met spots that take this many times the room of a compact one.
_LOBED_ROOMINESS = 2
# A model is no start for a PSF whose spots correlate less than this with its own, at any height.
_LEAST_LIKENESS = 0.9


class Prepared(NamedTuple):
    """The `model` to train, what is known of its sample so far, and the means to look at the movie again."""

    model: Model
    estimate: Estimate
    resurveyor: Resurveyor
    clips: list[SurveyClip]
    edges: Edges | None


@dataclass(frozen=True)
class Preparation:
    """Training goes on from the `start` model, from scratch with an `architecture`, or else from the starter."""

    camera: Camera
    noise: Noise | None
    settings: TrainingSettings
    device: torch.device
    start: Model | None = None
    architecture: Architecture | None = None
    check: bool = True

    def prepare(self, movie: Frames, given: PSF | None) -> Job[Prepared]:
        """With no PSF `given`, the job is 2D."""
        excerpts = yield from read_excerpts(movie, self.camera)
        sigma_nm = None
        psf = given
        if psf is None:
            sigma_nm = yield from measure_sigma_nm(excerpts, self.camera)
            psf = round_psf(sigma_nm, self.camera.pixel_size_nm)
        psf = psf.to(self.device)
        if self.settings.orientation != "auto":
            psf = oriented(psf, self.settings.orientation)
        look = yield from self._look(excerpts, psf)
        yield from self._check(look, psf, has_beads=given is not None)
        model, inspected = yield from self._first_model(psf, look)

        way = (yield from self._orientation(model, look, inspected)) if given else Orientation()
        if self.settings.orientation == "auto":
            yield from self._announce(way)
        if self.settings.orientation == "auto" and way.chosen != AS_BEADS:
            psf = oriented(psf, way.chosen)
            look = yield from self._look(excerpts, psf)
            model, inspected = yield from self._first_model(psf, look)
            way = (yield from self._orientation(model, look, inspected)) if way.depth else Orientation()
        if way.best != AS_BEADS:
            model = replace(model, impression=look.impression.model_copy(update={"better_orientation": way.best}))
        if look.motion and not self.settings.single_frames:
            yield Progress(STAGE, 0.99, f"Each frame of the movie is localized alone, since {look.motion}.")
        if look.motion:
            yield from warn(look.motion.warnings(), STAGE, 0.99)

        if self.start and not self._start_for(psf):
            yield from warn(["The earlier model is of another PSF, so training starts afresh."], STAGE)

        optics = yield from within(aberrations_of(psf, self.camera.optics), _SURVEYING)
        resurveyor = Resurveyor(optics, not self.settings.keep_psf, sigma_nm)
        estimate = Estimate(model.ranges, optics)
        if inspected:
            estimate = yield from within(resurveyor.estimate(model, inspected), _SURVEYING)
            model = replace(self._model(estimate.optics.psf, estimate.ranges, look), impression=model.impression)
        edges = excerpts.still.for_simulation() if excerpts.still else None
        return Prepared(model, estimate, resurveyor, look.clips, edges)

    def _z_range_nm(self, psf: PSF) -> float:
        start = self._start_for(psf)
        return self.settings.z_range_nm or (start.z_range_nm if start else default_z_range_nm(psf))

    def _look(self, excerpts: Excerpts, psf: PSF) -> Job[Look]:
        look = yield from look_at(excerpts, psf, self.camera, Depth.of(psf, self._z_range_nm(psf)))
        if look is None:
            raise InputError(NO_MOLECULES)
        return look

    def _check(self, look: Look, psf: PSF, has_beads: bool) -> Job[None]:
        light = self.camera.to_photons(look.clips[0].raw, self.device).median()
        if light < -_CLEARLY * self.camera.variance(0 * light).sqrt():
            raise InputError(
                "The movie's counts lie below the camera's baseline. Check that, and that the frames are raw."
            )
        if not self.check:
            return
        check_not_saturated(look, "The movie")
        depth = Depth.of(psf, self._z_range_nm(psf))
        if reason := (yield from shape_mismatch(look, psf, self.camera, depth)):
            if not has_beads:
                raise InputError(f"The movie is not a 2D one: {reason}. Give beads from the same microscope.")
            raise InputError(
                f"The movie was not taken with this PSF: {reason}. "
                "Give beads taken with the same optics and binning, or none for a 2D movie."
            )

    def _first_model(self, psf: PSF, look: Look) -> Job[tuple[Model, list[Inspected]]]:
        """And the clips as it sees them, unless it would survey them worse than the plain fit did."""
        model = self._model(psf, look.impression.ranges, look)
        if self.architecture or not (self._start_for(psf) or lessons.roominess(psf) < _LOBED_ROOMINESS):
            return model, []
        return model, (yield from within(inspect(model, look.clips, knows_edges=False), _SURVEYING))

    def _orientation(self, model: Model, look: Look, inspected: list[Inspected]) -> Job[Orientation]:
        if inspected:
            return (yield from orientation_in(inspected, model))
        return (yield from find_orientation(look.windows, None, model.psf, self.camera))

    def _announce(self, way: Orientation) -> Job[None]:
        if way.rival:
            reason = f"The PSF fits the movie both as {way.chosen} and as {way.rival}, which put z opposite ways up."
            if way.rival == AS_BEADS:
                reason += " Depth in the sample can feign a turn: if the camera was not turned, as-beads is right."
            raise InputError(f"{reason} Give the orientation.")
        if way.chosen != AS_BEADS:
            yield Progress(STAGE, 0.99, f"The movie is not the beads' way round, so the PSF is turned: {way.chosen}.")
        yield from warn(way.warnings(), STAGE, 0.99)

    def _start_for(self, psf: PSF) -> Model | None:
        """A network would carry its own pixel size and its own way up into a PSF that is not like its own."""
        start = self.start
        if not start or start.psf.pixel_size_nm != psf.pixel_size_nm or start.scales.planar != is_planar(psf):
            return None
        radius_px = min(psf.radius_px, start.psf.radius_px)
        z_nm = torch.linspace(*start.depth.asked, 5)
        new, old = (images(each.to("cpu").cropped(radius_px), z_nm).flatten(1) for each in (psf, start.psf))
        return start if torch.cosine_similarity(new, old).min() > _LEAST_LIKENESS else None

    def _model(self, psf: PSF, ranges: Ranges, look: Look) -> Model:
        start = self._start_for(psf)
        z_range_nm = self._z_range_nm(psf)
        scales = start.scales if start else lessons.scales_for(psf, ranges, Depth.of(psf, z_range_nm), is_planar(psf))
        shape = self.architecture or (start.network.architecture if start else Architecture())
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.seed)
            network = Network(shape.with_context(not (self.settings.single_frames or look.motion)))
        if not self.architecture:
            network.adopt(start.network.state_dict() if start else starting_weights(psf, self.camera, ranges, scales))
        steps = start.steps if start else 0
        on_device = network.to(self.device)
        return Model(on_device, psf, self.camera, scales, ranges, z_range_nm, steps, look.impression, self.noise)
