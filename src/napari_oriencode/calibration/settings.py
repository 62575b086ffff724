"""What the user tells us about a bead stack."""

from typing import Literal, TypeAlias

from pydantic import Field, field_validator

from napari_oriencode.settings import Settings

LeanCause: TypeAlias = Literal["stage", "optics"]


class CalibrationSettings(Settings):
    z_step_nm: float | None = Field(
        default=None,
        ge=-500,
        le=500,
        title="z step (nm)",
        description="Distance between slices: positive if the focus moves into the sample, else negative. "
        "If empty, it is read from the file, unless that gives only a stage's direction.",
    )
    bead_diameter_nm: float = Field(
        default=100.0,
        ge=0,
        le=250,
        title="Bead diameter (nm)",
        description="The blur that beads of this size add is taken out of the PSF; 0 for single dyes.",
    )
    lean: LeanCause | None = Field(
        default=None,
        title="Lean",
        description="Why the beads move sideways through focus: the stage slid, which is taken out, or the optics "
        "make the PSF lean, which is kept. If empty, a lean too large for ordinary optics stops the calibration.",
    )

    @field_validator("z_step_nm")
    @classmethod
    def _in_nanometres(cls, step: float | None) -> float | None:
        if step is not None and abs(step) < 1:
            raise ValueError("it should be at least 1 nm in size (0.01 µm is 10 nm)")
        return step
