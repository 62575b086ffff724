"""From movies and a model to tables."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import torch

from napari_oriencode.calibration.result import Calibration
from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.device import choose_device, use_device
from napari_oriencode.errors import InputError
from napari_oriencode.io.atomic import sole_writer
from napari_oriencode.io.journal import Journal
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.movies.selection import EVERYTHING, Selection
from napari_oriencode.io.tables.files import files_written
from napari_oriencode.localization.model import Model, load_model
from napari_oriencode.localization.suitability import check_suits
from napari_oriencode.pipeline.cameras import find_camera_for_model, tell_z_scale
from napari_oriencode.pipeline.crews import Segments, cluster_crew, local_crew
from napari_oriencode.pipeline.files import (
    AnyCamera,
    File,
    camera_settings,
    check_distinct,
    check_outputs,
    distinct_movies,
    paths,
    tell,
)
from napari_oriencode.pipeline.scorers import will_score
from napari_oriencode.pipeline.task import Task, key_of
from napari_oriencode.pipeline.workshop import Order
from napari_oriencode.progress import Job, Progress, overheard


def localize(
    movie: File,
    model: Model | File,
    camera: AnyCamera = None,
    *,
    selection: Selection = EVERYTHING,
    wif: bool = True,
    check: bool = True,
    device: str = "auto",
    scheduler: str | None = None,
) -> Job[pd.DataFrame]:
    """The localizations in a movie. The table's `attrs` hold the record that `export` writes beside it.

    With the address of a Dask `scheduler`, its workers do the work, each on its own `device`.
    """
    with cluster_crew(scheduler) if scheduler else local_crew(device) as crew:
        (task,) = yield from _prepare([Path(movie)], model, camera, selection, wif, check, device, scheduler)
        return (yield from task.collect(Segments(crew, task.planned)))


def localize_to_file(
    movies: File | Sequence[File],
    model: Model | File,
    output: File,
    camera: AnyCamera = None,
    *,
    selection: Selection = EVERYTHING,
    wif: bool = True,
    check: bool = True,
    device: str = "auto",
    scheduler: str | None = None,
) -> Job[None]:
    """Write each movie's table; a CSV as it is found, in flat memory. For several movies `output` is a folder.

    If the same job was interrupted, it goes on from where that stopped.
    """
    sources, folder = paths(movies), Path(output)
    several = len(sources) > 1 or folder.is_dir()
    sources = yield from distinct_movies(sources)
    outputs = outputs_in(folder, sources) if several else [folder]
    # A folder is made only once the movies have passed their checks.
    unmade = [path for path in (folder, *folder.parents) if not path.exists()] * several
    check_outputs(unmade[-1:] or [file for path in outputs for file in files_written(path)], [*sources, model, camera])
    with cluster_crew(scheduler) if scheduler else local_crew(device) as crew:
        tasks = yield from _prepare(sources, model, camera, selection, wif, check, device, scheduler)
        if unmade:
            folder.mkdir(parents=True, exist_ok=True)
        journals = [Journal(path, task.key) for path, task in zip(outputs, tasks, strict=True)]
        for index, journal in enumerate(journals):
            tasks[index] = yield from tasks[index].resumed(journal)
        coming = Segments(crew, (segment for task in tasks for segment in task.planned))
        for task, path, journal in zip(tasks, outputs, journals, strict=True):
            if not journal.finished:
                with sole_writer(path):
                    yield from task.write(coming, path)
                journal.finish()
    for journal in journals:
        journal.clear()


def _prepare(
    movies: list[Path],
    model: Model | File,
    camera: AnyCamera,
    selection: Selection,
    wif: bool,
    check: bool,
    device: str,
    scheduler: str | None,
) -> Job[list[Task]]:
    """Every movie is checked before any is begun."""
    loaded = model if isinstance(model, Model) else load_model(model)
    known = camera_settings(camera)
    on = choose_device("cpu") if scheduler else (yield from use_device(device, every_gpu=True))
    wif = yield from will_score(wif)
    tasks = []
    for path in movies:
        said: list[Progress] = []
        with Movie(path, selection) as frames:
            ready = yield from overheard(_model_for(frames, loaded, known, check, on), said.append)
        shape = dict(zip(("frames", "height", "width"), frames.whole_shape, strict=True))
        record: dict[str, object] = {
            "versions": {name: version(name) for name in ("napari-oriencode", "torch")},
            "movie": {"name": path.resolve().name, **shape, "selection": selection.model_dump(exclude_none=True)},
            "camera": ready.camera.model_dump(),
            "model": {"name": None if isinstance(model, Model) else Path(model).name, **loaded.facts()},
            "calibration": str(Calibration(loaded.psf)),
            "device": "cluster" if scheduler else on.type,
            "z": ready.camera.optics.describe_z(),
            "notes": [progress.note for progress in said],
            "warnings": [progress.note for progress in said if progress.warning],
        }
        order = Order(path.absolute(), selection, frames.shape, ready, device, wif, check)
        tasks.append(Task(order, frames.window, record, key_of(order, frames.files, record)))
    return tasks


def _model_for(movie: Movie, model: Model, known: CameraSettings, check: bool, device: torch.device) -> Job[Model]:
    """The model with the movie's own camera."""
    yield from tell(movie.notes)
    model = replace(model, camera=(yield from find_camera_for_model(model, movie, known, check)))
    if not model.scales.planar:
        yield from tell_z_scale(model.psf, model.camera.optics)
    if check:
        yield from check_suits(model, movie, movie.path.name, device)
    return model


def outputs_in(folder: Path, movies: list[Path]) -> list[Path]:
    if folder.is_file():
        raise InputError(f"{folder} is a file. For several movies the output is a folder.")
    outputs = [folder / f"{movie.resolve().name if movie.is_dir() else movie.stem}.csv" for movie in movies]
    check_distinct(outputs)
    return outputs
