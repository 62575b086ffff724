"""Files that nobody here made: those of the 2016 SMLM challenge (Sage et al., Nat. Methods 16, 387)."""

import numpy as np
import optics
import pandas as pd
from optics import XYZ

from napari_oriencode import api


def test_the_challenges_microtubules(public_data):
    folder = public_data / "challenge"
    movie, camera = folder / "MT0.N1.LD-astigmatic", folder / "camera.toml"
    psf = api.calibrate(folder / "beads-astigmatic", camera, z_step_nm=-10).psf
    table = api.localize(movie, api.train(movie, psf, camera, steps=1500))

    truth = pd.read_csv(folder / "MT0.N1.LD-truth.csv", header=0, names=["id", "frame", *XYZ, "photons"])
    truth = truth[(truth.photons >= 1500) & (truth["z [nm]"].abs() <= 500)]
    found, true = optics.matched(table, truth)
    miss = found[XYZ].to_numpy() - true[XYZ].to_numpy()
    variance = ((miss - np.median(miss, 0)) ** 2).mean(0)
    print(f"{len(found)} of {len(truth)}, RMSE {variance[:2].sum() ** 0.5:.1f} and {variance[2] ** 0.5:.1f} nm")
    assert (len(truth), len(found) >= 43) == (47, True)
    assert variance[:2].sum() ** 0.5 <= 30
    assert variance[2] ** 0.5 <= 45
