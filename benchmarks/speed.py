"""Time whole `oriencode` processes beside the yardstick. Run it on a quiet machine."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from harness import bench, oriencode

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", type=Path, help="one trained for the test bench; by default one is trained briefly")
model = parser.parse_args().model

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    bench("make.py", folder, "wide")
    camera, psf, wide = ("--camera", folder / "camera.toml"), folder / "scope.psf", folder / "wide.tif"
    print(f"--help: {oriencode('--help')[0]:.2f} s")
    print(f"calibrate: {oriencode('calibrate', folder / 'beads.tif', '--z-step', 10, *camera, '-o', psf)[0]:.1f} s")
    if not model:
        model = folder / "scope.model"
        print(
            f"train 600 steps: {oriencode('train', wide, '--psf', psf, *camera, '--steps', 600, '-o', model)[0]:.0f} s"
        )
    print("yardstick:", bench("yardstick.py").strip())

    frames = tifffile.imread(wide)
    for count, side in (3000, 256), (300, 256), (10_000, 64), (24, 2048):
        tiled = np.tile(frames[:count], (1, -(-side // 256), -(-side // 256)))[:, :side, :side]
        with tifffile.TiffWriter(folder / "long.tif", bigtiff=True) as movie:
            for index in range(count):
                movie.write(tiled[index % len(tiled)], contiguous=True)
        for options in ["--no-wif"], []:
            seconds, peak = oriencode(
                "localize", folder / "long.tif", "--model", model, *options, "-o", folder / "a.csv"
            )
            print(f"localize {count} frames of {side} px {options}: {count / seconds:.1f} frames/s, {peak:.0f} MB")
