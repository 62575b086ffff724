"""A long job is a generator that yields its progress and returns its result."""

import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

T = TypeVar("T")
WRITTEN = "Written"


@dataclass(frozen=True)
class Progress:
    """`done` runs from 0 to 1 within each stage. A `note` is a line for the user to keep.

    A note is a `warning` if the result may mislead someone who has not read it.
    `sight` is something of the work so far that a window can show.
    """

    stage: str
    done: float = 0.0
    note: str = ""
    sight: object = None
    warning: bool = False

    @classmethod
    def wrote(cls, what: str) -> "Progress":
        return cls(WRITTEN, 1, f"Wrote {what}")


Job: TypeAlias = Generator[Progress, None, T]


def warn(warnings: Iterable[str], stage: str = "Reading", done: float = 0.0) -> Job[None]:
    """Pass each of the `warnings` to the user, in whichever interface runs the job."""
    for warning in warnings:
        yield Progress(stage, done, warning, warning=True)


def finish(job: Job[T], report: Callable[[Progress], object] = lambda _: None) -> T:
    """Run a job to its end. It is closed whatever happens, so it leaves no partial file."""
    with closing(job):
        while True:
            try:
                progress = next(job)
            except StopIteration as end:
                result: T = end.value
                return result
            report(progress)


def _relayed(job: Job[T], change: Callable[[Progress], Progress]) -> Job[T]:
    with closing(job):
        while True:
            try:
                progress = next(job)
            except StopIteration as end:
                result: T = end.value
                return result
            yield change(progress)


def once(job: Job[T]) -> Job[T]:
    """A job that does not repeat itself: its stages may each name the same device, or warn of the same thing."""
    said: set[str] = set()

    def unless_said(progress: Progress) -> Progress:
        if progress.note in said:
            return replace(progress, note="", warning=False)
        said.add(progress.note)
        return progress

    return _relayed(job, unless_said)


def overheard(job: Job[T], listener: Callable[[Progress], object]) -> Job[T]:
    """A job whose notes also go to the `listener`, to be recorded."""

    def passed_on(progress: Progress) -> Progress:
        if progress.note:
            listener(progress)
        return progress

    return _relayed(job, passed_on)


def spanning(job: Job[T], stage: str, start: float, stop: float) -> Job[T]:
    """A job as the part from `start` to `stop` of a larger one's `stage`."""
    return _relayed(job, lambda part: replace(part, stage=stage, done=start + part.done * (stop - start), sight=None))


def within(job: Job[T], shown: Progress) -> Job[T]:
    """A job as a moment of a larger one, which has come as far as `shown`."""
    return spanning(job, shown.stage, shown.done, shown.done)


class Countdown:
    """The time left in the current stage, from its pace so far."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._first = Progress("")
        self._since = 0.0

    def describe(self, progress: Progress) -> str:
        if progress.stage != self._first.stage:
            self._first, self._since = progress, self._clock()
        elapsed, gained = self._clock() - self._since, progress.done - self._first.done
        if elapsed < 1 or gained <= 0:
            return progress.stage
        minutes, seconds = divmod(round(elapsed * (1 - progress.done) / gained), 60)
        return f"{progress.stage}, {minutes}:{seconds:02d} left"
