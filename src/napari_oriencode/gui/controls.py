"""What the dock's parts share: the viewer, the job in hand, and buttons that wait for it."""

from collections.abc import Callable
from pathlib import Path
from threading import Event
from typing import Any

from qtpy.QtCore import QObject, Signal  # type: ignore[attr-defined]
from qtpy.QtWidgets import QPushButton, QWidget

from napari_oriencode.errors import InputError
from napari_oriencode.gui.dialogs import ask_where
from napari_oriencode.gui.outcome import Outcome
from napari_oriencode.gui.step import row
from napari_oriencode.gui.worker import JobPanel
from napari_oriencode.io.atomic import check_output
from napari_oriencode.progress import Job

Action = Callable[[], object]


class Controls(QObject):
    """`refreshed` asks each part to show its state, and `spotlit` asks the dock to scroll to a widget.

    The buttons wait until the jobs' modules are `ready`, which `readied` announces.
    """

    refreshed, readied = Signal(), Signal()
    spotlit = Signal(QWidget)

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer, self.jobs, self.near, self.ready = viewer, JobPanel(), "", False
        self.buttons: dict[str, QPushButton] = {}
        self._queue: list[Action] = []
        self.jobs.busy_changed.connect(self.refresh)

    def row(self, *actions: tuple[str, str, Action]) -> QWidget:
        """Buttons, each from its text, its tooltip and what it does."""
        for text, tooltip, action in actions:
            self.buttons[text] = button = QPushButton(text)
            button.setToolTip(tooltip)
            button.clicked.connect(lambda _=False, action=action: self.attempt(action))
        return row(*(self.buttons[text] for text, _, _ in actions))

    def attempt(self, action: Action, *afterwards: Action) -> None:
        """Do the actions in turn, each after the job of the one before. A failure is said, and ends them."""
        was_idle = not self.jobs.busy
        if was_idle:
            self._queue = list(afterwards)
            self.jobs.say("")
        try:
            action()
        except Exception as error:
            self._queue = [] if was_idle else self._queue
            self.jobs.complain(error)
        else:
            if was_idle and not self.jobs.busy:
                self._go_on()
        self.refresh()

    def explaining(self, action: Action) -> Action:
        """The `action` as a slot that says why it failed, and leaves jobs and their messages alone otherwise."""

        def slot() -> None:
            try:
                action()
            except InputError as error:
                self.jobs.complain(error)

        return slot

    def refresh(self) -> None:
        for button in self.buttons.values():
            button.setEnabled(self.ready and not self.jobs.busy)
        self.refreshed.emit()

    def make(
        self,
        job: Job[Any],
        outcome: Outcome[Any],
        source: str,
        summarise: Callable[[Any], str] = str,
        stop: Event | None = None,
        otherwise: Action = lambda: None,
    ) -> None:
        """Run the job that makes a step's `outcome` from the file `source`."""
        made_from = outcome.inputs()

        def keep(result: object) -> None:
            summary = " ".join([*self.jobs.notes, summarise(result)])
            outcome.set(result, summary, source, made_from, self.jobs.take_warnings())
            self.spotlit.emit(outcome.label)

        self.run(job, keep, stop, otherwise)

    def run(
        self, job: Job[Any], keep: Callable[[Any], None], stop: Event | None = None, otherwise: Action = lambda: None
    ) -> None:
        """Run a job, `keep` its result, and go on to whatever was to follow it."""

        def then(result: object) -> None:
            keep(result)
            self.refresh()
            self._go_on()

        self.jobs.start(job, then, stop, otherwise)

    def _go_on(self) -> None:
        if self._queue:
            self.attempt(*self._queue)

    def wind_up(self) -> None:
        """End the job in hand, keeping what it has, and start no other."""
        self._queue = []
        self.jobs.wind_up()

    def save(self, save: Callable[[Any, Path], None], value: object, what: str, source: str, suffix: str) -> bool:
        """Ask where, offering the name of the value's `source` file, and tell whether it was saved."""
        path = ask_where(self.jobs, source, what, suffix)
        if path:
            check_output(path)
            save(value, path)
            self.jobs.say(f"Wrote {path}.")
        return bool(path)

    def save_outcome(self, save: Callable[[Any, Path], None], outcome: Outcome[Any], what: str, suffix: str) -> None:
        if self.save(save, outcome.get(), what, outcome.source, suffix):
            outcome.saved = True
