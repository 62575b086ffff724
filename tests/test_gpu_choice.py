"""Which device a job takes and what it says, on GPUs and drivers that are mocked."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import optics
import pytest
import torch
import torchgen
import yaml
from torch.torch_version import TorchVersion
from torch.utils._python_dispatch import TorchDispatchMode

from napari_oriencode import api, device, memory
from napari_oriencode.network.architecture import Architecture
from napari_oriencode.network.network import Network
from napari_oriencode.progress import finish

RTX = "NVIDIA GeForce RTX 4070, 8.9, 591.44"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might be…"


@pytest.fixture
def machine(monkeypatch):
    def machine(gpus=0, mps=False, broken=(), version="2.13.0+cpu", cuda=None, driver_says=None):
        ones = torch.ones

        def on_the_cpu(*shape, device):
            if str(device) in broken:
                raise RuntimeError(NO_KERNEL)
            return ones(*shape)

        def nvidia_smi(*_, **__):
            if driver_says is None:
                raise FileNotFoundError
            return SimpleNamespace(stdout=f"{driver_says}\n")

        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch, "ones", on_the_cpu)
        monkeypatch.setattr(torch, "__version__", TorchVersion(version))
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda gpu: f"Card {gpu.index}")
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        monkeypatch.setattr(subprocess, "run", nvidia_smi)

    return machine


def used(name="auto", **options):
    """The device, the note that names it, and the warnings."""
    said = []
    on = finish(device.use_device(name, **options), said.append)
    assert [step.warning for step in said] == [False] + [True] * (len(said) - 1)
    return str(on), said[0].note, [step.note for step in said[1:]]


@pytest.mark.parametrize(
    ("hardware", "chosen", "named", "passed_over"),
    [
        ({}, "cpu", "the CPU", 0),
        ({"gpus": 2}, "cuda:0", "Card 0", 0),
        ({"gpus": 2, "broken": ["cuda:0"]}, "cuda:1", "Card 1", 1),
        ({"gpus": 2, "broken": ["cuda:0", "cuda:1"]}, "cpu", "the CPU", 2),
        ({"mps": True}, "mps", "the Apple GPU", 0),
        ({"mps": True, "broken": ["mps"]}, "cpu", "the CPU", 1),
    ],
    ids=str,
)
def test_auto_takes_the_fastest_device_that_works(machine, hardware, chosen, named, passed_over):
    machine(**hardware)
    on, note, warnings = used()
    assert (on, note, len(warnings)) == (chosen, f"Running on {named}.", passed_over)
    assert all("no kernel image" in warning and "\n" not in warning for warning in warnings)


def test_work_is_shared_among_the_gpus_that_work(machine):
    machine(gpus=3, broken=["cuda:1"])
    assert [gpu.index for gpu in device.choose_devices()] == [0, 2]
    assert [gpu.index for gpu in device.choose_devices("cuda:2")] == [2]
    _, note, (warning,) = used(every_gpu=True)
    assert (note, "cuda:1" in warning) == ("Running on Card 0 and Card 2.", True)


def test_a_gpu_that_is_asked_for_is_never_swapped_for_the_cpu(machine):
    machine(gpus=1, broken=["cuda:0"], version="2.14.1+cu132", cuda="13.2", driver_says="GTX 1080, 6.1, 582.10")
    with pytest.raises(api.InputError, match=r"no kernel image.*torch==2\.14\.1\+cu126"):
        device.choose_device("cuda")


@pytest.mark.parametrize(
    ("card", "version", "wanted"),
    [
        (RTX, "2.13.0+cpu", "2.13.0+cu130"),
        ("NVIDIA GeForce RTX 4070, 8.9, 551.23", "2.13.0+cpu", "2.13.0+cu126"),
        ("NVIDIA GeForce RTX 5090, 12.0, 576.02", "2.14.1+cpu", "2.14.1+cu130"),
        ("Quadro P4000, 6.1, 582.10", "2.15.0+cpu", "2.14.1+cu126"),
    ],
)
def test_an_idle_nvidia_card_gets_the_command_that_mends_it(machine, card, version, wanted):
    machine(version=version, driver_says=card)
    on, _, (warning,) = used()
    assert (on, card.partition(",")[0] in warning, sys.executable in warning) == ("cpu", True, True)
    assert f" -m pip install torch=={wanted} --index-url " in warning
    assert warning.endswith(f"/whl/{wanted.partition('+')[2]}")
    with pytest.raises(api.InputError, match="pip install"):
        device.choose_device("cuda")


def test_a_card_that_is_left_out_on_purpose_is_no_warning(machine, monkeypatch):
    machine(driver_says=RTX)
    assert used("cpu")[2] == []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert used()[2] == []


def test_a_driver_that_makes_no_sense_is_no_card(machine):
    machine(driver_says="NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.")
    assert used()[2] == []


def test_memory_is_released_without_reading_pythons_executable(monkeypatch):
    monkeypatch.setattr("platform.libc_ver", lambda: pytest.fail("It opens sys.executable, which Windows may refuse."))
    memory.release_memory()


@pytest.mark.parametrize(("is_new", "lengths"), [(False, [65_536, 4464]), (True, [70_000])])
def test_a_long_convolution_is_split_before_macos_15_1(monkeypatch, is_new, lengths):
    class OnAnAppleGpu(torch.Tensor):
        device = torch.device("mps")

    monkeypatch.setattr(torch.backends.mps, "is_macos_or_newer", lambda *version: is_new and version == (15, 1))
    layer, features, seen = torch.nn.Conv2d(2, 3, (3, 1)), torch.rand(1, 2, 4, 70_000), []
    whole = layer(features)
    layer.register_forward_hook(lambda _, __, output: seen.append(output.shape[-1]))
    split = device.convolve_long(layer, features.as_subclass(OnAnAppleGpu))
    torch.testing.assert_close(split.as_subclass(torch.Tensor), whole)
    assert seen == lengths


def test_no_convolution_of_the_network_is_too_long_for_an_old_macos(monkeypatch):
    network, frames, lengths = Network(Architecture()), torch.rand(1, 3, 40, 36), []
    whole = network(frames)
    monkeypatch.setattr(device, "_has_length_limit", lambda _: True)
    monkeypatch.setattr(device, "_LONGEST_ON_OLD_MACOS", 256)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(lambda _, __, output: lengths.extend(output.shape))
    torch.testing.assert_close(network(frames), whole, rtol=1e-4, atol=1e-4)
    assert max(lengths) == 256


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.used = set()

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        name = str(operation).removeprefix("aten.").removesuffix(".default")
        self.used.add((name, getattr(arguments[0], "dtype", None) if arguments else None))
        return operation(*arguments, **options or {})


def test_training_and_scoring_use_only_what_apple_gpus_have(lab):
    """By PyTorch's own table of kernels. The Poisson sampler is missing there, and `expose` calls it on the CPU."""
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = {entry["func"].partition("(")[0]: entry for entry in yaml.load(table.read_bytes(), yaml.CSafeLoader)}

    def is_there(name):
        entry = entries.get(name, {})
        devices = " ".join(entry.get("dispatch", {})).replace(",", " ").split()
        if "MPS" in devices or any(kind.startswith("Composite") for kind in devices):
            return True
        return is_there(entry["structured_delegate"]) if "structured_delegate" in entry else not devices

    with Operations() as operations:
        api.train(lab.movie, lab.psf, optics.EMCCD, steps=2, device="cpu")
        api.wif(lab.movie, lab.truth[:40], lab.psf, optics.EMCCD, device="cpu")
    assert {name for name, _ in operations.used if not is_there(name)} == {"poisson"}
    assert {dtype for name, dtype in operations.used if name.startswith("scatter_reduce")} == {torch.float32}
