"""Running the test bench and the product as separate programs, as a user would."""

import json
import subprocess
import sys
from pathlib import Path

BENCH = Path(__file__).resolve().parent / "testbench"
# A child inherits its parent's peak memory, so a small process stands between the benchmark and the product.
METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def bench(script, *arguments):
    return subprocess.check_output([sys.executable, BENCH / script, *map(str, arguments)], text=True)


def score(table, folder, scene):
    return json.loads(bench("score.py", table, folder / f"{scene}.truth.csv"))


def oriencode(*arguments):
    """The whole process's seconds, and its peak memory in MB (on Linux)."""
    command = [sys.executable, "-m", "napari_oriencode", *map(str, arguments)]
    return tuple(map(float, subprocess.check_output([sys.executable, "-c", METER, *command]).split()))
