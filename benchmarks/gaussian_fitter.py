"""The classical method, to draw beside ours: an elliptical Gaussian on each spot, and z from its two widths.

Huang et al., Science 319, 810 (2008). It shares no code with the product, and its filters are tuned against the truth.
"""

import itertools
import sys
import tomllib

import numpy as np
import pandas as pd
import tifffile
from harness import BENCH
from scipy import ndimage

sys.path.insert(0, str(BENCH))
from score import score

RADIUS_PX, BEAD_STEP_NM, DEPTH_NM = 5, 10, 700
AT = np.arange(-RADIUS_PX, RADIUS_PX + 1)


def fit(windows):
    """Weighted least squares for x, y, the two widths (all in pixels), photons and background."""
    data, x, y = windows.reshape(len(windows), -1), np.tile(AT, len(AT)), np.repeat(AT, len(AT))
    floor = np.quantile(data, 0.2, axis=1)
    p = np.column_stack([np.tile([0, 0, 1.7, 1.7], (len(data), 1)), (data - floor[:, None]).sum(1), floor])
    for _ in range(15):
        x0, y0, sx, sy, photons, background = p.T[..., None]
        u, v = (x - x0) / sx, (y - y0) / sy
        shape = np.exp(-(u**2 + v**2) / 2) / (2 * np.pi * sx * sy)
        spot = photons * shape
        slopes = [spot * u / sx, spot * v / sy, spot * (u**2 - 1) / sx, spot * (v**2 - 1) / sy, shape, 1 + 0 * shape]
        weighted = (slopes := np.stack(slopes, 1)) / (spot + background).clip(min=1)[:, None]
        curvature = weighted @ slopes.mT
        step = np.linalg.solve(curvature * (1 + 0.01 * np.eye(6)), weighted @ (data - spot - background)[..., None])[
            ..., 0
        ]
        p += step / abs(step[:, :4] / 0.5).max(1, keepdims=True).clip(min=1)
        p = p.clip([-3, -3, 0.6, 0.6, 10, 0], [3, 3, 6, 6, np.inf, np.inf])
    return p


def windows_at(frames, frame, row, column):
    padded = np.pad(frames, [(0, 0), *[(RADIUS_PX, RADIUS_PX)] * 2], mode="edge")
    rows, columns = (at[:, None] + AT + RADIUS_PX for at in (row, column))
    return padded[frame[:, None, None], rows[:, :, None], columns[:, None]]


def photons_in(path, camera):
    per_adu = camera["electrons_per_adu"] / camera["em_gain"] / camera["quantum_efficiency"]
    return (tifffile.imread(path) - np.float32(camera["baseline_adu"])) * per_adu


def calibration(beads):
    """Heights, and the roots of the two widths there, from the bead nearest the middle."""
    middle = ndimage.gaussian_filter(beads[len(beads) // 2], 2)[76:116, 76:116]
    row, column = np.array(np.unravel_index(middle.argmax(), middle.shape)) + 76
    z = (len(beads) // 2 - np.arange(len(beads))) * BEAD_STEP_NM
    slices = np.flatnonzero(abs(z) <= DEPTH_NM)
    widths = fit(windows_at(beads, slices, np.full_like(slices, row), np.full_like(slices, column)))[:, 2:4]
    fine = np.arange(-DEPTH_NM, DEPTH_NM, 2.0)
    return fine, np.column_stack([np.polynomial.Polynomial.fit(z[slices], w, 6)(fine) for w in np.sqrt(widths).T])


def localize(folder, scene):
    camera = tomllib.loads((folder / "camera.toml").read_text())
    frames, (z, curves) = (
        photons_in(folder / f"{scene}.tif", camera),
        calibration(photons_in(folder / "beads.tif", camera)),
    )
    near, wide = (ndimage.gaussian_filter(frames, sigma, axes=(1, 2)) for sigma in (1.5, 4))
    contrast = (near - wide) / np.sqrt(wide.clip(min=1))
    frame, row, column = np.nonzero((contrast == ndimage.maximum_filter(contrast, (1, 5, 5))) & (contrast > 0.8))
    p = fit(windows_at(frames, frame, row, column))
    distance = np.linalg.norm(np.sqrt(p[:, None, 2:4]).astype(np.float32) - curves.astype(np.float32), axis=2)
    x, y = (np.column_stack([column, row]) + 0.5 + p[:, :2]).T * camera["pixel_size_nm"]
    table = pd.DataFrame({"frame": frame + 1, "x [nm]": x, "y [nm]": y, "z [nm]": z[distance.argmin(1)]})
    choices = (
        table[(contrast[frame, row, column] > least) & (distance.min(1) < most) & (table["z [nm]"].abs() < 600)]
        for least, most in itertools.product((0.8, 1.5, 2.5), (0.1, 0.2, 0.4))
    )
    return min(choices, key=lambda chosen: score(chosen, folder / f"{scene}.truth.csv")["error"])
