"""One numbered box of the dock."""

from collections.abc import Callable
from typing import Generic, TypeVar

from qtpy.QtWidgets import QGroupBox, QHBoxLayout, QPushButton, QVBoxLayout, QWidget

from napari_oriencode.errors import InputError
from napari_oriencode.gui.forms import text_label

_T = TypeVar("_T")


def button_row(*buttons: QPushButton) -> QWidget:
    row = QWidget()
    layout = QHBoxLayout(row)
    layout.setContentsMargins(0, 0, 0, 0)
    for button in buttons:
        layout.addWidget(button)
    return row


def box(title: str, *widgets: QWidget) -> QGroupBox:
    group = QGroupBox(title)
    layout = QVBoxLayout(group)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(widget)
    return group


class Outcome(Generic[_T]):
    """A step's result, and a label that says so when the `inputs` have changed since it was made."""

    def __init__(self, lacking: str, inputs: Callable[[], object]) -> None:
        self.label = text_label()
        self.label.hide()
        self.value: _T | None = None
        self.inputs = inputs
        self._lacking, self._summary = lacking, ""
        self._made_from: object = None

    def get(self) -> _T:
        if self.value is None:
            raise InputError(self._lacking)
        return self.value

    def set(self, value: _T, summary: str, made_from: object = None) -> None:
        """A result loaded from a file has no `made_from`, and is never out of date."""
        self.value, self._summary, self._made_from = value, summary, made_from
        self.label.show()

    def refresh(self) -> None:
        outdated = self._made_from is not None and self._made_from != self.inputs()
        self.label.setText("Out of date: its inputs have changed. " * outdated + self._summary)
        self.label.setStyleSheet("color: #d99a1f" if outdated else "")
