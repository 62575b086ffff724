"""One box of the dock, and the pieces that boxes are made of."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QFormLayout, QGroupBox, QHBoxLayout, QLabel, QSizePolicy, QToolButton, QVBoxLayout, QWidget

DONE = "✓"
# Legible on both of napari's themes.
AMBER = "#d99a1f"
_SETTLE_MS = 100


def text_label() -> QLabel:
    """A label that wraps, and never reads a file's name as markup."""
    return _as_plain_text(QLabel())


def _as_plain_text(label: QLabel) -> QLabel:
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


class WarningLabel(QLabel):
    """Warnings, a paragraph each. With none it takes no room."""

    def __init__(self) -> None:
        super().__init__()
        _as_plain_text(self)
        self.setStyleSheet(f"color: {AMBER}")
        self.hide()

    def say(self, warnings: Iterable[str]) -> None:
        self.setText("\n".join(f"Warning: {warning}" for warning in dict.fromkeys(warnings)))
        self.setVisible(bool(self.text()))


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


class _Folded(NamedTuple):
    title: str
    widget: QWidget
    is_set: Callable[[], bool]


class Step(QGroupBox):
    """Fields that most users need go in `form`; those in `more` are folded away."""

    def __init__(self, title: str, more: str = "") -> None:
        super().__init__(title)
        self._title = title
        self._more = more
        self._folded: list[_Folded] = []
        shown = QWidget()
        folded = QWidget()
        self.form = _form(shown)
        self.more = _form(folded)
        self.unfold = QToolButton()
        self.unfold.setCheckable(True)
        self.unfold.setStyleSheet("border: none; background: none")
        self.unfold.toggled.connect(folded.setVisible)
        self.unfold.toggled.connect(self.count_folded)
        self._column = QVBoxLayout(self)
        self._column.setSpacing(3)
        self._column.setContentsMargins(6, 6, 6, 4)
        self.add(shown, self.unfold, folded)
        self.unfold.setVisible(bool(more))
        folded.hide()
        self.count_folded()

    def fold(self, title: str, widget: QWidget, is_set: Callable[[], bool]) -> None:
        """Keep count of a field in `more`, which would otherwise take effect unseen."""
        self._folded.append(_Folded(title, widget, is_set))

    def count_folded(self) -> None:
        arrow = "▾" if self.unfold.isChecked() else "▸"
        titles = [field.title for field in self._folded if field.is_set()]
        count = f"  ({len(titles)} set)" if titles else ""
        self.unfold.setText(f"{arrow} {self._more}{count}")
        self.unfold.setToolTip(", ".join(titles))

    def unfold_for(self, failure: str) -> QWidget | None:
        """Show the folded field that a failure's remedy, its last sentence, names."""
        remedy = re.sub(r"[-_]", " ", failure.rsplit(". ", 1)[-1].lower())
        for field in self._folded:
            words = field.title.split(" (")[0].lower().replace("-", " ")
            if re.search(rf"\b{re.escape(words)}\b", remedy):
                self.unfold.setChecked(True)
                return field.widget
        return None

    def mark(self, state: str) -> None:
        self.setTitle(f"{self._title}  {state}".strip())

    def add(self, *widgets: QWidget) -> None:
        for widget in widgets:
            self._column.addWidget(widget)
