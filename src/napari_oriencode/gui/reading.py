"""Reading a table, and asking for the unit and the pixel size that its file does not tell."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from qtpy.QtWidgets import QInputDialog, QWidget

from napari_oriencode.camera_settings import PIXEL_SIZES_NM
from napari_oriencode.errors import InputError
from napari_oriencode.gui.worker import JobPanel
from napari_oriencode.io.tables.files import load_table
from napari_oriencode.io.tables.units import Unit, UnknownUnitError
from napari_oriencode.pipeline.tables import rows_of
from napari_oriencode.progress import Job, Progress, warn

_UNITS: dict[str, Unit] = {"nm": "nm", "µm": "um", "camera pixels": "px"}
_USUAL_PIXEL_NM = 100.0


class _Answers(NamedTuple):
    pixel_size_nm: float | None = None
    unit: Unit | None = None


def _ask(parent: QWidget | None, error: InputError, answers: _Answers, likely_pixel_nm: float | None) -> _Answers:
    """The `answers`, with one to the `error`. It is raised if it asks nothing, or the user gives none."""
    if isinstance(error, UnknownUnitError) and not answers.unit:
        question = "The table's header does not tell the unit of its x and y. Which is it?"
        unit, accepted = QInputDialog.getItem(parent, "The table's unit", question, list(_UNITS), editable=False)
        if accepted:
            return answers._replace(unit=_UNITS[unit])
    elif str(error).endswith("Give the pixel size.") and not answers.pixel_size_nm:
        question = "The table is in pixels, and does not say how large they are. Their size in nm:"
        size_nm, accepted = QInputDialog.getDouble(
            parent, "The table's pixels", question, likely_pixel_nm or _USUAL_PIXEL_NM, *PIXEL_SIZES_NM, 2
        )
        if accepted:
            return answers._replace(pixel_size_nm=size_nm)
    raise error


def read_now(path: Path) -> pd.DataFrame:
    """For napari's reader, which has no thread. Warnings are in the table's record."""
    answers = _Answers()
    while True:
        try:
            return load_table(path, *answers)[0]
        except InputError as error:
            answers = _ask(None, error, answers, None)


def read_then(jobs: JobPanel, path: Path, likely_pixel_nm: float | None, then: Callable[[pd.DataFrame], None]) -> None:
    """Hand the rows at `path` to `then`. The dock's pixel size may be another camera's, so it scales none unasked."""

    def read(answers: _Answers) -> Job[pd.DataFrame | InputError]:
        yield Progress("Reading")
        try:
            rows, warnings = load_table(path, *answers)
        except InputError as error:
            return error
        if "origin" in rows.attrs:
            # Its origin is half a pixel from ours, for which a likely size is better than none.
            return (yield from rows_of(path, likely_pixel_nm, answers.unit))
        yield from warn(warnings)
        return (yield from rows_of(rows, likely_pixel_nm))

    def start(answers: _Answers) -> None:
        def take(rows: pd.DataFrame | InputError) -> None:
            if isinstance(rows, InputError):
                start(_ask(jobs, rows, answers, likely_pixel_nm))
            else:
                then(rows)

        jobs.start(read(answers), take)

    start(_Answers())
