"""SMAP's bead calibrations, NAME_3dcal.mat."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import torch
from numpy.typing import NDArray

from napari_oriencode.errors import InputError
from napari_oriencode.io.limits import check_dataset, check_size
from napari_oriencode.psf.spline import PSF, through_planes

_NEEDED = ("cspline", "coeff", "dz", "z0", "EMon")


def _from_hdf5(node: h5py.Group | h5py.Dataset) -> Any:
    """MATLAB 7.3 as `loadmat` gives older files, but only the fields that we need."""
    if isinstance(node, h5py.Group):
        return {name: _from_hdf5(node[name]) for name in (*_NEEDED, "SXY") if name in node}
    values = check_dataset(node, "calibration")[()]
    return [_from_hdf5(node.file[cell]) for cell in values.flat] if values.dtype == object else values.T.squeeze()


def _first(value: Any) -> Any:
    """Of several regions or channels, the first."""
    while isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
        value = value[0]
    return vars(value) if isinstance(value, scipy.io.matlab.mat_struct) else value


def _at_knots(coefficients: NDArray[Any]) -> NDArray[Any]:
    """(z, rows, columns) values of polynomial pieces (rows, columns, z, 64), whose last index is 16z + 4x + y."""
    values = coefficients.reshape(*coefficients.shape[:3], 4, 4, 4)
    for axis in range(3):
        # A piece begins at its constant term, and the last ends at the sum of its terms.
        values = np.concatenate([values[..., 0], values.take([-1], axis).sum(-1)], axis)
    return values.transpose(2, 0, 1)


def read_smap(path: Path, pixel_size_nm: float) -> PSF:
    """The PSF as the camera saw it, on SMAP's own origin."""
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    try:
        if h5py.is_hdf5(check_size(path, "calibration")):
            with h5py.File(path) as file:
                content = _from_hdf5(file)
        else:
            content = scipy.io.loadmat(path, simplify_cells=True, variable_names=["SXY", "cspline"])
        region = _first(content.get("SXY", content))
        spline = _first(region["cspline"])
        planes = _at_knots(np.asarray(_first(spline["coeff"]), np.float32))
        step_nm, focus = abs(float(_first(spline["dz"]))), float(_first(spline["z0"]))
        mirrored = bool(np.any(_first(region.get("EMon", 0))))
        if planes.shape[1] != planes.shape[2] or min(planes.shape) < 5 or not np.isfinite(planes).all() or not step_nm:
            raise ValueError("not a spline")
    except (
        KeyError,
        IndexError,
        ValueError,
        TypeError,
        AttributeError,
        OSError,
        scipy.io.matlab.MatReadError,
    ) as error:
        raise InputError(f"{path} is not a spline calibration from SMAP, or it is damaged.") from error
    odd = planes.shape[1] - 1 + planes.shape[1] % 2
    # SMAP's z falls with the slice, and it flips the frames of an EM readout on loading.
    samples = torch.tensor(planes[::-1, :odd, :odd][..., :: -1 if mirrored else 1].copy())
    return through_planes(samples, pixel_size_nm, (focus - len(planes)) * step_nm, step_nm)
