"""From bead stacks, or SMAP's file, to a PSF and its report."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from napari_oriencode.calibration import calibrate as method
from napari_oriencode.calibration.result import Calibration
from napari_oriencode.calibration.settings import CalibrationSettings
from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.device import use_device
from napari_oriencode.errors import InputError
from napari_oriencode.io.atomic import replacing
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.movies.selection import CHOICES, EVERYTHING, Selection
from napari_oriencode.io.movies.series import axis_sizes, open_planes
from napari_oriencode.io.store import save_psf
from napari_oriencode.pipeline.files import (
    AnyCamera,
    File,
    camera_settings,
    check_outputs,
    distinct_movies,
    paths,
    tell,
)
from napari_oriencode.progress import Job, Progress, warn
from napari_oriencode.survey.camera import complete_camera, contradiction, pixel_size_in
from napari_oriencode.survey.noise import measure_noise

# Programs round a pixel size differently.
_SAME_PIXEL_SIZE = 0.01


def calibrate(
    beads: File | Sequence[File],
    camera: AnyCamera = None,
    *,
    selection: Selection = EVERYTHING,
    output: File | None = None,
    report: File | None = None,
    device: str = "auto",
    **settings: Any,
) -> Job[Calibration]:
    """Fit one spline PSF to bead z-stacks, or take SMAP's. `settings` are those of `CalibrationSettings`."""
    chosen, known, files = CalibrationSettings(**settings), camera_settings(camera), paths(beads)
    check_outputs([output, report], [*files, camera])
    if len(files) == 1 and is_smap(files[0]):
        result = yield from _from_smap(files[0], known)
    else:
        files = yield from distinct_movies(files)
        check_same_pixels(files)
        stacks = [Movie(file, part) for file in files for part in _z_stacks(file, selection)]
        result = yield from _from_beads(stacks, known, chosen, device)
    if report:
        yield from save_report(result, report)
    if output:
        save_psf(result.psf, output)
    yield Progress("Calibrated", 1, str(result))
    return result


def is_smap(file: File) -> bool:
    return Path(file).suffix.lower() == ".mat"


def save_report(calibration: Calibration, output: File) -> Job[None]:
    """Draw the beads, the PSF and its precision, as PNG, PDF or SVG."""
    from napari_oriencode.calibration.report import draw_report

    kind = Path(output).suffix.lower().removeprefix(".")
    if kind not in ("png", "pdf", "svg"):
        raise InputError(f"The report cannot be written as {output}. Name it .png, .pdf or .svg.")
    yield Progress("Drawing the report")
    figure = draw_report(calibration)
    yield Progress("Drawing the report", 0.5)
    with replacing(Path(output)) as temporary:
        figure.savefig(temporary, format=kind, dpi=90)


def _z_stacks(file: Path, selection: Selection) -> list[Selection]:
    """Every position, and every repeat of a z-stack, is more beads."""
    sizes = axis_sizes(file)
    pooled = [
        axis for axis in ("RT" if "Z" in sizes else "R") if axis in sizes and not getattr(selection, CHOICES[axis])
    ]
    choices = itertools.product(*([(CHOICES[axis], index + 1) for index in range(sizes[axis])] for axis in pooled))
    return [selection.model_copy(update=dict(choice)) for choice in choices]


def _from_smap(file: Path, known: CameraSettings) -> Job[Calibration]:
    from napari_oriencode.io.smap import read_smap

    if not known.pixel_size_nm:
        raise InputError(f"The pixel size in {file.name} may be SMAP's default. Give the pixel size.")
    return (yield from method.adopt(read_smap(file, known.pixel_size_nm), known.optics))


def _from_beads(
    stacks: list[Movie], known: CameraSettings, chosen: CalibrationSettings, device: str
) -> Job[Calibration]:
    on = yield from use_device(device)
    first = stacks[0]
    name = first.path.name
    z_step_nm = yield from _z_step_nm(stacks, chosen)
    notes = [note for stack in stacks for note in stack.notes]
    noise = measure_noise(first)
    if noise is None and not known.electrons_per_adu:
        # With too little noise to measure, the gain hardly matters either.
        known = known.model_copy(update={"electrons_per_adu": 1.0, "baseline_adu": float(first[:1].min())})
    camera, _ = complete_camera(name, known, first.facts, noise)
    # A PSF's shape does not depend on the gain, so there is no need to stop.
    if contradiction(name, camera, noise):
        own = CameraSettings(
            pixel_size_nm=camera.pixel_size_nm, quantum_efficiency=camera.quantum_efficiency, optics=camera.optics
        )
        camera, _ = complete_camera(name, own, first.facts, noise)
        notes.append(f"{name} was taken with other camera settings, so they are measured from its noise.")
    yield from tell(notes)
    return (yield from method.calibrate(stacks, camera, z_step_nm, chosen.bead_diameter_nm, on, chosen.lean))


def check_same_pixels(files: Sequence[File]) -> None:
    """Stop if the metadata of bead stacks, or of a movie and its beads, say that their pixels differ.

    A pixel size that the user gives cannot be true of both.
    """
    facts = [(file.name, open_planes(file).facts) for file in paths(files) if not is_smap(file)]
    binnings = [(name, its.get("binning")) for name, its in facts]
    sizes = [(name, pixel_size_in(its)) for name, its in facts]
    for figure, by_file in ("a binning of {:g}", binnings), ("pixels of {:g} nm", sizes):
        known = [(name, value) for name, value in by_file if value]
        for (name, value), (other, its) in itertools.pairwise(known):
            if not math.isclose(value, its, rel_tol=_SAME_PIXEL_SIZE):
                raise InputError(
                    f"{name} has {figure.format(value)} and {other} has {figure.format(its)}, so one PSF cannot "
                    "serve both. Use only bead stacks taken with the movie's binning and magnification."
                )


def _z_step_nm(stacks: list[Movie], chosen: CalibrationSettings) -> Job[float]:
    """How far the focus moves into the sample from one chosen slice to the next."""
    first = stacks[0]
    name = first.path.name
    if chosen.z_step_nm:
        return chosen.z_step_nm * first.frame_step
    for stack in stacks:
        if "z_step_nm" not in stack.facts:
            raise InputError(f"{stack.path.name} does not say how far apart its slices are. Give the z step.")
    step_nm = first.facts["z_step_nm"]
    if any(stack.facts["z_step_nm"] != step_nm for stack in stacks):
        raise InputError("The bead stacks have different z steps, and cannot be pooled. Calibrate them separately.")
    CalibrationSettings(z_step_nm=step_nm)
    either = f"{abs(step_nm):g} if the focus moved into the sample, or {-abs(step_nm):g} if it moved out"
    if any(stack.facts.get("z_step_from_stage") for stack in stacks):
        raise InputError(
            f"{name} says that its stage moved by {step_nm:+g} nm a slice, but stages count either way, and the "
            f"wrong sign turns z upside down. Give the z step: {either}."
        )
    yield from tell([f"Read from {name}: z_step_nm = {step_nm:g}."])
    yield from warn(
        [f"{name} does not say which way its focus moved, so z may be upside down. Give the z step: {either}."]
    )
    return step_nm * first.frame_step


def like_the_movies(
    beads: File | Sequence[File], movies: CameraSettings, own: CameraSettings, selection: Selection
) -> tuple[CameraSettings, Selection]:
    """The camera and the channel for beads that go with a movie. Their `own` figures replace the movie's."""
    first = paths(beads)[0]
    has_channels = not is_smap(first) and "C" in axis_sizes(first)
    return movies.overridden_by(own), Selection(channel=selection.channel if has_channels else None)
