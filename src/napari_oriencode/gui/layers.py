"""Movies and tables as napari layers, all in nm. The table is the truth; a layer is a view of it."""

import atexit
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tifffile
from numpy.typing import NDArray

from napari_oriencode import sample, table
from napari_oriencode.io.movie import Movie

POINTS = "Localizations"
# Layers that are ours carry this key in their metadata.
MARK = "napari-oriencode"
# napari rebuilds a Points layer on the GUI thread at every change, about a second for each million.
MOST_POINTS = 200_000
COLOURINGS = {
    "z (nm)": (table.Z, "turbo"),
    "Lateral uncertainty (nm)": (table.UNCERTAINTY_XY, "viridis"),
    "Axial uncertainty (nm)": (table.UNCERTAINTY_Z, "viridis"),
}
_AXES = ("frame", "z", "y", "x")


class _LazyFrames:
    """A movie as (frame, z, y, x), so that its frames and the points' z get a slider each."""

    ndim = 4

    def __init__(self, movie: Movie) -> None:
        self._movie = movie
        self.shape, self.dtype = (movie.shape[0], 1, *movie.shape[1:]), movie.dtype
        self.size = int(np.prod(self.shape))

    def __getitem__(self, key: Any) -> NDArray[Any]:
        frames, *rest = key if isinstance(key, tuple) else (key,)
        if isinstance(frames, slice):
            return self._movie[frames][:, None][:, *rest]
        index = range(self.shape[0])[frames]
        return self._movie[index : index + 1][*rest]


def _placement(pixel_size_nm: float) -> dict[str, object]:
    """napari puts a pixel's centre at its index; our origin is the first pixel's outer corner."""
    half = pixel_size_nm / 2
    return {"scale": (1, 1, pixel_size_nm, pixel_size_nm), "translate": (0, 0, half, half)}


def _image_settings(name: str, frame: NDArray[Any], pixel_size_nm: float, mark: object) -> dict[str, object]:
    low = float(frame.min())
    return {
        "name": name,
        "contrast_limits": (low, max(float(frame.max()), low + 1)),
        "units": ("pixel", "nm", "nm", "nm"),
        "axis_labels": _AXES,
        "projection_mode": "max",
        "rgb": False,
        "metadata": {MARK: mark},
        **_placement(pixel_size_nm),
    }


def is_sample(layer: Any) -> bool:
    return MARK in layer.metadata and "sample" in layer.metadata


def _ours(viewer: Any, mark: object) -> list[Any]:
    return [layer for layer in viewer.layers if layer.metadata.get(MARK) == mark]


def show_movie(viewer: Any, path: str, pixel_size_nm: float) -> None:
    """Show the movie in place of the one before, reading only the frame in view."""
    movie = Movie(path)
    middle = movie[movie.shape[0] // 2 : movie.shape[0] // 2 + 1]
    for layer in _ours(viewer, "movie"):
        viewer.layers.remove(layer)
    layer = viewer.add_image(_LazyFrames(movie), **_image_settings(movie.path.name, middle, pixel_size_nm, "movie"))
    viewer.layers.move(viewer.layers.index(layer), 0)
    viewer.reset_view()


def place_movie(viewer: Any, pixel_size_nm: float) -> None:
    for layer in _ours(viewer, "movie"):
        if layer.scale[-1] != pixel_size_nm:
            for name, value in _placement(pixel_size_nm).items():
                setattr(layer, name, value)
            viewer.reset_view()


def _drawn(rows: pd.DataFrame) -> pd.DataFrame:
    return rows if len(rows) <= MOST_POINTS else rows.sample(MOST_POINTS, random_state=0)


def show_points(viewer: Any, rows: pd.DataFrame, colouring: str) -> None:
    for layer in _ours(viewer, "points"):
        viewer.layers.remove(layer)
    drawn = _drawn(rows)
    if drawn.empty:
        return
    layer = viewer.add_points(
        drawn[[table.Z, table.Y, table.X]].to_numpy(),
        name=POINTS if drawn is rows else f"{POINTS} ({len(drawn):,} of {len(rows):,})",
        units=("nm", "nm", "nm"),
        axis_labels=_AXES[1:],
        size=25,
        border_width=0,
        border_color="transparent",
        metadata={MARK: "points"},
    )
    layer.editable = False
    colour_points(viewer, rows, colouring)
    # Seen from above, the slab shows every height at once.
    depth = np.zeros(viewer.dims.ndim)
    depth[-3] = 4 * float(drawn[table.Z].abs().max()) + 1
    viewer.dims.thickness = tuple(depth)
    viewer.canvas.overlays.scale_bar.visible = True
    viewer.fit_to_view(layers=[layer, *_ours(viewer, "movie")])


def colour_points(viewer: Any, rows: pd.DataFrame, colouring: str) -> None:
    column, colormap = COLOURINGS[colouring]
    for layer in _ours(viewer, "points"):
        values = _drawn(rows)[column].to_numpy()
        # Outliers must not take the colours from the rest.
        low, high = np.quantile(values, [0.01, 0.99])
        layer.features = {"value": values}
        layer.face_colormap = colormap
        layer.face_color = "value"
        layer.face_contrast_limits = (float(np.floor(low)), float(np.floor(high)) + 1)
        layer.face_colorbar.visible = True


def sample_layers() -> list[tuple[NDArray[Any], dict[str, object], str]]:
    """File > Open Sample. The layers name their files, so that the dock can take them up."""
    folder = Path(tempfile.mkdtemp(prefix="oriencode-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    files, pixel_size_nm = sample.write_sample(folder), sample.CAMERA.pixel_size_nm
    layers = []
    for path, mark in (files.beads, "beads"), (files.movie, "movie"):
        stack = tifffile.imread(path)
        settings = _image_settings(path.name, stack[len(stack) // 2], pixel_size_nm, mark)
        settings |= {"visible": mark == "movie", "metadata": {MARK: mark, "sample": files}}
        layers.append((stack[:, None], settings, "image"))
    return layers
