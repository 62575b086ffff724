"""The pipeline's jobs as ordinary functions, which return when they are done.

A job's warnings are raised as `ResultWarning`, and its notes are logged at level INFO to "napari_oriencode". Each
job also takes `progress=`, a function that is called with every `Progress`.
"""

import inspect
import logging
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, Protocol, TypeVar, cast, overload

import pandas as pd

from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.errors import InputError, ResultWarning
from napari_oriencode.io.camera_file import load_camera
from napari_oriencode.io.movies.selection import Selection
from napari_oriencode.io.store import load_psf, save_psf
from napari_oriencode.io.tables.units import Unit
from napari_oriencode.localization.model import load_model, save_model
from napari_oriencode.optics import Optics
from napari_oriencode.pipeline import analysing, calibrating, localizing, reporting, running, scoring, tables, training
from napari_oriencode.pipeline.describe import info
from napari_oriencode.pipeline.files import File
from napari_oriencode.progress import Job, Progress, finish, once

__all__ = [
    "CameraSettings",
    "InputError",
    "Optics",
    "Progress",
    "ResultWarning",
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
_T_co = TypeVar("_T_co", covariant=True)
_Watcher = Callable[[Progress], object]
_LOG = logging.getLogger("napari_oriencode")
# From `report` through `finish` and `call` to the line of the user's program.
_CALLER = 4


class _Blocking(Protocol[_P, _T_co]):
    @overload
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _T_co: ...
    @overload
    def __call__(self, *args: Any, progress: _Watcher | None, **kwargs: Any) -> _T_co: ...


def _blocking(job: Callable[_P, Job[_T_co]]) -> _Blocking[_P, _T_co]:
    @wraps(job)
    def call(*args: Any, progress: _Watcher | None = None, **kwargs: Any) -> _T_co:
        def report(step: Progress) -> None:
            if progress:
                progress(step)
            if step.warning:
                warnings.warn(step.note, ResultWarning, stacklevel=_CALLER)
            elif step.note:
                _LOG.info(step.note)

        return finish(once(job(*args, **kwargs)), report)

    vars(call)["__signature__"] = _with_progress(inspect.signature(job))
    return cast("_Blocking[_P, _T_co]", call)


def _with_progress(signature: inspect.Signature) -> inspect.Signature:
    """So that `help` and editors show the keyword."""
    added = inspect.Parameter("progress", inspect.Parameter.KEYWORD_ONLY, default=None)
    parameters = sorted([*signature.parameters.values(), added], key=lambda each: each.kind)
    return inspect.Signature(parameters)


@_blocking
def read_table(path: File, pixel_size_nm: float | None = None, unit: Unit | None = None) -> Job[pd.DataFrame]:
    """Any program's table, in our columns. `pixel_size_nm` and `unit` serve where the file does not give them."""
    return tables.rows_of(path, pixel_size_nm, unit)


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
