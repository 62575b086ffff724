"""Which heights count as in focus, and which as haze."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from napari_oriencode.psf.spline import PSF

# Errors in z scatter emitters across the ends of the range. Reporting a little past them keeps those
# that fall outwards, and training further still keeps z from piling up at the ends.
_REPORTED_MARGIN_NM, _TRAINED_MARGIN_NM = 125.0, 150.0
_HAZE_DEPTH_NM = 1000.0


@dataclass(frozen=True)
class Depth:
    """Four nested bands of z, each (low, high) in nm and inside the PSF's range."""

    asked: tuple[float, float]
    reported: tuple[float, float]
    trained: tuple[float, float]
    lit: tuple[float, float]

    @classmethod
    def of(cls, psf: PSF, z_range_nm: float) -> "Depth":
        def band(margin_nm: float, limits: tuple[float, float]) -> tuple[float, float]:
            return max(limits[0], -z_range_nm - margin_nm), min(limits[1], z_range_nm + margin_nm)

        # No z is reported from where the PSF is only computed.
        trained, lit = band(_TRAINED_MARGIN_NM, psf.z_range_nm), band(_HAZE_DEPTH_NM, psf.z_range_nm)
        return cls(band(0, psf.measured_nm), band(_REPORTED_MARGIN_NM, psf.measured_nm), trained, lit)

    @property
    def has_haze(self) -> bool:
        return self.lit != self.trained

    def reports(self, z_nm: Tensor) -> Tensor:
        return (z_nm >= self.reported[0]) & (z_nm <= self.reported[1])

    def haze_z_nm(self, quantiles: NDArray[np.float64]) -> NDArray[np.float64]:
        """Heights spread evenly over what is lit but not trained on, for `quantiles` from 0 to 1."""
        below, above = self.trained[0] - self.lit[0], self.lit[1] - self.trained[1]
        along = quantiles * (below + above)
        return np.where(along < below, self.lit[0] + along, self.lit[1] - (along - below))
