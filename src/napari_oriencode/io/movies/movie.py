"""One channel and position of a recording, read a few frames at a time."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from napari_oriencode.errors import InputError
from napari_oriencode.io.movies.facts import Facts
from napari_oriencode.io.movies.planes import UNREADABLE, Planes, blaming
from napari_oriencode.io.movies.selection import CHOICES, EVERYTHING, Selection
from napari_oriencode.io.movies.series import open_planes

_MOST_COUNTS = np.float32(2**32)


class Movie:
    """Raw counts of `shape` (frames, rows, columns). Slicing it reads those frames, in any thread.
    Between two reads it holds no file open.

    `origin` is where the selection begins in the whole movie, which has `whole_shape`. Frame `i` of this
    one is frame `origin[0] + i * frame_step` of the whole movie, both counted from 0. `window` is the frames, rows and
    columns chosen.
    """

    def __init__(self, path: str | Path, selection: Selection = EVERYTHING) -> None:
        self.path = Path(path)
        self._planes = planes = open_planes(self.path)
        self._lock = Lock()
        self.files = planes.files
        self.dtype = planes.dtype
        self.facts = planes.facts
        _check_square(self.path, self.facts)
        promised = _plane_numbers(self.path, planes, selection)
        with self._reading():
            self._numbers = promised[: self._whole_frames(promised)]
        self.cut = planes.cut or len(self._numbers) < len(promised)
        self.whole_shape = (len(self._numbers), *planes.frame_shape)
        window = selection.window(self.whole_shape)
        if not window:
            size = "{0} frames of {2} x {1} pixels".format(*self.whole_shape)
            raise InputError(f"The frames or the region chosen are not within {self.path}, which has {size}.")
        self.window = window
        self._frames, *area = window
        self._area = tuple(slice(along.start, along.stop) for along in area)
        self.origin = tuple(along.start for along in window)
        self.shape = tuple(map(len, window))
        self.frame_step = self._frames.step

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            finally:
                self._planes.release()

    def _whole_frames(self, numbers: range) -> int:
        def is_lost(number: int) -> bool:
            try:
                self._planes.read(number)
            except UNREADABLE:
                return True
            return False

        whole = bisect_left(numbers, True, key=is_lost) if is_lost(numbers[-1]) else len(numbers)
        if not whole:
            raise InputError(f"{self.path} is damaged, or was cut short before its first whole frame.")
        return whole

    @property
    def notes(self) -> list[str]:
        """What the user should know of how the movie was read."""
        frames = self.whole_shape[0]
        notes = []
        if 1 < len(self.files) < frames and self._planes.in_parts:
            notes.append(f"{self.files[0].name} goes on over {len(self.files)} files, with {frames:,} frames in all.")
        if self.cut:
            notes.append(f"{self.path.name} was cut short; its {frames:,} whole frames are used.")
        return notes

    def __getitem__(self, frames: slice) -> NDArray[Any]:
        indices = self._frames[frames]
        counts = np.empty((len(indices), *self.shape[1:]), self.dtype)
        with self._reading(), blaming(self.path):
            for place, index in enumerate(indices):
                counts[place] = frame = self._planes.read(self._numbers[index])[self._area]
                if frame.dtype.kind == "f" and not (abs(frame) < _MOST_COUNTS).all():
                    raise InputError(
                        f"Frame {index + 1} of {self.path} has pixels that are not numbers, or too large to be counts."
                    )
        return counts

    def close(self) -> None:
        with self._lock:
            self._planes.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _check_square(path: Path, facts: Facts) -> None:
    if "pixel_height_nm" in facts:
        width, height = facts["pixel_size_nm"], facts["pixel_height_nm"]
        raise InputError(
            f"{path} says that its pixels are {width:g} x {height:g} nm, but square ones are needed. In Fiji's "
            f"Image > Properties make the height {width:g} nm too, and save it. If they are truly oblong, multiply "
            f"the table's y by {height / width:.4g} afterwards."
        )
    if "binning_y" in facts:
        raise InputError(
            f"{path} is binned {facts['binning']:g} x {facts['binning_y']:g}, so its pixels are oblong. "
            "Record with the same binning along both axes."
        )


def to_choose(sizes: dict[str, int], selection: Selection) -> list[str]:
    """The axes along which the user has yet to choose, so that only one is left for the frames."""
    free = [axis for axis in sizes if axis not in CHOICES or getattr(selection, CHOICES[axis]) is None]
    along = next((axis for axis in "ITZ" if axis in free), None)
    return [axis for axis in free if axis != along]


def _plane_numbers(path: Path, planes: Planes, selection: Selection) -> range:
    sizes = planes.sizes
    for axis in to_choose(sizes, selection):
        name = CHOICES[axis].replace("_", " ")
        other = ", or a time point" if axis == "Z" and "T" in sizes else ""
        raise InputError(f"{path} has {sizes[axis]} {name}s. Choose a {name} from 1 to {sizes[axis]}{other}.")
    first, frames, step = 0, 1, 1
    for axis, name in CHOICES.items():
        if (getattr(selection, name) or 1) > sizes.get(axis, 1):
            raise InputError(f"{path} has no {name.replace('_', ' ')} {getattr(selection, name)}.")
    for place, (axis, length) in enumerate(sizes.items()):
        stride, chosen = math.prod(list(sizes.values())[place + 1 :]), getattr(selection, CHOICES.get(axis, ""), None)
        if chosen:
            first += (chosen - 1) * stride
        else:
            frames, step = length, stride
    return range(first, first + frames * step, step)
