"""Where tensors live, and in what precision the network computes there."""

import re

import torch

from napari_oriencode.errors import InputError


def choose_device(name: str = "auto") -> torch.device:
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    name = name.lower()
    if name == "auto":
        return torch.device(next(kind for kind, count in present.items() if count))
    asked = re.fullmatch(r"(cpu|cuda|mps)(?::(\d+))?", name)
    if not asked:
        raise InputError(f"{name!r} is not a device. Choose auto, cpu, cuda, cuda:N or mps.")
    if int(asked[2] or 0) >= present[asked[1]]:
        raise InputError(f"PyTorch {torch.__version__} finds no device {name!r} here. Choose auto or cpu.")
    return torch.device(name)


def compute_dtype(device: torch.device) -> torch.dtype:
    """A 16-bit type where the hardware has one; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    if device.type == "cpu" and any(torch.cpu.get_capabilities().get(k) for k in ("avx512_bf16", "amx_bf16")):
        return torch.bfloat16
    return torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    """Autocast is a state of the thread, so a job must not yield inside it."""
    dtype = compute_dtype(device)
    if dtype == torch.float32:
        return torch.autocast("cpu", enabled=False)
    return torch.autocast(device.type, dtype)


def noise_generator(device: torch.device, seed: int) -> torch.Generator:
    """The source of camera noise for frames on `device`. Only CUDA draws its own."""
    return torch.Generator(device if device.type == "cuda" else "cpu").manual_seed(seed)
