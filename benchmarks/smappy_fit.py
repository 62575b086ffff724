"""SMAPpy on a movie of the test bench, for an environment of its own with `pip install smappy-smlm`.

python smappy_fit.py FOLDER MOVIE TABLE    prints the seconds to calibrate, and to go from the movie to the table
"""

import sys
import time
from pathlib import Path

import pandas as pd
import smappy
import tifffile
from smappy.calibrate import CalibrationSettings, calibrate

CAMERA = {"conversion": 45 / 0.9, "offset": 100, "pixelsize_um": 0.1, "emgain": 300, "em_on": True}

if __name__ == "__main__":
    folder, movie, output = map(Path, sys.argv[1:])
    psf, began = folder / "smappy.h5", time.perf_counter()
    psf.unlink(missing_ok=True)
    calibrate([folder / "beads.tif"], CalibrationSettings(dz_nm=10)).save(psf)
    calibrated = time.perf_counter()
    fit = smappy.fit(tifffile.imread(movie), camera=CAMERA, calibration=psf, roisize=9, sigma=1.2, cutoff=0.7).columns
    columns = {"frame": fit["frame"] + 1, "x [nm]": fit["x_nm"] + 50, "y [nm]": fit["y_nm"] + 50, "z [nm]": fit["z_nm"]}
    table = pd.DataFrame(columns | {"intensity [photon]": fit["photons"]}).dropna()
    table[table["z [nm]"].abs() <= 550].to_csv(output, index=False)
    print(calibrated - began, time.perf_counter() - calibrated)
