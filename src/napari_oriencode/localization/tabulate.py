"""Detections as rows of the localization table."""

import numpy as np
import pandas as pd
import torch

from napari_oriencode import table
from napari_oriencode.network.detection import Detections
from napari_oriencode.psf.shape import widths_nm
from napari_oriencode.psf.spline import PSF


class Tabulator:
    """Numbers the rows through successive chunks."""

    def __init__(self, psf: PSF) -> None:
        self.rows = 0
        self._z_nm = torch.linspace(*psf.z_range_nm, 301)
        self._widths_nm = widths_nm(psf, self._z_nm).T

    def __call__(self, found: Detections) -> pd.DataFrame:
        x, y, z = found.xyz.numpy().T
        sigma_x, sigma_y, sigma_z = found.sigma.numpy().T
        width_x, width_y = (np.interp(z, self._z_nm.numpy(), w).astype(np.float32) for w in self._widths_nm.numpy())
        first, self.rows = self.rows + 1, self.rows + len(x)
        return pd.DataFrame(
            {
                table.ID: np.arange(first, self.rows + 1),
                table.FRAME: found.frame.numpy() + 1,
                table.X: x,
                table.Y: y,
                table.Z: z,
                table.WIDTH_X: width_x,
                table.WIDTH_Y: width_y,
                table.PHOTONS: found.photons.numpy(),
                table.BACKGROUND: found.background.numpy(),
                table.UNCERTAINTY_XY: np.sqrt((sigma_x**2 + sigma_y**2) / 2),
                table.UNCERTAINTY_Z: sigma_z,
                table.UNCERTAINTY_X: sigma_x,
                table.UNCERTAINTY_Y: sigma_y,
                table.PROBABILITY: found.probability.numpy(),
            }
        )
