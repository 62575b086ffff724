"""From movies and a model to tables."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from napari_oriencode.calibration.result import Calibration
from napari_oriencode.device import choose_device
from napari_oriencode.errors import InputError
from napari_oriencode.io.journal import Journal
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.movies.selection import EVERYTHING, Selection
from napari_oriencode.io.tables.files import files_written, format_for, write_table
from napari_oriencode.io.tables.text import writing_csv
from napari_oriencode.localization.clip import STAGE
from napari_oriencode.localization.cutting import segments
from napari_oriencode.localization.model import Model, load_model
from napari_oriencode.pipeline.cameras import camera_for
from napari_oriencode.pipeline.crews import Segments, cluster_crew, local_crew
from napari_oriencode.pipeline.files import AnyCamera, File, camera_settings, check_distinct, check_outputs, paths, tell
from napari_oriencode.pipeline.workshop import Order
from napari_oriencode.progress import Job, Progress, spanning
from napari_oriencode.survey.look import look_at, unsuitable
from napari_oriencode.table import ID


class Found(NamedTuple):
    """The latest rows, and the record of the table that all so far would make."""

    rows: pd.DataFrame
    record: dict[str, object]


@dataclass(frozen=True)
class _Task:
    """A movie that has passed its checks. The part chosen leaves out `skipped` frames before it.

    The frames before `start` are in the `journal`.
    """

    order: Order
    skipped: int
    record: dict[str, object]
    key: str
    journal: Journal | None = None
    start: int = 0

    def resumed(self, journal: Journal) -> Job["_Task"]:
        start = self.order.shape[0] if journal.finished else 0
        while part := journal.recall(start):
            yield Progress("Reading", (start := part[0].stop) / self.order.shape[0])
        if start:
            yield from tell([f"An interrupted run has done {start:,} frames of {self.order.path.name}; they are kept."])
        return replace(self, journal=journal, start=start)

    @property
    def planned(self) -> list[tuple[Order, range]]:
        return [(self.order, frames) for frames in segments(self.order.shape, self.start)]

    def stream(self, coming: Segments, deliver: Callable[[pd.DataFrame], None]) -> Job[int]:
        """Hand over the rows as they are found, and count them. They are also the progress's sight."""
        count, done, total = 0, 0, self.order.shape[0]
        while self.journal and done < self.start:
            if not (part := self.journal.recall(done)):
                raise InputError(f"{self.journal.folder} has changed. Run the same job again.")
            deliver(part[1])
            count, done = count + len(part[1]), part[0].stop
            yield Progress("Reading", done / self.start)
        for _, frames in self.planned:
            rows = yield from spanning(coming.next(), STAGE, frames.start / total, frames.stop / total)
            rows[ID] += count
            count += len(rows)
            if self.journal:
                self.journal.keep(frames, rows)
            deliver(rows)
            record = self.record | {"last frame": self.skipped + frames.stop}
            yield Progress(STAGE, frames.stop / total, sight=Found(rows, record))
            del rows
        return count

    def collect(self, coming: Segments) -> Job[pd.DataFrame]:
        parts: list[pd.DataFrame] = []
        yield from self.stream(coming, parts.append)
        rows = pd.concat(parts, ignore_index=True)
        rows.attrs.update(self.record.items())
        return rows

    def write(self, coming: Segments, path: Path) -> Job[None]:
        if format_for(path, None) == "thunderstorm":
            with writing_csv(path, self.record) as append:
                count = yield from self.stream(coming, append)
        else:
            count = len(rows := (yield from self.collect(coming)))
            yield from write_table(rows, path)
        yield Progress.wrote(f"{count:,} localizations to {path}.")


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
) -> Job[list[_Task]]:
    """Every movie is checked before any is begun."""
    loaded, known, tasks = model if isinstance(model, Model) else load_model(model), camera_settings(camera), []
    on = choose_device("cpu" if scheduler else device)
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
            "device": "cluster" if scheduler else on.type,
            "z": used.optics.describe_z(),
            "notes": notes,
        }
        order = Order(path.absolute(), selection, frames.shape, replace(loaded, camera=used), device, wif)
        tasks.append(_Task(order, frames.origin[0], record, _key(order, frames.files, record)))
    return tasks


def _key(order: Order, files: list[Path], record: dict[str, object]) -> str:
    """A hash of all that the rows depend on. The device changes them only by rounding."""
    stamps = [(str(file.resolve()), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
    digest = hashlib.sha256(json.dumps([record | {"device": None}, stamps, order.wif]).encode())
    for tensor in order.model.psf.coefficients, *order.model.network.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def outputs_in(folder: Path, movies: list[Path]) -> list[Path]:
    if folder.is_file():
        raise InputError(f"{folder} is a file. For several movies the output is a folder.")
    outputs = [folder / f"{movie.resolve().name if movie.is_dir() else movie.stem}.csv" for movie in movies]
    check_distinct(outputs)
    return outputs
