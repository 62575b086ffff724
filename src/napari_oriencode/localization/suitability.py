"""Whether a trained model can serve a movie."""

from dataclasses import replace

import torch

from napari_oriencode.errors import InputError
from napari_oriencode.frames import Frames
from napari_oriencode.localization.inspection import inspect, orientation_in
from napari_oriencode.localization.model import Model
from napari_oriencode.progress import Job, Progress, warn, within
from napari_oriencode.survey import compatibility
from napari_oriencode.survey.clips import Excerpts, read_excerpts
from napari_oriencode.survey.look import Look, look_at
from napari_oriencode.survey.orientation import AS_BEADS
from napari_oriencode.survey.still import STAGE


def check_suits(model: Model, movie: Frames, name: str, device: torch.device) -> Job[None]:
    """`model` has the camera of the movie called `name`. Frames that alone do not suit are left to the localizer."""
    model = replace(model.with_network_on(device), psf=model.psf.to(device))
    excerpts = yield from read_excerpts(movie, model.camera)
    served = excerpts.with_background_under(compatibility.brightest_background(model.impression))
    look = yield from look_at(served, model.psf, model.camera, model.depth)
    if look:
        compatibility.check_not_saturated(look, name)
    if reason := _background_mismatch(model, excerpts, served) or (look and (yield from _spot_mismatch(model, look))):
        raise InputError(f"The model does not suit {name}: {reason}. Train one for this movie.")


def _background_mismatch(model: Model, excerpts: Excerpts, served: Excerpts) -> str | None:
    if excerpts.still and (reason := compatibility.edge_mismatch(model.impression, excerpts.still.contrast)):
        return reason
    if not served.clips:
        dimmest = min(clip.background for clip in excerpts.clips)
        return f"its background is {dimmest:.0f} photons, and the model expects {model.ranges.background:.0f}"
    return None


def _spot_mismatch(model: Model, look: Look) -> Job[str | None]:
    if reason := (yield from compatibility.shape_mismatch(look, model.psf, model.camera, model.depth)):
        return reason
    if reason := compatibility.sample_mismatch(model.impression, look):
        return reason
    if look.motion and model.network.architecture.context:
        return f"{look.motion}, and the model takes molecules to stand still"
    if look.motion:
        yield from warn(look.motion.warnings(), STAGE, 0.99)
    if model.scales.planar:
        return None
    inspected = yield from within(inspect(model, look.clips), Progress(STAGE, 0.99))
    way = yield from orientation_in(inspected, model)
    if way.chosen != AS_BEADS and not way.agrees_with(model.impression.better_orientation):
        return f"its spots are a mirror image, or a turned one, of the model's PSF ({way.chosen})"
    yield from warn(way.warnings(), STAGE, 0.99)
    return None
