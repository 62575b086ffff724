"""Where tensors live, in what precision the network computes there, and on how much at once."""

import os
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from napari_oriencode.errors import InputError
from napari_oriencode.nvidia import nvidia_cards
from napari_oriencode.progress import Job, Progress, T, warn

_FEWEST_PIXELS, _CPU_PIXELS, _MOST_PIXELS = 2**14, 2**18, 2**23
_BYTES_PER_PIXEL = 1000
# Before macOS 15.1, an Apple GPU refuses a convolution whose output is longer than this along any axis.
_LONGEST_ON_OLD_MACOS = 2**16


def device_names() -> list[str]:
    """The devices at hand, fastest first."""
    gpus = torch.cuda.device_count()
    names = ["cuda"] * (gpus > 0) + [f"cuda:{index}" for index in range(gpus)]
    return [*names, *["mps"] * torch.backends.mps.is_available(), "cpu"]


def _candidates(name: str) -> list[torch.device]:
    """The devices that a `name` may stand for, fastest first."""
    names = device_names()
    if name != "auto" and name not in names:
        cards = nvidia_cards() if name.startswith("cuda") and "cuda" not in names else []
        remedy = cards[0].remedy if cards else f"Choose auto or {' or '.join(names)}."
        raise InputError(f"PyTorch {torch.__version__} has no device {name!r} here. {remedy}")
    return [torch.device(each) for each in names if each != "cuda" and name in ("auto", each, each.partition(":")[0])]


def _fault_of(device: torch.device) -> str | None:
    """Why PyTorch cannot compute on a GPU that it lists: it may lack code for that card, or the card may be taken."""
    if device.type == "cpu":
        return None
    try:
        ones = torch.ones(1, 1, 3, 3, device=device)
        F.conv2d(ones, ones).item()
    except Exception as error:  # Of several kinds, by where in the driver it arises.
        return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return None


def _describe_fault(device: torch.device, fault: str) -> str:
    said = f"PyTorch {torch.__version__} cannot use the GPU {device} ({fault})."
    if device.type != "cuda":
        return said
    name = torch.cuda.get_device_name(device) if torch.cuda.is_initialized() else ""
    cards = nvidia_cards()
    # The driver and CUDA need not number the cards alike.
    same = [card for card in cards if card.name == name] or cards
    return f"{said} {same[0].remedy}" if same else said


def _probe(name: str, every_gpu: bool) -> tuple[list[torch.device], list[str]]:
    """The fastest usable device, or all of its kind; and what is wrong with those that were passed over."""
    usable: list[torch.device] = []
    faults = []
    for device in _candidates(name.lower()):
        if usable and not (every_gpu and device.type == usable[0].type):
            break
        if fault := _fault_of(device):
            faults.append(_describe_fault(device, fault))
        else:
            usable.append(device)
    if not usable:
        raise InputError(f"Choose another device, such as cpu: {faults[0]}")
    return usable, faults


def choose_device(name: str = "auto") -> torch.device:
    return _probe(name, every_gpu=False)[0][0]


def choose_devices(name: str = "auto") -> list[torch.device]:
    """Every usable GPU, unless one is named."""
    return _probe(name, every_gpu=True)[0]


def use_device(name: str = "auto", every_gpu: bool = False) -> Job[torch.device]:
    """The device for a job, which is named to the user, with a warning for each GPU that has to stay idle.

    A job that shares its work among `every_gpu` names them all, and gets the first.
    """
    devices, faults = _probe(name, every_gpu)
    yield Progress("Reading", 0, describe_device(*devices))
    yield from warn(faults)
    if name.lower() == "auto" and not torch.cuda.device_count():
        yield from warn(_unseen_cards())
    return devices[0]


def _unseen_cards() -> list[str]:
    # A cluster hides the cards that it has not given to this job.
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    if hidden or not (cards := nvidia_cards()):
        return []
    cause = "does not find it" if torch.version.cuda else "is built for the CPU alone"
    return [f"This machine's {cards[0].name} stays idle, since PyTorch {torch.__version__} {cause}. {cards[0].remedy}"]


def describe_device(*devices: torch.device) -> str:
    if devices[0].type == "cuda":
        return f"Running on {' and '.join(torch.cuda.get_device_name(device) for device in devices)}."
    return "Running on the Apple GPU." if devices[0].type == "mps" else "Running on the CPU."


def _has_length_limit(device: torch.device) -> bool:
    return device.type == "mps" and not torch.backends.mps.is_macos_or_newer(15, 1)


def convolve_long(layer: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
    """`layer(features)`, for a convolution that mixes nothing along the last axis, however long that is."""
    if features.shape[-1] <= _LONGEST_ON_OLD_MACOS or not _has_length_limit(features.device):
        return layer(features)
    return torch.cat([layer(part) for part in features.split(_LONGEST_ON_OLD_MACOS, -1)], -1)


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
