"""One TIFF file, or the series of files that its own metadata join."""

import itertools
import json
import math
import struct
from bisect import bisect_right
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import tifffile
from numpy.typing import NDArray

from napari_oriencode.errors import InputError
from napari_oriencode.io.movies.metadata import tiff_facts
from napari_oriencode.io.movies.planes import Planes, blaming

_Reader = Callable[[int], NDArray[Any]]
# tifffile signs as this version of ImageJ, and its newer releases mark every stack of unnamed planes as a composite.
_TIFFFILES_IMAGEJ = "1.11a"
_MOST_CHANNELS_UNNAMED = 4
# ImageJ can show no more.
_MOST_CHANNELS_IN_COMPOSITE = 8


def open_tiff(path: Path) -> Planes:
    if not path.stat().st_size:
        raise InputError(f"{path} is empty.")
    with blaming(path), tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        if page.samplesperpixel > 1 or page.dtype is None or page.dtype.kind not in "uif":
            raise InputError(f"{path} is a colour or a binary image. The camera's raw frames are needed.")
        cut = _ends_early(tiff)
        left = _what_is_left(tiff) if cut else None
        sizes, read_plane = left or _as_found(path, tiff)
        if list(sizes) == ["C"] and _are_frames(tiff, sizes["C"]):
            sizes = {"I": sizes["C"]}

        def read(index: int) -> NDArray[Any]:
            if tiff.filehandle.closed:
                tiff.filehandle.open()
            return read_plane(index)

        files = [path] if left else _files_of(path, tiff)
        shape = page.imagelength, page.imagewidth
        begun = _summary(tiff).get("StartTime")
        return Planes(files, sizes, shape, page.dtype, read, tiff.filehandle.close, cut, tiff_facts(tiff), begun)


def _summary(tiff: tifffile.TiffFile) -> dict[str, Any]:
    return (tiff.micromanager_metadata or {}).get("Summary", {}) if tiff.is_micromanager else {}


def _are_frames(tiff: tifffile.TiffFile, channels: int) -> bool:
    """ImageJ and tifffile call the planes of any stack channels, unless they are told otherwise."""
    if tiff.is_micromanager:
        return False
    if tiff.is_ome:
        return 'Creator="tifffile' in (tiff.ome_metadata or "") and channels > _MOST_CHANNELS_UNNAMED
    header = tiff.imagej_metadata
    if not header:
        return False
    by_tifffile = header.get("ImageJ") == _TIFFFILES_IMAGEJ and "LUTs" not in header
    most = _MOST_CHANNELS_UNNAMED if by_tifffile else _MOST_CHANNELS_IN_COMPOSITE
    return header.get("mode") != "composite" or channels > most


def _files_of(path: Path, tiff: tifffile.TiffFile) -> list[Path]:
    """Those that the header or an index joins, in the order of their first frames."""
    if tiff.series[0].kind not in ("ome", "mmstack", "ndtiff"):
        return [path]
    own = tiff.filehandle.name
    found = dict.fromkeys(page.parent.filehandle.name for series in tiff.series for page in series if page is not None)
    return [path if name == own else path.with_name(name) for name in found] or [path]


def _next_directory(tiff: tifffile.TiffFile) -> int:
    """Where the last directory that can be read says the next one is; 0 at the proper end of a file."""
    file = tiff.filehandle
    file.seek(tiff.pages.next_page_offset or 0)
    link = file.read(tiff.tiff.offsetsize)
    return struct.unpack(tiff.tiff.offsetformat, link)[0] if len(link) == tiff.tiff.offsetsize else file.size


def _ends_early(tiff: tifffile.TiffFile) -> bool:
    page, size = tiff.pages.first, tiff.filehandle.size
    run_end = page.dataoffsets[0] + math.prod(_promised(tiff).values()) * page.nbytes if _in_one_run(tiff) else 0
    return _next_directory(tiff) >= size or run_end > size


def _in_one_run(tiff: tifffile.TiffFile) -> bool:
    """ImageJ and tifffile write all the frames after the first directory, and the other directories last."""
    first = tiff.pages.first
    return first.is_final and (
        len(tiff.pages) == 1 or tiff.pages[1].dataoffsets[0] == first.dataoffsets[0] + first.nbytes
    )


def _promised(tiff: tifffile.TiffFile) -> dict[str, int]:
    """The axes that the first directory announces."""
    shaped = tiff.pages.first.shaped_description
    if shaped and shaped.startswith("{"):
        description = json.loads(shaped)
        outer = description["shape"][:-2]
        return _named(description.get("axes", "Q" * len(outer)), outer)
    facts = {} if tiff.is_micromanager else tiff.imagej_metadata or {}
    sizes = _named("TZC", [facts.get(key, 1) for key in ("frames", "slices", "channels")])
    return sizes or _named("I", [facts.get("images", 1)])


def _what_is_left(tiff: tifffile.TiffFile) -> tuple[dict[str, int], _Reader] | None:
    """tifffile gives up on a cut file whose layout it cannot fill, unless an index tells where each frame was."""
    page, sizes = tiff.pages.first, _promised(tiff)
    if tiff.is_micromanager or tiff.is_ome:
        return None
    if _in_one_run(tiff):
        start = page.dataoffsets[0]
        before_next = (_next_directory(tiff) - start) // page.nbytes if len(tiff.pages) == 1 else len(tiff.pages)
        return sizes or {"I": max(before_next, 1)}, partial(_read_run, tiff, start)
    return sizes or {"I": len(tiff.pages)}, lambda index: _read_page(tiff.pages[index])


def _named(axes: str, lengths: list[int]) -> dict[str, int]:
    """Axes longer than one. Of two that have no name, the second is taken for channels."""
    sizes: dict[str, int] = {}
    for axis, length in zip(axes, lengths, strict=False):
        if length > 1:
            name = axis if axis in "TZCR" else "I"
            sizes[next(free for free in (name, "C", "R", "Z", "T") if free not in sizes)] = int(length)
    return sizes


def _as_found(path: Path, tiff: tifffile.TiffFile) -> tuple[dict[str, int], _Reader]:
    first = tiff.series[0]
    if first.axes[-2:] != "YX":
        raise InputError(f"{path} has its axes in the order {first.axes}. Save it with the frames first.")
    if first.kind in ("generic", "uniform") and _summary(tiff).get("Channels", 1) > 1:
        raise InputError(f"{path} has several channels, but its index of them is lost. Save one channel from Fiji.")
    sizes = _named(first.axes, list(first.shape[:-2]))
    parts = [series for series in tiff.series if series.shape[-2:] == first.shape[-2:]]
    if len(parts) > 1 and first.kind == "ome":
        parts = [series for series in parts if series.shape == first.shape]
        sizes = {"R": len(parts), **sizes} if len(parts) > 1 else sizes
    elif len(parts) > 1:
        # A program that appends frames or blocks as they come leaves one series for each.
        if len(sizes) > 1:
            raise InputError(f"{path} holds several stacks with channels. Save one of them on its own.")
        sizes = {"I": sum(math.prod(series.shape[:-2]) for series in parts)}
    starts = [0, *itertools.accumulate(math.prod(series.shape[:-2]) for series in parts)]

    def read(index: int) -> NDArray[Any]:
        part = bisect_right(starts, index) - 1
        return _read_series(parts[part], index - starts[part])

    return sizes, read


def _read_series(series: tifffile.TiffPageSeries, index: int) -> NDArray[Any]:
    if series.dataoffset is not None and series.parent:
        return _read_run(series.parent, series.dataoffset, index)
    return _read_page(series[index])


def _read_page(page: tifffile.TiffPage | tifffile.TiffFrame | None) -> NDArray[Any]:
    if page is None or not page.dataoffsets or not page.dataoffsets[0]:
        raise ValueError("a frame is missing")
    file = page.parent.filehandle
    # tifffile keeps the further files of a series closed.
    with ExitStack() as stack:
        if file.closed:
            file.open()
            stack.callback(file.close)
        if page.dataoffsets[-1] + page.databytecounts[-1] > file.size:
            raise ValueError("a frame is incomplete")
        return page.asarray()


def _read_run(tiff: tifffile.TiffFile, start: int, index: int) -> NDArray[Any]:
    """Read and not mapped: the pages of a mapped file count as the program's memory."""
    page = tiff.pages.first
    assert page.dtype is not None
    plane = tiff.filehandle.read_array(tiff.byteorder + page.dtype.char, page.size, start + index * page.nbytes)
    return plane.reshape(page.imagelength, page.imagewidth)
