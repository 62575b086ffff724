"""A stack of camera frames, wherever it is kept."""

from typing import Any, Protocol

from numpy.typing import NDArray


class Frames(Protocol):
    """Raw counts of shape (frames, rows, columns): an array, or a file that is read on demand."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, frames: slice, /) -> NDArray[Any]: ...
