"""Which table a tab works on, and the warnings that go with it."""

from pathlib import Path

from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_oriencode.gui.result import Result
from napari_oriencode.gui.step import WarningLabel, text_label


class TableHeading(QWidget):
    def __init__(self, result: Result) -> None:
        super().__init__()
        self._result = result
        self.label = text_label()
        self.label.setText("There is no table yet. Localize a movie, or open a table.")
        self.warnings = WarningLabel()
        column = QVBoxLayout(self)
        column.setContentsMargins(6, 6, 6, 2)
        column.addWidget(self.label)
        column.addWidget(self.warnings)
        result.changed.connect(self._describe)

    def _describe(self) -> None:
        result = self._result
        self.label.setText(f"{len(result.rows):,} localizations from {Path(result.source).name}")
        self.warnings.say(result.warnings)
