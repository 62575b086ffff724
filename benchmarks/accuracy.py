"""Score `oriencode run` on the test bench against its targets. Options not listed here go to `oriencode run`.

With no scene named it runs them all, and draws the supplement's experiments. Write options as --steps=1000.
"""

import argparse
import dataclasses
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ablation
import supplement
from harness import BENCH, oriencode, score

sys.path.insert(0, str(BENCH))
import instruments
import make
import scenes

TARGETS = {"sparse": 15, "dense": 32, "dim": 32, "haze-0.5": 21, "haze-1.5": 26, "haze-2.5": 29, "haze-3.5": 33}
TARGETS |= {"focus": 19, "lines-40": 30, "rod": 28, "cell": 25, "rough": 35, "flat": 31}
LAB_TARGETS = {"edge": 29, "moving": 16, "slow": 20}
TARGETS |= LAB_TARGETS
QUICK_SCENE, QUICK_MINUTES, QUICK_TARGET = "haze-1.5", 0.5, 32
FIGURES = ["error", "jaccard", "rmse_lateral", "rmse_axial", "grid_nm", "z_slope", "photon_ratio"]
FIGURES += [f"within_sigma_{part}" for part in ("x", "y", "z", "least", "most")]
BRIGHTER = {name: dataclasses.replace(scenes.SCENES["focus"], flux=flux) for flux, name in supplement.FOCUS.items()}
WIDER_LINES = [f"lines-{gap}" for gap in supplement.GAPS_NM[:-1]]


def run(folder, scene, options, name=None, target=None):
    name, beads = name or scene, () if scene == "flat" else ("--beads", folder / "beads.tif", "--z-step", 10)
    if scene in LAB_TARGETS:
        lab, folder = instruments.LABS[scene], folder / scene
        beads = () if lab.scene.planar else ("--beads", folder / "beads-1.tif", "--z-step", lab.z_step_nm)
    outputs = "--save-model", folder / f"{name}.model", "-o", folder / f"{name}.csv"
    seconds, _ = oriencode(
        "run", folder / f"{scene}.tif", *beads, "--camera", folder / "camera.toml", *options, *outputs
    )
    scores, target = score(folder / f"{name}.csv", folder, scene), target or TARGETS.get(scene)
    verdict = "" if not target else "met" if scores["error"] <= target else "MISSED"
    print(name, target or "", verdict, *(scores.get(f, "") for f in FIGURES), round(seconds), sep=" | ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("scenes", nargs="*", help=", ".join(TARGETS))
    parser.add_argument("--bench-seed", type=int, default=7)
    parser.add_argument("--jobs", type=int, default=1, help="scenes at once, with one thread each")
    parser.add_argument("--folder", type=Path, help="keep the movies, models and tables here")
    parser.add_argument("--pictures", type=Path, default=BENCH.parents[1] / "docs")
    parser.add_argument("--ablation", action="store_true", help="afterwards, run ablation.py too")
    arguments, options = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder, chosen = arguments.folder or Path(temporary), arguments.scenes or [*{**TARGETS, **BRIGHTER}]
        made = chosen if arguments.scenes else chosen + WIDER_LINES
        ideal = {name: (scenes.SCENES | BRIGHTER)[name] for name in made if name not in LAB_TARGETS}
        make.write(folder, make.ASTIGMATIC, ideal, arguments.bench_seed)
        for name in LAB_TARGETS.keys() & made:
            make.write_lab(folder / name, name, instruments.LABS[name], arguments.bench_seed)
        print("scene", "target", "", *FIGURES, "seconds", sep=" | ")
        if not arguments.scenes:
            run(folder, QUICK_SCENE, ["--minutes", QUICK_MINUTES], f"{QUICK_SCENE}, {QUICK_MINUTES} min", QUICK_TARGET)
        if arguments.jobs > 1:
            os.environ["OMP_NUM_THREADS"] = "1"
        with ThreadPoolExecutor(arguments.jobs) as pool:
            list(pool.map(lambda scene: run(folder, scene, options), chosen))
        if not arguments.scenes:
            for scene in WIDER_LINES:
                oriencode(
                    "localize",
                    folder / f"{scene}.tif",
                    "--model",
                    folder / "lines-40.model",
                    "-o",
                    folder / f"{scene}.csv",
                )
            supplement.draw(folder, arguments.pictures)
    if arguments.ablation:
        ablation.main([])


if __name__ == "__main__":
    main()
