"""How well WIF ranks good localizations above bad ones on haze-0.5, and how fast it is.

SMAPpy's table is scored too if `pip install smappy-smlm` has been run for the --peer-python given.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from harness import bench, oriencode, score, smappy

from napari_oriencode import api

NAMES = {"x": "x [nm]", "y": "y [nm]", "z": "z [nm]", "photons": "intensity [photon]"}


def jittered_truth(path, moved_share):
    """The in-focus truth with 10 nm of jitter, and a share of its rows moved sideways by 120 to 200 nm."""
    truth, rng = pd.read_csv(path), np.random.default_rng(0)
    table = truth.loc[(truth.z.abs() <= 500) & (truth.photons > 500), ["frame", *NAMES]]
    table[["x", "y", "z"]] += rng.normal(0, 10, (len(table), 3))
    step = rng.uniform(120, 200, len(table)) * np.exp(2j * np.pi * rng.uniform(size=len(table)))
    step *= rng.uniform(size=len(table)) < moved_share
    return table.assign(x=table.x + step.real, y=table.y + step.imag).rename(columns=NAMES)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--peer-python", type=Path)
parser.add_argument("--model", type=Path, help="one trained for haze-0.5; by default one is trained")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    bench("make.py", folder, "haze-0.5", "wide", "--seed", 7)
    movie, camera, psf, table = (folder / name for name in ("haze-0.5.tif", "camera.toml", "scope.psf", "table.csv"))
    api.calibrate(folder / "beads.tif", camera, z_step_nm=10, output=psf)

    def report(whose):
        scores = score(folder / "scored.csv", folder, "haze-0.5")
        print(f"{whose}: wif_auc {scores['wif_auc']}, sigma_auc {scores.get('sigma_auc')}", flush=True)

    jittered_truth(folder / "haze-0.5.truth.csv", 0.2).to_csv(table, index=False)
    oriencode("wif", movie, table, "--psf", psf, "--camera", camera, "-o", folder / "scored.csv")
    report("the truth, a fifth of it moved")
    if arguments.peer_python:
        smappy(arguments.peer_python, folder, movie, table)
        oriencode("wif", movie, table, "--psf", psf, "--camera", camera, "-o", folder / "scored.csv")
        report("SMAPpy")
    api.localize_to_file(movie, arguments.model or api.train(movie, psf, camera), folder / "scored.csv")
    report("ORIENCODE")

    rows, frames = jittered_truth(folder / "wide.truth.csv", 0), tifffile.imread(folder / "wide.tif")
    seconds = []
    for repeats in 1, 10:
        tifffile.imwrite(folder / "long.tif", np.tile(frames, (repeats, 1, 1)))
        long = pd.concat(rows.assign(frame=rows.frame + len(frames) * turn) for turn in range(repeats))
        long.to_csv(table, index=False)
        start = time.perf_counter()
        api.wif(folder / "long.tif", table, psf, camera, output=folder / "scored.csv")
        seconds.append(time.perf_counter() - start)
        _, megabytes = oriencode(
            "wif", folder / "long.tif", table, "--psf", psf, "--camera", camera, "-o", folder / "b.csv"
        )
        print(f"{len(long):,} rows, file to file: {len(long) / seconds[-1]:,.0f} a second, {megabytes:.0f} MB")
    print(f"start-up aside: {9 * len(rows) / (seconds[1] - seconds[0]):,.0f} a second")
