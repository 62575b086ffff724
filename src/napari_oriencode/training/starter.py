"""The starter model: one network for many microscopes, steered by a description of the one in hand."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from napari_oriencode.camera import Camera
from napari_oriencode.device import full_precision
from napari_oriencode.network import channels
from napari_oriencode.network.architecture import Architecture
from napari_oriencode.network.channels import Scales
from napari_oriencode.network.network import Network
from napari_oriencode.psf.shape import centroid_nm, focal_peak, images, spread_nm2
from napari_oriencode.psf.spline import PSF
from napari_oriencode.simulation.ranges import Ranges

FILE = Path(__file__).with_name("starter.safetensors")
_STEERED = "stem", "fusion", "first"
_HEIGHTS = -2.0, -1.0, 0.0, 1.0, 2.0
_FIGURES, _HIDDEN = 6 * len(_HEIGHTS) + 10, 48


def describe(psf: PSF, camera: Camera, ranges: Ranges, scales: Scales) -> Tensor:
    """The spot's shape at five heights, the noise and the sample, in figures near 1."""
    z_nm, pixel_nm = scales.z_nm * torch.tensor(_HEIGHTS, device=psf.device), psf.pixel_size_nm
    spread, spots = spread_nm2(psf, z_nm) / pixel_nm**2, images(psf, z_nm)
    along_x, along_y = spread[:, 0, 0], spread[:, 1, 1]
    area = (along_x * along_y).sqrt()
    shape = [
        area.log() - 1.2,
        (along_x / along_y).log(),
        3 * spread[:, 0, 1] / area,
        (spots.amax((1, 2)) * area * 9).log(),
    ]
    wander = 4 * centroid_nm(spots.square(), pixel_nm).flatten() / pixel_nm
    level = z_nm.new_tensor(ranges.background + 1)
    noise = (camera.variance(level) / level).sqrt() / scales.contrast
    sample = [
        float(noise) * 2,
        (ranges.photons * focal_peak(psf) / (ranges.background + 1) / 5) ** 0.5,
        scales.contrast / 4,
        ranges.on_time_frames / 2,
        ranges.density_per_um2 + 0.3,
        ranges.haze_per_um2 + 0.3,
        3 * ranges.photon_spread + 0.3,
        pixel_nm / 110,
        3 * ranges.blotchiness + 0.6,
        ranges.companions + 0.7,
    ]
    return torch.cat([*shape, wander, z_nm.new_tensor(sample).log()]).clamp(-2.5, 2.5)


class Starter(nn.Module):
    """A description sets a gain and a bias for each channel of some layers. Those fold into a plain network."""

    def __init__(self) -> None:
        super().__init__()
        self.network = Network(Architecture())
        self._layers = {
            name: layer
            for name, layer in self.network.named_modules()
            if name.endswith(_STEERED) and isinstance(layer, nn.Conv2d)
        }
        self._sizes = [*(2 * layer.out_channels for layer in self._layers.values()), self.network.head.in_features]
        last = nn.Linear(_HIDDEN, sum(self._sizes), bias=False)
        self.steering = nn.Sequential(nn.Linear(_FIGURES, _HIDDEN), nn.SiLU(), last)
        nn.init.zeros_(last.weight)

    def _steered(self, descriptions: Tensor) -> tuple[list[tuple[Tensor, ...]], Tensor]:
        """Changes of gain and bias for each of the layers, and gains for the last features."""
        with full_precision(descriptions.device):
            *changes, last = (0.1 * self.steering(descriptions)).split(self._sizes, -1)
        return [change.chunk(2, -1) for change in changes], 1 + last

    def forward(self, movies: Tensor, descriptions: Tensor) -> Tensor:
        """Each of the `descriptions` is of an equal share of the movies."""

        def steer(gain: Tensor, bias: Tensor, layer: Any, _: object, output: Tensor) -> Tensor:
            shift, factor = (part[:, None, None].to(output.dtype) for part in (bias - gain * layer.bias, 1 + gain))
            pixels = output.permute(0, 2, 3, 1)
            each = pixels.reshape(len(descriptions), -1, *pixels.shape[2:])
            return torch.addcmul(shift, each, factor).view_as(pixels).permute(0, 3, 1, 2)

        changes, last = self._steered(descriptions)
        with ExitStack() as hooks:
            for layer, (gain, bias) in zip(self._layers.values(), changes, strict=True):
                hooks.enter_context(layer.register_forward_hook(partial(steer, gain, bias)))
            features: Tensor = self.network(movies)
        return (features.reshape(len(last), -1, last.shape[1]) * last[:, None]).view_as(features)

    @torch.no_grad()
    def weights(self, description: Tensor) -> dict[str, Tensor]:
        """Those of a plain network that does what this does for one description."""
        (changes, last), weights = self._steered(description), self.network.state_dict()
        for name, (gain, bias) in zip(self._layers, changes, strict=True):
            weights[f"{name}.weight"] = weights[f"{name}.weight"] * (1 + gain.view(-1, 1, 1, 1))
            weights[f"{name}.bias"] = weights[f"{name}.bias"] + bias
        return weights | {"head.weight": self.network.head.weight * last}


def starting_weights(psf: PSF, camera: Camera, ranges: Ranges, scales: Scales) -> dict[str, Tensor]:
    """The shipped starter knows spots that are wide along x above focus. For the others, z is turned over."""
    starter, psf = Starter(), psf.to("cpu")
    starter.load_state_dict(safetensors.torch.load_file(FILE))
    turned = wide_below(psf, scales)
    weights = starter.weights(describe(upside_down(psf) if turned else psf, camera, ranges, scales))
    for name in ("head.weight", "head.bias") * turned:
        weights[name].unflatten(0, (4, channels.CHANNELS))[:, channels.MEAN][:, 2] *= -1
    return weights


def wide_below(psf: PSF, scales: Scales) -> bool:
    below, above = spread_nm2(psf, torch.tensor([-scales.z_nm, scales.z_nm], device=psf.device))
    return bool(below[0, 0] / below[1, 1] > above[0, 0] / above[1, 1])


def upside_down(psf: PSF) -> PSF:
    low, high = psf.measured_nm
    return replace(
        psf, coefficients=psf.coefficients.flip(0), z_first_nm=-float(psf.knots_nm[-1]), measured_nm=(-high, -low)
    )
