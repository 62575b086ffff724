"""One job at a time in a worker thread, with its progress, time left and a Cancel button."""

import gc
from collections.abc import Callable
from contextlib import closing
from threading import Event
from typing import Any

from napari.qt.threading import create_worker
from qtpy.QtCore import Signal  # type: ignore[attr-defined]
from qtpy.QtWidgets import QGridLayout, QProgressBar, QPushButton, QScrollArea, QVBoxLayout, QWidget

from napari_oriencode.errors import explain
from napari_oriencode.gui.step import WarningLabel, text_label
from napari_oriencode.memory import release_memory
from napari_oriencode.progress import WRITTEN, Countdown, Job, Progress

_BAR_STEPS = 1000
# About five lines. A queue of movies has more to say than the window could hold.
_NOTES_HEIGHT_PX = 84


def _guarded(job: Job[Any], cancelled: Event) -> Job[tuple[Any, Exception | None] | None]:
    """napari's worker swallows a RuntimeError and then never finishes, so errors travel as results.

    A cancelled job is closed here, since that can take longer than the window may wait.
    """
    # A full collection would walk through all of torch's and napari's objects, while the window stood still.
    gc.freeze()
    try:
        with closing(job):
            while not cancelled.is_set():
                yield next(job)
        return None
    except StopIteration as end:
        return end.value, None
    except Exception as error:
        return None, error
    finally:
        gc.unfreeze()
        release_memory()


class JobPanel(QWidget):
    """A job's `notes` and warnings are shown here as they come. Warnings stay until its result takes them."""

    busy_changed = Signal(bool)
    sighted = Signal(object)
    complained = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.status = text_label()
        self.note = text_label()
        self.warnings = WarningLabel()
        told = QWidget()
        column = QVBoxLayout(told)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(self.warnings)
        column.addWidget(self.note)
        column.addStretch()
        self._told = QScrollArea()
        self._told.setWidgetResizable(True)
        self._told.setWidget(told)
        self._told.setFixedHeight(_NOTES_HEIGHT_PX)
        self._told.hide()
        self.bar, self.cancel_button = QProgressBar(), QPushButton("Cancel")
        self.stop_button = QPushButton("Stop and keep")
        self.stop_button.setToolTip("End training now, and use the network as far as it has come")
        self.stop_button.clicked.connect(lambda: self._stop.set() if self._stop else None)
        self.stop_button.hide()
        self.bar.setRange(0, _BAR_STEPS)
        self.bar.setTextVisible(False)
        self.cancel_button.setEnabled(False)
        self.cancel_button.clicked.connect(self.cancel)
        self.cancel_button.setToolTip("End the job. Localizations found so far are kept")
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._told, 0, 0, 1, 3)
        layout.addWidget(self.status, 1, 0, 1, 3)
        layout.addWidget(self.bar, 2, 0)
        layout.addWidget(self.stop_button, 2, 1)
        layout.addWidget(self.cancel_button, 2, 2)
        self.notes: list[str] = []
        self._warnings: list[str] = []
        self._worker: Any = None
        self._stop: Event | None = None
        self.closed, self._last_word = False, ""
        self._outcome: tuple[Any, Exception | None] | None = None
        self._countdown, self._cancelled = Countdown(), Event()
        self.destroyed.connect(lambda: self.shut())

    @property
    def busy(self) -> bool:
        return self._worker is not None

    def start(
        self,
        job: Job[Any],
        then: Callable[[Any], object],
        stop: Event | None = None,
        otherwise: Callable[[], object] = lambda: None,
    ) -> None:
        """`then` gets the result on the GUI thread; `otherwise` is called if there is none. `stop` ends a job early."""
        self._cancelled.clear()
        self._job, self._then, self._stop, self._otherwise = _guarded(job, self._cancelled), then, stop, otherwise
        self._outcome, self._countdown = None, Countdown()

        def work() -> Job[object]:
            return (yield from self._job)

        self._worker = create_worker(work, _start_thread=False)
        self._worker.yielded.connect(self._advance)
        self._worker.returned.connect(self._keep)
        # A worker that napari ends leaves its generator open, and the job's files. This panel may be gone by then.
        self._worker.finished.connect(lambda job=self._job: job.close())
        self._worker.finished.connect(self._finish)
        self.notes = []
        self._warnings = []
        self._last_word = ""
        self.say("Starting")
        self._announce()
        self._worker.start()

    def cancel(self) -> None:
        self._cancelled.set()

    def wind_up(self) -> None:
        """End the job, and keep as much of its work as can be kept."""
        if self.busy and self._stop:
            self._stop.set()
        else:
            self.cancel()

    def shut(self) -> None:
        """The window is going: end the job, and show nothing more."""
        self.closed = True
        self.cancel()

    def say(self, text: str, alarming: bool = False) -> None:
        self.status.setText(text)
        self.status.setStyleSheet("color: #e8604c; font-weight: bold" if alarming else "")

    def complain(self, error: Exception) -> None:
        self.say(explain(error), alarming=True)
        self.complained.emit(self.status.text())

    def take_warnings(self) -> list[str]:
        """The last job's, for whatever shows its result."""
        taken = self._warnings
        self._warnings = []
        self._show_notes()
        return taken

    def _show_notes(self) -> None:
        self.warnings.say(self._warnings)
        self.note.setText(" ".join(self.notes) if self.busy else "")
        self._told.setVisible(bool(self.note.text() or self._warnings))

    def _announce(self) -> None:
        self._show_notes()
        self.bar.setValue(0)
        self.cancel_button.setEnabled(self.busy)
        self.stop_button.setVisible(self.busy and self._stop is not None)
        self.busy_changed.emit(self.busy)

    def _advance(self, progress: Progress) -> None:
        if self.closed:
            return
        if progress.sight is not None:
            self.sighted.emit(progress.sight)
        if progress.stage == WRITTEN and not progress.warning:
            self._last_word = progress.note
        self.bar.setValue(round(_BAR_STEPS * progress.done))
        self.say(self._countdown.describe(progress))
        if progress.warning:
            self._warnings.append(progress.note)
            self._show_notes()
        elif progress.note and progress.done < 1 and progress.note not in self.notes:
            self.notes.append(progress.note)
            self._show_notes()

    def _keep(self, outcome: tuple[Any, Exception | None] | None) -> None:
        self._outcome = outcome

    def _finish(self) -> None:
        self._worker = None
        if self.closed:
            return
        self._announce()
        if self._outcome is None:
            self.say("Cancelled.")
            self._otherwise()
            return
        (result, error), self._outcome = self._outcome, None
        if error:
            self.complain(error)
            self._otherwise()
            return
        self.say(self._last_word or "Done.")
        try:
            self._then(result)
        except Exception as failure:
            self.complain(failure)
