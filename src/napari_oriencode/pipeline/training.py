"""From a movie and a PSF to a model."""

from pathlib import Path
from typing import Any

from napari_oriencode.device import choose_device, describe_device
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.movies.selection import EVERYTHING, Selection
from napari_oriencode.io.store import load_psf
from napari_oriencode.localization.model import Model, save_model
from napari_oriencode.pipeline.calibrating import calibrate
from napari_oriencode.pipeline.cameras import camera_of, with_pixels_of
from napari_oriencode.pipeline.files import AnyCamera, File, camera_settings, check_outputs, tell
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.spline import PSF
from napari_oriencode.survey.noise import measure_noise
from napari_oriencode.training import train as method
from napari_oriencode.training.settings import TrainingSettings


def train(
    movie: File,
    psf: PSF | File,
    camera: AnyCamera = None,
    *,
    selection: Selection = EVERYTHING,
    output: File | None = None,
    check: bool = True,
    device: str = "auto",
    **settings: Any,
) -> Job[Model]:
    """Train a network for movies like this one. `settings` are those of `TrainingSettings`."""
    chosen, on = TrainingSettings(**settings), choose_device(device)
    check_outputs([output], [movie, psf, camera])
    if not isinstance(psf, PSF):
        psf = (yield from calibrate(psf, camera)).psf if Path(psf).suffix.lower() == ".mat" else load_psf(psf)
    with Movie(movie, selection) as frames:
        known, noise = with_pixels_of(psf, "PSF", camera_settings(camera), frames), measure_noise(frames)
        used, notes = camera_of(frames, known, noise, check)
        yield from tell([*frames.notes, *notes, describe_device(on)])
        model = yield from method.train(frames, psf, used, noise, chosen, on)
    if output:
        save_model(model, output)
    yield Progress("Trained", 1, str(model))
    return model
