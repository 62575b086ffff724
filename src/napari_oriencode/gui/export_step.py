"""The dock's Export tab. It writes from the table, never from what a layer draws."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
from qtpy.QtWidgets import QComboBox

from napari_oriencode.analysis.settings import ImageSettings
from napari_oriencode.gui.controls import Controls
from napari_oriencode.gui.dialogs import ask_where
from napari_oriencode.gui.display import Display
from napari_oriencode.gui.forms import SettingsForm
from napari_oriencode.gui.result import Result
from napari_oriencode.gui.step import Step
from napari_oriencode.pipeline import tables
from napari_oriencode.progress import Job
from napari_oriencode.table import Format

_FORMATS: dict[str, tuple[Format, str]] = {
    "ThunderSTORM CSV": ("thunderstorm", ".csv"),
    "Picasso HDF5": ("picasso", ".hdf5"),
    "SMAP CSV": ("smap", ".csv"),
}
_IMAGES = {"PNG, coloured as in View": ".png", "TIFF, coloured as in View": ".tif", "TIFF of counts": ".tif"}


class ExportStep(Step):
    def __init__(self, controls: Controls, result: Result, display: Display) -> None:
        super().__init__("Export")
        self._controls, self._result, self._display = controls, result, display
        self.which, self.format, self.image = QComboBox(), QComboBox(), QComboBox()
        for box, title, choices, tooltip in (
            (self.which, "Rows", ["All", "Those that pass the filters"], "For the table, the image and the report"),
            (self.format, "Table for", list(_FORMATS), "The program that is to read the table"),
            (self.image, "Image as", list(_IMAGES), "Each knows its pixel size"),
        ):
            box.addItems(choices)
            box.setToolTip(tooltip)
            self.form.addRow(title, box)
        self.settings = SettingsForm(ImageSettings, self, ImageSettings.model_fields)
        buttons = controls.row(
            (
                "Export…",
                "Write the table",
                lambda: self._ask("table", _FORMATS[self.format.currentText()][1], self.export),
            ),
            (
                "Save image…",
                "Render the whole field",
                lambda: self._ask("image", "-image" + _IMAGES[self.image.currentText()], self._render),
            ),
            (
                "Save report…",
                "One HTML page of settings, figures and checks",
                lambda: self._ask("report", ".html", self._report),
            ),
        )
        self.add(buttons)
        result.filtered.connect(self._count)

    def _count(self) -> None:
        self.which.setItemText(0, f"All {len(self._result.rows):,}")
        self.which.setItemText(1, f"The {self._result.count:,} that pass the filters")

    def _ask(self, what: str, suffix: str, write: Callable[[Path], None]) -> None:
        self._result.get()
        if path := ask_where(self, self._result.source, what, suffix):
            write(path)

    def _start(self, job: Callable[[pd.DataFrame], Job[None]], then: Callable[[], None] = lambda: None) -> None:
        chosen = self._result.on_passing(job) if self.which.currentIndex() else job(self._result.get())
        self._controls.jobs.start(chosen, lambda _: then())

    def export(self, path: Path) -> None:
        format = _FORMATS[self.format.currentText()][0]
        whole = self._result.get()
        self._start(lambda rows: tables.export(rows, path, format), lambda: self._result.mark_saved(whole))

    def _render(self, path: Path) -> None:
        from napari_oriencode.pipeline import analysing

        settings = dict(self.settings.read())
        if "coloured" in self.image.currentText() and (colours := self._display.colours()):
            settings |= {"colour": colours.column, "colour_range": colours.limits}
        self._start(lambda rows: analysing.render(rows, path, **settings))

    def _report(self, path: Path) -> None:
        from napari_oriencode.pipeline import reporting

        self._start(lambda rows: reporting.report(rows, path))
