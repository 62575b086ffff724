"""One numbered box of the dock, and the result that it holds."""

from collections.abc import Callable
from typing import Generic, TypeVar

from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QFormLayout, QGroupBox, QHBoxLayout, QLabel, QSizePolicy, QToolButton, QVBoxLayout, QWidget

from napari_oriencode.errors import InputError

_T = TypeVar("_T")
DONE = "✓"
_SETTLE_MS = 100


def text_label() -> QLabel:
    """A label that wraps, and never reads a file's name as markup."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


def row(*widgets: QWidget) -> QWidget:
    holder = QWidget()
    layout = QHBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return holder


def once_settled(owner: QWidget, action: Callable[[], None]) -> QTimer:
    """Start it at every change, and `action` follows the last of them."""
    timer = QTimer(owner)
    timer.setSingleShot(True)
    timer.setInterval(_SETTLE_MS)
    timer.timeout.connect(action)
    return timer


def _form(holder: QWidget) -> QFormLayout:
    layout = QFormLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setVerticalSpacing(2)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    return layout


class Step(QGroupBox):
    """Fields that most users need go in `form`; those in `more` are folded away."""

    def __init__(self, title: str, more: str = "") -> None:
        super().__init__(title)
        shown, folded, self.unfold = QWidget(), QWidget(), QToolButton()
        self.form, self.more = _form(shown), _form(folded)
        self.unfold.setText(f"▸ {more}")
        self.unfold.setCheckable(True)
        self.unfold.setStyleSheet("border: none; background: none")
        self.unfold.toggled.connect(folded.setVisible)
        self.unfold.toggled.connect(lambda is_open: self.unfold.setText(f"{'▾' if is_open else '▸'} {more}"))
        self._column = QVBoxLayout(self)
        self._column.setSpacing(3)
        self._column.setContentsMargins(6, 6, 6, 4)
        self._title = title
        self.add(shown, self.unfold, folded)
        self.unfold.setVisible(bool(more))
        folded.hide()

    def mark(self, state: str) -> None:
        self.setTitle(f"{self._title}  {state}".strip())

    def add(self, *widgets: QWidget) -> None:
        for widget in widgets:
            self._column.addWidget(widget)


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

    def clear(self) -> None:
        self.value = None
        self.label.hide()

    @property
    def loaded(self) -> bool:
        return self.value is not None and self._made_from is None

    @property
    def outdated(self) -> bool:
        return self.value is not None and self._made_from is not None and self._made_from != self.inputs()

    @property
    def wanted(self) -> bool:
        return self.value is None or self.outdated

    @property
    def state(self) -> str:
        return "" if self.value is None else "(out of date)" if self.outdated else DONE

    def refresh(self) -> None:
        outdated = self.outdated
        self.label.setText("Out of date: its inputs have changed. " * outdated + self._summary)
        self.label.setStyleSheet("color: #d99a1f" if outdated else "")
