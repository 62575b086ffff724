"""The columns that users colour and filter by, named in the table's own units."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from qtpy.QtWidgets import QComboBox

from napari_oriencode import table as t


def columns_of(rows: pd.DataFrame) -> list[str]:
    return [column for column in t.TITLES if column in rows]


def caption_of(column: str, record: Mapping[Any, Any]) -> str:
    """For a picture of a table with this `record`, coloured by `column`."""
    title = t.title(column, record)
    if t.in_stage_nm(record) and title == t.title(column, {}):
        return f"Colour: {title}. z is in stage nm"
    return f"Colour: {title}"


class ColumnChooser(QComboBox):
    """Offers only what the table has. `currentData` is the column; the user's choice outlasts a table without it."""

    def __init__(self, preferred: str) -> None:
        super().__init__()
        self._preferred = preferred
        for column, title in t.TITLES.items():
            self.addItem(title, column)
        self.setCurrentIndex(self.findData(preferred))
        self.currentIndexChanged.connect(self._prefer)

    def _prefer(self) -> None:
        self._preferred = self.currentData()

    def list_columns(self, rows: pd.DataFrame) -> None:
        """It announces no change."""
        self.blockSignals(True)
        self.clear()
        for column in columns_of(rows):
            self.addItem(t.title(column, rows.attrs), column)
        self.setCurrentIndex(max(self.findData(self._preferred), 0))
        self.blockSignals(False)
