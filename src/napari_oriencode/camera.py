"""The camera: how photons become counts, and how noisy those are."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from napari_oriencode.camera_settings import CameraSettings

# Methods import torch themselves, so that the dock and `info` start without waiting for it.
if TYPE_CHECKING:
    from torch import Generator, Tensor, device


class Camera(CameraSettings):
    """Poisson photoelectrons, a gamma-distributed EM register if there is one, Gaussian read noise."""

    pixel_size_nm: float = Field(gt=0)
    em_gain: float = Field(default=1.0, ge=1)
    baseline_adu: float = Field()
    electrons_per_adu: float = Field(gt=0)

    @staticmethod
    def excess_noise(em_gain: float) -> float:
        """The EM register doubles the variance of shot noise."""
        return 2.0 if em_gain > 1 else 1.0

    @property
    def variance_per_adu(self) -> float:
        return self.excess_noise(self.em_gain) * self.em_gain / self.electrons_per_adu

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
        """Variance of `to_photons` where `photons` are expected."""
        # Even the darkest pixel is allowed half an electron, so that no weight is infinite.
        electrons = (photons * self.quantum_efficiency + self.spurious_charge_e).clamp(min=0.5)
        return (
            self.excess_noise(self.em_gain) * electrons + (self.read_noise_e / self.em_gain) ** 2
        ) / self.quantum_efficiency**2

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
