"""The main job in one go."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from napari_oriencode.calibration.settings import CalibrationSettings
from napari_oriencode.errors import InputError
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.movies.selection import EVERYTHING, Selection
from napari_oriencode.io.tables.files import files_written
from napari_oriencode.pipeline.calibrating import calibrate, check_same_pixels, like_the_movies
from napari_oriencode.pipeline.cameras import find_camera, tell_z_scale
from napari_oriencode.pipeline.files import AnyCamera, File, camera_settings, check_outputs, paths
from napari_oriencode.pipeline.localizing import localize_to_file
from napari_oriencode.pipeline.training import train
from napari_oriencode.progress import Job, finish
from napari_oriencode.survey.noise import measure_noise
from napari_oriencode.training.settings import TrainingSettings


def run(
    movie: File,
    beads: File | Sequence[File] | None,
    camera: AnyCamera,
    output: File,
    *,
    bead_camera: AnyCamera = None,
    selection: Selection = EVERYTHING,
    model_output: File | None = None,
    report: File | None = None,
    wif: bool = True,
    check: bool = True,
    device: str = "auto",
    **settings: Any,
) -> Job[None]:
    """Calibrate, train and localize; in 2D without `beads`. `settings` are those of `calibrate` and of `train`."""
    for_beads = {name: settings.pop(name) for name in CalibrationSettings.model_fields if name in settings}
    TrainingSettings(**settings)
    if not beads and (report or bead_camera or for_beads.get("z_step_nm")):
        raise InputError("A z step, a bead camera or a report needs beads. Give beads, or leave it out for 2D.")
    known, psf = camera_settings(camera), None
    with Movie(movie, selection) as frames:
        # Only so that a wrong camera stops the job at once. Training says what there is to say of it.
        used = finish(find_camera(frames, known, measure_noise(frames), check))
    check_outputs(
        [*files_written(Path(output)), model_output, report], [movie, *paths(beads or []), camera, bead_camera]
    )

    known = known.model_copy(update={"pixel_size_nm": used.pixel_size_nm})
    if beads:
        if check:
            check_same_pixels([movie, *paths(beads)])
        theirs, part = like_the_movies(beads, known, camera_settings(bead_camera), selection)
        psf = (yield from calibrate(beads, theirs, selection=part, report=report, device=device, **for_beads)).psf
        # Before the long wait, while it is still cheap to start again.
        yield from tell_z_scale(psf, used.optics)
    common: dict[str, Any] = {"selection": selection, "device": device}
    model = yield from train(movie, psf, known, output=model_output, check=check, **common, **settings)
    yield from localize_to_file(movie, model, output, known, wif=wif, check=check, **common)
