"""A whole camera, from the user's settings, the file's metadata and the movie's noise, in that order of trust."""

from collections.abc import Mapping

from napari_oriencode.camera import Camera
from napari_oriencode.camera_settings import PIXEL_SIZES_NM, CameraSettings
from napari_oriencode.errors import InputError
from napari_oriencode.optics import completed_optics
from napari_oriencode.survey.noise import Noise

CONTRADICTION = 2.0
# Noise tells only the EM gain over the electrons per ADU, and photon counts depend on no more. One must be named.
NOMINAL_EM_GAIN = 100.0
# The variance of one electron's worth of signal is 1 with no EM register and at least 2 with one.
_LEAST_EM_EXCESS = 1.5
# For electrons per ADU that were given with the EM gain already divided out.
_LEAST_EM_GAIN = 1.01


def pixel_size_in(facts: Mapping[str, float]) -> float | None:
    """An uncalibrated microscope records 1 µm, or the pixel's size on the chip."""
    size = facts.get("pixel_size_nm", 0)
    return size if PIXEL_SIZES_NM[0] <= size <= PIXEL_SIZES_NM[1] else None


def em_gain_in(facts: Mapping[str, float]) -> float | None:
    gain = facts.get("em_gain", 0)
    return gain if gain >= 1 else None


def complete_camera(
    name: str, settings: CameraSettings, facts: Mapping[str, float], noise: Noise | None
) -> tuple[Camera, list[str]]:
    """The camera for the movie called `name`, and what the user should know of where its figures came from."""
    figures = settings.model_dump(exclude_none=True, exclude={"optics"})
    found = {"pixel_size_nm": pixel_size_in(facts), "em_gain": em_gain_in(facts)}
    read = {key: value for key, value in found.items() if value and key not in figures}
    figures |= read
    optics, notes = completed_optics(name, settings.optics, facts)
    if read:
        notes.insert(0, f"Read from {name}: {listed(read)}.")
    if "pixel_size_nm" not in figures:
        raise InputError(f"{name} does not say how large its pixels are in the sample. Give the pixel size.")
    if "em_gain" not in figures and (em_gain := _em_gain_in_noise(settings.electrons_per_adu, noise)):
        figures["em_gain"] = em_gain
        notes.append(_describe_em_gain(name, em_gain, nominal=settings.electrons_per_adu is None))
    lacking = [key for key in ("electrons_per_adu", "baseline_adu") if key not in figures]
    if lacking:
        if noise is None:
            raise InputError(f"The noise of {name} does not tell the camera's gain. Give {' and '.join(lacking)}.")
        measured = figures_in_noise(figures.get("em_gain", 1.0), settings.read_noise_e, noise)
        notes.append(f"Measured from the noise of {name}: {listed({key: measured[key] for key in lacking})}.")
        figures = measured | figures
    if lacking and "quantum_efficiency" not in settings.model_fields_set:
        notes.append("A quantum efficiency of 1 is assumed, so intensities are in photoelectrons.")
    return Camera(**figures, optics=optics), notes


def _em_gain_in_noise(electrons_per_adu: float | None, noise: Noise | None) -> float | None:
    """The skew tells whether there was any, and the excess over shot noise how much. None if they do not tell."""
    if noise is None:
        return None
    if noise.em_register is False:
        return 1.0
    if electrons_per_adu is None:
        return NOMINAL_EM_GAIN if noise.em_register else None
    excess = noise.variance_per_adu * electrons_per_adu
    if noise.em_register and excess > _LEAST_EM_EXCESS:
        return max(excess / 2, _LEAST_EM_GAIN)
    if not noise.em_register and excess < _LEAST_EM_EXCESS:
        return 1.0
    return None


def _describe_em_gain(name: str, em_gain: float, nominal: bool) -> str:
    if em_gain == 1:
        return f"The noise of {name} shows no EM gain."
    if nominal:
        return f"The noise of {name} shows EM gain. It is called {em_gain:g}; photon counts do not depend on that."
    return f"The noise of {name} shows an EM gain of {em_gain:.3g}."


def em_gain_warnings(name: str, told: CameraSettings, camera: Camera, noise: Noise | None) -> list[str]:
    """Where photon counts may be off by the EM register's factor of two. `told` is what the user and the file say."""
    shown = noise.em_register if noise else None
    is_on = camera.em_gain > 1
    if told.electrons_per_adu and (told.em_gain or _em_gain_in_noise(told.electrons_per_adu, noise)):
        return []
    if shown == is_on or (shown is None and told.em_gain):
        return []
    if told.electrons_per_adu:
        harm = "too high by that gain; or if electrons_per_adu includes it, their variance is off"
    else:
        harm = "too high" if is_on else "too low"
    if shown is None:
        cause = f"Neither the metadata nor the noise of {name} tells whether EM gain was on"
    else:
        cause = f"The noise of {name} is that of a camera {'with' if shown else 'without'} EM gain"
    return [
        f"{cause}. It is taken to be {'on' if is_on else 'off'}; if that is wrong, photon counts are {harm} by a "
        "factor of two. Give the EM gain, or 'off'."
    ]


def listed(figures: Mapping[str, float]) -> str:
    return ", ".join(f"{key} = {value:.4g}" for key, value in figures.items())


def figures_in_noise(em_gain: float, read_noise_e: float, noise: Noise) -> dict[str, float]:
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
    least = noise.typical_variance / CONTRADICTION - slack
    most = noise.typical_variance * CONTRADICTION + slack
    if not 1 / CONTRADICTION <= gain_ratio <= CONTRADICTION:
        fault = f"its variance rises by {noise.variance_per_adu:.3g} per ADU, not by {camera.variance_per_adu:.3g}"
    elif not least <= expected <= most:
        fault = f"its baseline cannot be {camera.baseline_adu:g} ADU"
    else:
        return None
    offer = listed(figures_in_noise(camera.em_gain, camera.read_noise_e, noise))
    return (
        f"The noise of {name} contradicts the camera's settings: {fault}. With em_gain = {camera.em_gain:g} it "
        f"gives {offer}. Use those, or leave both out to have them measured."
    )
