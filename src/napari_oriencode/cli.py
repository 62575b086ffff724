"""The `oriencode` command. Each command imports what it needs, so that `--help` is quick."""

import io
import json
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from threading import Event
from typing import Annotated, Any, TypeVar

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from napari_oriencode.calibration.settings import CalibrationSettings
from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.errors import InputError, explain
from napari_oriencode.io.movies.selection import EVERYTHING, Selection
from napari_oriencode.progress import Countdown, Job, Progress, finish
from napari_oriencode.settings import DEVICE_HELP, UNCHECKED_HELP
from napari_oriencode.table import Format
from napari_oriencode.training.settings import TrainingSettings

_T = TypeVar("_T")
_CAMERA_FIELDS = CameraSettings.model_fields


def _flag(name: str) -> str:
    return name.removesuffix("_nm").replace("_", "-")


app = App(
    name="oriencode",
    help="3D single-molecule localization. With no command, opens napari with the dock.",
    version=lambda: version("napari-oriencode"),
    default_parameter=Parameter(negative=(), name_transform=_flag),
)


@dataclass(frozen=True)
class _CameraFlags:
    camera: Annotated[
        str | None, Parameter(help="The camera's settings: a TOML file, or the name of a remembered camera.")
    ] = None
    pixel_size_nm: Annotated[float | None, Parameter(help=_CAMERA_FIELDS["pixel_size_nm"].description)] = None
    em_gain: Annotated[str | None, Parameter(help=_CAMERA_FIELDS["em_gain"].description)] = None

    def settings(self, *outputs: Path) -> CameraSettings:
        from napari_oriencode.pipeline.files import camera_settings, check_not_inputs

        check_not_inputs(outputs, [self.camera])
        flags = {name: value for name, value in vars(self).items() if name in _CAMERA_FIELDS and value is not None}
        return CameraSettings(**camera_settings(self.camera).model_dump(exclude_unset=True) | flags)


_STACK_HELP = "a TIFF, STK or ND2 stack, or a folder of single frames"
Movie = Annotated[Path, Parameter(help=f"The movie: {_STACK_HELP}.")]
_BEADS_HELP = f"Bead z-stacks to pool, each {_STACK_HELP}; or SMAP's _3dcal.mat."
Table = Annotated[Path, Parameter(help="From ThunderSTORM, Picasso, SMAP, DECODE, ZOLA-3D or rapidSTORM.")]
Output = Annotated[Path, Parameter(alias="-o", help="Where to write the result.")]
Psf = Annotated[Path | None, Parameter(help="From `calibrate`, or SMAP's _3dcal.mat. Without it the job is 2D.")]
Start = Annotated[Path | None, Parameter(help="A model to train further. Without --psf, its PSF is used.")]
NoWif = Annotated[bool, Parameter(help="Leave out the wif and log_likelihood_ratio columns, which is faster.")]
Device = Annotated[str, Parameter(help=DEVICE_HELP)]
Unchecked = Annotated[bool, Parameter(help=UNCHECKED_HELP)]
Camera = Annotated[_CameraFlags, Parameter(name="*", group="Camera")]
Part = Annotated[Selection, Parameter(name="*", group="Part of the file")]
Calibration = Annotated[CalibrationSettings, Parameter(name="*", group="Calibration")]
Training = Annotated[TrainingSettings, Parameter(name="*", group="Training")]
_CAMERA, _CALIBRATION, _TRAINING = _CameraFlags(), CalibrationSettings(), TrainingSettings()


def _watch(job: Job[_T]) -> _T:
    """Run a job under a progress bar; its notes go to standard output."""
    from rich import progress as bars
    from rich.console import Console

    console, countdown = Console(stderr=True), Countdown()
    columns = bars.BarColumn(), bars.TextColumn("{task.description}", markup=False)
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1)

        def report(progress: Progress) -> None:
            bar.update(task, completed=progress.done, description=countdown.describe(progress))
            if progress.note:
                print(progress.note, flush=True)

        return finish(job, report)


@contextmanager
def _stopping() -> Iterator[Event]:
    """The first Ctrl-C, or a cluster's time limit, sets the event. The next one interrupts as usual."""
    stop = Event()

    def ask(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    usual = {number: signal.signal(number, ask) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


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

    output.mkdir(parents=True, exist_ok=True)
    files, table = sample.write_sample(output), output / "demo-localizations.csv"
    if not headless and not _why_no_window():
        from napari_oriencode.gui.window import open_window

        open_window(lambda dock: dock.demonstrate(files, training, device, table))
        return
    from napari_oriencode.io.picture import save_picture
    from napari_oriencode.pipeline import calibrating, localizing, tables
    from napari_oriencode.pipeline.training import train

    psf = _watch(calibrating.calibrate(files.beads, files.camera, device=device, **dict(sample.CALIBRATION))).psf
    model = _watch(train(files.movie, psf, files.camera, device=device, **dict(training)))
    rows = _watch(localizing.localize(files.movie, model, check=False, device=device))
    _watch(tables.export(rows, table))
    save_picture(rows, table.with_suffix(".png"))
    print(f"Drew them in {table.with_suffix('.png')}.")


@app.command
def info(movie: Movie, /, *, part: Part = EVERYTHING) -> None:
    """Print a movie's size, and what its metadata and its noise say of the camera, as JSON."""
    from napari_oriencode.pipeline.describe import info

    print(json.dumps(info(movie, part), indent=2))


@app.command
def calibrate(
    beads: Annotated[list[Path], Parameter(help=_BEADS_HELP)],
    /,
    *,
    output: Annotated[Output, Parameter(help="The PSF to write. Its report goes beside it, with .png added.")],
    calibration: Calibration = _CALIBRATION,
    camera: Camera = _CAMERA,
    part: Part = EVERYTHING,
    device: Device = "auto",
) -> None:
    """Fit a spline PSF to bead z-stacks."""
    from napari_oriencode.pipeline.calibrating import calibrate

    known, report = camera.settings(output), output.with_name(f"{output.name}.png")
    _watch(calibrate(beads, known, selection=part, output=output, report=report, device=device, **dict(calibration)))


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
    unchecked: Unchecked = False,
    device: Device = "auto",
) -> None:
    """Train a network for movies like this one. Ctrl-C stops early and keeps the model; a second one discards it."""
    from napari_oriencode.pipeline.training import train

    options: dict[str, Any] = {"start": start, "selection": part, "check": not unchecked, "device": device}
    with _stopping() as stop:
        _watch(train(movie, psf, camera.settings(output), output=output, stop=stop, **options, **dict(training)))
    if stop.is_set():
        raise KeyboardInterrupt


@app.command
def localize(
    movies: Annotated[list[Path], Parameter(help=f"Movies, each {_STACK_HELP}.")],
    /,
    *,
    model: Annotated[Path, Parameter(help="The model that `train` wrote.")],
    output: Annotated[Output, Parameter(help="The .csv, or Picasso's .hdf5, to write; for several movies, a folder.")],
    camera: Camera = _CAMERA,
    part: Part = EVERYTHING,
    no_wif: NoWif = False,
    unchecked: Unchecked = False,
    device: Device = "auto",
) -> None:
    """Find the molecules in movies, with a trained model. By default the camera is the model's."""
    from napari_oriencode.pipeline.localizing import localize_to_file

    known = camera.settings(output)
    _watch(
        localize_to_file(
            movies, model, output, known, selection=part, wif=not no_wif, check=not unchecked, device=device
        )
    )


@app.command
def run(
    movie: Movie,
    /,
    *,
    output: Annotated[Output, Parameter(help="The .csv, or Picasso's .hdf5, to write.")],
    beads: Annotated[list[Path] | None, Parameter(help=f"{_BEADS_HELP} Without beads the job is 2D.")] = None,
    calibration: Calibration = _CALIBRATION,
    camera: Camera = _CAMERA,
    bead_camera: Annotated[str | None, Parameter(help="The beads' own settings, if any.", group="Camera")] = None,
    training: Training = _TRAINING,
    part: Part = EVERYTHING,
    save_model: Annotated[Path | None, Parameter(help="Also keep the trained model, for further movies.")] = None,
    report: Annotated[Path | None, Parameter(help="Also draw the calibration, as .png, .pdf or .svg.")] = None,
    no_wif: NoWif = False,
    unchecked: Unchecked = False,
    device: Device = "auto",
) -> None:
    """Calibrate, train and localize in one go."""
    from napari_oriencode.pipeline.running import run

    options: dict[str, Any] = {"bead_camera": bead_camera, "selection": part, "model_output": save_model}
    options |= {
        "report": report,
        "wif": not no_wif,
        "check": not unchecked,
        "device": device,
        **dict(calibration),
        **dict(training),
    }
    _watch(run(movie, beads, camera.settings(output, save_model or output), output, **options))


@app.command
def wif(
    movie: Movie,
    table: Table,
    /,
    *,
    output: Output,
    psf: Psf = None,
    camera: Camera = _CAMERA,
    part: Part = EVERYTHING,
    unchecked: Unchecked = False,
    device: Device = "auto",
) -> None:
    """Score how well the raw frames support each row of any program's table."""
    from napari_oriencode.pipeline.scoring import wif

    known = camera.settings(output)
    _watch(wif(movie, table, psf, known, selection=part, output=output, check=not unchecked, device=device))


@app.command
def convert(
    table: Table,
    /,
    *,
    output: Annotated[Output, Parameter(help="A .csv, or Picasso's .hdf5.")],
    format: Annotated[Format | None, Parameter(help="By default the output's suffix decides.")] = None,
    pixel_size_nm: Annotated[float | None, Parameter(help="For a table that does not give it.")] = None,
) -> None:
    """Write another program's table in ThunderSTORM's, Picasso's or SMAP's format."""
    from napari_oriencode.pipeline.tables import convert

    _watch(convert(table, output, format, pixel_size_nm))


def main(arguments: Sequence[str] | None = None) -> None:
    # What matters of tifffile's complaints reaches the user as our own message.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    # A cluster's time limit then clears away the partial output, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A redirected Windows console cannot encode µ or σ, and a job must not fail on its own progress.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    kinds = CalibrationSettings, TrainingSettings, Selection, _CameraFlags
    flags = {name: f"--{_flag(name)}" for kind in kinds for name in kind.__annotations__}
    try:
        command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
        command(*bound.args, **bound.kwargs)
    except CycloptsError as error:
        sys.exit(explain(error.__cause__, flags) if isinstance(error.__cause__, ValidationError) else str(error))
    except KeyboardInterrupt:
        sys.exit("Stopped.")
    except Exception as error:
        sys.exit(explain(error, flags))
