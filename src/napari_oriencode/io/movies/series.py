"""Which files make up one movie, and in what order."""

import itertools
import math
import re
from bisect import bisect_right
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from napari_oriencode.errors import InputError
from napari_oriencode.io.movies.facts import stage_step
from napari_oriencode.io.movies.metadata import stage_z_nm
from napari_oriencode.io.movies.planes import Planes, blaming
from napari_oriencode.io.movies.tiff import open_tiff

_SUFFIXES = (".tif", ".tiff", ".stk", ".nd2")
# How Micro-Manager and Andor Solis name the further files of a long recording.
_CONTINUED = re.compile(r"(.*?)(?:_\d+)?(\.ome\.tiff?)|(.*?)(?:_X\d+)?(\.tiff?)", re.IGNORECASE)
_NUMBERED = {"C": r"(^|[\W_])(c|ch|channel|w)[_-]?$", "R": r"(^|[\W_])(p|pos|position|xy|s)[_-]?$"}


def open_planes(path: Path) -> Planes:
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    return _open_folder(path) if path.is_dir() else _open_recording(path)


def axis_sizes(path: Path) -> dict[str, int]:
    planes = open_planes(path)
    planes.close()
    return planes.sizes


def _numeric_order(path: Path) -> list[int | str]:
    stem = path.name.lower().removesuffix(path.suffix.lower()).removesuffix(".ome")
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", stem)]


def _images_in(folder: Path) -> list[Path]:
    files = (path for path in folder.iterdir() if path.suffix.lower() in _SUFFIXES and not path.name.startswith("."))
    return sorted(files, key=_numeric_order)


def _recording_name(path: Path) -> str:
    found = _CONTINUED.fullmatch(path.name)
    return "".join(filter(None, found.groups())) if found else path.name


def _open_file(path: Path) -> Planes:
    if path.suffix.lower() != ".nd2":
        return open_tiff(path)
    from napari_oriencode.io.movies.nikon import open_nd2

    return open_nd2(path)


def _spans_files(path: Path) -> bool:
    with blaming(path), tifffile.TiffFile(path) as tiff:
        return any(page and page.parent is not tiff for page in (tiff.series[0][0], tiff.series[0][-1]))


def _open_recording(path: Path) -> Planes:
    """A file with those that continue it. `a_1.ome.tif` may also be a recording's own name."""
    first = path.with_name(_recording_name(path))
    files = [path]
    if first.is_file() and path.suffix.lower() != ".nd2":
        files = [other for other in _images_in(path.parent) if _recording_name(other) == first.name] or files
    if len(files) > 1 and not _spans_files(files[0]):
        return _joined(files)
    return replace(_open_file(files[0]), files=files)


def _joined(files: list[Path]) -> Planes:
    with ExitStack() as stack:
        parts = []
        for path in files:
            parts.append(part := _open_file(path))
            stack.callback(part.close)
        first = parts[0]
        outer, *inner = list(first.sizes) or ["I"]
        if outer in "CR":
            outer, inner = "I", [outer, *inner]
        inner_sizes = {axis: first.sizes[axis] for axis in inner}
        for before, part in itertools.pairwise(parts):
            alike = (part.frame_shape, part.dtype) == (first.frame_shape, first.dtype)
            if not alike or any(part.sizes.get(axis) != n for axis, n in inner_sizes.items()):
                raise InputError(f"{part.files[0]} is named as a part of {first.files[0].name}, but differs from it.")
            if before.cut:
                raise InputError(f"{before.files[0]} is cut short, but is not the last file of its movie.")
        starts = [0, *itertools.accumulate(part.count for part in parts)]

        def read(index: int) -> NDArray[Any]:
            part = bisect_right(starts, index) - 1
            return parts[part].read(index - starts[part])

        sizes = {outer: starts[-1] // math.prod(inner_sizes.values()), **inner_sizes}
        return replace(first, files=files, sizes=sizes, read=read, close=stack.pop_all().close, cut=parts[-1].cut)


def _open_folder(folder: Path) -> Planes:
    """Files whose names differ only in their numbers belong together."""
    files = _images_in(folder)
    if not files:
        raise InputError(f"The folder {folder} holds no TIFF files.")
    if len({re.sub(r"(_MMStack|_NDTiffStack).*", "", _recording_name(path)) for path in files}) == 1:
        return _open_recording(files[0])
    groups = defaultdict(list)
    for path in files:
        groups[tuple(_numeric_order(path)[::2])].append(path)
    most = max(map(len, groups.values()))
    # A run that was stopped leaves one channel a frame ahead. Lone files beside a series are snapshots.
    channels = [group for group in groups.values() if len(group) > 1]
    if channels and all(len(group) >= most - 1 for group in channels):
        first = _open_file(channels[0][0])
        first.close()
        if first.count == 1:
            return _single_frames(channels, first)
        if len(groups) == 1:
            return _joined(files)
    names = ", ".join(group[0].name for group in itertools.islice(groups.values(), 4))
    raise InputError(f"The folder {folder} holds more than one movie ({names}). Choose the file that you mean.")


def _single_frames(groups: list[list[Path]], first: Planes) -> Planes:
    """One plane in each file. Numbers marked as a channel's or a position's are axes of their own."""
    words, tracks = _numeric_order(groups[0][0])[::2], defaultdict(list)
    numbers = np.array([_numeric_order(path)[1::2] for path in groups[0]], object)
    varying = [place for place, column in enumerate(numbers.T) if len(set(column)) > 1]
    marked = {a: p for a, mark in _NUMBERED.items() for p in varying if re.search(mark, str(words[p])) and varying[1:]}
    for index, group in enumerate(groups):
        for path in group:
            own = _numeric_order(path)[1::2]
            position, channel = (own[marked[axis]] if axis in marked else 0 for axis in "RC")
            tracks[position, index, channel].append(path)
    positions, frames = len({key[0] for key in tracks}), min(map(len, tracks.values()))
    files = [path for key in sorted(tracks) for path in tracks[key][:frames]]

    def read(index: int) -> NDArray[Any]:
        plane = tifffile.imread(files[index]).squeeze()
        if plane.shape != first.frame_shape or plane.dtype != first.dtype:
            raise InputError(f"{files[index]} is not a frame like {files[0].name}. Move it out of the folder.")
        return plane

    sizes = {axis: n for axis, n in (("R", positions), ("C", len(tracks) // positions), ("I", frames)) if n > 1}
    facts = first.facts | _stage_step(files[: min(frames, 11)])
    return replace(first, files=files, sizes=sizes, read=read, close=lambda: None, facts=facts)


def _stage_step(files: list[Path]) -> dict[str, float]:
    heights = []
    for path in files[0], files[max(len(files) - 2, 0)]:
        with blaming(path), tifffile.TiffFile(path) as tiff:
            heights.append(stage_z_nm(tiff))
    if heights[0] is None or heights[1] is None or len(files) < 3:
        return {}
    return stage_step(round((heights[1] - heights[0]) / (len(files) - 2)))
