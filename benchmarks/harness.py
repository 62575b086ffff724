"""Running the test bench and the product as separate programs, as a user would."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

BENCH = Path(__file__).resolve().parent / "testbench"


def bench(script, *arguments):
    return subprocess.check_output([sys.executable, BENCH / script, *map(str, arguments)], text=True)


def score(table, folder, scene):
    return json.loads(bench("score.py", table, folder / f"{scene}.truth.csv"))


def oriencode(*arguments):
    """The whole process's seconds, and its peak memory in MB (on Linux)."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "napari_oriencode", *map(str, arguments)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"oriencode {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024
