"""Nikon's ND2 files."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import nd2
from numpy.typing import NDArray

from napari_oriencode.errors import InputError
from napari_oriencode.io.movies import facts as f
from napari_oriencode.io.movies.planes import Planes, blaming

_AXES = {"T": "T", "Z": "Z", "C": "C", "P": "R", "U": "I"}


def open_nd2(path: Path) -> Planes:
    with blaming(path), ExitStack() as stack:
        try:
            file = stack.enter_context(nd2.ND2File(path))
        except OSError as error:
            raise ValueError(error) from error
        if file.is_rgb:
            raise InputError(f"{path} is a colour image. The camera's raw frames are needed.")
        sizes = {_AXES[axis]: length for axis, length in file.sizes.items() if axis not in "YX" and length > 1}
        shape, channels = (file.sizes["Y"], file.sizes["X"]), sizes.get("C", 1)

        def read(index: int) -> NDArray[Any]:
            file.open()
            return file.read_frame(index // channels).reshape(channels, *shape)[index % channels].copy()

        return Planes([path], sizes, shape, file.dtype, read, file.close, facts=_facts(file))


def _facts(file: nd2.ND2File) -> f.Facts:
    facts = f.in_text(file.text_info.get("description", ""), file.text_info.get("optics", ""))
    voxel = file.voxel_size()
    # An uncalibrated file has pixels of 1.
    if voxel.x != 1:
        facts |= f.pixel_size(f.in_nm(voxel.x), f.in_nm(voxel.y))
    for loop in file.experiment:
        if loop.type == "ZStackLoop":
            sign = 1 if loop.parameters.bottomToTop else -1
            facts |= f.stage_step(f.in_nm(sign * loop.parameters.stepUm))
    return facts
