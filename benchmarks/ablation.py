"""Each of ORIENCODE's parts off in turn, trained from scratch for equal time on one thread."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
import torch
from harness import BENCH, bench

from napari_oriencode import api
from napari_oriencode.camera import Camera
from napari_oriencode.network.architecture import Architecture
from napari_oriencode.progress import finish
from napari_oriencode.training import schedule
from napari_oriencode.training.learner import Weights
from napari_oriencode.training.settings import TrainingSettings
from napari_oriencode.training.train import Recipe, train

sys.path.insert(0, str(BENCH))
from score import score

TRAINED_ON, SCORED_ON = "haze-1.5", ("haze-0.5", "haze-1.5", "haze-2.5")
WHOLE = Recipe(Architecture(), learning_rate=0.005)
THREE_FRAMES = Architecture(coarse_context=0, late_context=0, gate_channels=0)
DECODE = "DECODE's recipe"
VARIANTS = {
    "The whole method": ({}, {}),
    "Plain convolutions in place of directional ones": ({"architecture": Architecture(directional=False)}, {}),
    "No elastica gate": ({"architecture": Architecture(gate_channels=0)}, {}),
    "No CRLB anchor or alternating update": ({"weights": Weights(anchor=0)}, {}),
    "Fixed thresholds in place of differentiable NMS": ({"weights": Weights(suppression=0)}, {}),
    "With adversarial training": ({}, {"adversarial": True}),
    "No out-of-focus light in training": ({"haze": False}, {}),
    DECODE: ({"architecture": THREE_FRAMES, "weights": Weights(0, 0), "haze": False}, {}),
}


def error(model, folder, deepest_nm):
    tables = {name: api.localize(folder / f"{name}.tif", model, wif=False, check=False) for name in SCORED_ON}
    cut = {name: table[table["z [nm]"].abs() <= deepest_nm] for name, table in tables.items()}
    return np.mean([score(table, folder / f"{name}.truth.csv")["error"] for name, table in cut.items()])


def main(command_line=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--bench-seed", type=int, default=7)
    arguments = parser.parse_args(command_line)
    torch.set_num_threads(1)
    # Processor time, so that other work on the machine robs no variant.
    schedule.monotonic = time.process_time

    with tempfile.TemporaryDirectory() as temporary:
        folder, errors = Path(temporary), {}
        bench("make.py", folder, *SCORED_ON, "--seed", arguments.bench_seed)
        known, movie = api.load_camera(folder / "camera.toml"), tifffile.imread(folder / f"{TRAINED_ON}.tif")
        psf, camera = api.calibrate(folder / "beads.tif", known, z_step_nm=10).psf, Camera(**dict(known))
        for seed in range(arguments.seeds):
            for name, (parts, switches) in VARIANTS.items():
                settings = TrainingSettings(minutes=arguments.minutes, seed=seed, keep_psf=True, **switches)
                recipe = WHOLE._replace(**parts)
                model = finish(train(movie, psf, camera, None, settings, torch.device("cpu"), recipe=recipe))
                errors.setdefault(name, []).append(error(model, folder, model.z_range_nm if name == DECODE else np.inf))
                print(f"seed {seed}, {name}: {model.steps} steps, {errors[name][-1]:.2f}", file=sys.stderr, flush=True)
    print("variant | mean error | each seed")
    for name, values in errors.items():
        print(f"{name} | {np.mean(values):.1f} | {', '.join(f'{value:.1f}' for value in values)}")


if __name__ == "__main__":
    main()
