"""The app, and the options that its commands share."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from napari_oriencode.calibration.settings import CalibrationSettings
from napari_oriencode.io.movies.selection import Selection
from napari_oriencode.io.tables.units import PIXEL_SIZE_HELP, UNIT_HELP, Unit
from napari_oriencode.job_settings import JobSettings, load_settings
from napari_oriencode.settings import DEVICE_HELP, UNCHECKED_HELP
from napari_oriencode.training.settings import TrainingSettings


def flag(name: str) -> str:
    return name.removesuffix("_nm").replace("_", "-")


app = App(
    name="oriencode",
    help="3D single-molecule localization. With no command, opens napari with the dock.",
    version=lambda: version("napari-oriencode"),
    default_parameter=Parameter(negative=(), name_transform=flag),
)


STACK_HELP = "a TIFF, STK or ND2 stack, or a folder of single frames"
Movie = Annotated[Path, Parameter(help=f"The movie: {STACK_HELP}.")]
BEADS_HELP = f"Bead z-stacks to pool, each {STACK_HELP}; or SMAP's _3dcal.mat."
Table = Annotated[Path, Parameter(help="From ThunderSTORM, Picasso, SMAP, DECODE, ZOLA-3D or rapidSTORM.")]
TablePixelSize = Annotated[float | None, Parameter(help=PIXEL_SIZE_HELP)]
TableUnit = Annotated[Unit | None, Parameter(help=UNIT_HELP)]
Output = Annotated[Path, Parameter(alias="-o", help="Where to write the result.")]
Psf = Annotated[Path | None, Parameter(help="From `calibrate`, or SMAP's _3dcal.mat. Without it the job is 2D.")]
Start = Annotated[Path | None, Parameter(help="A model to train further. Without --psf, its PSF is used.")]
NoWif = Annotated[bool, Parameter(help="Leave out the wif and log_likelihood_ratio columns, which is faster.")]
Device = Annotated[str, Parameter(help=DEVICE_HELP)]
Unchecked = Annotated[bool, Parameter(help=UNCHECKED_HELP)]
Part = Annotated[Selection, Parameter(name="*", group="Part of the file")]
Calibration = Annotated[CalibrationSettings, Parameter(name="*", group="Calibration")]
Training = Annotated[TrainingSettings, Parameter(name="*", group="Training")]
SettingsFile = Annotated[Path | None, Parameter(help="Settings that the dock has saved. Other options override them.")]


def stored_in(settings: Path | None, *outputs: Path) -> JobSettings:
    from napari_oriencode.pipeline.files import check_not_inputs

    check_not_inputs(outputs, [settings])
    return load_settings(settings) if settings else JobSettings()
