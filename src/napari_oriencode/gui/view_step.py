"""The dock's controls for looking at a table: colours, the WIF threshold and the confidence map."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QComboBox, QSlider

from napari_oriencode.errors import InputError
from napari_oriencode.gui import points_layer
from napari_oriencode.gui.step import Step, text_label
from napari_oriencode.table import WIF
from napari_oriencode.wif.confidence_map import confidence_map

MAP = "WIF confidence map"
_TICKS = 20
_SETTLE_MS = 120


class ViewStep(Step):
    def __init__(self, viewer: Any) -> None:
        super().__init__("5  View and export")
        self._viewer = viewer
        self._rows: pd.DataFrame | None = None
        self.colouring, self.threshold, self.kept = QComboBox(), QSlider(Qt.Orientation.Horizontal), text_label()
        self.colouring.addItems(list(points_layer.COLOURINGS))
        self.colouring.setToolTip("An uncertainty is the precision of a position, not the width of its spot")
        self.colouring.currentTextChanged.connect(lambda name: points_layer.recolour(viewer, name))
        self.threshold.setRange(-_TICKS, _TICKS)
        self.threshold.setValue(-_TICKS)
        self.threshold.setEnabled(False)
        self.threshold.setToolTip("Draw only the localizations with at least this WIF; 0.5 is usual. Export writes all")
        # The count follows the slider at once, and the layer when the slider rests.
        self._redraw = QTimer(self)
        self._redraw.setSingleShot(True)
        self._redraw.timeout.connect(
            lambda: points_layer.filter_points(viewer, self._passing(), self.colouring.currentText())
        )
        self.threshold.valueChanged.connect(self._threshold_moved)
        self.form.addRow("Colour by", self.colouring)
        self.form.addRow("Least WIF", self.threshold)
        self.form.addRow(self.kept)

    def show_table(self, rows: pd.DataFrame) -> None:
        self._rows = rows
        for layer in self._maps():
            self._viewer.layers.remove(layer)
        self.threshold.setEnabled(WIF in rows)
        self.kept.clear()
        points_layer.show_points(self._viewer, rows, self.colouring.currentText())
        if WIF in rows:
            self._threshold_moved()

    def _passing(self) -> pd.DataFrame:
        assert self._rows is not None
        return self._rows[self._rows[WIF] >= self.threshold.value() / _TICKS]

    def _threshold_moved(self) -> None:
        if self._rows is not None and WIF in self._rows:
            least, total = self.threshold.value() / _TICKS, len(self._rows)
            kept = int((self._rows[WIF] >= least).sum())
            self.kept.setText(f"WIF ≥ {least:.2f} keeps {kept:,} of {total:,} ({kept / max(total, 1):.0%}).")
            self._redraw.start(_SETTLE_MS)

    def _maps(self) -> list[Any]:
        return [layer for layer in self._viewer.layers if MAP in layer.metadata]

    def show_map(self) -> None:
        if self._rows is None or WIF not in self._rows or self._rows.empty:
            raise InputError("Localize a movie, or score a table, first.")
        image, pixel_nm, corner_nm = confidence_map(self._rows)
        for layer in self._maps():
            self._viewer.layers.remove(layer)
        points_layer.hide_points(self._viewer)
        layer = self._viewer.add_image(
            image,
            name=MAP,
            colormap={
                "colors": colormaps[points_layer.WIF_COLOURS](np.linspace(0, 1, 256)),
                "name": "WIF",
                "nan_color": "black",
            },
            contrast_limits=(-1, 1),
            scale=(pixel_nm, pixel_nm),
            translate=[start + pixel_nm / 2 for start in corner_nm],
            units=("nm", "nm"),
            metadata={MAP: True},
        )
        layer.colorbar.visible = True
