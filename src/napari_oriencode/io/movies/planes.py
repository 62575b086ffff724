"""What every kind of file is reduced to: numbered planes, laid out along named axes."""

import math
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_oriencode.errors import InputError

LONGEST_SIDE_PX, MOST_FRAMES = 8192, 10_000_000
# What the readers' libraries raise on a file that they cannot make sense of.
UNREADABLE = (ValueError, IndexError, KeyError, TypeError, RuntimeError, AssertionError, ArithmeticError, struct.error)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        raise InputError(f"{path} is not a TIFF or ND2 file, or it is damaged ({error}).") from error


@dataclass(frozen=True)
class Planes:
    """`sizes` maps axis letters to lengths, slowest first; `read` takes an index through all of them.

    A `cut` file ends before it should, so its last planes may not be readable. `facts` are what
    its metadata say; the module of that name lists them. `begun` is when the recording began, if its files say.
    A recording `in_parts` goes on in time from one file to the next.

    No file is open until `read` opens one, and `release` closes it again: macOS allows a program only 256.
    """

    files: list[Path]
    sizes: dict[str, int]
    frame_shape: tuple[int, int]
    dtype: np.dtype[Any]
    read: Callable[[int], NDArray[Any]]
    release: Callable[[], object]
    cut: bool = False
    facts: dict[str, float] = field(default_factory=dict)
    begun: str | None = None
    in_parts: bool = False

    def __post_init__(self) -> None:
        if max(self.frame_shape) > LONGEST_SIDE_PX or self.count > MOST_FRAMES:
            raise InputError(
                f"{self.files[0]} claims {self.count} frames of {self.frame_shape[1]} x {self.frame_shape[0]}; "
                f"the limit is {LONGEST_SIDE_PX} pixels a side and {MOST_FRAMES:,} frames."
            )

    @property
    def count(self) -> int:
        return math.prod(self.sizes.values())
