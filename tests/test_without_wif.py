"""A copy of the product from which the patented `wif` package has been deleted."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd

import napari_oriencode

SCRIPT = """
import importlib, pkgutil, sys
import napari_oriencode
from napari_oriencode.cli import main

for module in pkgutil.walk_packages(napari_oriencode.__path__, "napari_oriencode."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
movie, model = sys.argv[1:]
main(["localize", movie, "--model", model, "--unchecked", "-o", "found.csv"])
main(["wif", movie, "found.csv", "-o", "scored.csv"])
"""


def test_every_module_loads_and_localizing_works_and_wif_says_that_it_is_absent(tmp_path, lab):
    copy = shutil.copytree(Path(napari_oriencode.__file__).parent, tmp_path / "napari_oriencode")
    shutil.rmtree(copy / "wif")
    # As an uninstaller, or git, leaves it.
    (copy / "wif/__pycache__").mkdir(parents=True)
    ran = subprocess.run(
        [sys.executable, "-c", SCRIPT, lab.movie, Path(__file__).parent / "stored/format-2.model"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in ran.stderr
    assert "the table has no wif or log_likelihood_ratio column" in ran.stdout
    found = pd.read_csv(tmp_path / "found.csv")
    assert len(found) > 200
    assert not {"wif", "log_likelihood_ratio"} & set(found)
    assert ran.returncode == 1
    assert "has had its wif package removed" in ran.stderr.splitlines()[-1]
    assert not (tmp_path / "scored.csv").exists()
