"""From a movie and a PSF to a model."""

from pathlib import Path
from threading import Event
from typing import Any

from napari_oriencode.camera import Camera
from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.device import choose_device, describe_device
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.movies.selection import EVERYTHING, Selection
from napari_oriencode.io.store import load_psf
from napari_oriencode.localization.model import Model, load_model, save_model
from napari_oriencode.pipeline.calibrating import calibrate, is_smap
from napari_oriencode.pipeline.cameras import camera_for, camera_of, with_pixels_of
from napari_oriencode.pipeline.files import AnyCamera, File, camera_settings, check_outputs, tell
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.spline import PSF
from napari_oriencode.survey.noise import Noise, measure_noise
from napari_oriencode.survey.width import measure_width_nm, round_psf
from napari_oriencode.training import train as method
from napari_oriencode.training.settings import TrainingSettings


def psf_and_camera(
    movie: Movie, psf: PSF | File | None, camera: AnyCamera, check: bool
) -> Job[tuple[PSF, Camera, Noise | None]]:
    """The PSF given, or a 2D one measured from the movie; and the movie's camera and noise."""
    if isinstance(psf, File):
        psf = (yield from calibrate(psf, camera)).psf if is_smap(psf) else load_psf(psf)
    known, noise = camera_settings(camera), measure_noise(movie)
    used, notes = camera_of(movie, with_pixels_of(psf, "PSF", known, movie) if psf else known, noise, check)
    yield from tell([*movie.notes, *notes])
    if psf is None:
        width_nm = yield from measure_width_nm(movie, used)
        psf = round_psf(width_nm, used.pixel_size_nm)
        yield from tell([f"With no beads the job is 2D. The movie's spots have a σ of {width_nm:.0f} nm."])
    return psf, used, noise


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
    chosen, on = TrainingSettings(**settings), choose_device(device)
    check_outputs([output], [movie, psf, camera, start])
    earlier = load_model(start) if isinstance(start, File) else start
    with Movie(movie, selection) as frames:
        if earlier and camera_settings(camera) == CameraSettings():
            camera, notes = camera_for(earlier, frames, CameraSettings(), check)
            yield from tell(notes)
        psf, used, noise = yield from psf_and_camera(frames, psf or (earlier.psf if earlier else None), camera, check)
        yield from tell([describe_device(on)])
        model = yield from method.train(frames, psf, used, noise, chosen, on, earlier, stop)
    if output and stop and stop.is_set():
        output = _unused(Path(output))
        yield Progress("Trained", 1, f"Stopped early. The model so far goes to {output}.")
    if output:
        save_model(model, output)
    yield Progress("Trained", 1, str(model))
    return model


def _unused(path: Path) -> Path:
    return _unused(path.with_stem(f"{path.stem}-stopped")) if path.exists() else path
