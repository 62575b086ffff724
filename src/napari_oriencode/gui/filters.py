"""Filters: a range, dragged over a column's histogram or typed."""

import numpy as np
import pyqtgraph as pg
from qtpy.QtWidgets import QLineEdit, QPushButton

from napari_oriencode import table as t
from napari_oriencode.analysis.rendering import spread_of
from napari_oriencode.errors import InputError
from napari_oriencode.gui.columns import ColumnChooser
from napari_oriencode.gui.controls import Controls
from napari_oriencode.gui.plots import Plot
from napari_oriencode.gui.result import Result
from napari_oriencode.gui.step import Step, row, text_label

_OPEN = -np.inf, np.inf


class Filters(Step):
    def __init__(self, controls: Controls, result: Result) -> None:
        super().__init__("Filters")
        self._result, self._ends = result, (0.0, 1.0)
        self.column = ColumnChooser(t.WIF)
        self.kept = text_label()
        self.reset = QPushButton("Reset all")
        self.column.setToolTip("Each column has a filter of its own, and a row must pass them all")
        self.reset.setToolTip("Let every row pass")
        self.plot = Plot(controls.viewer, "Drag the ends of the band. An end at the edge is open", height=110)
        self.band, self.typed = pg.LinearRegionItem(brush=(128, 128, 128, 60), pen=pg.mkPen("#e8944c", width=3)), []
        for word in "least", "most":
            self.typed.append(edit := QLineEdit())
            edit.setPlaceholderText(word)
            edit.setToolTip(f"The {word} value that passes, in the column's unit; empty for no limit")
            edit.editingFinished.connect(
                lambda edit=edit: controls.attempt(self._take_typed) if edit.isModified() else None
            )
        self.add(row(self.column, self.reset), self.plot, row(*self.typed), self.kept)
        self.column.currentIndexChanged.connect(lambda: None if result.found is None else self._show_column())
        self.band.sigRegionChangeFinished.connect(self._take_band)
        self.reset.clicked.connect(lambda: result.filter({}))
        result.changed.connect(self._list_columns)
        result.filtered.connect(self._show_limits)

    def _list_columns(self) -> None:
        self.column.list_columns(self._result.rows)
        self._show_column()

    def _show_column(self) -> None:
        counts, edges = spread_of(self._result.rows, self.column.currentData())
        self._ends = float(edges[0]), float(edges[-1])
        self.plot.bars(counts, edges)
        self.plot.addItem(self.band)
        self.plot.setXRange(*self._ends, padding=0.04)
        self.plot.label(bottom=self.column.currentText())
        self._show_limits()

    def _show_limits(self) -> None:
        result = self._result
        limits, total = result.limits.get(self.column.currentData(), _OPEN), len(result.rows)
        self.band.blockSignals(True)
        self.band.setBounds(self._ends)
        self.band.setRegion(np.clip(limits, *self._ends))
        self.band.blockSignals(False)
        for edit, limit in zip(self.typed, limits, strict=True):
            edit.setText(f"{limit:g}" if np.isfinite(limit) else "")
        kept = f"{result.describe_filters()} keeps {result.count:,} of {total:,} ({result.count / max(total, 1):.0%})."
        self.kept.setText(kept if result.limits else f"All {total:,} rows pass.")

    def _take_band(self) -> None:
        # Rounded to what a hand can tell apart.
        digits = 2 - int(np.floor(np.log10(np.ptp(self._ends))))
        low, high = self.band.getRegion()
        self._limit(
            round(low, digits) if low > self._ends[0] else -np.inf,
            round(high, digits) if high < self._ends[1] else np.inf,
        )

    def _take_typed(self) -> None:
        try:
            self._limit(*(float(edit.text().strip() or end) for edit, end in zip(self.typed, _OPEN, strict=True)))
        except ValueError as error:
            raise InputError("A filter's limit is a number, such as 0.5, or is empty.") from error

    def _limit(self, low: float, high: float) -> None:
        if column := self.column.currentData():
            others = {name: limits for name, limits in self._result.limits.items() if name != column}
            self._result.filter(others if (low, high) == _OPEN else others | {column: (low, high)})
