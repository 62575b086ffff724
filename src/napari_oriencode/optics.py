"""The objective and the sample's medium."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from napari_oriencode.settings import Settings

# Objectives for single molecules have about this NA, as a share of their immersion's index.
_USUAL_APERTURE = 0.93
_MEDIA = {"oil": 1.518, "glycerol": 1.47, "silicone": 1.406, "water": 1.333, "air": 1.0}
_Index = Annotated[float | None, BeforeValidator(lambda medium: _MEDIA.get(str(medium).lower(), medium))]


class Optics(Settings):
    immersion_index: _Index = Field(
        default=None,
        ge=1,
        le=1.8,
        title="Immersion",
        description="Its name or refractive index. With the sample's medium, z is corrected for their mismatch.",
        examples=list(_MEDIA),
    )
    sample_index: _Index = Field(
        default=None,
        ge=1,
        le=1.8,
        title="Sample medium",
        description="Its name or refractive index; most dSTORM buffers have 1.34 to 1.36.",
        examples=["water", "glycerol"],
    )
    na: float | None = Field(default=None, ge=0.3, le=1.7, title="NA", description="The numerical aperture.")
    wavelength_nm: float | None = Field(
        default=None, ge=350, le=1700, title="Wavelength (nm)", description="The middle of the emission band."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.immersion_index is None) != (self.sample_index is None):
            raise ValueError("Give the refractive index of both the immersion and the sample, or of neither")
        if self.na and self.immersion_index and self.na >= self.immersion_index:
            raise ValueError("The NA must be below the immersion's refractive index")
        return self

    @property
    def z_factor(self) -> float:
        """How far a molecule is from focus, for each nm of stage travel that would defocus a bead as much.

        Either defocus adds a phase to the pupil, in proportion to the axial wavenumber in its own
        medium. The factor is the one that matches the two best, over the rays that leave the sample.
        """
        if not self.immersion_index or not self.sample_index:
            return 1.0
        aperture = min(self.na or _USUAL_APERTURE * self.immersion_index, self.sample_index)
        import numpy as np  # Not at the top, where `--help` would wait for it.

        squared = aperture**2 * (np.arange(1000) + 0.5) / 1000
        by_stage, by_molecule = (np.sqrt(index**2 - squared) for index in (self.immersion_index, self.sample_index))
        return float(1 / np.polyfit(by_stage, by_molecule, 1)[0])

    def describe_z(self) -> str:
        if self.immersion_index:
            return f"corrected for the mismatch of refractive indices, by a factor of {self.z_factor:.3f}"
        return "in the stage's nm, not corrected for a mismatch of refractive indices"
