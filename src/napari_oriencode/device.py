"""Where tensors live, and in what precision the network computes there."""

import shutil

import torch

from napari_oriencode.errors import InputError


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


def mixed_precision(device: torch.device) -> torch.autocast:
    """Autocast is a state of the thread, so a job must not yield inside it."""
    dtype = compute_dtype(device)
    if dtype == torch.float32:
        return torch.autocast("cpu", enabled=False)
    return torch.autocast(device.type, dtype)


def noise_generator(device: torch.device, seed: int) -> torch.Generator:
    """The source of camera noise for frames on `device`. Only CUDA draws its own."""
    return torch.Generator(device if device.type == "cuda" else "cpu").manual_seed(seed)
