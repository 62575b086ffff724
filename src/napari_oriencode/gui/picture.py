"""Super-resolution images as layers. They are painted in a thread, so that the window never waits for one."""

from collections.abc import Callable
from time import monotonic
from typing import Any

import numpy as np
import pandas as pd
from napari.qt.threading import create_worker
from numpy.typing import NDArray

from napari_oriencode import table as t
from napari_oriencode.analysis.rendering import Colouring, Grid, Mask, extent_nm, histogram, painted
from napari_oriencode.gui import layers
from napari_oriencode.gui.columns import caption_of
from napari_oriencode.gui.controls import Controls

IMAGE = "Super-resolution image"
_BLUR_NM, _LEAST_BLUR_PX = 6.0, 0.5
_FINEST_NM, _MOST_PIXELS = 2.0, 1_200_000
_LIVE_SIDE_PX, _LIVE_SECONDS = 700, 1.0
_Paint = Callable[[], NDArray[np.uint8]]


class _Painter:
    """Of the requests that come while it paints, only the last is carried out."""

    def __init__(self, controls: Controls) -> None:
        self._controls, self.busy, self._wanted = controls, False, False
        self._next: tuple[_Paint, Grid, str] | None = None

    def request(self, paint: _Paint, grid: Grid, caption: str) -> None:
        self._next, self._wanted = (paint, grid, caption), True
        if not self.busy:
            self._go_on()

    def clear(self) -> None:
        self._next, self._wanted = None, False
        layers.hide(self._controls.viewer, IMAGE)

    def _go_on(self) -> None:
        request, self._next, self.busy = self._next, None, self._next is not None
        if request:
            reactions = {"returned": lambda image: self._put(image, *request[1:]), "finished": self._go_on}
            create_worker(lambda: request[0](), _connect=reactions)

    def _put(self, image: NDArray[np.uint8], grid: Grid, caption: str) -> None:
        if self._wanted and not self._controls.jobs.closed:
            viewer = self._controls.viewer
            layers.caption(viewer, layers.put_image(viewer, IMAGE, image, grid.pixel_nm, grid.corner_nm), caption)


def _blur_px(grid: Grid) -> float:
    return max(_BLUR_NM / grid.pixel_nm, _LEAST_BLUR_PX)


class Picture(_Painter):
    """The region in view, with about one of its pixels for each of the screen's."""

    def __init__(self, controls: Controls) -> None:
        super().__init__(controls)
        self._rows, self._extent_nm = pd.DataFrame(), np.zeros((2, 2))

    def draw(self, rows: pd.DataFrame, passing: Mask | None, colouring: Colouring | None) -> None:
        viewer = self._controls.viewer
        if rows is not self._rows:
            self._rows, self._extent_nm = rows, extent_nm(rows)
        low, high = self._extent_nm
        if viewer.dims.ndisplay == 2:
            middle, half = (
                np.array(viewer.scene.camera.center[-2:]),
                0.55 * np.array(viewer.canvas.size) / viewer.scene.camera.zoom,
            )
            low, high = (middle - half).clip(low, high), (middle + half).clip(low, high)
        pixel_nm = max(1 / viewer.scene.camera.zoom, _FINEST_NM, (np.prod(high - low) / _MOST_PIXELS) ** 0.5)
        grid = Grid.over(low, high, float(pixel_nm))
        caption = caption_of(colouring.column, rows.attrs) if colouring else ""
        self.request(
            lambda: painted(histogram(rows, grid, passing, colouring), _blur_px(grid), colouring), grid, caption
        )


class LivePicture(_Painter):
    """All that a running job has found."""

    def __init__(self, controls: Controls) -> None:
        super().__init__(controls)
        self._shown_at = 0.0
        self._state: tuple[Grid, Colouring | None, NDArray[np.complex64]] | None = None

    def end(self) -> None:
        if self._state:
            self._state = None
            self.clear()

    def add(self, rows: pd.DataFrame, record: dict[str, Any]) -> None:
        if rows.empty:
            return
        if not self._state:
            size_nm = (
                np.array([record["movie"]["height"], record["movie"]["width"]]) * record["camera"]["pixel_size_nm"]
            )
            grid = Grid.over(np.zeros(2), size_nm, size_nm.max() / _LIVE_SIDE_PX)
            self._state = grid, Colouring.of(rows, t.Z) if t.Z in rows else None, np.zeros(grid.shape, np.complex64)
        grid, colouring, sums = self._state
        sums += histogram(rows, grid, colouring=colouring)
        if monotonic() > self._shown_at + _LIVE_SECONDS:
            self._shown_at, now = monotonic(), sums.copy()
            caption = caption_of(colouring.column, record) if colouring else ""
            self.request(lambda: painted(now, _blur_px(grid), colouring), grid, caption)
