"""The `oriencode` command. Each command imports what it needs, so that `--help` is quick."""

import io
import logging
import signal
import sys
from collections.abc import Sequence

from cyclopts import CycloptsError
from pydantic import ValidationError

from napari_oriencode.analysis.settings import ImageSettings, MergeSettings
from napari_oriencode.calibration.settings import CalibrationSettings
from napari_oriencode.cli import movies, tables  # noqa: F401 (they register their commands)
from napari_oriencode.cli.camera_flags import CameraFlags
from napari_oriencode.cli.options import app, flag
from napari_oriencode.errors import explain
from napari_oriencode.io.movies.selection import Selection
from napari_oriencode.training.settings import TrainingSettings


def main(arguments: Sequence[str] | None = None) -> None:
    # What matters of these libraries' complaints reaches the user as our own message.
    for library in "tifffile", "distributed.client":
        logging.getLogger(library).disabled = True
    # A cluster's time limit then clears away the partial output, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A redirected Windows console cannot encode µ or σ, and a job must not fail on its own progress.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    kinds = CalibrationSettings, TrainingSettings, Selection, CameraFlags, MergeSettings, ImageSettings
    flags = {name: f"--{flag(name)}" for kind in kinds for name in kind.__annotations__}
    try:
        command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
        command(*bound.args, **bound.kwargs)
    except CycloptsError as error:
        sys.exit(explain(error.__cause__, flags) if isinstance(error.__cause__, ValidationError) else str(error))
    except KeyboardInterrupt:
        sys.exit("Stopped.")
    except Exception as error:
        sys.exit(explain(error, flags))
