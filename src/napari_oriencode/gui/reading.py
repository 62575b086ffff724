"""Reading a table in a job, and asking for its unit if the file does not tell."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from napari_oriencode.gui.controls import Controls
from napari_oriencode.gui.dialogs import ask_unit
from napari_oriencode.io.tables.units import Unit, UnknownUnitError
from napari_oriencode.pipeline.tables import rows_of
from napari_oriencode.progress import Job


def read_then(
    controls: Controls, path: Path, pixel_size_nm: float | None, then: Callable[[pd.DataFrame], None]
) -> None:
    """Hand the rows at `path` to `then`. `pixel_size_nm` serves where the file gives none."""

    def read(unit: Unit | None) -> Job[pd.DataFrame | UnknownUnitError]:
        try:
            return (yield from rows_of(path, pixel_size_nm, unit))
        except UnknownUnitError as error:
            return error

    def take(rows: pd.DataFrame | UnknownUnitError) -> None:
        if isinstance(rows, pd.DataFrame):
            then(rows)
        elif unit := ask_unit(controls.jobs):
            controls.jobs.start(read(unit), take)
        else:
            raise rows

    controls.jobs.start(read(None), take)
