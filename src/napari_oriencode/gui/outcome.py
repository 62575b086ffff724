"""A step's result, and what the dock says of it."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from napari_oriencode.errors import InputError
from napari_oriencode.gui.step import AMBER, DONE, WarningLabel, text_label

_T = TypeVar("_T")


class Outcome(Generic[_T]):
    """A result with its warnings, and a label that says so when the `inputs` have changed since it was made.

    `source` is the file that it was made or loaded from, after which it is named when it is saved.
    """

    def __init__(self, lacking: str, inputs: Callable[[], object]) -> None:
        self.label = text_label()
        self.label.hide()
        self.warnings = WarningLabel()
        self.value: _T | None = None
        self.inputs = inputs
        self.source = ""
        self.loaded = False
        self.saved = False
        self._lacking = lacking
        self._summary = ""
        self._watched = inputs
        self._made_from: object = None

    def get(self) -> _T:
        if self.value is None:
            raise InputError(self._lacking)
        return self.value

    def set(self, value: _T, summary: str, source: str, made_from: object, warnings: Iterable[str] = ()) -> None:
        """A job has made the `value`. `made_from` is what `inputs` gave when it began."""
        self.value = value
        self.source = source
        self.loaded = False
        self.saved = False
        self._summary = summary
        self._watched = self.inputs
        self._made_from = made_from
        self.label.show()
        self.warnings.say(warnings)

    def load(
        self,
        value: _T,
        summary: str,
        source: str,
        warnings: Iterable[str] = (),
        inputs: Callable[[], object] = lambda: None,
    ) -> None:
        """The `value` does not follow from the step's fields, and only its own `inputs` can put it out of date."""
        self.set(value, summary, source, inputs(), warnings)
        self.loaded = True
        self.saved = True
        self._watched = inputs

    def clear(self) -> None:
        self.value = None
        self.loaded = False
        self.label.hide()
        self.warnings.say([])

    @property
    def unsaved(self) -> bool:
        return self.value is not None and not self.saved

    @property
    def outdated(self) -> bool:
        return self.value is not None and self._made_from != self._watched()

    @property
    def wanted(self) -> bool:
        return self.value is None or self.outdated

    @property
    def state(self) -> str:
        if self.value is None:
            return ""
        return "(out of date)" if self.outdated else DONE

    def refresh(self) -> None:
        if self.outdated:
            self.label.setText(f"Out of date: its inputs have changed. {self._summary}")
            self.label.setStyleSheet(f"color: {AMBER}")
        else:
            self.label.setText(self._summary)
            self.label.setStyleSheet("")
