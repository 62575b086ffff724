"""The camera: how photons become counts, and how noisy those are."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from napari_oriencode.settings import Settings

# Methods import torch themselves, so that the dock and `info` start without waiting for it.
if TYPE_CHECKING:
    from torch import Generator, Tensor, device


class Camera(Settings):
    """Poisson photoelectrons, a gamma-distributed EM register if there is one, Gaussian read noise."""

    pixel_size_nm: float = Field(
        ge=20,
        le=500,
        title="Pixel size (nm)",
        description="Width of one pixel in the sample, not on the chip.",
    )
    baseline_adu: float = Field(
        ge=0, le=65535, title="Baseline (ADU)", description="Mean count of a pixel with the shutter closed."
    )
    electrons_per_adu: float = Field(
        ge=0.001,
        le=1000,
        title="Electrons per ADU",
        description="The data sheet's sensitivity or conversion factor, for the readout mode in use.",
    )
    em_gain: float = Field(
        default=1.0, ge=1, le=5000, title="EM gain", description="Electron-multiplying gain; 1 means none."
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

    @field_validator("em_gain", mode="before")
    @classmethod
    def _off_means_one(cls, gain: object) -> object:
        return 1.0 if gain == 0 or str(gain).lower() in ("off", "0") else gain

    @property
    def adu_per_photon(self) -> float:
        return self.quantum_efficiency * self.em_gain / self.electrons_per_adu

    def to_photons(self, counts: NDArray[Any], on: device) -> Tensor:
        """Unbiased estimate of the photons at the sensor; read noise can make it negative."""
        import torch

        dark_adu = self.baseline_adu + self.spurious_charge_e * self.em_gain / self.electrons_per_adu
        return torch.as_tensor(counts.astype(np.float32), device=on).sub_(dark_adu).div_(self.adu_per_photon)

    def to_counts(self, photons: Tensor) -> NDArray[np.uint16]:
        """What a 16-bit camera stores for an exposure."""
        electrons = (photons * self.quantum_efficiency + self.spurious_charge_e) * self.em_gain
        counts = electrons / self.electrons_per_adu + self.baseline_adu
        return counts.round().clamp(0, 65535).cpu().numpy().astype(np.uint16)

    def variance(self, photons: Tensor) -> Tensor:
        """Variance of `to_photons` where `photons` are expected. The EM register doubles the shot noise."""
        # Even the darkest pixel is allowed half an electron, so that no weight is infinite.
        electrons = (photons * self.quantum_efficiency + self.spurious_charge_e).clamp(min=0.5)
        excess = 2 if self.em_gain > 1 else 1
        return (excess * electrons + (self.read_noise_e / self.em_gain) ** 2) / self.quantum_efficiency**2

    def expose(self, photons: Tensor, generator: Generator) -> Tensor:
        """One noisy reading of the expected `photons`, on the scale of `to_photons`."""
        import torch

        expected = photons.clamp(min=0) * self.quantum_efficiency + self.spurious_charge_e
        if photons.device.type == "mps":  # It has no Poisson sampler; see `noise_generator`.
            expected = expected.cpu()
        electrons = torch.poisson(expected, generator)
        if self.em_gain > 1:
            # The public Gamma distribution takes no generator and refuses a shape of zero.
            electrons = torch._standard_gamma(electrons.clamp(min=1), generator) * (electrons > 0)
        read = torch.empty_like(electrons).normal_(generator=generator) * (self.read_noise_e / self.em_gain)
        return ((electrons + read - self.spurious_charge_e) / self.quantum_efficiency).to(photons.device)
