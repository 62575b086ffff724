"""The camera that a movie was taken with, checked against the movie itself."""

from napari_oriencode.camera import Camera
from napari_oriencode.camera_settings import CameraSettings
from napari_oriencode.errors import InputError
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.localization.model import Model
from napari_oriencode.optics import Optics
from napari_oriencode.psf.spline import PSF
from napari_oriencode.survey.camera import adapted, complete_camera, contradiction, pixel_size_in
from napari_oriencode.survey.noise import Noise, measure_noise

# Metadata and users round a pixel size differently.
_SAME_PIXEL = 0.01


def camera_of(movie: Movie, known: CameraSettings, noise: Noise | None, check: bool) -> tuple[Camera, list[str]]:
    camera, notes = complete_camera(movie.path.name, known, movie.facts, noise)
    if check and (reason := contradiction(movie.path.name, camera, noise)):
        raise InputError(reason)
    return camera, notes


def with_pixels_of(psf: PSF, holder: str, known: CameraSettings, movie: Movie) -> CameraSettings:
    """The settings with the PSF's pixel size, unless the user or the file says that the movie's is another."""
    size = known.pixel_size_nm or pixel_size_in(movie.facts) or psf.pixel_size_nm
    if abs(size / psf.pixel_size_nm - 1) > _SAME_PIXEL:
        raise InputError(
            f"The {holder} was made for pixels of {psf.pixel_size_nm:g} nm, but those of {movie.path.name} are "
            f"{size:g} nm. Give the right pixel size, or calibrate for this camera."
        )
    return known.model_copy(update={"pixel_size_nm": psf.pixel_size_nm})


def camera_for(model: Model, movie: Movie, known: CameraSettings, check: bool) -> tuple[Camera, list[str]]:
    """Settings that are the model's own, or none, follow any change of gain that the noise shows."""
    optics = known.optics if known.optics != Optics() else model.camera.optics
    known = with_pixels_of(model.psf, "model", known, movie).model_copy(update={"optics": optics})
    noise, given = measure_noise(movie), known.model_dump(exclude_unset=True, exclude_none=True, exclude={"optics"})
    if any(value != getattr(model.camera, name) for name, value in given.items()):
        return camera_of(movie, known, noise, check)
    own = model.camera.model_copy(update={"optics": optics})
    camera = adapted(own, model.noise, noise, movie.facts.get("em_gain")) if check else own
    change = (
        f"The noise of {movie.path.name} shows other camera settings than the model's, so they are measured: "
        f"{camera.adu_per_photon:.3g} ADU per photon, not {own.adu_per_photon:.3g}, "
        f"over a baseline of {camera.baseline_adu:.0f}."
    )
    return camera, [change] * (camera != own)
