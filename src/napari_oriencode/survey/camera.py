"""A whole camera, from the user's settings, the file's metadata and the movie's noise, in that order of trust."""

from collections.abc import Mapping

from napari_oriencode.camera import Camera
from napari_oriencode.camera_settings import PIXEL_SIZES_NM, CameraSettings
from napari_oriencode.errors import InputError
from napari_oriencode.survey.noise import Noise

_CONTRADICTION = 2.0
# Two movies from a camera that was left alone differ by less than this.
_OTHER_GAIN = 1.2


def pixel_size_in(facts: Mapping[str, float]) -> float | None:
    """An uncalibrated microscope records 1 µm, or the pixel's size on the chip."""
    size = facts.get("pixel_size_nm", 0)
    return size if PIXEL_SIZES_NM[0] <= size <= PIXEL_SIZES_NM[1] else None


def complete_camera(
    name: str, settings: CameraSettings, facts: Mapping[str, float], noise: Noise | None
) -> tuple[Camera, list[str]]:
    """The camera for the movie called `name`, and what the user should know of where its figures came from."""
    figures, notes = settings.model_dump(exclude_none=True), []
    found = {"pixel_size_nm": pixel_size_in(facts), "em_gain": max(facts.get("em_gain", 0), 0) or None}
    if read := {key: value for key, value in found.items() if value and key not in figures}:
        notes.append(f"Read from {name}: {_listed(read)}.")
    figures |= read
    if "pixel_size_nm" not in figures:
        raise InputError(f"{name} does not say how large its pixels are in the sample. Give the pixel size.")
    lacking = [key for key in ("electrons_per_adu", "baseline_adu") if key not in figures]
    if lacking:
        if noise is None:
            raise InputError(f"The noise of {name} does not tell the camera's gain. Give {' and '.join(lacking)}.")
        measured = _measured(figures.get("em_gain", 1.0), settings.read_noise_e, noise)
        notes.append(f"Measured from the noise of {name}: {_listed({key: measured[key] for key in lacking})}.")
        figures = measured | figures
    if "em_gain" not in figures:
        notes.append("No EM gain is assumed. If it was on, give it, or photon counts will be too low.")
    if lacking and "quantum_efficiency" not in settings.model_fields_set:
        notes.append("A quantum efficiency of 1 is assumed, so intensities are in photoelectrons.")
    return Camera(**figures), notes


def _listed(figures: Mapping[str, float]) -> str:
    return ", ".join(f"{key} = {value:.4g}" for key, value in figures.items())


def _measured(em_gain: float, read_noise_e: float, noise: Noise) -> dict[str, float]:
    electrons_per_adu = Camera.excess_noise(em_gain) * em_gain / noise.variance_per_adu
    read_variance = (read_noise_e / electrons_per_adu) ** 2
    baseline_adu = noise.baseline_adu + read_variance / noise.variance_per_adu
    return {"electrons_per_adu": electrons_per_adu, "baseline_adu": baseline_adu}


def contradiction(name: str, camera: Camera, noise: Noise | None) -> str | None:
    """Why the camera cannot be the one that made this noise, if it cannot."""
    if noise is None:
        return None
    gain_ratio = noise.variance_per_adu / camera.variance_per_adu
    signal_adu = noise.typical_adu - camera.baseline_adu
    expected = camera.variance_per_adu * signal_adu + (camera.read_noise_e / camera.electrons_per_adu) ** 2
    # In the dark the variance is all read noise, which the user need not have given.
    slack = 4 * camera.variance_per_adu * camera.adu_per_photon + 9
    if not 1 / _CONTRADICTION <= gain_ratio <= _CONTRADICTION:
        fault = f"its variance rises by {noise.variance_per_adu:.3g} per ADU, not by {camera.variance_per_adu:.3g}"
    elif (
        not noise.typical_variance / _CONTRADICTION - slack
        <= expected
        <= noise.typical_variance * _CONTRADICTION + slack
    ):
        fault = f"its baseline cannot be {camera.baseline_adu:g} ADU"
    else:
        return None
    offer = _listed(_measured(camera.em_gain, camera.read_noise_e, noise))
    return (
        f"The noise of {name} contradicts the camera's settings: {fault}. With em_gain = {camera.em_gain:g} it "
        f"gives {offer}. Use those, or leave both out to have them measured."
    )


def adapted(camera: Camera, before: Noise | None, now: Noise | None, em_gain: float | None) -> Camera:
    """`camera` made the noise `before`. This is the same camera, at the settings that make the noise `now`."""
    if before is None or now is None:
        return camera
    ratio, doubt = now.variance_per_adu / before.variance_per_adu, 3 * (now.doubt + before.doubt)
    signal_adu = now.typical_adu - now.baseline_adu
    same_gain = 1 / (_OTHER_GAIN + doubt) < ratio < _OTHER_GAIN + doubt
    if same_gain and abs(now.baseline_adu - before.baseline_adu) < (0.3 + doubt) * signal_adu + 5:
        return camera
    em_gain = em_gain or camera.em_gain
    per_adu = camera.variance_per_adu * (1 if same_gain else ratio)
    figures = _measured(em_gain, camera.read_noise_e, now.model_copy(update={"variance_per_adu": per_adu}))
    return camera.model_copy(update={"em_gain": em_gain, **figures})
