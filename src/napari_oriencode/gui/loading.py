"""Loading what the dock's jobs need, which takes seconds and so is done in a thread."""

from importlib import import_module
from typing import TYPE_CHECKING

from napari_oriencode.errors import InputError

if TYPE_CHECKING:
    from napari_oriencode.pipeline.forecast import Pace

# Windows' "a DLL's initialization routine failed": torch has met a C++ runtime older than 14.40.
_OLD_RUNTIME = 1114


def load_and_measure(device: str) -> "Pace":
    """Import torch and the jobs' modules, and measure how fast they run on `device`."""
    try:
        import_module("torch")
    except OSError as error:
        if getattr(error, "winerror", None) != _OLD_RUNTIME:
            raise
        raise InputError(
            "PyTorch cannot load, because an old C++ runtime was loaded first, as Qt did before version 6.11.2. "
            "Start napari with the command 'oriencode', or run 'pip install -U PyQt6 PyQt6-Qt6'. "
            "If it still fails, install Microsoft's latest Visual C++ Redistributable."
        ) from error
    for name in "api", "pipeline.previewing":
        import_module(f"napari_oriencode.{name}")
    from napari_oriencode.pipeline.forecast import pace_of

    return pace_of(device)
