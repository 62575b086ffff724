"""Score `oriencode run` on the test bench's scenes. Options not listed here go to `oriencode run`."""

import argparse
import tempfile
from pathlib import Path

from harness import bench, oriencode, score

FIGURES = "error", "jaccard", "rmse_lateral", "rmse_axial", "shift_x", "shift_y", "z_slope", "photon_ratio"

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("scenes", nargs="+", help="for example sparse, dense, dim, haze-1.5, rough, flat")
parser.add_argument("--bench-seed", type=int, default=7)
arguments, options = parser.parse_known_args()

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    bench("make.py", folder, *arguments.scenes, "--seed", arguments.bench_seed)
    print("scene", *FIGURES, "seconds", sep=" | ")
    for scene in arguments.scenes:
        beads = () if scene == "flat" else ("--beads", folder / "beads.tif", "--z-step", 10)
        inputs = *beads, "--camera", folder / "camera.toml"
        seconds, _ = oriencode("run", folder / f"{scene}.tif", *inputs, *options, "-o", folder / "table.csv")
        scores = score(folder / "table.csv", folder, scene)
        print(scene, *(scores.get(figure, "-") for figure in FIGURES), round(seconds), sep=" | ", flush=True)
