"""What every job does with its paths before the long work."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.errors import InputError
from napari_oriencode.io.atomic import check_output
from napari_oriencode.io.camera_file import load_camera
from napari_oriencode.progress import Job, Progress

File = str | Path
AnyCamera = CameraSettings | File | None


def paths(files: File | Sequence[File]) -> list[Path]:
    return [Path(files)] if isinstance(files, File) else [Path(file) for file in files]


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
