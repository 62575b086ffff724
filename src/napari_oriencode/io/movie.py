"""TIFF stacks and folders of them, read a few frames at a time."""

import itertools
import math
import re
import struct
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import tifffile
from numpy.typing import NDArray

from napari_oriencode.errors import InputError

LONGEST_SIDE_PX = 8192


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, KeyError, RuntimeError, struct.error) as error:
        raise InputError(f"{path} is not a TIFF file, or it is damaged ({error}).") from error


class _Stack:
    """The frames of one TIFF file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.stat().st_size:
            raise InputError(f"{path} is empty.")
        self._tiff = tifffile.TiffFile(path)
        try:
            self._inspect()
        except BaseException:
            self.close()
            raise

    def _inspect(self) -> None:
        series = self._tiff.series[0]
        *outer, height, width = series.shape
        if series.axes[-2:] != "YX" or "S" in series.axes or series.dtype.kind not in "uif":
            raise InputError(f"{self.path} is a colour or a binary image. The camera's raw frames are needed.")
        if sum(size > 1 for size in outer) > 1:
            raise InputError(f"{self.path} has several channels or positions. Save one of them as a stack.")
        if max(height, width) > LONGEST_SIDE_PX:
            raise InputError(f"{self.path} has frames of {width} x {height}; the limit is {LONGEST_SIDE_PX}.")
        self.dtype, self.frame_shape = series.dtype, (height, width)
        # A program that appends frames or blocks as they come leaves one series for each.
        self._series = [series] if series.kind != "shaped" else self._tiff.series
        if any(part.shape[-2:] != self.frame_shape for part in self._series):
            raise InputError(f"{self.path} holds images of different sizes. Save the movie on its own.")
        self._starts = [0, *itertools.accumulate(math.prod(part.shape[:-2]) for part in self._series)]

    def __len__(self) -> int:
        return self._starts[-1]

    def frame(self, index: int) -> NDArray[Any]:
        part = bisect_right(self._starts, index) - 1
        series, index, pixels = self._series[part], index - self._starts[part], math.prod(self.frame_shape)
        if series.dataoffset is None:
            return series.asarray(key=index).reshape(self.frame_shape)
        # Read and not mapped: the pages of a mapped file count as the program's memory.
        offset = series.dataoffset + index * pixels * self.dtype.itemsize
        data = self._tiff.filehandle.read_array(self._tiff.byteorder + self.dtype.char, pixels, offset)
        return data.reshape(self.frame_shape)

    def close(self) -> None:
        self._tiff.close()


def _numeric_order(path: Path) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.stem.lower())]


def _tiffs_in(folder: Path) -> list[Path]:
    files = [p for p in folder.iterdir() if p.suffix.lower() in (".tif", ".tiff") and not p.name.startswith(".")]
    if not files:
        raise InputError(f"The folder {folder} holds no TIFF files.")
    return sorted(files, key=_numeric_order)


class Movie:
    """Raw counts of `shape` (frames, rows, columns). Slicing it reads those frames; one thread at a time."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if not self.path.exists():
            raise InputError(f"There is no file or folder at {self.path}.")
        self.files = _tiffs_in(self.path) if self.path.is_dir() else [self.path]
        with _blaming(self.files[0]):
            self._first = _Stack(self.files[0])
        if len(self.files) > 1 and len(self._first) > 1:
            self.close()
            raise InputError(f"The folder {self.path} holds stacks, not single frames. Choose one of its files.")
        self.dtype = self._first.dtype
        self.shape = (len(self._first) * len(self.files), *self._first.frame_shape)

    def __getitem__(self, frames: slice) -> NDArray[Any]:
        indices = range(*frames.indices(self.shape[0]))
        counts = np.empty((len(indices), *self.shape[1:]), self.dtype)
        for place, index in enumerate(indices):
            counts[place] = frame = self._frame(index)
            if frame.dtype.kind == "f" and not np.isfinite(frame).all():
                raise InputError(f"Frame {index + 1} of {self.path} has pixels that are not numbers.")
        return counts

    def _frame(self, index: int) -> NDArray[Any]:
        if len(self.files) == 1:
            with _blaming(self.path):
                return self._first.frame(index)
        path = self.files[index]
        with _blaming(path):
            frame = tifffile.imread(path).squeeze()
        if frame.shape != self.shape[1:] or frame.dtype != self.dtype:
            raise InputError(f"{path} is not a frame like {self.files[0].name}. Move it out of the folder.")
        return frame

    def close(self) -> None:
        self._first.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def info(movie: str | Path) -> dict[str, object]:
    """The size of a movie, and the range of the counts in its first frame."""
    with Movie(movie) as opened:
        first = opened[:1]
        facts = dict(zip(("frames", "height", "width"), opened.shape, strict=True))
        return {
            **facts,
            "dtype": str(opened.dtype),
            "least_adu": first.min().item(),
            "most_adu": first.max().item(),
        }
