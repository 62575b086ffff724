"""Where segments are localized: in threads, each with its own place on a device."""

import itertools
import threading
import uuid
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import torch

from napari_oriencode.device import Room, choose_devices
from napari_oriencode.errors import InputError
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.movies.selection import Selection
from napari_oriencode.localization.localizer import Localizer
from napari_oriencode.localization.model import Model
from napari_oriencode.localization.tabulate import Tabulator
from napari_oriencode.pipeline.scorers import scorer_for
from napari_oriencode.progress import Job

# While one thread's segment is on the GPU, the others read frames and make tables.
THREADS_PER_GPU = 3


@dataclass(frozen=True, eq=False)
class Order:
    """All that another machine needs to localize any part of a movie. The model has the movie's own camera."""

    path: Path
    selection: Selection
    shape: tuple[int, ...]
    model: Model
    device: str
    wif: bool
    checked: bool
    name: str = field(default_factory=lambda: uuid.uuid4().hex)


class Workshop:
    """Threads take the devices in turn. They share the open movie, and keep their localizers for the next segment."""

    def __init__(self) -> None:
        self._lock, self._turns, self._own = threading.Lock(), itertools.count(), threading.local()
        self._movies: dict[str, Movie] = {}

    def rows(self, order: Order, frames: range) -> Job[pd.DataFrame]:
        with self._lock:
            movie = self._movies.get(order.name) or Movie(order.path, order.selection)
            self._movies = {order.name: movie}
        if movie.shape[0] < order.shape[0] or movie.shape[1:] != order.shape[1:]:
            raise InputError(f"{order.path} has changed since the job began.")
        own = self._own
        if getattr(own, "device", None) != order.device:
            devices = choose_devices(order.device)
            on = devices[next(self._turns) % len(devices)]
            own.room, own.stream = Room(on, THREADS_PER_GPU), torch.cuda.Stream(on) if on.type == "cuda" else None
            own.device, own.order = order.device, None
        with torch.cuda.stream(own.stream) if own.stream else nullcontext():
            if own.order != order.name:
                scorer = scorer_for(order.model, own.room.device) if order.wif else None
                tabulator = Tabulator(order.model, movie.origin, movie.frame_step)
                own.localizer = Localizer(order.model, own.room, scorer, tabulator, order.checked)
                own.order = order.name
            rows: pd.DataFrame = yield from own.localizer.rows(movie, frames)
        return rows

    def close(self) -> None:
        for movie in self._movies.values():
            movie.close()
