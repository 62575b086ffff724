"""Running a job in a terminal."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event
from typing import TypeVar

from napari_oriencode.progress import Countdown, Job, Progress, finish, once

_T = TypeVar("_T")


def watch(job: Job[_T]) -> _T:
    """Run a job under a progress bar; its notes go to standard output, and its warnings to standard error."""
    from rich import progress as bars
    from rich.console import Console

    console, countdown = Console(stderr=True), Countdown()
    columns = bars.BarColumn(), bars.TextColumn("{task.description}", markup=False)
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1)

        def report(progress: Progress) -> None:
            bar.update(task, completed=progress.done, description=countdown.describe(progress))
            if progress.warning:
                print(f"Warning: {progress.note}", file=sys.stderr, flush=True)
            elif progress.note:
                print(progress.note, flush=True)

        return finish(once(job), report)


@contextmanager
def stopping() -> Iterator[Event]:
    """The first Ctrl-C, or a cluster's time limit, sets the event. The next one interrupts as usual."""
    stop = Event()

    def ask(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    usual = {number: signal.signal(number, ask) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
