"""The options that describe the camera and the objective."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from pydantic import ValidationError

from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.errors import InputError, explain
from napari_oriencode.optics import Optics

_OPTICS_FLAGS = {"immersion_index": "--immersion", "sample_index": "--sample-medium", "na": "--na"}


def _like_field(name: str) -> Parameter:
    field = (CameraSettings.model_fields | Optics.model_fields)[name]
    names = f" The names are {', '.join(field.examples)}." if field.examples else ""
    return Parameter(help=f"{field.description}{names}")


@dataclass(frozen=True)
class CameraFlags:
    camera: Annotated[
        str | None, Parameter(help="The camera's settings: a TOML file, or the name of a remembered camera.")
    ] = None
    pixel_size_nm: Annotated[float | None, _like_field("pixel_size_nm")] = None
    em_gain: Annotated[str | None, _like_field("em_gain")] = None
    immersion: Annotated[str | None, _like_field("immersion_index")] = None
    sample_medium: Annotated[str | None, _like_field("sample_index")] = None
    na: Annotated[float | None, _like_field("na")] = None

    def settings(self, stored: CameraSettings, *outputs: Path) -> CameraSettings:
        """A camera that is named replaces the `stored` one, and single figures override either."""
        figures = {"pixel_size_nm": self.pixel_size_nm, "em_gain": self.em_gain, "optics": self._optics()}
        return named_or_stored(self.camera, stored, *outputs).overridden_by(CameraSettings.model_validate(figures))

    def _optics(self) -> Optics:
        figures = {"immersion_index": self.immersion, "sample_index": self.sample_medium, "na": self.na}
        try:
            return Optics.model_validate(figures)
        except ValidationError as error:
            raise InputError(explain(error, _OPTICS_FLAGS)) from error


def named_or_stored(name: str | None, stored: CameraSettings, *outputs: Path) -> CameraSettings:
    from napari_oriencode.pipeline.files import camera_settings, check_not_inputs

    check_not_inputs(outputs, [name])
    return camera_settings(name) if name else stored


Camera = Annotated[CameraFlags, Parameter(name="*", group="Camera")]
BeadCamera = Annotated[
    str | None,
    Parameter(
        help="The figures in which the beads' camera differs from the movie's, as a file or a remembered name.",
        group="Camera",
    ),
]
