"""The demo's files, and the settings that they are taken with."""

from pathlib import Path
from typing import NamedTuple

from napari_oriencode.calibration.settings import CalibrationSettings
from napari_oriencode.camera import Camera

CAMERA = Camera(
    pixel_size_nm=100,
    baseline_adu=100,
    electrons_per_adu=12,
    em_gain=100,
    read_noise_e=50,
    quantum_efficiency=0.9,
)
Z_STEP_NM = 20
CALIBRATION = CalibrationSettings(z_step_nm=Z_STEP_NM)


class Sample(NamedTuple):
    beads: Path
    movie: Path
    camera: Path
