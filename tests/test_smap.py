"""SMAP's calibration, written here from its documented layout."""

import h5py
import numpy as np
import optics
import pytest
import scipy.io
import torch

from napari_oriencode import api
from napari_oriencode.psf.fit import fit_spots

CAMERA = api.CameraSettings(pixel_size_nm=100)


def pieces(em_on):
    """Trilinear pieces (rows, columns, slices, 64) of a stack whose z falls with the slice."""
    values = np.stack([optics.leaning(1350, 1350, z, (27, 27)) for z in range(800, -801, -20)], -1)
    values = values[:, ::-1] if em_on else values
    coefficients = np.zeros((26, 26, 80, 64), np.float32)
    for along_row, along_column, along_z in np.ndindex(2, 2, 2):
        term = np.diff(np.diff(np.diff(values, along_row, 0), along_column, 1), along_z, 2)
        coefficients[..., 16 * along_z + 4 * along_column + along_row] = term[:26, :26, :80]
    return coefficients


def cell(value):
    holder = np.empty(1, object)
    holder[0] = value
    return holder


def write(path, layout, em_on):
    spline = {"coeff": cell(pieces(em_on)), "dz": 20.0, "z0": 41.0, "x0": 14.0}
    if layout == "v7.3":
        with h5py.File(path, "w", userblock_size=512) as file:
            file["#refs#/a"] = pieces(em_on).T
            file.create_dataset("SXY/cspline/coeff", data=[[file["#refs#/a"].ref]], dtype=h5py.ref_dtype)
            file["SXY/cspline/dz"], file["SXY/cspline/z0"], file["SXY/EMon"] = [[20.0]], [[41.0]], [[em_on]]
        return
    regions = np.array([(spline, em_on)] * 2, [("cspline", object), ("EMon", object)])
    flat = {"cspline": spline | {"coeff": pieces(em_on)}}
    scipy.io.savemat(path, {"cell": {"SXY": regions[:1]}, "struct array": {"SXY": regions}, "flat": flat}[layout])


@pytest.mark.parametrize(("layout", "em_on"), [("cell", 1), ("struct array", 0), ("flat", 0), ("v7.3", 1)])
def test_every_layout_gives_the_same_psf(tmp_path, layout, em_on):
    write(tmp_path / "beads_3dcal.mat", layout, em_on)
    psf = api.calibrate(tmp_path / "beads_3dcal.mat", CAMERA).psf
    windows = np.stack([5000 * optics.leaning(980, 930, z, (19, 19)) + 20 for z in (-400, 0, 300)])
    fit = fit_spots(psf, optics.EMCCD, torch.tensor(windows).float())
    np.testing.assert_allclose(fit.xyz[:, :2], [[980, 930]] * 3, atol=3)
    np.testing.assert_allclose(fit.xyz[:, 2], [-400, 0, 300], atol=10)
    assert fit.misfit.max() < 0.02


def test_another_matlab_file_is_refused(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"saveloc": np.eye(2)})
    with pytest.raises(api.InputError, match="not a spline calibration"):
        api.calibrate(tmp_path / "a.mat", CAMERA)
