"""The `oriencode` command. Each command imports what it needs, so that `--help` is quick."""

import json
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, TypeVar

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from napari_oriencode.calibration.settings import CalibrationSettings
from napari_oriencode.errors import InputError, explain
from napari_oriencode.progress import Countdown, Job, Progress, finish
from napari_oriencode.settings import DEVICE_HELP
from napari_oriencode.training.settings import TrainingSettings

_T = TypeVar("_T")


def _flag(name: str) -> str:
    return name.removesuffix("_nm").replace("_", "-")


app = App(
    name="oriencode",
    help="3D single-molecule localization. With no command, opens napari with the dock.",
    version=lambda: version("napari-oriencode"),
    default_parameter=Parameter(negative=(), name_transform=_flag),
)

Movie = Annotated[Path, Parameter(help="A TIFF stack, or a folder of single frames.")]
Beads = Annotated[Path, Parameter(help="The bead z-stack: a TIFF stack, or a folder of single slices.")]
CameraFile = Annotated[Path, Parameter(help="The camera's settings, as TOML.")]
Output = Annotated[Path, Parameter(alias="-o", help="Where to write the result.")]
Device = Annotated[str, Parameter(help=DEVICE_HELP)]
Calibration = Annotated[CalibrationSettings, Parameter(name="*")]
Training = Annotated[TrainingSettings, Parameter(name="*")]
_TRAINING = TrainingSettings()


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
    from napari_oriencode import pipeline, sample

    output.mkdir(parents=True, exist_ok=True)
    files, table = sample.write_sample(output), output / "demo-localizations.csv"
    if not headless and not _why_no_window():
        from napari_oriencode.gui.window import open_window

        open_window(lambda dock: dock.demonstrate(files, training, device, table))
        return
    from napari_oriencode.io.picture import save_picture

    psf = _watch(pipeline.calibrate(files.beads, files.camera, device=device, **dict(sample.CALIBRATION))).psf
    model = _watch(pipeline.train(files.movie, psf, files.camera, device=device, **dict(training)))
    rows = _watch(pipeline.localize(files.movie, model, device=device))
    _watch(pipeline.export(rows, table))
    save_picture(rows, table.with_suffix(".png"))
    print(f"Drew them in {table.with_suffix('.png')}.")


@app.command
def info(movie: Movie, /) -> None:
    """Print a movie's size and what it says of the camera, as JSON."""
    from napari_oriencode.io.movie import info

    print(json.dumps(info(movie), indent=2))


@app.command
def calibrate(
    beads: Beads, /, *, calibration: Calibration, camera: CameraFile, output: Output, device: Device = "auto"
) -> None:
    """Fit a spline PSF to a bead z-stack."""
    from napari_oriencode import pipeline

    _watch(pipeline.calibrate(beads, camera, output=output, device=device, **dict(calibration)))


@app.command
def train(
    movie: Movie,
    /,
    *,
    psf: Annotated[Path, Parameter(help="The PSF that `calibrate` wrote.")],
    camera: CameraFile,
    output: Output,
    training: Training = _TRAINING,
    device: Device = "auto",
) -> None:
    """Train a network for movies like this one."""
    from napari_oriencode import pipeline

    _watch(pipeline.train(movie, psf, camera, output=output, device=device, **dict(training)))


@app.command
def localize(
    movies: Annotated[list[Path], Parameter(help="TIFF stacks, or folders of single frames.")],
    /,
    *,
    model: Annotated[Path, Parameter(help="The model that `train` wrote.")],
    output: Annotated[Output, Parameter(help="The CSV to write; for several movies, a folder.")],
    camera: Annotated[Path | None, Parameter(help="The camera's settings, if they are not the model's.")] = None,
    device: Device = "auto",
) -> None:
    """Find the molecules in movies, with a trained model."""
    from napari_oriencode import pipeline

    _watch(pipeline.localize_to_csv(movies, model, output, camera, device=device))


@app.command
def run(
    movie: Movie,
    /,
    *,
    beads: Beads,
    calibration: Calibration,
    camera: CameraFile,
    output: Output,
    training: Training = _TRAINING,
    save_model: Annotated[Path | None, Parameter(help="Also keep the trained model, for further movies.")] = None,
    device: Device = "auto",
) -> None:
    """Calibrate, train and localize in one go."""
    from napari_oriencode import pipeline

    settings = dict(calibration) | dict(training)
    _watch(pipeline.run(movie, beads, camera, output, model_output=save_model, device=device, **settings))


def main(arguments: Sequence[str] | None = None) -> None:
    # What matters of tifffile's complaints reaches the user as our own message.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    # A cluster's time limit then clears away the partial output, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
        command(*bound.args, **bound.kwargs)
    except CycloptsError as error:
        flags = {name: f"--{_flag(name)}" for name in CalibrationSettings.model_fields | TrainingSettings.model_fields}
        sys.exit(explain(error.__cause__, flags) if isinstance(error.__cause__, ValidationError) else str(error))
    except KeyboardInterrupt:
        sys.exit("Stopped.")
    except Exception as error:
        sys.exit(explain(error))
