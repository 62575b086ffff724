"""What is known of a camera. The rest is read from the movie's file, or measured from its noise."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from napari_oriencode.optics import Optics
from napari_oriencode.settings import Settings


def _off_means_one(gain: Any) -> Any:
    return 1.0 if gain == 0 or str(gain).lower() in ("off", "0") else gain


PIXEL_SIZES_NM = 20, 500


class CameraSettings(Settings):
    pixel_size_nm: float | None = Field(
        default=None,
        ge=PIXEL_SIZES_NM[0],
        le=PIXEL_SIZES_NM[1],
        title="Pixel size (nm)",
        description="Width of one pixel in the sample, not on the chip. If empty, it is read from the file.",
    )
    em_gain: Annotated[float | None, BeforeValidator(_off_means_one)] = Field(
        default=None,
        ge=1,
        le=5000,
        title="EM gain",
        description="Electron-multiplying gain; 0, 1 and off mean none. If empty, it is read from the file.",
    )
    baseline_adu: float | None = Field(
        default=None,
        ge=-65535,
        le=65535,
        title="Baseline (ADU)",
        description="Mean count of a pixel with the shutter closed. If empty, it is measured from the noise.",
    )
    electrons_per_adu: float | None = Field(
        default=None,
        gt=0,
        le=100_000,
        title="Electrons per ADU",
        description="The data sheet's sensitivity for this readout mode. If empty, it is measured from the noise.",
    )
    read_noise_e: float = Field(
        default=0.0,
        ge=0,
        le=1000,
        title="Read noise (e-)",
        description="RMS read noise in electrons, not divided by the EM gain.",
    )
    quantum_efficiency: float = Field(
        default=1.0,
        ge=0.01,
        le=1,
        title="Quantum efficiency",
        description="Photoelectrons per photon. With 1, intensities are in photoelectrons.",
    )
    spurious_charge_e: float = Field(
        default=0.0,
        ge=0,
        le=100,
        title="Spurious charge (e-)",
        description="Clock-induced and dark electrons per pixel and frame.",
    )
    optics: Optics = Optics()

    def overridden_by(self, given: "CameraSettings") -> "CameraSettings":
        """Figure by figure, those of the optics too: whatever `given` leaves empty stays as it is here."""
        optics = self.optics.overridden_by(given.optics)
        figures = self.figures_given() | given.figures_given()
        if optics != Optics():
            figures["optics"] = optics
        return CameraSettings(**figures)

    def figures_given(self) -> dict[str, Any]:
        """The camera's own, without the optics or the defaults that nobody chose."""
        return self.model_dump(exclude_unset=True, exclude_none=True, exclude={"optics"})
