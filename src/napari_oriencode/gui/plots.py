"""Small plots in the colours of napari's theme."""

from typing import Any

import numpy as np
import pyqtgraph as pg
from napari.utils.theme import get_theme
from numpy.typing import ArrayLike, NDArray
from qtpy.QtWidgets import QSizePolicy

COLOURS = "#4c9be8", "#e8944c", "#4cb87a"


class Plot(pg.PlotWidget):  # type: ignore[misc]
    def __init__(self, viewer: Any, tooltip: str, bottom: str = "", left: str = "", height: int = 120) -> None:
        super().__init__(background=None, enableMenu=False)
        self._viewer, self._labels = viewer, {"bottom": bottom, "left": left}
        self.setToolTip(tooltip)
        self.setFixedHeight(height)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.setStyleSheet("border: none; background: transparent")
        self.setMouseEnabled(False, False)
        self.hideButtons()
        self.getPlotItem().layout.setContentsMargins(2, 6, 8, 5)
        self.label()
        viewer.events.theme.connect(self._follow_theme)

    def wheelEvent(self, event: Any) -> None:
        event.ignore()  # The wheel scrolls the dock.

    def label(self, **labels: str) -> None:
        """Name the axes. One with no name is hidden."""
        self._labels |= labels
        self._follow_theme()

    def _follow_theme(self, _event: object = None) -> None:
        self._ink = get_theme(self._viewer.theme).text.as_hex()
        for side, text in self._labels.items():
            axis = self.getAxis(side)
            axis.enableAutoSIPrefix(False)
            axis.setPen(self._ink)
            axis.setTextPen(self._ink)
            axis.setLabel(text, color=self._ink)
            axis.setVisible(bool(text))

    def curves(self, x: ArrayLike, named: dict[str, ArrayLike]) -> None:
        """Where `x` starts again, as for a second channel, so does each curve."""
        self.clear()
        x = np.asarray(x, float)
        joined = np.append(np.diff(x) >= 0, False)
        for y, colour in zip(named.values(), COLOURS, strict=False):
            self.plot(x, np.asarray(y, float), connect=joined, pen=pg.mkPen(colour, width=2))
        key = (f'<b style="color: {colour}">{name}</b>' for name, colour in zip(named, COLOURS, strict=False))
        self.getAxis("bottom").setLabel("&emsp;".join([self._labels["bottom"], *key]), color=self._ink)
        self.show()

    def bars(self, counts: ArrayLike, edges: ArrayLike) -> None:
        self.clear()
        self.plot(edges, counts, stepMode="center", fillLevel=0, brush=COLOURS[0], pen=None)
        self.show()

    def picture(self, image: NDArray[Any], rectangle: tuple[float, ...] | None = None, **settings: Any) -> None:
        """`rectangle` is the left, the bottom, the width and the height."""
        self.clear()
        self.addItem(
            pg.ImageItem(image, axisOrder="row-major", **settings, **({"rect": rectangle} if rectangle else {}))
        )
        self.autoRange(padding=0)
        self.show()
