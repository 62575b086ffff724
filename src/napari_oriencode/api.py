"""The pipeline's jobs as ordinary functions, which return when they are done."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from napari_oriencode import pipeline
from napari_oriencode.camera import Camera
from napari_oriencode.errors import InputError
from napari_oriencode.io.camera_file import load_camera
from napari_oriencode.io.movie import info
from napari_oriencode.io.store import load_psf, save_psf
from napari_oriencode.localization.model import load_model, save_model
from napari_oriencode.progress import Job, finish

__all__ = [
    "Camera",
    "InputError",
    "calibrate",
    "export",
    "info",
    "load_camera",
    "load_model",
    "load_psf",
    "localize",
    "localize_to_csv",
    "run",
    "save_model",
    "save_psf",
    "train",
]

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _blocking(job: Callable[_P, Job[_T]]) -> Callable[_P, _T]:
    @wraps(job)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        return finish(job(*args, **kwargs))

    return call


calibrate = _blocking(pipeline.calibrate)
train = _blocking(pipeline.train)
localize = _blocking(pipeline.localize)
localize_to_csv = _blocking(pipeline.localize_to_csv)
run = _blocking(pipeline.run)
export = _blocking(pipeline.export)
