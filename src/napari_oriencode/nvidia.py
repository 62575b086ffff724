"""What the NVIDIA driver says of this machine's cards, and which build of PyTorch would run on them."""

import subprocess
import sys
from typing import NamedTuple

import torch

_PATIENCE_S = 10
# CUDA 13 needs a Turing card and a driver of the 580 series. CUDA 12.6 runs on older ones, but not on Blackwell.
_TURING = 7.5
_BLACKWELL = 10.0
_CUDA_13_DRIVER = 580
_LAST_TORCH_FOR_CUDA_12 = "2.14.1"


class Card(NamedTuple):
    name: str
    compute_capability: float
    driver: int

    @property
    def remedy(self) -> str:
        """What to do where this PyTorch cannot use the card."""
        release = torch.__version__.partition("+")[0]
        old_driver = self.driver < _CUDA_13_DRIVER
        cuda = "13.0"
        if self.compute_capability < _TURING or (old_driver and self.compute_capability < _BLACKWELL):
            cuda = "12.6"
            if torch.__version__ > _LAST_TORCH_FOR_CUDA_12:
                release = _LAST_TORCH_FOR_CUDA_12
        if (torch.version.cuda or "").partition(".")[0] == cuda.partition(".")[0]:
            return "Update the NVIDIA driver, or close the programs that hold the card."
        build = f"cu{cuda.replace('.', '')}"
        install = [sys.executable, "-m", "pip", "install", f"torch=={release}+{build}"]
        command = subprocess.list2cmdline([*install, "--index-url", f"https://download.pytorch.org/whl/{build}"])
        first = "update the NVIDIA driver, " if old_driver and cuda == "13.0" else ""
        return f"To mend that, {first}close this program and run: {command}"


def nvidia_cards() -> list[Card]:
    """None without the driver, or if it does not answer."""
    query = ["nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
    try:
        said = subprocess.run(query, capture_output=True, text=True, check=True, timeout=_PATIENCE_S).stdout
        rows = [line.rsplit(", ", 2) for line in said.splitlines()]
        return [Card(name, float(capability), int(driver.partition(".")[0])) for name, capability, driver in rows]
    except (OSError, ValueError, subprocess.SubprocessError):
        return []
