"""The commands that start from a movie or from beads."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from napari_oriencode.calibration.settings import CalibrationSettings
from napari_oriencode.cli.camera_flags import BeadCamera, Camera, CameraFlags, named_or_stored
from napari_oriencode.cli.options import (
    BEADS_HELP,
    STACK_HELP,
    Calibration,
    Device,
    Movie,
    NoWif,
    Output,
    Part,
    Psf,
    SettingsFile,
    Start,
    Table,
    TableUnit,
    Training,
    Unchecked,
    app,
    stored_in,
)
from napari_oriencode.cli.watching import stopping, watch
from napari_oriencode.errors import InputError
from napari_oriencode.io.movies.selection import EVERYTHING
from napari_oriencode.job_settings import JobSettings, overridden
from napari_oriencode.training.settings import TrainingSettings

_CAMERA, _CALIBRATION, _TRAINING = CameraFlags(), CalibrationSettings(), TrainingSettings()


def _why_no_window() -> str | None:
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return "There is no display."
    if not (find_spec("PyQt6") or find_spec("PySide6")):
        return "Qt is not installed; 'pip install PyQt6' adds it."
    return None


@app.default
def window() -> None:
    if reason := _why_no_window():
        raise InputError(f"{reason} 'oriencode --help' lists the commands that need no window.")
    from napari_oriencode.gui.window import open_window

    open_window()


@app.command
def demo(
    *,
    output: Output = Path("oriencode-demo"),
    headless: bool = False,
    training: Training = _TRAINING,
    device: Device = "auto",
) -> None:
    """Do the whole job on built-in sample data, in napari if there is a display.

    Parameters
    ----------
    headless
        Open no window; write a CSV and a picture.
    """
    from napari_oriencode import sample
    from napari_oriencode.pipeline import calibrating, localizing, reporting, tables
    from napari_oriencode.pipeline.training import train
    from napari_oriencode.sample.making import write_sample

    output.mkdir(parents=True, exist_ok=True)
    files, table = write_sample(output), output / "demo-localizations.csv"
    if not headless and not _why_no_window():
        from napari_oriencode.gui.window import open_window

        open_window(lambda dock: dock.demonstrate(files, training, device, table))
        return
    psf = watch(calibrating.calibrate(files.beads, files.camera, device=device, **dict(sample.CALIBRATION))).psf
    model = watch(train(files.movie, psf, files.camera, device=device, **dict(training)))
    rows = watch(localizing.localize(files.movie, model, check=False, device=device))
    watch(tables.export(rows, table))
    reporting.save_overview(rows, table.with_suffix(".png"))
    print(f"Drew them in {table.with_suffix('.png')}.")


@app.command
def info(movie: Movie, /, *, part: Part = EVERYTHING) -> None:
    """Print a movie's size, and what its metadata and its noise say of the camera, as JSON."""
    from napari_oriencode.pipeline.describe import info

    print(json.dumps(info(movie, part), indent=2))


@app.command
def calibrate(
    beads: Annotated[list[Path], Parameter(help=BEADS_HELP)],
    /,
    *,
    output: Annotated[Output, Parameter(help="The PSF to write. Its report goes beside it, with .png added.")],
    calibration: Calibration = _CALIBRATION,
    camera: Camera = _CAMERA,
    bead_camera: BeadCamera = None,
    part: Part = EVERYTHING,
    settings: SettingsFile = None,
    device: Device = "auto",
) -> None:
    """Fit a spline PSF to bead z-stacks."""
    from napari_oriencode.pipeline.calibrating import calibrate, like_the_movies

    stored, report = stored_in(settings, output), output.with_name(f"{output.name}.png")
    theirs = named_or_stored(bead_camera, stored.bead_camera, output, report)
    # In a settings file, frames and region are the movie's.
    known, channel = like_the_movies(beads, camera.settings(stored.camera, output), theirs, stored.part)
    options: dict[str, Any] = {
        "selection": overridden(channel, part),
        "output": output,
        "report": report,
        "device": device,
    }
    watch(calibrate(beads, known, **options | dict(overridden(stored.calibration, calibration))))


@app.command
def train(
    movie: Movie,
    /,
    *,
    output: Output,
    psf: Psf = None,
    start: Start = None,
    camera: Camera = _CAMERA,
    training: Training = _TRAINING,
    part: Part = EVERYTHING,
    settings: SettingsFile = None,
    unchecked: Unchecked = False,
    device: Device = "auto",
) -> None:
    """Train a network for movies like this one. Ctrl-C stops early and keeps the model; a second one discards it."""
    from napari_oriencode.pipeline.training import train

    stored = stored_in(settings, output)
    options: dict[str, Any] = {
        "start": start,
        "selection": overridden(stored.part, part),
        "check": not unchecked,
        "device": device,
    }
    known, chosen = camera.settings(stored.camera, output), overridden(stored.training, training)
    with stopping() as stop:
        watch(train(movie, psf, known, output=output, stop=stop, **options | dict(chosen)))
    if stop.is_set():
        raise KeyboardInterrupt


@app.command
def localize(
    movies: Annotated[list[Path], Parameter(help=f"Movies, each {STACK_HELP}.")],
    /,
    *,
    model: Annotated[Path, Parameter(help="The model that `train` wrote.")],
    output: Annotated[Output, Parameter(help="The .csv, or Picasso's .hdf5, to write; for several movies, a folder.")],
    camera: Camera = _CAMERA,
    part: Part = EVERYTHING,
    settings: SettingsFile = None,
    no_wif: NoWif = False,
    unchecked: Unchecked = False,
    device: Device = "auto",
    scheduler: Annotated[str | None, Parameter(help="A Dask scheduler's address; its workers do the job.")] = None,
) -> None:
    """Find the molecules in movies, with a trained model. An interrupted run goes on when it is started again.

    By default the camera is the model's, and all the GPUs of this machine are used.
    """
    from napari_oriencode.pipeline.localizing import localize_to_file

    stored = stored_in(settings, output)
    known, part = camera.settings(stored.camera, output), overridden(stored.part, part)
    options: dict[str, Any] = {"wif": not no_wif, "check": not unchecked, "device": device, "scheduler": scheduler}
    watch(localize_to_file(movies, model, output, known, selection=part, **options))


@app.command
def run(
    movie: Movie,
    /,
    *,
    output: Annotated[Output, Parameter(help="The .csv, or Picasso's .hdf5, to write.")],
    beads: Annotated[list[Path] | None, Parameter(help=f"{BEADS_HELP} Without beads the job is 2D.")] = None,
    calibration: Calibration = _CALIBRATION,
    camera: Camera = _CAMERA,
    bead_camera: BeadCamera = None,
    training: Training = _TRAINING,
    part: Part = EVERYTHING,
    settings: SettingsFile = None,
    save_model: Annotated[Path | None, Parameter(help="Also keep the trained model, for further movies.")] = None,
    report: Annotated[Path | None, Parameter(help="Also draw the calibration, as .png, .pdf or .svg.")] = None,
    no_wif: NoWif = False,
    unchecked: Unchecked = False,
    device: Device = "auto",
) -> None:
    """Calibrate, train and localize in one go."""
    from napari_oriencode.pipeline.running import run

    stored = stored_in(settings, output, save_model or output)
    # A file may hold settings for beads that a 2D job does not have.
    stored = stored if beads else JobSettings(camera=stored.camera, part=stored.part, training=stored.training)
    theirs = bead_camera or (stored.bead_camera if stored.bead_camera.model_fields_set else None)
    options: dict[str, Any] = {
        "bead_camera": theirs,
        "selection": overridden(stored.part, part),
        "model_output": save_model,
    }
    options |= {
        "report": report,
        "wif": not no_wif,
        "check": not unchecked,
        "device": device,
        **dict(overridden(stored.calibration, calibration)),
        **dict(overridden(stored.training, training)),
    }
    watch(run(movie, beads, camera.settings(stored.camera, output, save_model or output), output, **options))


@app.command
def wif(
    movie: Movie,
    table: Table,
    /,
    *,
    output: Output,
    psf: Psf = None,
    unit: TableUnit = None,
    camera: Camera = _CAMERA,
    part: Part = EVERYTHING,
    settings: SettingsFile = None,
    unchecked: Unchecked = False,
    device: Device = "auto",
) -> None:
    """Score how well the raw frames support each row of any program's table."""
    from napari_oriencode.pipeline.scoring import wif

    stored = stored_in(settings, output)
    known, part = camera.settings(stored.camera, output), overridden(stored.part, part)
    watch(wif(movie, table, psf, known, selection=part, unit=unit, output=output, check=not unchecked, device=device))
