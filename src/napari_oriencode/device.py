"""Where tensors live, in what precision the network computes there, and on how much at once."""

import shutil
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from napari_oriencode.errors import InputError
from napari_oriencode.progress import Job, Progress, T

_FEWEST_PIXELS, _CPU_PIXELS, _MOST_PIXELS = 2**14, 2**18, 2**23
_BYTES_PER_PIXEL = 1000


def device_names() -> list[str]:
    """The devices at hand, fastest first."""
    gpus = torch.cuda.device_count()
    names = ["cuda"] * (gpus > 0) + [f"cuda:{index}" for index in range(gpus)]
    return [*names, *["mps"] * torch.backends.mps.is_available(), "cpu"]


def choose_device(name: str = "auto") -> torch.device:
    name, names = name.lower(), device_names()
    if name != "auto" and name not in names:
        raise InputError(
            f"PyTorch {torch.__version__} has no device {name!r} here. Choose auto or {' or '.join(names)}."
        )
    return torch.device(names[0] if name == "auto" else name)


def choose_devices(name: str = "auto") -> list[torch.device]:
    """Every GPU, unless one is named."""
    device = choose_device(name)
    if device.type == "cuda" and device.index is None:
        return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    return [device]


def use_device(name: str = "auto") -> Job[torch.device]:
    """The device for a job, which is named to the user, with a warning for each GPU that has to stay idle."""
    device = choose_device(name)
    yield Progress("Reading", 0, describe_device(device))
    return device


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"Running on {torch.cuda.get_device_name(device)}."
    if device.type == "mps":
        return "Running on the Apple GPU."
    if torch.version.cuda is None and shutil.which("nvidia-smi"):
        return (
            "Running on the CPU: this PyTorch cannot use your NVIDIA GPU. To mend that, run "
            "'pip uninstall torch' and then the CUDA command from pytorch.org/get-started."
        )
    return "Running on the CPU."


def compute_dtype(device: torch.device) -> torch.dtype:
    """A 16-bit type where the hardware has one; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    if device.type == "cpu" and any(torch.cpu.get_capabilities().get(k) for k in ("avx512_bf16", "amx_bf16")):
        return torch.bfloat16
    return torch.float32


def mixed_precision(device: torch.device, learning: bool = False) -> torch.autocast:
    """Autocast is a state of the thread, so a job must not yield inside it. float16 is too narrow for gradients."""
    dtype = compute_dtype(device)
    if dtype == torch.float32 or (learning and dtype == torch.float16):
        return full_precision(device)
    return torch.autocast(device.type, dtype)


def full_precision(device: torch.device) -> torch.autocast:
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", enabled=False)


def noise_generator(device: torch.device, seed: int) -> torch.Generator:
    """The source of camera noise for frames on `device`. Only CUDA draws its own."""
    return torch.Generator(device if device.type == "cuda" else "cpu").manual_seed(seed)


def upload(values: ArrayLike, device: torch.device) -> Tensor:
    """A copy in single precision. CUDA gets it from pinned memory, so that the host need not wait."""
    if device.type != "cuda":
        return torch.as_tensor(np.array(values, np.float32), device=device)
    # Raw counts cross the bus in their own 16 bits.
    return torch.as_tensor(np.asarray(values, order="C")).pin_memory().to(device, non_blocking=True).float()


class Room:
    """How many `pixels` to work on at once. A CPU wants what stays in its cache, and a GPU what fits its memory."""

    def __init__(self, device: torch.device, users: int = 1) -> None:
        self.device, self.pixels = device, _CPU_PIXELS if device.type == "cpu" else 4 * _CPU_PIXELS
        if device.type == "cuda":
            idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            fitting = (torch.cuda.mem_get_info(device)[0] + idle) // (users * _BYTES_PER_PIXEL)
            self.pixels = min(1 << max(fitting, _FEWEST_PIXELS).bit_length() - 1, _MOST_PIXELS)

    def fit(self, attempt: Callable[[int], Job[T]]) -> Job[T]:
        """Try with half as many pixels, from now on, whenever memory runs out."""
        while True:
            try:
                return (yield from attempt(pixels := self.pixels))
            except torch.OutOfMemoryError:
                if pixels <= _FEWEST_PIXELS:
                    raise
                self.pixels = pixels // 2
