"""What every job does with its paths before the long work."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.errors import InputError
from napari_oriencode.io.atomic import check_output
from napari_oriencode.io.camera_file import load_camera
from napari_oriencode.io.movies.names import numeric_order
from napari_oriencode.io.movies.series import open_planes
from napari_oriencode.progress import Job, Progress

File = str | Path
AnyCamera = CameraSettings | File | None


def paths(files: File | Sequence[File]) -> list[Path]:
    """With `*` and `?` expanded, which Windows' shells leave to the program."""
    given = [files] if isinstance(files, File) else files
    return [path for file in given for path in _expanded(Path(file))]


def _expanded(path: Path) -> list[Path]:
    pattern = str(path.relative_to(path.anchor))
    if not {"*", "?"} & set(pattern) or path.exists():
        return [path]
    # Square brackets are common in the names of folders, and are meant as they stand.
    pattern = pattern.replace("[", "[[]")
    found = [file for file in Path(path.anchor).glob(pattern) if not file.name.startswith(".")]
    if not found:
        raise InputError(f"No file matches {path}.")
    return sorted(found, key=lambda file: (file.parent, numeric_order(file)))


def distinct_movies(movies: list[Path]) -> Job[list[Path]]:
    """Each recording once, under the first name given for it. Any file of a series stands for all of it."""
    if len(movies) < 2:
        return movies
    chosen: dict[frozenset[Path], Path] = {}
    part_of: dict[Path, Path] = {}
    for movie in movies:
        yield Progress("Reading")
        earlier = part_of.get(movie.resolve())
        if earlier is None:
            files = frozenset(file.resolve() for file in open_planes(movie).files)
            earlier = chosen.get(files)
        if earlier is not None:
            yield from tell([f"{movie.name} is of the same recording as {earlier.name}, which is read once."])
            continue
        chosen[files] = movie
        if movie.is_file():
            part_of |= dict.fromkeys(files, movie)
    return list(chosen.values())


def camera_settings(camera: AnyCamera) -> CameraSettings:
    return load_camera(camera) if isinstance(camera, File) else camera or CameraSettings()


def tell(notes: Iterable[str]) -> Job[None]:
    for note in notes:
        yield Progress("Reading", 0, note)


def check_distinct(outputs: list[Path]) -> None:
    # Windows and macOS ignore letter case.
    for path, times in Counter(str(path.resolve()).lower() for path in outputs).items():
        if times > 1:
            raise InputError(f"Two results would both be written as {Path(path).name}. Rename one of them.")


def check_not_inputs(outputs: Iterable[Path], inputs: Sequence[object]) -> None:
    sources = [Path(source) for source in inputs if isinstance(source, File) and Path(source).exists()]
    for output in outputs:
        if output.exists() and any(output.samefile(source) for source in sources):
            raise InputError(f"{output} is an input of this job. Choose another name for the output.")


def check_outputs(outputs: Sequence[File | None], inputs: Sequence[object]) -> None:
    chosen = [Path(output) for output in outputs if output is not None]
    check_distinct(chosen)
    check_not_inputs(chosen, inputs)
    for output in chosen:
        check_output(output)
