"""A cross-section along a line that the user draws, and its profile."""

import numpy as np
from qtpy.QtWidgets import QComboBox, QSpinBox

from napari_oriencode import table as t
from napari_oriencode.analysis.rendering import Grid, histogram, painted, section
from napari_oriencode.gui import layers
from napari_oriencode.gui.controls import Controls
from napari_oriencode.gui.picture import IMAGE
from napari_oriencode.gui.plots import Plot
from napari_oriencode.gui.result import Result
from napari_oriencode.gui.step import Step, once_settled, row

LINE = "Cross-section"
_PROFILES = {"along": t.X, "across": t.Y, "z": t.Z}
_PIXELS, _BINS = 300, 60


class Section(Step):
    def __init__(self, controls: Controls, result: Result) -> None:
        super().__init__("Cross-section")
        self._controls, self._viewer, self._result = controls, controls.viewer, result
        self.strip, self.way = QSpinBox(), QComboBox()
        self.strip.setRange(10, 20_000)
        self.strip.setSingleStep(50)
        self.strip.setValue(200)
        self.strip.setSuffix(" nm wide")
        self.strip.setToolTip("The width of the strip around the line")
        self.way.addItems(list(_PROFILES))
        self.way.setToolTip("The direction of the profile")
        self.side = Plot(
            self._viewer, "The strip from the side; in 2D, from above", "along the line (nm)", "z (nm)", 170
        )
        self.side.setAspectLocked()
        self.profile = Plot(self._viewer, "The localizations in the strip", "along the line (nm)", "count")
        self.add(row(controls.row(("Draw a line", "Drag across the picture", self._begin)), self.strip, self.way))
        for plot in self.side, self.profile:
            self.add(plot)
            plot.hide()
        self._soon = once_settled(self, self._cut)
        for signal in self.strip.valueChanged, self.way.currentIndexChanged, result.filtered:
            signal.connect(self._ask)
        self._raising = once_settled(self, self._raise_line)
        for event in self._viewer.layers.events.moved, self._viewer.layers.events.inserted:
            event.connect(self._layers_shuffled)
        result.begun.connect(self._forget)
        result.changed.connect(self._list_ways)
        self._viewer.layers.events.removed.connect(self._ask)

    def _ask(self, _event: object = None) -> None:
        self._soon.start()

    def show_line(self) -> None:
        if (layer := layers.find(self._viewer, LINE)) is not None and layer.data:
            layer.visible = True

    def _layers_shuffled(self, _event: object) -> None:
        self._raising.start()

    def _raise_line(self) -> None:
        """A picture that is drawn again comes to the top, and would cover the line."""
        stack = self._viewer.layers
        line = layers.find(self._viewer, LINE)
        picture = layers.find(self._viewer, IMAGE)
        if line is not None and picture is not None and stack.index(line) < stack.index(picture):
            stack.move(stack.index(line), len(stack))

    def _forget(self) -> None:
        """A line drawn across one table means nothing on the next."""
        if (layer := layers.find(self._viewer, LINE)) is not None:
            with layers.changing(layer):
                layer.mode = "pan_zoom"
                layer.data = []
            layer.visible = False
        self._hide_plots()

    def _hide_plots(self) -> None:
        for plot in self.side, self.profile:
            plot.clear()
            plot.hide()

    def _list_ways(self) -> None:
        chosen = self.way.currentText()
        self.way.clear()
        self.way.addItems([way for way, column in _PROFILES.items() if column in self._result.rows])
        self.way.setCurrentText(chosen)

    def _begin(self) -> None:
        self._result.get()
        self._viewer.dims.ndisplay = 2
        if (layer := layers.find(self._viewer, LINE)) is None:
            layer = self._viewer.add_shapes(ndim=2, edge_color="white", opacity=0.3, **layers.FLAT, **layers.role(LINE))
            layer.events.data.connect(self._ask)
        layers.renewed(self._viewer, layer, [], {"current_edge_width": self.strip.value()})
        self._viewer.layers.selection.active, layer.mode = layer, "add_line"

    def _cut(self) -> None:
        layer, result = layers.find(self._viewer, LINE), self._result
        if layer is None or not layer.data or result.rows.empty:
            self._hide_plots()
            return
        ends_nm, width_nm = np.array(layer.data[-1])[[0, -1]], self.strip.value()
        layer.edge_width = width_nm
        strip, length_nm = (
            section(result.rows, ends_nm, width_nm, result.passing),
            np.linalg.norm(np.diff(ends_nm, axis=0)),
        )
        if strip.empty or not length_nm:
            self.side.clear()
            self.profile.clear()
            return
        up = t.Z if t.Z in strip else t.Y
        low, high = np.quantile(strip[up], [0.002, 0.998]) + np.array([-30, 30])
        grid = Grid.over(np.array([low, 0]), np.array([high, length_nm]), max(length_nm, high - low) / _PIXELS)
        image = painted(histogram(strip.assign(**{t.Y: strip[up]}), grid), max(6 / grid.pixel_nm, 0.7), None)
        self.side.label(left=t.title(t.Z, result.rows.attrs) if up == t.Z else "across (nm)")
        self.side.picture(image, (*grid.corner_nm[::-1], *np.array(grid.shape[::-1]) * grid.pixel_nm))
        way = self.way.currentText()
        self.profile.label(bottom=t.title(t.Z, result.rows.attrs) if _PROFILES[way] == t.Z else f"{way} (nm)")
        self.profile.bars(*np.histogram(strip[_PROFILES[way]], _BINS))
        self._controls.spotlit.emit(self.profile)
