"""The camera that a movie was taken with, checked against the movie itself."""

from napari_oriencode.camera import Camera
from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.errors import InputError
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.localization.model import Model
from napari_oriencode.optics import Optics, completed_optics
from napari_oriencode.pipeline.files import tell
from napari_oriencode.progress import Job, warn
from napari_oriencode.psf.shape import is_planar
from napari_oriencode.psf.spline import PSF
from napari_oriencode.survey.camera import complete_camera, contradiction, em_gain_in, em_gain_warnings, pixel_size_in
from napari_oriencode.survey.camera_change import OTHER_GAIN, Earlier
from napari_oriencode.survey.noise import Noise, measure_noise

# Metadata and users round a pixel size differently.
_SAME_PIXEL = 0.01


def find_camera(movie: Movie, known: CameraSettings, noise: Noise | None, check: bool) -> Job[Camera]:
    """From what is `known`, the file's metadata and its `noise`. With `check`, the noise must not contradict it."""
    name = movie.path.name
    camera, notes = complete_camera(name, known, movie.facts, noise)
    if check and (reason := contradiction(name, camera, noise)):
        raise InputError(reason)
    yield from tell(notes)
    told = known.model_copy(update={"em_gain": known.em_gain or em_gain_in(movie.facts)})
    yield from warn(em_gain_warnings(name, told, camera, noise))
    return camera


def with_pixels_of(psf: PSF, holder: str, known: CameraSettings, movie: Movie) -> CameraSettings:
    """The settings with the PSF's pixel size, unless the user or the file says that the movie's is another."""
    size = known.pixel_size_nm or pixel_size_in(movie.facts) or psf.pixel_size_nm
    if abs(size / psf.pixel_size_nm - 1) > _SAME_PIXEL:
        raise InputError(
            f"The {holder} was made for pixels of {psf.pixel_size_nm:g} nm, but those of {movie.path.name} are "
            f"{size:g} nm. Give the right pixel size, or calibrate for this camera."
        )
    return known.model_copy(update={"pixel_size_nm": psf.pixel_size_nm})


def find_camera_for_model(model: Model, movie: Movie, known: CameraSettings, check: bool) -> Job[Camera]:
    """The model's camera, but for the figures that are `known` to differ, and any change that the noise shows."""
    name = movie.path.name
    known = with_pixels_of(model.psf, "model", known, movie)
    optics, notes = completed_optics(name, model.camera.optics.overridden_by(known.optics), movie.facts)
    given = known.figures_given()
    changed = [key for key, value in given.items() if value != getattr(model.camera, key)]
    expected = model.camera.model_copy(update={**given, "optics": optics})
    earlier = Earlier(model.camera, model.noise)
    noise = measure_noise(movie)
    em_gain = em_gain_in(movie.facts)

    camera = expected
    if noise and (check or changed):
        camera = earlier.followed(expected, noise, em_gain, fixed=changed if check else given)
    elif "em_gain" in changed and (expected.em_gain > 1) != (model.camera.em_gain > 1) and model.noise:
        # No figure of the one readout holds for the other, and the model's movie is all there is to measure.
        camera = earlier.followed(expected, model.noise, None, fixed=[*given, "baseline_adu"])
    elif check and not known.em_gain:
        _check_em_gain(name, em_gain, model.camera)
    if check and changed and contradiction(name, camera, noise):
        # These are not changes to the model's camera, but the figures of another.
        return (yield from find_camera(movie, known.model_copy(update={"optics": optics}), noise, check))

    yield from tell(notes)
    if camera != expected:
        overrides = any(value != getattr(camera, key) for key, value in given.items())
        yield from (warn if overrides else tell)([_describe_change(name, expected, camera)])
    remeasured = camera.electrons_per_adu != expected.electrons_per_adu
    if remeasured or (earlier.gain_was_measured and not known.electrons_per_adu and _may_have_erred(camera, noise)):
        told = CameraSettings(em_gain=known.em_gain or em_gain)
        yield from warn(em_gain_warnings(name, told, camera, noise))
    return camera


def _may_have_erred(camera: Camera, noise: Noise | None) -> bool:
    """A model has EM gain only on evidence, but may lack it for want of any."""
    return camera.em_gain == 1 or bool(noise and noise.em_register is False)


def _check_em_gain(name: str, em_gain: float | None, camera: Camera) -> None:
    if em_gain and camera.em_gain > 1 and not 1 / OTHER_GAIN < em_gain / camera.em_gain < OTHER_GAIN:
        raise InputError(
            f"{name} records an EM gain of {em_gain:g}, the model has {camera.em_gain:g}, and the movie has too "
            "little noise to tell which holds. Give the EM gain."
        )


def _describe_change(name: str, expected: Camera, camera: Camera) -> str:
    return (
        f"The noise of {name} shows other camera settings than the model's, so they are measured: "
        f"{camera.adu_per_photon:.3g} ADU per photon, not {expected.adu_per_photon:.3g}, "
        f"over a baseline of {camera.baseline_adu:.0f}."
    )


def tell_z_scale(psf: PSF, optics: Optics) -> Job[None]:
    """What a 3D table's z is measured in: a warning if that is the stage's nm. A 2D table has nothing to tell."""
    if is_planar(psf):
        return
    if optics.immersion_index:
        yield from tell([f"z is {optics.describe_z()}."])
    else:
        yield from warn(
            [
                "z is in the stage's nm, since the objective's immersion is not known. With an oil objective and a "
                "watery sample it is about 1.5 times too large. Give the immersion to have it corrected."
            ]
        )
