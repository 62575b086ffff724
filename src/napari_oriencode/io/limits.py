"""The most that a file may hold. Past that it is refused at once, and not when memory has run out."""

from pathlib import Path
from typing import Any

from napari_oriencode.errors import InputError

MOST_ROWS, MOST_COLUMNS = 200_000_000, 500
_MOST_MB = {"table": 40_000, "calibration": 2_000, "model": 500, "PSF": 500, "description": 20, "settings file": 1}


def check_size(path: Path, kind: str, claimed_bytes: int = 0) -> Path:
    if (size_mb := max(path.stat().st_size, claimed_bytes) / 1e6) > _MOST_MB[kind]:
        raise InputError(f"{path} holds {size_mb:,.0f} MB, and the limit for a {kind} is {_MOST_MB[kind]:,} MB.")
    return path


def check_dataset(dataset: Any, kind: str) -> Any:
    """A small HDF5 file can claim any size."""
    path = check_size(Path(dataset.file.filename), kind, dataset.nbytes)
    if max(dataset.shape, default=0) > MOST_ROWS:
        raise InputError(f"{path} has {max(dataset.shape):,} rows, and the limit is {MOST_ROWS:,}.")
    return dataset
