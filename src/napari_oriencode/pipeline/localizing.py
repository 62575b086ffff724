"""From movies and a model to tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch

from napari_oriencode.calibration.result import Calibration
from napari_oriencode.camera import Camera
from napari_oriencode.device import choose_device
from napari_oriencode.errors import InputError
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.movies.selection import EVERYTHING, Selection
from napari_oriencode.io.tables.files import files_written, format_for, write_table
from napari_oriencode.io.tables.text import writing_csv
from napari_oriencode.localization.model import Model, load_model
from napari_oriencode.localization.stream import STAGE, chunks
from napari_oriencode.localization.tabulate import Tabulator
from napari_oriencode.pipeline.cameras import camera_for
from napari_oriencode.pipeline.files import AnyCamera, File, camera_settings, check_distinct, check_outputs, paths, tell
from napari_oriencode.progress import Job, Progress, within
from napari_oriencode.psf.render import Spots
from napari_oriencode.survey.look import look_at, unsuitable
from napari_oriencode.table import LOG_LIKELIHOOD_RATIO, WIF
from napari_oriencode.wif.scorer import Scorer


class Found(NamedTuple):
    """The latest rows, and the record of the table that all so far would make."""

    rows: pd.DataFrame
    record: dict[str, object]


@dataclass(frozen=True)
class _Task:
    """A movie that has passed its checks."""

    path: Path
    selection: Selection
    model: Model
    camera: Camera
    device: torch.device
    wif: bool
    record: dict[str, object]

    def stream(self, deliver: Callable[[pd.DataFrame], None]) -> Job[int]:
        """Hand over the rows as they are found, and count them. They are also the progress's sight."""
        psf, progress = self.model.psf, Progress(STAGE)
        scorer = Scorer(psf, self.camera, self.model.depth.trained, self.device) if self.wif else None
        with Movie(self.path, self.selection) as frames:
            tabulate = Tabulator(psf, self.camera.optics.z_factor, frames.origin)
            for item in chunks(frames, self.model, self.camera, self.device):
                if isinstance(item, Progress):
                    yield (progress := item)
                    continue
                rows = tabulate(item.found.only(item.reported))
                if scorer:
                    spots = Spots(item.found.frame - item.first, item.found.xyz, item.found.photons)
                    scores = yield from within(scorer.score(item.counts, spots, item.background), progress)
                    rows[WIF], rows[LOG_LIKELIHOOD_RATIO] = (score[item.reported].numpy() for score in scores)
                deliver(rows)
                record = self.record | {"last frame": frames.origin[0] + item.first + len(item.counts)}
                yield replace(progress, sight=Found(rows, record))
        return tabulate.rows

    def collect(self) -> Job[pd.DataFrame]:
        parts: list[pd.DataFrame] = []
        yield from self.stream(parts.append)
        rows = pd.concat(parts, ignore_index=True)
        rows.attrs.update(self.record.items())
        return rows


def localize(
    movie: File,
    model: Model | File,
    camera: AnyCamera = None,
    *,
    selection: Selection = EVERYTHING,
    wif: bool = True,
    check: bool = True,
    device: str = "auto",
) -> Job[pd.DataFrame]:
    """The localizations in a movie. The table's `attrs` hold the record that `export` writes beside it."""
    (task,) = yield from _prepare([Path(movie)], model, camera, selection, wif, check, device)
    return (yield from task.collect())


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
) -> Job[None]:
    """Write each movie's table; a CSV as it is found, in flat memory. For several movies `output` is a folder."""
    sources, outputs = paths(movies), [Path(output)]
    tasks = yield from _prepare(sources, model, camera, selection, wif, check, device)
    if len(sources) > 1 or Path(output).is_dir():
        outputs = outputs_in(Path(output), sources)
    check_outputs([file for path in outputs for file in files_written(path)], [*sources, model, camera])
    for task, path in zip(tasks, outputs, strict=True):
        if format_for(path, None) == "thunderstorm":
            with writing_csv(path, task.record) as append:
                count = yield from task.stream(append)
        else:
            count = len(rows := (yield from task.collect()))
            yield from write_table(rows, path)
        yield Progress("Written", 1, f"Wrote {count:,} localizations to {path}.")


def _prepare(
    movies: list[Path],
    model: Model | File,
    camera: AnyCamera,
    selection: Selection,
    wif: bool,
    check: bool,
    device: str,
) -> Job[list[_Task]]:
    """Every movie is checked before any is begun."""
    loaded, on, tasks = model if isinstance(model, Model) else load_model(model), choose_device(device), []
    known = camera_settings(camera)
    for path in movies:
        with Movie(path, selection) as frames:
            used, notes = camera_for(loaded, frames, known, check)
            yield from tell(notes := [*frames.notes, *notes])
            if check:
                look = yield from look_at(frames, loaded.psf.to(on), used, loaded.depth)
                if reason := unsuitable(loaded.impression, look):
                    raise InputError(f"The model does not suit {path.name}: {reason}. Train one for this movie.")
        shape = dict(zip(("frames", "height", "width"), frames.whole_shape, strict=True))
        record: dict[str, object] = {
            "versions": {name: version(name) for name in ("napari-oriencode", "torch")},
            "movie": {"name": path.resolve().name, **shape, "selection": selection.model_dump(exclude_none=True)},
            "camera": used.model_dump(),
            "model": {"name": None if isinstance(model, Model) else Path(model).name, **loaded.facts()},
            "calibration": str(Calibration(loaded.psf)),
            "device": on.type,
            "z": used.optics.describe_z(),
            "notes": notes,
        }
        tasks.append(_Task(path, selection, loaded, used, on, wif, record))
    return tasks


def outputs_in(folder: Path, movies: list[Path]) -> list[Path]:
    if folder.is_file():
        raise InputError(f"{folder} is a file. For several movies the output is a folder.")
    outputs = [folder / f"{movie.resolve().name if movie.is_dir() else movie.stem}.csv" for movie in movies]
    check_distinct(outputs)
    folder.mkdir(parents=True, exist_ok=True)
    return outputs
