"""Our own files: safetensors with a JSON description. Loading one never runs code from it."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from pydantic import Field
from safetensors import SafetensorError, safe_open
from torch import Tensor

from napari_oriencode.errors import InputError
from napari_oriencode.io.atomic import replacing
from napari_oriencode.io.limits import check_size
from napari_oriencode.psf.spline import PSF
from napari_oriencode.settings import Settings

FORMAT_VERSIONS = {"PSF": 1, "model": 3}
_KEY, _CHECK = "napari-oriencode", "crc32"


class _Knots(Settings):
    pixel_size_nm: float = Field(gt=0)
    z_first_nm: float
    z_step_nm: float = Field(gt=0)
    measured_nm: tuple[float, float]


def _checksum(description: str, tensors: dict[str, Tensor]) -> str:
    return str(zlib.crc32(b"".join([description.encode(), *(tensors[n].numpy().tobytes() for n in sorted(tensors))])))


def write(path: Path, kind: str, psf: PSF, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    """Every file holds a PSF; a model adds its own `tensors` and `facts`."""
    knots = {name: getattr(psf, name) for name in _Knots.model_fields}
    description = json.dumps({"kind": kind, "format_version": FORMAT_VERSIONS[kind], "psf": knots, **facts})
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in {"psf": psf.coefficients, **tensors}.items()}
    with replacing(path) as temporary:
        temporary.write_bytes(
            safetensors.torch.save(packed, {_KEY: description, _CHECK: _checksum(description, packed)})
        )


@contextmanager
def reading(path: Path, kind: str) -> Iterator[tuple[PSF, dict[str, Tensor], dict[str, Any]]]:
    """What `write` was given. Whatever the block finds amiss in it is reported as a damaged file."""
    if not path.is_file():
        raise InputError(f"There is no {kind} file at {path}.")
    try:
        with safe_open(check_size(path, kind), "pt") as file:
            facts = json.loads((metadata := file.metadata() or {})[_KEY])
            if facts["kind"] != kind:
                raise InputError(f"{path} holds a {facts['kind']}, where a {kind} is needed.")
            if facts["format_version"] > FORMAT_VERSIONS[kind]:
                raise InputError(f"{path} was written by a newer napari-oriencode. Update this one to open it.")
            # Copied, so that the file is not held open and can be replaced.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        # Files of the first releases have no checksum.
        if _CHECK in metadata and metadata[_CHECK] != _checksum(metadata[_KEY], tensors):
            raise ValueError("changed")
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("not finite")
        coefficients = tensors.pop("psf").float()
        planes, rows, columns = coefficients.shape
        if planes < 4 or rows != columns or rows < 5 or rows % 2 == 0:
            raise ValueError("not a spline")
        yield PSF(coefficients, **_Knots(**facts["psf"]).model_dump()), tensors, facts
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a napari-oriencode {kind} file, or it is damaged.") from error


def save_psf(psf: PSF, path: str | Path) -> None:
    write(Path(path), "PSF", psf, {}, {})


def load_psf(path: str | Path) -> PSF:
    with reading(Path(path), "PSF") as (psf, _, _):
        return psf
