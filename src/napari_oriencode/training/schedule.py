"""How far training has come, and how fast it should learn there."""

from collections.abc import Iterator
from threading import Event
from time import monotonic

from napari_oriencode.training.settings import DEFAULT_STEPS, TrainingSettings

_WARM_UP_STEPS = 30
# Weights taken at the full learning rate are noisy. This many steps bring it to zero when training is stopped.
_WIND_UP_STEPS = 60


class Schedule:
    """Yields, for each step, the share of the budget spent and of the full learning rate.

    A budget of minutes counts from the schedule's making, so that the survey is part of it.
    """

    def __init__(self, settings: TrainingSettings, stop: Event | None) -> None:
        self.steps = 0
        self._settings, self._began, self._stop = settings, monotonic(), stop

    def __iter__(self) -> Iterator[tuple[float, float]]:
        first, done, pace = monotonic(), 0.0, 0.0
        while done < 1 and not (self._stop and self._stop.is_set()):
            self.steps += 1
            yield done, (pace := min(self.steps / _WARM_UP_STEPS, 1) * (1 - done))
            if self._settings.minutes:
                done = (monotonic() - first) / max(60 * self._settings.minutes - (first - self._began), 1e-3)
            else:
                done = self.steps / (self._settings.steps or DEFAULT_STEPS)
        last = min(_WIND_UP_STEPS, self.steps) if done < 1 else 0
        for left in range(last, 0, -1):
            self.steps += 1
            yield 1 - (1 - done) * left / last, pace * left / last
