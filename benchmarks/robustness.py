"""How much a poorer bead stack, or no camera file, costs on haze-1.5. Options go to `oriencode run`."""

import sys
import tempfile
from pathlib import Path

import tifffile
from harness import bench, oriencode, score

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    bench("make.py", folder, "haze-1.5", "--seed", 7)
    beads, camera = tifffile.imread(folder / "beads.tif"), ("--camera", folder / "camera.toml")
    cases = {
        "the whole stack": (beads, 10, camera),
        "cut to ±750 nm": (beads[75:226], 10, camera),
        "thinned to 50 nm steps": (beads[::5], 50, camera),
        "cropped to one bead": (beads[:, 66:126, 66:126], 10, camera),
        "only the pixel size given": (beads, 10, ("--pixel-size", 100)),
    }
    for case, (stack, step, options) in cases.items():
        tifffile.imwrite(folder / "case.tif", stack)
        inputs = folder / "haze-1.5.tif", "--beads", folder / "case.tif", "--z-step", step, *options
        oriencode("run", *inputs, *sys.argv[1:], "-o", folder / "table.csv")
        print(f"{case}: error {score(folder / 'table.csv', folder, 'haze-1.5')['error']}", flush=True)
