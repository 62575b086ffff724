"""From a movie and a PSF to a model."""

from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any

from napari_oriencode.camera import Camera
from napari_oriencode.device import use_device
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.movies.selection import EVERYTHING, Selection
from napari_oriencode.io.store import load_psf
from napari_oriencode.localization.model import Model, load_model, save_model
from napari_oriencode.pipeline.calibrating import calibrate, is_smap
from napari_oriencode.pipeline.cameras import find_camera, find_camera_for_model, tell_z_scale, with_pixels_of
from napari_oriencode.pipeline.files import AnyCamera, File, camera_settings, check_outputs, tell
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.spline import PSF
from napari_oriencode.survey.noise import Noise, measure_noise
from napari_oriencode.survey.orientation import AS_BEADS
from napari_oriencode.training import train as method
from napari_oriencode.training.settings import TrainingSettings


def psf_and_camera(
    movie: Movie, psf: PSF | File | None, camera: AnyCamera, check: bool
) -> Job[tuple[PSF | None, Camera, Noise | None]]:
    """The PSF, if one is given, and the movie's camera and noise."""
    if isinstance(psf, File):
        psf = yield from _read_psf(psf, camera)
    known = camera_settings(camera)
    noise = measure_noise(movie)
    yield from tell(movie.notes)
    used = yield from find_camera(movie, with_pixels_of(psf, "PSF", known, movie) if psf else known, noise, check)
    return psf, used, noise


def _read_psf(file: File, camera: AnyCamera) -> Job[PSF]:
    return (yield from calibrate(file, camera)).psf if is_smap(file) else load_psf(file)


def train(
    movie: File,
    psf: PSF | File | None = None,
    camera: AnyCamera = None,
    *,
    selection: Selection = EVERYTHING,
    start: Model | File | None = None,
    stop: Event | None = None,
    output: File | None = None,
    check: bool = True,
    device: str = "auto",
    **settings: Any,
) -> Job[Model]:
    """Train a network for movies like this one, in 2D if there is no `psf`. `settings`: see `TrainingSettings`.

    A `start` model is trained further, with its own PSF and camera unless others are given. Setting `stop` ends
    training early with a usable model, which never replaces an earlier file.
    """
    chosen = TrainingSettings(**settings)
    check_outputs([output], [movie, psf, camera, start])
    earlier = load_model(start) if isinstance(start, File) else start
    on = yield from use_device(device)
    if isinstance(psf, File):
        psf = yield from _read_psf(psf, camera)
    with Movie(movie, selection) as frames:
        if earlier:
            # A new PSF may bring another pixel size.
            own = replace(earlier, psf=psf or earlier.psf)
            camera = yield from find_camera_for_model(own, frames, camera_settings(camera), check)
            if psf is None and chosen.orientation != AS_BEADS:
                # The setting says how the beads lie, and the model's PSF has been turned already.
                chosen = chosen.model_copy(update={"orientation": "auto"})
            # A 2D PSF is learned from each movie anew.
            psf = psf or (None if earlier.scales.planar and not chosen.keep_psf else earlier.psf)
        psf, used, noise = yield from psf_and_camera(frames, psf, camera, check)
        if psf:
            yield from tell_z_scale(psf, used.optics)
        model = yield from method.train(frames, psf, used, noise, chosen, on, earlier, stop, check=check)
    if output and stop and stop.is_set():
        output = _unused(Path(output))
        yield Progress("Trained", 1, f"Stopped early. The model so far goes to {output}.")
    if output:
        save_model(model, output)
    yield Progress("Trained", 1, str(model))
    return model


def _unused(path: Path) -> Path:
    return _unused(path.with_stem(f"{path.stem}-stopped")) if path.exists() else path
