"""The dock's fourth box: a preview of one frame, then the whole movie."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from qtpy.QtWidgets import QComboBox

from napari_oriencode import table as t
from napari_oriencode.gui import layers, movie_layer, psf_step
from napari_oriencode.gui.chooser import STACKS
from napari_oriencode.gui.controls import Controls
from napari_oriencode.gui.data_step import DataStep
from napari_oriencode.gui.dialogs import TABLES, ask_movies_and_folder, ask_which, may_replace
from napari_oriencode.gui.network_step import NetworkStep
from napari_oriencode.gui.outcome import Outcome
from napari_oriencode.gui.picture import LivePicture
from napari_oriencode.gui.psf_step import PsfStep, is_3d
from napari_oriencode.gui.reading import read_then
from napari_oriencode.gui.result import Result
from napari_oriencode.gui.step import Step

if TYPE_CHECKING:
    from napari_oriencode.localization.model import Model
    from napari_oriencode.pipeline.previewing import Preview
    from napari_oriencode.pipeline.task import Found


PREVIEW, PREVIEWED = "Preview", "Previewed molecules"
_RAW = "the frame itself"


class TableStep(Step):
    def __init__(self, controls: Controls, data: DataStep, psf: PsfStep, network: NetworkStep, result: Result) -> None:
        super().__init__("4  Localizations")
        self._controls, self._data, self._psf, self._model, self._result = controls, data, psf, network.outcome, result
        self._viewer, self._live, self._found = controls.viewer, LivePicture(controls), list["Found"]()
        self._network = network
        self._preview: Preview | None = None
        self._previewed_from: object = None
        self.outcome = Outcome[pd.DataFrame](
            "Localize a movie first.", lambda: (data.movie.text, data.part.typed, data.camera_typed, self._model.value)
        )
        self.shown = QComboBox()
        self.shown.addItem(_RAW)
        controls.readied.connect(self._offer_views)
        self.shown.setToolTip("The model's image, what it leaves unexplained, or one of the network's 13 channels")
        self.shown.currentTextChanged.connect(self._show_view)
        self.form.addRow(
            controls.row(("Preview", "Localize the frame in view, and show:", self._start_preview)), self.shown
        )
        buttons = controls.row(
            ("Localize", "Find the molecules in every frame, with their WIF confidence", self.localize),
            ("Queue…", "Localize several movies with this model, each to a CSV", self._queue),
            ("Open table…", "Look at a table made earlier, or by another program", self._open),
            ("Score table…", "Give another program's table of this movie its WIF confidence", self._score),
        )
        self.add(buttons, self.outcome.label, self.outcome.warnings)
        controls.refreshed.connect(self._leave_preview)
        data.movie_shown.connect(self._clear_preview)
        controls.jobs.sighted.connect(self._watch)
        self._viewer.dims.events.point.connect(self._leave_preview)

    def _offer_views(self) -> None:
        from napari_oriencode.pipeline.previewing import VIEWS

        self.shown.addItems(VIEWS)

    def _start_preview(self) -> None:
        from napari_oriencode.pipeline import previewing

        data = self._data
        data.restore_movie()
        frame = movie_layer.frame_in_view(self._viewer) or 1
        middle_nm = self._viewer.scene.camera.center[-2:]
        job = previewing.preview(
            data.movie.read(),
            self._model.get(),
            frame,
            data.camera_beside_model(),
            around_nm=middle_nm,
            **data.options(),
        )
        self._clear_preview()
        self._previewed_from = self.outcome.inputs()
        self._controls.jobs.start(job, self._show_preview)

    def _show_preview(self, preview: Preview) -> None:
        movie_layer.place_movie(self._viewer, preview.pixel_size_nm)
        movie_layer.show_only(self._viewer, refit=False)
        self._preview = preview
        self._show_view()
        layers.put_rings(self._viewer, PREVIEWED, preview.rows[[t.Y, t.X]].to_numpy(), size=450, border_color="lime")
        self._controls.jobs.say(f"{len(preview.rows):,} molecules in frame {preview.origin[0] + 1:,}.")
        self._leave_preview()

    def _show_view(self) -> None:
        if preview := self._preview:
            name, size_nm = self.shown.currentText(), preview.pixel_size_nm
            image = preview.images.get(name, next(iter(preview.images.values())))
            limits = (-4, 4) if name.startswith("residual") else (float(image.min()), float(image.max()) + 1e-3)
            corner_nm = preview.origin[1] * size_nm, preview.origin[2] * size_nm
            layer = layers.put_image(self._viewer, PREVIEW, image, size_nm, corner_nm, contrast_limits=limits)
            layer.visible, layer.colorbar.visible = name != _RAW, True
            # The network's own z is the PSF's, whatever the refractive indices.
            layers.caption(self._viewer, layer, name.replace("z (nm)", "z (stage nm)"))

    def _leave_preview(self, _event: object = None) -> None:
        """It is of one frame, model and camera, and would mislead with any other."""
        if self._preview is None:
            return
        same_frame = movie_layer.frame_in_view(self._viewer) == self._preview.origin[0] + 1
        if not same_frame or self._previewed_from != self.outcome.inputs():
            self._clear_preview()

    def _clear_preview(self) -> None:
        self._preview = None
        layers.hide(self._viewer, PREVIEW, PREVIEWED)

    def _model_to_localize_with(self) -> Model:
        model = self._model.get()
        if is_3d(model.psf):
            self._data.ask_for_immersion(model.camera.optics)
        return model

    def localize(self) -> None:
        from napari_oriencode.pipeline import localizing

        data = self._data
        movie = data.movie.read()
        job = localizing.localize(movie, self._model_to_localize_with(), data.camera_beside_model(), **data.options())
        made_from = self.outcome.inputs()

        def keep(rows: pd.DataFrame) -> None:
            summary = self._show_found(rows, movie, Path(movie).name)
            self.outcome.set(rows, summary, movie, made_from, self._result.warnings)

        self._found = []
        self._controls.run(job, keep, otherwise=lambda: self._keep_part(movie))
        self._result.growing = True

    def _watch(self, found: object) -> None:
        from napari_oriencode.pipeline.task import Found

        if isinstance(found, Found) and self._result.growing:
            self._found.append(found)
            self._live.add(found.rows, found.record)

    def _keep_part(self, movie: str) -> None:
        self._result.growing = False
        self._live.end()
        if sum(len(found.rows) for found in self._found):
            rows = pd.concat([found.rows for found in self._found], ignore_index=True)
            rows.attrs = dict(self._found[-1].record.items())
            summary = (
                f"Stopped after frame {rows.attrs['last frame']:,}. {self._show_found(rows, movie, 'those frames')}"
            )
            self.outcome.load(rows, summary, movie, self._result.warnings)
            self._controls.refresh()

    def _show_found(self, rows: pd.DataFrame, movie: str, where: str) -> str:
        """Only a table that this model has just found can have this model's calibration."""
        self._found = []
        self._result.growing = False
        self._live.end()
        if self._network.calibration:
            rows.attrs["calibration"] = self._network.calibration
        return self._show(rows, movie, movie, where)

    def _show(self, rows: pd.DataFrame, source: str, movie: str, where: str) -> str:
        self._clear_preview()
        layers.hide(self._viewer, psf_step.STACK, psf_step.BEADS)
        self._result.begin(rows, source, movie, self._controls.jobs.take_warnings())
        return " ".join([*self._controls.jobs.notes, f"{len(rows):,} localizations in {where}."])

    def _queue(self) -> None:
        from napari_oriencode.pipeline import localizing

        model = self._model_to_localize_with()
        data = self._data
        if chosen := ask_movies_and_folder(self, self._controls.near, STACKS):
            movies, folder = chosen
            if may_replace(self, localizing.outputs_in(folder, movies)):
                job = localizing.localize_to_file(movies, model, folder, data.camera_beside_model(), **data.options())
                self._controls.jobs.start(job, lambda _: self._controls.jobs.say(f"Wrote the tables to {folder}."))

    def _open(self) -> None:
        def show(rows: pd.DataFrame, path: Path) -> None:
            self.adopt(rows, path)
            self._result.mark_saved(rows)

        if path := ask_which(self, self._controls.near, "table", TABLES):
            self._controls.near = self._controls.near or str(path)
            read_then(self._controls.jobs, path, self._data.pixel_size_nm, lambda rows: show(rows, path))

    def adopt(self, rows: pd.DataFrame, path: Path, movie: str = "") -> None:
        """Work on the `rows` of the file at `path`, which are known to be of `movie` if that is given."""
        summary = self._show(rows, str(path), movie, path.name)
        self.outcome.load(rows, summary, str(path), self._result.warnings)
        self._controls.refresh()

    def _score(self) -> None:
        from napari_oriencode.pipeline import scoring

        data = self._data
        movie = data.movie.read()
        psf = self._psf.psf()

        def score(rows: pd.DataFrame, path: Path) -> None:
            job = scoring.wif(movie, rows, psf, data.camera(), **data.options())
            self._controls.jobs.start(job, lambda scored: self.adopt(scored, path, movie))

        if path := ask_which(self, movie, "table", TABLES):
            pixel_size_nm = data.pixel_size_nm or (psf.pixel_size_nm if psf else None)
            read_then(self._controls.jobs, path, pixel_size_nm, lambda rows: score(rows, path))
