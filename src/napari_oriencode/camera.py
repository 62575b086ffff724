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

    @property
    def noise_floor_photons(self) -> float:
        """The light whose shot noise would equal the read noise and the spurious charge."""
        read_e = (self.read_noise_e / self.em_gain) ** 2 / self.excess_noise(self.em_gain)
        return (read_e + self.spurious_charge_e) / self.quantum_efficiency

    def to_photons(self, counts: NDArray[Any], on: device) -> Tensor:
        """Unbiased estimate of the photons at the sensor; read noise can make it negative."""
        from napari_oriencode.device import upload

        dark_adu = self.baseline_adu + self.spurious_charge_e * self.em_gain / self.electrons_per_adu
        return upload(counts, on).sub_(dark_adu).div_(self.adu_per_photon)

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

    @property
    def sensor(self) -> tuple[float, ...]:
        """The figures that `expose` takes."""
        return self.quantum_efficiency, self.spurious_charge_e, self.em_gain, self.read_noise_e

    def expose(self, photons: Tensor, generator: Generator) -> Tensor:
        return expose(photons, photons.new_tensor(self.sensor), generator)


def expose(photons: Tensor, sensor: Tensor, generator: Generator) -> Tensor:
    """One noisy reading of the expected `photons`, on the scale of `to_photons`. `sensor` is (..., 4)."""
    import torch

    efficiency, spurious_e, em_gain, read_noise_e = sensor.unbind(-1)
    expected = photons.clamp(min=0) * efficiency + spurious_e
    # MPS has no Poisson sampler; see `noise_generator`.
    electrons = torch.poisson(expected.cpu() if expected.is_mps else expected, generator)
    # The public Gamma distribution takes no generator and refuses a shape of zero.
    multiplied = torch._standard_gamma(electrons.clamp(min=1), generator) * (electrons > 0)
    read = torch.empty_like(electrons).normal_(generator=generator)
    electrons, multiplied, read = (part.to(photons.device) for part in (electrons, multiplied, read))
    return (multiplied.where(em_gain > 1, electrons) + read * (read_noise_e / em_gain) - spurious_e) / efficiency
