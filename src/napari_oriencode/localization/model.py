"""A trained network with all that it needs, so that one file moves to another machine."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.io import store
from napari_oriencode.network.architecture import Architecture
from napari_oriencode.network.channels import Scales
from napari_oriencode.network.network import Network
from napari_oriencode.network.suppression import Thresholds
from napari_oriencode.psf.spline import PSF
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.ranges import Ranges
from napari_oriencode.survey.look import Impression
from napari_oriencode.survey.noise import Noise


@dataclass(frozen=True, eq=False)
class Model:
    """`ranges` is the sample that the network was trained for, over `steps` steps.

    `impression` and `noise` are of the movie that it was trained for; other movies are compared with them.
    """

    network: Network
    psf: PSF
    camera: Camera
    scales: Scales
    ranges: Ranges
    z_range_nm: float
    steps: int
    impression: Impression
    noise: Noise | None

    @property
    def depth(self) -> Depth:
        return Depth.of(self.psf, self.z_range_nm)

    @property
    def margin_frames(self) -> int:
        """A row depends on so many frames on either side: the network's context, and one more to average with."""
        context = self.network.architecture.context
        return context + 1 if context else 0

    def with_network_on(self, device: torch.device) -> "Model":
        """A copy, since a torch module moves in place."""
        return replace(self, network=copy.deepcopy(self.network).to(device))

    def __str__(self) -> str:
        low, high = self.depth.asked
        heights = "2D" if self.scales.planar else f"z from {low:.0f} to {high:.0f} nm"
        frames = "" if self.network.architecture.context else ", on single frames"
        return f"Model trained for {self.steps} steps{frames}, for {heights} and {self.ranges}."

    def facts(self) -> dict[str, object]:
        return {
            "architecture": self.network.architecture.model_dump(),
            "camera": self.camera.model_dump(),
            "scales": self.scales.model_dump(),
            "ranges": self.ranges.model_dump(),
            "z_range_nm": self.z_range_nm,
            "steps": self.steps,
            "impression": self.impression.model_dump(),
            "noise": self.noise.model_dump() if self.noise else None,
        }


def save_model(model: Model, path: str | Path) -> None:
    store.write(Path(path), "model", model.psf, model.network.state_dict(), model.facts())


def _network(architecture: dict[str, Any], weights: dict[str, Tensor]) -> Network:
    network = Network(Architecture(**architecture))
    network.load_state_dict(weights)
    return network


def _network_of_format_1(architecture: dict[str, Any], weights: dict[str, Tensor]) -> Network:
    """It mixes frames only early, has no gated blocks, and detects with the untrained, fixed thresholds."""
    absent = dict.fromkeys(("coarse_context", "late_context", "fine_gates", "coarse_gates"), 0)
    absent["early_context"] = architecture.pop("context")
    return _network(architecture | absent, weights | Thresholds().state_dict(prefix="thresholds."))


def load_model(path: str | Path) -> Model:
    with store.reading(Path(path), "model") as (psf, weights, facts):
        network = (_network_of_format_1 if facts["format_version"] == 1 else _network)(facts["architecture"], weights)
        camera, scales, ranges = (
            Camera(**facts["camera"]),
            Scales(**facts["scales"]),
            Ranges(**facts["ranges"]),
        )
        z_range_nm, steps, noise = float(facts["z_range_nm"]), int(facts["steps"]), facts["noise"]
        impression = Impression(**facts["impression"])
        return Model(network, psf, camera, scales, ranges, z_range_nm, steps, impression, noise and Noise(**noise))
