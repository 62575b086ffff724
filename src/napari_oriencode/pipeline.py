"""The jobs that users start, from paths to results. Each is a generator of progress."""

from collections import Counter
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from napari_oriencode.calibration import calibrate as calibration
from napari_oriencode.calibration.settings import CalibrationSettings
from napari_oriencode.camera import Camera
from napari_oriencode.device import choose_device, describe_device
from napari_oriencode.errors import InputError
from napari_oriencode.io.atomic import check_output
from napari_oriencode.io.camera_file import load_camera
from napari_oriencode.io.movie import Movie
from napari_oriencode.io.store import load_psf, save_psf
from napari_oriencode.io.thunderstorm import record_path, writing_csv
from napari_oriencode.localization.model import Model, load_model, save_model
from napari_oriencode.localization.stream import find_emitters
from napari_oriencode.localization.tabulate import Tabulator
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.spline import PSF
from napari_oriencode.training import train as training
from napari_oriencode.training.settings import TrainingSettings

File = str | Path


def calibrate(
    beads: File, camera: Camera | File, *, output: File | None = None, device: str = "auto", **settings: Any
) -> Job[calibration.Calibration]:
    """Fit a spline PSF to a bead z-stack. `settings` are those of `CalibrationSettings`."""
    chosen = CalibrationSettings(**settings)
    _check_outputs([output], [beads, camera])
    with Movie(beads) as stack:
        result = yield from calibration.calibrate(stack, _camera(camera), chosen, choose_device(device))
    if output:
        save_psf(result.psf, output)
    yield Progress("Calibrated", 1, str(result))
    return result


def train(
    movie: File,
    psf: PSF | File,
    camera: Camera | File,
    *,
    output: File | None = None,
    device: str = "auto",
    **settings: Any,
) -> Job[Model]:
    """Train a network for movies like this one. `settings` are those of `TrainingSettings`."""
    chosen, on = TrainingSettings(**settings), choose_device(device)
    _check_outputs([output], [movie, psf, camera])
    psf, camera = psf if isinstance(psf, PSF) else load_psf(psf), _camera(camera)
    _check_pixel_size(camera, psf, "PSF")
    with Movie(movie) as frames:
        yield Progress("Starting", 0, describe_device(on))
        model = yield from training.train(frames, psf, camera, chosen, on)
    if output:
        save_model(model, output)
    yield Progress("Trained", 1, str(model))
    return model


def localize(
    movie: File, model: Model | File, camera: Camera | File | None = None, *, device: str = "auto"
) -> Job[pd.DataFrame]:
    """The localizations in a movie. The table's `attrs` hold the record that `export` writes beside it."""
    record, run = _localization(movie, model, camera, device)
    chunks: list[pd.DataFrame] = []
    yield from run(chunks.append)
    rows = pd.concat(chunks, ignore_index=True)
    rows.attrs.update(record.items())
    return rows


def localize_to_csv(
    movies: File | Sequence[File],
    model: Model | File,
    output: File,
    camera: Camera | File | None = None,
    *,
    device: str = "auto",
) -> Job[None]:
    """Write each movie's table as it is found, in flat memory. For several movies `output` is a folder."""
    paths = [Path(movies)] if isinstance(movies, File) else [Path(movie) for movie in movies]
    runs = [_localization(path, model, camera, device) for path in paths]
    outputs = [Path(output)] if len(paths) == 1 else _outputs_in(Path(output), paths)
    _check_outputs([*outputs, *map(record_path, outputs)], [*paths, model, camera])
    for (record, run), path in zip(runs, outputs, strict=True):
        with writing_csv(path, record) as append:
            rows = yield from run(append)
        yield Progress("Written", 1, f"Wrote {rows:,} localizations to {path}.")


def run(
    movie: File,
    beads: File,
    camera: Camera | File,
    output: File,
    *,
    model_output: File | None = None,
    device: str = "auto",
    **settings: Any,
) -> Job[None]:
    """Calibrate, train and localize. `settings` are those of `calibrate` and of `train`."""
    for_beads = {name: settings.pop(name) for name in CalibrationSettings.model_fields if name in settings}
    TrainingSettings(**settings)
    Movie(movie).close()
    _check_outputs([output, record_path(Path(output)), model_output], [movie, beads, camera])
    calibrated = yield from calibrate(beads, camera, device=device, **for_beads)
    model = yield from train(movie, calibrated.psf, camera, output=model_output, device=device, **settings)
    yield from localize_to_csv(movie, model, output, device=device)


def export(rows: pd.DataFrame, output: File) -> Job[None]:
    """Write a table as ThunderSTORM CSV, and its `attrs` as NAME.csv.json."""
    path, step = Path(output), 200_000
    _check_outputs([path, record_path(path)], [])
    with writing_csv(path, {str(key): value for key, value in rows.attrs.items()}) as append:
        for start in range(0, max(len(rows), 1), step):
            yield Progress("Exporting", start / max(len(rows), 1))
            append(rows.iloc[start : start + step])
    yield Progress("Written", 1, f"Wrote {len(rows):,} localizations to {path}.")


def _localization(
    movie: File, model: Model | File, camera: Camera | File | None, device: str
) -> tuple[dict[str, object], Callable[[Callable[[pd.DataFrame], None]], Job[int]]]:
    """Check the inputs now. Returns the table's record, and the job that hands over its rows and counts them."""
    loaded, on = model if isinstance(model, Model) else load_model(model), choose_device(device)
    used = loaded.camera if camera is None else _camera(camera)
    _check_pixel_size(used, loaded.psf, "model")
    with Movie(movie) as frames:
        shape = dict(zip(("frames", "height", "width"), frames.shape, strict=True))
    record: dict[str, object] = {
        "versions": {name: version(name) for name in ("napari-oriencode", "torch")},
        "movie": {"name": Path(movie).resolve().name, **shape},
        "camera": used.model_dump(),
        "model": {"name": None if isinstance(model, Model) else Path(model).name, **loaded.facts()},
        "device": on.type,
        "z": "in the stage's nm, not corrected for a mismatch of refractive indices",
    }

    def job(deliver: Callable[[pd.DataFrame], None]) -> Job[int]:
        tabulate = Tabulator(loaded.psf)
        with Movie(movie) as frames:
            yield from find_emitters(frames, loaded, used, on, lambda found: deliver(tabulate(found)))
        return tabulate.rows

    return record, job


def _camera(camera: Camera | File) -> Camera:
    return camera if isinstance(camera, Camera) else load_camera(camera)


def _check_pixel_size(camera: Camera, psf: PSF, holder: str) -> None:
    if camera.pixel_size_nm != psf.pixel_size_nm:
        raise InputError(
            f"The {holder} was made for pixels of {psf.pixel_size_nm:g} nm, but the camera's are "
            f"{camera.pixel_size_nm:g} nm. Correct the pixel size, or calibrate for this camera."
        )


def _check_distinct(outputs: list[Path]) -> None:
    # Windows and macOS ignore letter case.
    for path, times in Counter(str(path.resolve()).lower() for path in outputs).items():
        if times > 1:
            raise InputError(f"Two results would both be written as {Path(path).name}. Rename one of them.")


def _check_outputs(outputs: Sequence[File | None], inputs: Sequence[object]) -> None:
    paths = [Path(output) for output in outputs if output is not None]
    _check_distinct(paths)
    for output in paths:
        check_output(output, [Path(source) for source in inputs if isinstance(source, File)])


def _outputs_in(folder: Path, movies: list[Path]) -> list[Path]:
    if folder.is_file():
        raise InputError(f"{folder} is a file. For several movies the output is a folder.")
    outputs = [folder / f"{movie.resolve().name if movie.is_dir() else movie.stem}.csv" for movie in movies]
    _check_distinct(outputs)
    folder.mkdir(parents=True, exist_ok=True)
    return outputs
