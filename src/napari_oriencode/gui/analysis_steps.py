"""The boxes of the dock's Analyse tab."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pandas as pd

from napari_oriencode import table as t
from napari_oriencode.analysis.settings import DriftSettings, MergeSettings
from napari_oriencode.errors import InputError
from napari_oriencode.gui.controls import Controls
from napari_oriencode.gui.dialogs import TABLES, ask_which
from napari_oriencode.gui.forms import SettingsForm
from napari_oriencode.gui.plots import Plot
from napari_oriencode.gui.reading import read_then
from napari_oriencode.gui.result import Result
from napari_oriencode.gui.step import DONE, Step, WarningLabel, row, text_label
from napari_oriencode.progress import Job, warn

if TYPE_CHECKING:
    from napari_oriencode.analysis.trace import Drift


class Changes(Step):
    """Drift correction and merging. They act on every row, whatever the filters."""

    def __init__(self, controls: Controls, result: Result) -> None:
        super().__init__("Drift and merging")
        self._controls, self._result = controls, result
        self._drift: Drift | None = None
        self.drift = SettingsForm(DriftSettings, self, DriftSettings.model_fields)
        self.merging = SettingsForm(MergeSettings, self, MergeSettings.model_fields)
        self.trace, self.said = (
            Plot(controls.viewer, "How far the sample has moved", "frame", "drift (nm)", 140),
            text_label(),
        )
        self.trace.hide()
        buttons = controls.row(
            (
                "Correct drift",
                "Measure the drift in 3D and take it off. The raw positions stay in the table",
                self._correct,
            ),
            ("Save trace…", "Write the drift in each frame as CSV", self._save_trace),
            ("Merge", "Make one row of a molecule's consecutive frames", self._merge),
            ("Undo", "Go back to the table as it was found", lambda: result.replace(self._found())),
        )
        self.add(buttons, self.trace, self.said)
        result.changed.connect(self._describe)

    def _found(self) -> pd.DataFrame:
        return self._result.get() if self._result.found is None else self._result.found

    def _describe(self) -> None:
        rows = self._result.rows
        if rows is self._result.found:
            self._drift = None
            self.trace.hide()
        merged, removed = rows.attrs.get("merged"), rows.attrs.get("fiducial rows removed")
        said = [rows.attrs.get("drift"), removed and f"{removed:,} fiducial rows are removed."]
        said.append(merged and f"{merged['rows']:,} rows are merged into {len(rows):,}.")
        self.said.setText(" ".join(filter(None, said)))
        self.mark(DONE * any(said))

    def _replace(self, rows: pd.DataFrame) -> None:
        self._result.replace(rows, self._controls.jobs.take_warnings())

    def _correct(self) -> None:
        from napari_oriencode.pipeline import analysing

        def then(corrected: tuple[pd.DataFrame, Drift]) -> None:
            rows, self._drift = corrected
            trace = self._drift.trace.iloc[:: len(self._drift.trace) // 2000 + 1]
            names = {t.X: "x", t.Y: "y", t.Z: t.title(t.Z, rows.attrs).removesuffix(" (nm)")}
            self.trace.curves(trace[t.FRAME], {names[axis]: trace[axis] for axis in t.axes(trace)})
            self._replace(rows)

        self._controls.jobs.start(analysing.correct_drift(self._result.get(), **dict(self.drift.read())), then)

    def _save_trace(self) -> None:
        from napari_oriencode.pipeline import analysing

        if not self._drift:
            raise InputError("Correct the drift first.")
        self._controls.save(analysing.save_trace, self._drift, "drift trace", self._result.source, "-drift.csv")

    def _merge(self) -> None:
        from napari_oriencode.pipeline import analysing

        self._controls.jobs.start(analysing.merge(self._result.get(), **dict(self.merging.read())), self._replace)


class Measures(Step):
    """Of the rows that pass the filters."""

    def __init__(self, controls: Controls, result: Result) -> None:
        super().__init__("Resolution, precision and truth")
        self._controls, self._result, self.said = controls, result, text_label()
        self.frc = Plot(controls.viewer, "The resolution is where this falls to 1/7", "frequency (1/µm)", "FRC")
        self.nena = Plot(controls.viewer, "Distances between a blink's frames, and their fit", "distance (σ)", "pairs")
        buttons = controls.row(
            ("FRC and NeNA", "Measure resolution and precision on the rows that pass the filters", self._measure),
            ("Compare with truth…", "The Jaccard index and RMSE against a table of true positions", self._compare),
        )
        self.warnings = WarningLabel()
        self.add(buttons, row(self.frc, self.nena), self.said, self.warnings)
        result.filtered.connect(self._forget)
        self._forget()

    def _forget(self) -> None:
        self.said.clear()
        self.frc.hide()
        self.nena.hide()
        self.warnings.say([])

    def _start(self, measure: Callable[[pd.DataFrame], Job[Any]], plot: Callable[[Any], None] = lambda _: None) -> None:
        passing = self._result.passing

        def then(figures: object) -> None:
            self._forget()
            if self._result.passing is not passing:
                raise InputError("The filters were changed during the measurement. Measure again.")
            self.said.setText(str(figures))
            self.warnings.say(self._controls.jobs.take_warnings())
            plot(figures)

        self._controls.jobs.start(self._result.on_passing(measure), then)

    def _measure(self) -> None:
        from napari_oriencode.analysis.frc import THRESHOLD
        from napari_oriencode.pipeline import analysing

        def plot(quality: analysing.Quality) -> None:
            if not isinstance(ring := quality.resolution, str):
                near = ring.per_nm < 3 / ring.resolution_nm
                self.frc.curves(1000 * ring.per_nm[near], {"": ring.correlation[near]})
                self.frc.addLine(y=THRESHOLD, pen="grey")
            if not isinstance(blinks := quality.precision, str):
                self.nena.curves(blinks.distance, {"seen": blinks.pairs, "fit": blinks.fitted})

        self._start(analysing.quality, plot)

    def _compare(self) -> None:
        from napari_oriencode.pipeline import analysing

        def compare_with(truth: pd.DataFrame) -> None:
            of_reading = self._controls.jobs.take_warnings()

            def compare(rows: pd.DataFrame) -> Job[object]:
                yield from warn(of_reading)
                return (yield from analysing.compare(rows, truth))

            self._start(compare)

        pixel_size_nm = self._result.get().attrs.get("camera", {}).get("pixel_size_nm")
        if path := ask_which(self, self._result.source, "table of the truth", TABLES):
            read_then(self._controls.jobs, path, pixel_size_nm, compare_with)
