"""Time every step through each interface, and localization at scale beside its peers. Run it on a quiet machine.

xvfb-run -a python benchmarks/speed.py [steps] [headline] [sizes] [--peer-python PYTHON] [--folder FOLDER]

It uses a GPU if there is one, with movies 30 times as long. With no display, the dock is left out.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import tifffile
import torch
from harness import bench, oriencode, smappy
from steps import time_steps

CUDA = torch.cuda.is_available()
LONGER = 30 if CUDA else 1


def repeated(folder, count, side):
    """`wide`, cut or tiled to that size."""
    frames = np.tile(tifffile.imread(folder / "wide.tif")[:count], (1, -(-side // 256), -(-side // 256)))
    with tifffile.TiffWriter(folder / "long.tif", bigtiff=True) as movie:
        for index in range(count):
            movie.write(frames[index % len(frames), :side, :side], contiguous=True)
    return folder / "long.tif"


def localize(folder, count, side, *variants):
    movie, rates = repeated(folder, count, side), []
    for options in variants:
        seconds, peak = oriencode("localize", movie, "--model", folder / "wide.model", *options, "-o", folder / "a.csv")
        rates.append(count / seconds)
        print(
            f"localize {count:,} frames of {side} px {' '.join(options)}: {seconds:.1f} s, {rates[-1]:.4g} frames/s, "
            f"{rates[-1] * side**2 / 1e6:.2f} Mpx/s, {peak:.0f} MB",
            flush=True,
        )
    return rates


def headline(folder, peer):
    yardstick = float(bench("yardstick.py", "cuda" if CUDA else "cpu").split()[0])
    plain, scored = (rate / yardstick for rate in localize(folder, 3000 * LONGER, 256, ["--no-wif"], []))
    print(f"yardstick: {yardstick} frames/s. Ours is {plain:.1f} times that, and {scored:.1f} with WIF.")
    if peer:
        calibrating, fitting = smappy(peer, folder, folder / "long.tif", folder / "a.csv")
        print(f"SMAPpy, start-up aside: {calibrating:.1f} s to calibrate, {3000 * LONGER / fitting:.1f} frames/s")
    localize(folder, 300 * LONGER, 256, ["--no-wif"], [])


def sizes(folder, _):
    for count, side in (72, 2048), (150, 512), (8000, 64):
        localize(folder, count * LONGER, side, [])


def main():
    parts = {"steps": time_steps, "headline": headline, "sizes": sizes}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=[*parts], help=", ".join(parts))
    parser.add_argument("--peer-python", type=Path, help="of an environment with smappy-smlm")
    parser.add_argument("--folder", type=Path, help="keep the movies and the model here, for another run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, os.environ["ORIENCODE_CONFIG"] = arguments.folder or Path(temporary), temporary
        if not (folder / "wide.model").exists():
            bench("make.py", folder, "wide", *["haze-1.5", "cell"] * ("steps" in arguments.parts), "--seed", 7)
            beads = "--beads", folder / "beads.tif", "--z-step", 10, "--camera", folder / "camera.toml"
            outputs = "--save-model", folder / "wide.model", "-o", folder / "a.csv"
            oriencode("run", folder / "wide.tif", *beads, "--steps", 100, "--no-wif", *outputs)
        for part in arguments.parts:
            parts[part](folder, arguments.peer_python)


if __name__ == "__main__":
    main()
