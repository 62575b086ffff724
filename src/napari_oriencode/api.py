"""The pipeline's jobs as ordinary functions, which return when they are done."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.errors import InputError
from napari_oriencode.io.camera_file import load_camera
from napari_oriencode.io.movies.selection import Selection
from napari_oriencode.io.store import load_psf, save_psf
from napari_oriencode.io.tables.files import read_table
from napari_oriencode.localization.model import load_model, save_model
from napari_oriencode.optics import Optics
from napari_oriencode.pipeline import analysing, calibrating, localizing, reporting, running, scoring, tables, training
from napari_oriencode.pipeline.describe import info
from napari_oriencode.progress import Job, finish

__all__ = [
    "CameraSettings",
    "InputError",
    "Optics",
    "Selection",
    "calibrate",
    "compare",
    "convert",
    "correct_drift",
    "export",
    "info",
    "load_camera",
    "load_model",
    "load_psf",
    "localize",
    "localize_to_file",
    "merge",
    "quality",
    "read_table",
    "render",
    "report",
    "run",
    "save_model",
    "save_psf",
    "save_report",
    "train",
    "wif",
]

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _blocking(job: Callable[_P, Job[_T]]) -> Callable[_P, _T]:
    @wraps(job)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        return finish(job(*args, **kwargs))

    return call


calibrate = _blocking(calibrating.calibrate)
save_report = _blocking(calibrating.save_report)
train = _blocking(training.train)
localize = _blocking(localizing.localize)
localize_to_file = _blocking(localizing.localize_to_file)
run = _blocking(running.run)
wif = _blocking(scoring.wif)
export = _blocking(tables.export)
convert = _blocking(tables.convert)
correct_drift = _blocking(analysing.correct_drift)
merge = _blocking(analysing.merge)
quality = _blocking(analysing.quality)
compare = _blocking(analysing.compare)
render = _blocking(analysing.render)
report = _blocking(reporting.report)
