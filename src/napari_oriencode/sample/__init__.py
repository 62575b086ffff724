"""The demo's files, and the settings that they are taken with."""

from pathlib import Path
from typing import NamedTuple

from napari_oriencode.calibration.settings import CalibrationSettings
from napari_oriencode.camera import Camera
from napari_oriencode.optics import Optics

CAMERA = Camera(
    pixel_size_nm=100,
    baseline_adu=100,
    electrons_per_adu=12,
    em_gain=100,
    read_noise_e=50,
    quantum_efficiency=0.9,
    # The sample is simulated in a medium that matches the immersion.
    optics=Optics(immersion_index=1.45, sample_index=1.45),
)
Z_STEP_NM = 20
CALIBRATION = CalibrationSettings(z_step_nm=Z_STEP_NM)


class Sample(NamedTuple):
    beads: Path
    movie: Path
    camera: Path
