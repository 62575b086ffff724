"""Movies as napari Image layers, in nm."""

import atexit
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from napari.layers import Image
from numpy.typing import NDArray

from napari_oriencode import sample
from napari_oriencode.errors import InputError
from napari_oriencode.gui.layers import changing, fit, renewed
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.progress import Job, Progress

# Keys in the layers' metadata: where the shown movie's crop begins, and the files of the sample.
_ORIGIN, _SAMPLE = "napari-oriencode origin", "napari-oriencode sample"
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


def _placement(pixel_size_nm: float, origin: tuple[int, ...] = (0, 0, 0), frame_step: int = 1) -> dict[str, object]:
    """napari puts a pixel's centre at its index; our origin is the first pixel's outer corner."""
    corner = ((start + 0.5) * pixel_size_nm for start in origin[1:])
    return {"scale": (frame_step, 1, pixel_size_nm, pixel_size_nm), "translate": (origin[0], 0, *corner)}


def _image_settings(name: str, frame: NDArray[Any]) -> dict[str, object]:
    low = float(frame.min())
    return {
        "name": name,
        "contrast_limits": (low, max(float(frame.max()), low + 1)),
        "units": ("pixel", "nm", "nm", "nm"),
        "axis_labels": _AXES,
        "projection_mode": "max",
        "rgb": False,
    }


def _shown(viewer: Any) -> list[Any]:
    return [layer for layer in viewer.layers if _ORIGIN in layer.metadata]


def show_movie(viewer: Any, movie: Movie, pixel_size_nm: float) -> None:
    """Show the movie in place of the one before, reading only the frame in view."""
    settings = _image_settings(movie.path.name, movie[movie.shape[0] // 2 : movie.shape[0] // 2 + 1])
    settings |= _placement(pixel_size_nm, movie.origin, movie.frame_step) | {"metadata": {_ORIGIN: movie.origin}}
    set_aside(viewer, [movie.path, *movie.files])
    if shown := _shown(viewer):
        own = {name: settings[name] for name in ("name", "scale", "translate", "metadata", "contrast_limits")}
        layer = renewed(viewer, shown[0], _LazyFrames(movie), own)
        layer.contrast_limits_range = settings["contrast_limits"]
    else:
        layer = viewer.add_image(_LazyFrames(movie), **settings)
    viewer.layers.move(viewer.layers.index(layer), 0)
    show_only(viewer)


def set_aside(viewer: Any, files: list[Path]) -> None:
    """Remove the layers in which napari has itself opened these files.

    Such a layer has no units, which takes them from every other, and its frames would run along our z slider.
    """
    ours = {file.resolve() for file in files}
    for layer in users_stacks(viewer):
        if layer.source.path and Path(layer.source.path).resolve() in ours:
            viewer.layers.remove(layer)


def take_newest(viewer: Any) -> None:
    """The sample comes with a movie layer of its own, and any earlier one is then just a stack."""
    for layer in _shown(viewer)[:-1]:
        layer.metadata = {}
    show_only(viewer)


def is_shown(viewer: Any) -> bool:
    return bool(_shown(viewer))


def place_movie(viewer: Any, pixel_size_nm: float) -> None:
    for layer in _shown(viewer):
        if layer.scale[-1] != pixel_size_nm:
            with changing(layer):
                for name, value in _placement(pixel_size_nm, layer.metadata[_ORIGIN], layer.scale[0]).items():
                    setattr(layer, name, value)
            fit(viewer, layer)


def pixels_shown(viewer: Any) -> int:
    return sum(layer.data.size for layer in _shown(viewer))


def frame_in_view(viewer: Any) -> int | None:
    """Counted from 1, as in tables."""
    for layer in _shown(viewer):
        first = layer.translate[0]
        step = layer.scale[0]
        return int(first + step * round((viewer.dims.point[-len(_AXES)] - first) / step)) + 1
    return None


def show_only(viewer: Any, *layers: Any, refit: bool = True) -> None:
    """Of the dock's own layers; with none given, the movie."""
    for layer in viewer.layers:
        if any(str(key).startswith("napari-oriencode") for key in layer.metadata):
            layer.visible = layer in layers
    viewer.dims.ndisplay = 2
    if not layers:
        reveal_movie(viewer, True)
    if refit and (layers := layers or tuple(_shown(viewer))):
        fit(viewer, layers[0])


def reveal_movie(viewer: Any, visible: bool) -> None:
    for layer in _shown(viewer):
        layer.visible = visible
        if visible:
            # The movie lies at z = 0, and another layer may have drawn that slider away.
            viewer.dims.set_point(viewer.dims.ndim - 3, 0)
    if visible and _shown(viewer):
        for layer in users_stacks(viewer):
            layer.visible = False


def users_stacks(viewer: Any) -> list[Any]:
    return [
        layer for layer in viewer.layers if isinstance(layer, Image) and layer.ndim > 2 and layer not in _shown(viewer)
    ]


def as_file(layer: Any) -> Job[Path]:
    """The file that a layer was read from, with its metadata; or else a TIFF of its pixels."""
    data, source = layer.data[0] if layer.multiscale else layer.data, Path(layer.source.path or "")
    if source.suffix.lower() in (".tif", ".tiff", ".stk", ".nd2") and source.is_file():
        return source
    if layer.rgb or sum(size > 1 for size in data.shape[:-2]) > 1:
        raise InputError(f"The layer {layer.name} has the shape {data.shape}, and is not one stack of grey frames.")
    path, frames = _scratch_folder() / (re.sub(r"[^\w.-]", "_", layer.name) + ".tif"), list(np.ndindex(data.shape[:-2]))
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for done, index in enumerate(frames):
            if done % 20 == 0:
                yield Progress("Copying the layer", done / len(frames))
            file.write(np.asarray(data[index]), contiguous=True)
    return path


def _scratch_folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="oriencode-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def sample_layers() -> list[tuple[NDArray[Any], dict[str, object], str]]:
    """File > Open Sample. The layers name their files, so that the dock can take them up."""
    from napari_oriencode.sample.making import write_sample

    files, layers = write_sample(_scratch_folder()), []
    own: list[dict[str, object]] = [{"visible": False}, {"metadata": {_ORIGIN: (0, 0, 0), _SAMPLE: files}}]
    for path, settings in zip((files.beads, files.movie), own, strict=True):
        stack = tifffile.imread(path)
        common = _image_settings(path.name, stack[len(stack) // 2]) | _placement(sample.CAMERA.pixel_size_nm)
        layers.append((stack[:, None], common | settings, "image"))
    return layers


def opened_sample(viewer: Any) -> sample.Sample | None:
    return next((layer.metadata[_SAMPLE] for layer in reversed(viewer.layers) if _SAMPLE in layer.metadata), None)
