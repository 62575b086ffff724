"""Who localizes the segments: this machine's devices, or the workers of a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from importlib.util import find_spec
from threading import Event
from typing import NamedTuple

import pandas as pd
import torch

from napari_oriencode.device import choose_devices
from napari_oriencode.errors import InputError
from napari_oriencode.localization.clip import STAGE
from napari_oriencode.pipeline.workshop import THREADS_PER_GPU, Order, Workshop
from napari_oriencode.progress import Job, Progress, finish

_PATIENCE_S, _CONNECTING_S = 0.2, 15
_ON_A_WORKER = Workshop()


class Crew(NamedTuple):
    """`submit` begins a segment, and may report its progress. `hands` says how many can be worked on at once."""

    submit: Callable[[Order, range, Callable[[Progress], object]], Future[pd.DataFrame]]
    hands: Callable[[], int]


@contextmanager
def local_crew(device: str) -> Iterator[Crew]:
    devices, workshop, ended = choose_devices(device), Workshop(), Event()
    threads = len(devices) * (THREADS_PER_GPU if devices[0].type == "cuda" else 1)

    def work(order: Order, frames: range, report: Callable[[Progress], object]) -> pd.DataFrame:
        def watch(progress: Progress) -> None:
            if ended.is_set():
                raise CancelledError
            report(progress)

        return finish(workshop.rows(order, frames), watch)

    pool = ThreadPoolExecutor(threads)
    try:
        yield Crew(lambda *segment: pool.submit(work, *segment), lambda: threads)
    finally:
        ended.set()
        pool.shutdown(cancel_futures=True)
        workshop.close()
        torch.cuda.empty_cache()


def _work_for_a_cluster(order: Order, frames: range) -> pd.DataFrame:
    return finish(_ON_A_WORKER.rows(order, frames))


@contextmanager
def cluster_crew(scheduler: str) -> Iterator[Crew]:
    """Dask gives the segments of a worker that dies to the others."""
    if not find_spec("distributed"):
        raise InputError("A scheduler needs Dask's distributed package; 'pip install distributed' adds it.")
    from distributed import Client, KilledWorker

    def hands() -> int:
        try:
            return sum(client.nthreads().values())
        except Exception as error:  # Which, depends on how far the client has come in noticing.
            raise CancelledError from error

    try:
        client = Client(scheduler, timeout=_CONNECTING_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}. Give the address that it printed.") from error
    try:
        with client:
            pool = client.get_executor(pure=False)
            yield Crew(lambda order, frames, _: pool.submit(_work_for_a_cluster, order, frames), hands)
    except (KilledWorker, CancelledError) as error:
        raise InputError(
            "The cluster's scheduler has gone, or its workers keep dying; they may need more memory. "
            "Run the same command again to go on."
        ) from error


class Segments:
    """The rows of the `planned` segments, in their order. A few are always under way ahead of the one that is due."""

    def __init__(self, crew: Crew, planned: Iterable[tuple[Order, range]]) -> None:
        self._crew, self._planned = crew, iter(planned)
        self._begun: deque[tuple[Future[pd.DataFrame], deque[Progress]]] = deque()

    def next(self) -> Job[pd.DataFrame]:
        while True:
            ahead = 2 * max(self._crew.hands(), 1)
            while len(self._begun) < ahead and (segment := next(self._planned, None)):
                latest = deque([Progress(STAGE)], maxlen=1)
                self._begun.append((self._crew.submit(*segment, latest.append), latest))
            due, latest = self._begun[0]
            wait([due], _PATIENCE_S)
            if due.done():
                return self._begun.popleft()[0].result()
            yield latest[0]
