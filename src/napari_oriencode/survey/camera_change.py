"""Whether a camera's gain or baseline has been changed since an earlier movie, and to what."""

from collections.abc import Collection
from typing import NamedTuple

from napari_oriencode.camera import Camera
from napari_oriencode.survey.camera import CONTRADICTION, NOMINAL_EM_GAIN, figures_in_noise
from napari_oriencode.survey.noise import Noise

# Two movies from a camera that was left alone differ by less than this in gain, and in baseline by less than a share
# of the typical signal and a few counts.
OTHER_GAIN = 1.2
_OTHER_BASELINE_SHARE = 0.3
_OTHER_BASELINE_ADU = 5


class Earlier(NamedTuple):
    """A camera, and the noise that it made. A data sheet is seldom exact, so noise is compared with noise."""

    camera: Camera
    noise: Noise | None

    @property
    def gain_was_measured(self) -> bool:
        return self.noise is not None and abs(self.noise.variance_per_adu / self.camera.variance_per_adu - 1) < 1e-6

    def followed(self, camera: Camera, now: Noise, em_gain: float | None, fixed: Collection[str]) -> Camera:
        """`camera`, with those figures changed that the noise `now` rules out, but for the `fixed` ones.

        `em_gain` is the one in the new movie's metadata.
        """
        if "em_gain" not in fixed and self._gain_change(camera, now) != 1:
            camera = camera.model_copy(update={"em_gain": em_gain or _em_gain_shown(camera, now)})
        change = self._gain_change(camera, now)
        if "electrons_per_adu" not in fixed and change != 1:
            camera = camera.model_copy(update={"electrons_per_adu": camera.electrons_per_adu / change})
        if "read_noise_e" not in fixed and self.camera.em_gain > 1 and camera.em_gain == 1:
            # A conventional amplifier has a small fraction of an EM one's read noise.
            camera = camera.model_copy(update={"read_noise_e": 0.0})
        if "baseline_adu" not in fixed and self._has_other_baseline(camera, now):
            camera = camera.model_copy(update={"baseline_adu": _baseline_adu(camera, now)})
        return camera

    def _doubt(self, now: Noise) -> float:
        return 3 * (now.doubt + (self.noise.doubt if self.noise else 0))

    def _gain_change(self, camera: Camera, now: Noise) -> float:
        """The gain's factor over that of `camera`; 1 unless its figures and the earlier noise both rule that out."""
        by_figures = now.variance_per_adu / camera.variance_per_adu
        if self.noise:
            by_noise = by_figures * self.camera.variance_per_adu / self.noise.variance_per_adu
            most = OTHER_GAIN + self._doubt(now)
        else:
            by_noise = by_figures
            most = CONTRADICTION
        if any(1 / most < ratio < most for ratio in (by_figures, by_noise)):
            return 1.0
        return by_noise

    def _has_other_baseline(self, camera: Camera, now: Noise) -> bool:
        by_figures = _baseline_adu(camera, now) - camera.baseline_adu
        by_noise = by_figures
        if self.noise:
            by_noise -= _baseline_adu(self.camera, self.noise) - self.camera.baseline_adu
        signal_adu = now.typical_adu - now.baseline_adu
        most = (_OTHER_BASELINE_SHARE + self._doubt(now)) * signal_adu + _OTHER_BASELINE_ADU
        return min(abs(by_figures), abs(by_noise)) > most


def _em_gain_shown(camera: Camera, noise: Noise) -> float:
    if noise.em_register is None or noise.em_register == (camera.em_gain > 1):
        return camera.em_gain
    return NOMINAL_EM_GAIN if noise.em_register else 1.0


def _baseline_adu(camera: Camera, noise: Noise) -> float:
    return figures_in_noise(camera.em_gain, camera.read_noise_e, noise)["baseline_adu"]
