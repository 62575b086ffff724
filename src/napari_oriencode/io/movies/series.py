"""Which files make up one movie, and in what order."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import tifffile
from numpy.typing import NDArray

from napari_oriencode.errors import InputError
from napari_oriencode.io.movies import names
from napari_oriencode.io.movies.facts import Facts, stage_step
from napari_oriencode.io.movies.metadata import stage_z_nm
from napari_oriencode.io.movies.planes import Planes, blaming
from napari_oriencode.io.movies.tiff import open_tiff

_SUFFIXES = (".tif", ".tiff", ".stk", ".nd2")
_NAMES_SHOWN = 4
# A stage's step is measured over this many slices, since each position is rounded.
_SLICES_FOR_STEP = 10


def open_planes(path: Path) -> Planes:
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    return _open_folder(path) if path.is_dir() else _open_recording(path, _images_in(path.parent))


def axis_sizes(path: Path) -> dict[str, int]:
    return open_planes(path).sizes


def _images_in(folder: Path) -> list[Path]:
    files = (path for path in folder.iterdir() if path.suffix.lower() in _SUFFIXES and not path.name.startswith("."))
    return sorted(files, key=names.numeric_order)


def _open_file(path: Path) -> Planes:
    if path.suffix.lower() != ".nd2":
        return open_tiff(path)
    from napari_oriencode.io.movies.nikon import open_nd2

    return open_nd2(path)


def _open_recording(path: Path, beside: list[Path]) -> Planes:
    """A file with those that continue it. A header that lists the files knows better than their names."""
    files = names.parts_of(path, beside)
    first = _open_file(files[0])
    if len(first.files) > 1:
        return replace(first, in_parts=len(files) > 1) if path in first.files else _open_file(path)
    return _joined([first, *map(_open_file, files[1:])])


def _through(parts: list[Planes], find: Callable[[int], tuple[int, int]], sizes: dict[str, int]) -> Planes:
    """Planes that lie in several `parts`, of which one is open at a time. `find` gives the part and the index in it."""
    current = parts[0]

    def read(index: int) -> NDArray[Any]:
        nonlocal current
        part, within = find(index)
        if parts[part] is not current:
            current.release()
            current = parts[part]
        return current.read(within)

    files = [path for part in parts for path in part.files]
    cut = any(part.cut for part in parts)
    return replace(parts[0], files=files, sizes=sizes, read=read, release=lambda: current.release(), cut=cut)


def _alike(one: Planes, other: Planes) -> bool:
    return one.frame_shape == other.frame_shape and one.dtype == other.dtype


def _joined(parts: list[Planes]) -> Planes:
    """One after the other in time."""
    first = parts[0]
    if len(parts) == 1:
        return first
    outer, *inner = list(first.sizes) or ["I"]
    if outer in "CR":
        inner = [outer, *inner]
        outer = "I"
    inner_sizes = {axis: first.sizes[axis] for axis in inner}
    for before, part in itertools.pairwise(parts):
        own = {axis: length for axis, length in part.sizes.items() if axis in inner or axis in "CR"}
        if not _alike(part, first) or own != inner_sizes or part.begun != first.begun:
            raise InputError(
                f"{part.files[0]} is named as a part of {first.files[0].name}, but is of another recording. "
                "Rename it, or move it to another folder."
            )
        if before.cut:
            raise InputError(f"{before.files[0]} is cut short, but is not the last file of its movie. Copy it again.")
    starts = [0, *itertools.accumulate(part.count for part in parts)]

    def find(index: int) -> tuple[int, int]:
        part = bisect_right(starts, index) - 1
        return part, index - starts[part]

    sizes = {outer: starts[-1] // math.prod(inner_sizes.values()), **inner_sizes}
    return replace(_through(parts, find, sizes), in_parts=True)


def _open_folder(folder: Path) -> Planes:
    files = _images_in(folder)
    if not files:
        raise InputError(f"The folder {folder} holds no TIFF files.")
    families = names.families(files)
    largest = max(families, key=len)
    first = _open_recording(largest[0], files)
    if set(files) <= set(first.files):
        return first
    if first.count == 1 and len(largest) > 1:
        series = [family for family in families if len(family) > 1]
        lone = [family[0] for family in families if len(family) == 1]
        if all(_is_snapshot(path, len(largest)) for path in lone):
            return _single_frames(series, first)
    elif len(families) == 1 and len(first.files) == 1:
        return _stacks(files)
    raise _several_movies([family[0] for family in families] if len(families) > 1 else files)


def _several_movies(files: list[Path]) -> InputError:
    listed = ", ".join(path.name for path in files[:_NAMES_SHOWN])
    return InputError(
        f"The folder {files[0].parent} holds more than one movie ({listed}). "
        "Choose the stack that you mean, or give each movie's frames a folder of their own."
    )


def _is_snapshot(path: Path, frames: int) -> bool:
    """A lone file is left out of a folder of single `frames`, unless it has as much claim to be the movie."""
    with suppress(InputError):
        return _open_file(path).count < frames
    return True


def _track_axes(tracks: dict[names.Track, list[Path]], lengths: list[int]) -> dict[str, int]:
    """The sizes of the axes that tell the tracks apart. Every channel must be there at every position and plane."""
    sizes = {axis: len(set(along)) for axis, along in zip("RCZ", zip(*tracks, strict=True), strict=True)}
    # A run that was stopped leaves some tracks a frame ahead.
    if math.prod(sizes.values()) != len(tracks) or max(lengths) - min(lengths) > 1:
        raise _several_movies([files[0] for files in tracks.values()])
    return {axis: length for axis, length in sizes.items() if length > 1}


def _stacks(family: list[Path]) -> Planes:
    tracks = dict(sorted(names.tracks(family, single_frames=False).items()))
    movies = []
    for files in tracks.values():
        parts = list(map(_open_file, files))
        names.check_no_stack_is_missing(files, [part.count for part in parts])
        movies.append(_joined(parts))
    first = movies[0]
    if len(movies) == 1:
        return first

    sizes = _track_axes(tracks, [movie.count for movie in movies])
    inner = dict(min(movies, key=lambda movie: movie.count).sizes)
    # The planes of a plain stack are its frames, whatever its header calls them.
    if list(inner) in (["I"], ["Z"]):
        inner = {"T" if "Z" in sizes else "I": math.prod(inner.values())}
    if sizes.keys() & inner.keys() or not all(_alike(movie, first) for movie in movies):
        raise _several_movies([files[0] for files in tracks.values()])
    count = math.prod(inner.values())
    return _through(movies, lambda index: divmod(index, count), sizes | inner)


def _single_frames(families: list[list[Path]], first: Planes) -> Planes:
    """One plane in each file. Names that differ in a word are of different channels."""
    tracks = {
        track._replace(channel=(index, *track.channel)): files
        for index, family in enumerate(families)
        for track, files in names.tracks(family, single_frames=True).items()
    }
    tracks = dict(sorted(tracks.items()))
    for files in tracks.values():
        names.check_no_frame_is_missing(files)
    lengths = list(map(len, tracks.values()))
    sizes = _track_axes(tracks, lengths)
    frames = min(lengths)
    if frames > 1:
        sizes["T" if "Z" in sizes else "I"] = frames
    files = [path for track in tracks.values() for path in track[:frames]]

    def read(index: int) -> NDArray[Any]:
        plane = tifffile.imread(files[index]).squeeze()
        if plane.shape != first.frame_shape or plane.dtype != first.dtype:
            raise InputError(f"{files[index]} is not a frame like {files[0].name}. Move it out of the folder.")
        return plane

    slices = files[::frames][: sizes["Z"]] if "Z" in sizes else files[:frames]
    return replace(first, files=files, sizes=sizes, read=read, facts=first.facts | _stage_step(slices))


def _stage_step(slices: list[Path]) -> Facts:
    """The last slice is left out, since a stage may have begun its way back."""
    slices = slices[:-1][:_SLICES_FOR_STEP]
    if len(slices) < 2:
        return {}
    heights = []
    for path in slices[0], slices[-1]:
        with blaming(path), tifffile.TiffFile(path) as tiff:
            heights.append(stage_z_nm(tiff))
    if heights[0] is None or heights[1] is None:
        return {}
    return stage_step(round((heights[1] - heights[0]) / (len(slices) - 1)))
