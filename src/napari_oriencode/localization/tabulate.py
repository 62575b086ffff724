"""Detections as rows of the localization table."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray

from napari_oriencode import table
from napari_oriencode.localization.model import Model
from napari_oriencode.network.detection import Detections
from napari_oriencode.psf.shape import focal_width_nm, widths_nm


class Tabulator:
    """`model` has the movie's camera. `origin` is the frame, row and column where the part chosen began, of which
    every `frame_step`-th frame was read.
    """

    def __init__(self, model: Model, origin: tuple[int, ...] = (0, 0, 0), frame_step: int = 1) -> None:
        psf = model.psf
        self._z_factor = model.camera.optics.z_factor
        self._first_frame = origin[0] + 1
        self._frame_step = frame_step
        self._corner_nm = origin[2] * psf.pixel_size_nm, origin[1] * psf.pixel_size_nm
        z_nm = torch.linspace(*psf.z_range_nm, 301)
        self._z_nm, self._widths_nm = z_nm.numpy(), widths_nm(psf, z_nm).T.numpy()
        self._planar_width_nm = focal_width_nm(psf) if model.scales.planar else None

    def frame_numbers(self, frames: ArrayLike) -> NDArray[np.int64]:
        """In the whole movie and from 1, of `frames` that count from 0 through the part chosen."""
        return self._first_frame + self._frame_step * np.asarray(frames, np.int64)

    def __call__(self, found: Detections) -> pd.DataFrame:
        x, y, z = found.xyz.numpy().T.copy()
        sigma_x, sigma_y, sigma_z = found.sigma.numpy().T.copy()
        columns = {
            table.ID: np.arange(1, len(x) + 1),
            table.FRAME: self.frame_numbers(found.frame),
            table.X: x + self._corner_nm[0],
            table.Y: y + self._corner_nm[1],
            table.PHOTONS: found.photons.numpy(),
            table.BACKGROUND: found.background.numpy(),
            table.UNCERTAINTY_XY: table.lateral(sigma_x, sigma_y),
            table.UNCERTAINTY_X: sigma_x,
            table.UNCERTAINTY_Y: sigma_y,
            table.PROBABILITY: found.probability.numpy(),
        }
        if self._planar_width_nm:
            columns[table.WIDTH] = np.full_like(x, self._planar_width_nm)
        else:
            columns |= {table.Z: z * self._z_factor, table.UNCERTAINTY_Z: sigma_z * self._z_factor}
            for name, widths in zip((table.WIDTH_X, table.WIDTH_Y), self._widths_nm, strict=True):
                columns[name] = np.interp(z, self._z_nm, widths).astype(np.float32)
        return pd.DataFrame({name: columns[name] for name in table.ORDER if name in columns}, copy=False)
