"""Nikon's ND2 files."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import nd2
from numpy.typing import NDArray

from napari_oriencode.errors import InputError
from napari_oriencode.io.movies.metadata import gain_in_text, kept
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
            return file.read_frame(index // channels).reshape(channels, *shape)[index % channels].copy()

        voxel = file.voxel_size()
        step = next((loop.parameters for loop in file.experiment if loop.type == "ZStackLoop"), None)
        facts = kept(
            pixel_size_nm=1000 * voxel.x if voxel.x != 1 else None,
            z_step_nm=step and 1000 * step.stepUm * (1 if step.bottomToTop else -1),
        )
        facts |= gain_in_text(file.text_info.get("description", ""))
        planes = Planes([path], sizes, shape, file.dtype, read, file.close, facts=facts)
        stack.pop_all()
        return planes
