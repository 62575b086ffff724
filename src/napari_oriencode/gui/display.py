"""The dock's controls for looking at a table."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray
from qtpy.QtCore import Signal  # type: ignore[attr-defined]
from qtpy.QtWidgets import QCheckBox, QComboBox

from napari_oriencode import table as t
from napari_oriencode.analysis.rendering import Colouring
from napari_oriencode.errors import InputError
from napari_oriencode.gui import layers, movie_layer, points_layer
from napari_oriencode.gui.columns import ColumnChooser
from napari_oriencode.gui.controls import Controls
from napari_oriencode.gui.data_step import DataStep
from napari_oriencode.gui.picture import IMAGE as IMAGE_LAYER
from napari_oriencode.gui.picture import Picture
from napari_oriencode.gui.plots import Plot
from napari_oriencode.gui.result import Result
from napari_oriencode.gui.step import Step, once_settled, row
from napari_oriencode.pipeline.scorers import require_wif
from napari_oriencode.progress import Job, Progress

if TYPE_CHECKING:
    from napari_oriencode.wif.confidence_map import ConfidenceMap

MAP, IN_FRAME = "WIF confidence map", "In this frame"
POINTS, IMAGE, DENSITY, MOVIE = "Points", "Image", "Image, uncoloured", "Rings on the movie"


class Display(Step):
    brought_back = Signal()

    def __init__(self, controls: Controls, data: DataStep, result: Result) -> None:
        super().__init__("Display")
        self._viewer, self._result, self.picture = controls.viewer, result, Picture(controls)
        self._jobs, self._frames = controls.jobs, np.zeros(0)
        self._data = data
        self._order: NDArray[np.intp] | None = None
        self.mode = QComboBox()
        self.colouring = ColumnChooser(t.Z)
        self.turned = QCheckBox("3D")
        self.mode.addItems([POINTS, IMAGE, DENSITY, MOVIE])
        self.mode.setToolTip("An image holds every row, and is drawn again for the region and zoom in view")
        self.colouring.setToolTip("An uncertainty is the precision of a position, not the width of its spot")
        self.turned.setToolTip("Turn the points in three dimensions")
        self.bar = Plot(self._viewer, "The image's colours", height=68)
        self.bar.hide()
        self.form.addRow("Show", row(self.mode, self.turned))
        self.form.addRow("Colour by", self.colouring)
        self.add(self.bar, controls.row(("Confidence map", "Show the mean WIF in each 20 nm pixel", self._show_map)))

        self._soon = once_settled(self, self._draw_image)
        self.mode.currentTextChanged.connect(controls.explaining(self.draw))
        # Choosing the same again brings back what has been hidden or deleted.
        self.mode.activated.connect(controls.explaining(self.bring_back))
        self.colouring.currentIndexChanged.connect(self._recolour)
        data.movie_shown.connect(self.picture.clear)
        self.turned.toggled.connect(self._turn)
        result.changed.connect(self._begin)
        result.filtered.connect(self._update)
        camera = self._viewer.scene.camera
        for event in camera.events.zoom, camera.events.center:
            event.connect(self._view_moved)
        self._viewer.dims.events.point.connect(self._follow_frame)
        self._viewer.dims.events.ndisplay.connect(self._follow_turn)

    def colours(self) -> Colouring | None:
        """Those of an image."""
        if self.mode.currentText() == DENSITY:
            return None
        return Colouring.of(self._result.get(), self.colouring.currentData())

    def _begin(self) -> None:
        rows = self._result.rows
        frames = rows[t.FRAME].to_numpy()
        self._order = None if (frames[1:] >= frames[:-1]).all() else np.argsort(frames, kind="stable")
        self._frames = frames if self._order is None else frames[self._order]
        self.picture.clear()
        self.colouring.list_columns(rows)
        self.turned.setEnabled(t.Z in rows)
        if t.Z not in rows:
            self.turned.setChecked(False)
        self._put_points(refit=rows is self._result.found)
        if self.mode.currentText() == MOVIE and not self._is_of_movie:
            self.mode.setCurrentText(POINTS)
        if rows is self._result.found and len(rows) > points_layer.MOST_POINTS and self.mode.currentText() == POINTS:
            self.mode.setCurrentText(IMAGE)
        # The result now announces its filters too, which draws the rest.
        self._arrange()

    def _put_points(self, refit: bool) -> None:
        result = self._result
        points_layer.show_points(self._viewer, result.rows, result.passing, self.colouring.currentData(), refit)

    @property
    def _is_of_movie(self) -> bool:
        return bool(self._data.movie.text) and self._result.is_of(self._data.movie.text)

    def draw(self) -> None:
        """Show the table as the fields say, whatever has become of its layers."""
        result = self._result
        if result.found is None:
            return
        if self.mode.currentText() == MOVIE:
            if not self._is_of_movie:
                layers.hide(self._viewer, IN_FRAME)
                raise InputError(f"Choose the movie that belongs to {Path(result.source).name}'s rows, to ring them.")
            self._data.restore_movie()
        elif not points_layer.has_points(self._viewer):
            self._put_points(refit=True)
        self._arrange()
        self._update()

    def bring_back(self) -> None:
        """Show the table again if something else has taken the canvas."""
        if self._result.found is None or self._result.growing:
            return
        own = [layers.find(self._viewer, name) for name in (IMAGE_LAYER, IN_FRAME)]
        if any(layer is not None and layer.visible for layer in own) or points_layer.is_visible(self._viewer):
            return
        movie_layer.show_only(self._viewer, refit=False)
        self._put_points(refit=True)
        self.draw()
        self.brought_back.emit()

    def _arrange(self) -> None:
        mode = self.mode.currentText()
        layers.hide(self._viewer, MAP, *[IN_FRAME] * (mode != MOVIE))
        movie_layer.reveal_movie(self._viewer, mode == MOVIE or self._result.rows.empty)
        points_layer.reveal_points(self._viewer, mode == POINTS)
        self.turned.setChecked(self.turned.isChecked() and mode == POINTS)
        if mode not in (IMAGE, DENSITY):
            self.picture.clear()
        self._show_colours()

    def _turn(self, turned: bool) -> None:
        if turned:
            self.mode.setCurrentText(POINTS)
        self._viewer.dims.ndisplay = 2 + turned

    def _follow_turn(self, _event: object) -> None:
        if self._viewer.dims.ndisplay == 2:
            self.turned.setChecked(False)

    def _recolour(self) -> None:
        self._show_colours()
        self._draw_image()

    def _show_colours(self) -> None:
        points_layer.recolour(self._viewer, self.colouring.currentData())
        self.bar.hide()
        if self.mode.currentText() == IMAGE and len(self._result.rows) and (colours := self.colours()):
            (low, high), ramp = colours.limits, colormaps[colours.colormap](np.arange(256)[None], bytes=True)
            self.bar.label(bottom=t.title(colours.column, self._result.rows.attrs))
            self.bar.picture(ramp, (low, 0, high - low, 1))

    def _update(self) -> None:
        if self.mode.currentText() == POINTS:
            points_layer.filter_points(self._viewer, self._result.passing, self.colouring.currentData())
        self._ring_frame()
        self._draw_image()

    def _view_moved(self, _event: object) -> None:
        if (layer := layers.find(self._viewer, IMAGE_LAYER)) is not None and layer.visible and not self._result.growing:
            self._soon.start()

    def _draw_image(self) -> None:
        if self.mode.currentText() in (IMAGE, DENSITY) and len(self._result.rows):
            self.picture.draw(self._result.rows, self._result.passing, self.colours())

    def _follow_frame(self, _event: object) -> None:
        if (rings := layers.find(self._viewer, IN_FRAME)) is not None and rings.visible:
            self._ring_frame()

    def _ring_frame(self) -> None:
        rows, passing, frame = self._result.rows, self._result.passing, movie_layer.frame_in_view(self._viewer)
        if self.mode.currentText() == MOVIE and frame and len(rows) and self._is_of_movie:
            own = np.arange(*np.searchsorted(self._frames, [frame, frame + 1]))
            own = own if self._order is None else self._order[own]
            own = own if passing is None else own[passing[own]]
            yx = np.column_stack([t.as_seen(rows, axis).to_numpy()[own] for axis in (t.Y, t.X)])
            layers.put_rings(self._viewer, IN_FRAME, yx, size=450, border_color="orange")

    def _show_map(self) -> None:
        require_wif()
        from napari_oriencode.wif.confidence_map import confidence_map

        if t.WIF not in (rows := self._result.get()) or rows.empty:
            raise InputError("The table has no WIF. Localize a movie, or score the table, first.")

        def show(found: "ConfidenceMap") -> None:
            colours = colormaps[Colouring.of(rows, t.WIF).colormap](np.linspace(0, 1, 256))
            colormap = {"colors": colours, "name": "WIF", "nan_color": "black"}
            self.picture.clear()
            points_layer.reveal_points(self._viewer, False)
            layer = layers.put_image(self._viewer, MAP, *found, colormap=colormap, contrast_limits=(-1, 1))
            layer.colorbar.visible = True
            layers.caption(self._viewer, layer, "Colour: mean WIF confidence, of all rows")

        def make() -> Job["ConfidenceMap"]:
            yield Progress("Drawing the map")
            return confidence_map(rows)

        self._jobs.start(make(), show)
