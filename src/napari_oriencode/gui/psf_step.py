"""The dock's second box: from beads to a PSF."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtCore import Signal  # type: ignore[attr-defined]

from napari_oriencode.calibration.settings import CalibrationSettings
from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.errors import InputError
from napari_oriencode.gui import layers, movie_layer
from napari_oriencode.gui.chooser import BETWEEN_PATHS, STACKS, StackChooser
from napari_oriencode.gui.controls import Controls
from napari_oriencode.gui.data_step import DataStep
from napari_oriencode.gui.dialogs import ReportDialog, ask_which
from napari_oriencode.gui.forms import Origin, SettingsForm
from napari_oriencode.gui.outcome import Outcome
from napari_oriencode.gui.plots import Plot
from napari_oriencode.gui.step import Step, WarningLabel
from napari_oriencode.progress import Job
from napari_oriencode.survey.camera import pixel_size_in

if TYPE_CHECKING:
    from napari_oriencode.calibration.result import Calibration
    from napari_oriencode.psf.spline import PSF


STACK, BEADS = "Bead stack, from above", "Beads"
_USED, _LEFT_OUT = "lime", "tomato"


def is_3d(psf: PSF | None) -> bool:
    from napari_oriencode.psf.shape import is_planar

    return psf is not None and not is_planar(psf)


class PsfStep(Step):
    file_met = Signal(str)

    def __init__(self, controls: Controls, data: DataStep) -> None:
        super().__init__("2  PSF", "Bead size, and the beads' own camera")
        self._controls, self._data = controls, data
        self.beads = StackChooser(controls, "bead z-stack", f"{STACKS} *.mat", several=True)
        self.beads.edit.setPlaceholderText("The bead z-stack; none for 2D")
        self.form.addRow(self.beads)
        self.settings = SettingsForm(CalibrationSettings, self, ("z_step_nm",))
        self.camera = SettingsForm(CameraSettings, self, title="Beads: {}")
        self.outcome = Outcome["Calibration"](
            "Calibrate or load a PSF first.",
            lambda: (self.beads.text, data.figures.typed.get("pixel_size_nm"), self.settings.typed, self.camera.typed),
        )
        self.plot = Plot(controls.viewer, "", "z (stage nm)", "precision (nm)")
        self.plot.hide()
        buttons = controls.row(
            ("Calibrate", "Fit a spline PSF to the beads", self.calibrate),
            ("Report…", "Show the beads, the PSF and its precision", self._report),
            ("Load PSF…", "Use an earlier calibration", self._load),
            ("Save PSF…", "Keep this one", self._save),
        )
        self.cautions = WarningLabel()
        self.add(self.cautions, buttons, self.plot, self.outcome.label, self.outcome.warnings)
        for form in self.settings, self.camera:
            form.on_change(controls.refresh)
        self.beads.changed.connect(self._beads_changed)
        controls.refreshed.connect(lambda: self.cautions.say([*self.settings.cautions(), *self.camera.cautions()]))

    @property
    def wanted(self) -> bool:
        return bool(self.beads.text) and self.outcome.wanted

    def psf(self) -> PSF | None:
        """With beads chosen but not calibrated, a job must not fall back to 2D."""
        return self.outcome.get().psf if self.outcome.value or self.beads.text else None

    def _beads_changed(self) -> None:
        # Emptying the field is how a user goes back to 2D, and new beads replace a PSF that was loaded.
        if not self.beads.text or self.outcome.loaded:
            self.outcome.clear()
            self.plot.hide()
        layers.hide(self._controls.viewer, STACK, BEADS)
        self._meet_file()
        self._controls.refresh()

    def _meet_file(self) -> None:
        name = Path(self.beads.text).name
        facts = self.beads.facts()
        step = {"z_step_nm": facts["z_step_nm"]} if facts.get("z_step_nm") else {}
        pixels = {"pixel_size_nm": size} if (size := pixel_size_in(facts)) else {}
        self.settings.withdraw(Origin.SAMPLE)
        self.settings.forget_answer("lean")
        self.settings.meet_file(name, step)
        hint = "{0:g} or -{0:g}: give its sign" if facts.get("z_step_from_stage") else "{1:g}, from the file"
        self.settings.suggest({key: hint.format(abs(value), value) for key, value in step.items()})
        self.camera.meet_file(name, pixels)
        if not self._data.movie.text:
            # With no movie yet, the pixel size in step 1 is the beads'.
            self._data.figures.meet_file(name, pixels)
        self.file_met.emit(name)

    def calibrate(self) -> None:
        from napari_oriencode.pipeline import calibrating

        if self.outcome.loaded:
            raise InputError("This PSF was loaded from a file. To calibrate another, choose a bead z-stack.")
        beads, settings, data = self.beads.read_several(), self.settings.read(), self._data
        if data.pixels:
            calibrating.check_same_pixels([data.movie.text, *beads])
        camera, part = calibrating.like_the_movies(beads, data.camera(), self.camera.read(), data.part.read())
        camera = camera.model_copy(update={"pixel_size_nm": camera.pixel_size_nm or data.pixel_size_nm})
        job = calibrating.calibrate(beads, camera, selection=part, device=data.device.currentText(), **dict(settings))
        self._controls.make(job, self.outcome, beads[0], self._show)

    def adopt(self, psf: PSF, path: Path) -> None:
        """Use the PSF of a stored file, which takes the beads' place in their field."""
        from napari_oriencode.calibration.result import Calibration

        calibration = Calibration(psf)
        self.beads.display(path)
        self._meet_file()
        layers.hide(self._controls.viewer, STACK, BEADS)
        self.outcome.load(calibration, f"From {path.name}: {self._show(calibration)}", str(path))

    def _show(self, calibration: Calibration) -> str:
        import torch

        from napari_oriencode.psf.shape import TYPICAL_PHOTONS, is_planar, typical_crlb_nm, usable_range_nm

        psf, viewer = calibration.psf, self._controls.viewer
        self.plot.setToolTip(f"The best precision that this PSF allows for a molecule of {TYPICAL_PHOTONS:.0f} photons")
        z_nm = torch.linspace(*usable_range_nm(psf), 41)
        self.plot.curves(z_nm, dict(zip("xy" if is_planar(psf) else "xyz", typical_crlb_nm(psf, z_nm).T, strict=False)))
        if calibration.views:
            movie_layer.set_aside(viewer, [Path(file) for file in self.beads.text.split(BETWEEN_PATHS)])
            beads, pixel_nm = [bead for bead in calibration.beads if bead.stack == 0][:300], psf.pixel_size_nm
            stack = layers.put_image(viewer, STACK, calibration.views[0].clamp(min=0).sqrt().numpy(), pixel_nm, (0, 0))
            colours, at = [_LEFT_OUT if bead.rejected else _USED for bead in beads], [(b.row, b.column) for b in beads]
            reasons = {
                "string": [bead.rejected or "" for bead in beads],
                "color": _LEFT_OUT,
                "size": 9,
                "translation": (-900, 0),
            }
            rings = layers.put_rings(
                viewer, BEADS, (np.array(at) + 0.5) * pixel_nm, size=1200, border_color=colours, text=reasons
            )
            movie_layer.show_only(viewer, stack, rings)
        return str(calibration)

    def _report(self) -> None:
        from napari_oriencode.pipeline import calibrating

        def draw(calibration: Calibration) -> Job[bytes]:
            with tempfile.TemporaryDirectory() as folder:
                yield from calibrating.save_report(calibration, Path(folder, "report.png"))
                return Path(folder, "report.png").read_bytes()

        self._controls.jobs.start(
            draw(self.outcome.get()), lambda png: ReportDialog(self, png, self.outcome.source).show()
        )

    def _save(self) -> None:
        from napari_oriencode.io.store import save_psf

        self._controls.save_outcome(lambda made, path: save_psf(made.psf, path), self.outcome, "PSF", ".psf")

    def _load(self) -> None:
        from napari_oriencode.io.store import load_psf

        if path := ask_which(self, self._controls.near, "PSF", ".psf"):
            self.adopt(load_psf(path), path)
