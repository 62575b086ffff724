"""The PSF as the sample has changed it, measured on the movie's own molecules."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.aberrations import Aberrations
from napari_oriencode.psf.crlb import covariance, jacobian
from napari_oriencode.psf.fit import background_shapes
from napari_oriencode.psf.render import Spots, add_windows, corner_nm, cut_out, windows_of
from napari_oriencode.psf.spline import PSF
from napari_oriencode.survey.still import STAGE

_MOST_SPOTS, _LEAST_SPOTS, _ITERATIONS = 1500, 50, 4
# Amounts are in units of an aberration's usual size. Haze and unresolved neighbours alone can feign this much.
_FEIGNED_BLUR, _FEIGNED_WAVEFRONT = 0.9, 0.25
_LARGEST = 3.0
# Rows of one burst are not independent, so an amount must stand this many standard errors clear.
_CLEAR = 4.0


class Windows(NamedTuple):
    """Spots cut out with all other light taken off. `xyz` is from each window's corner."""

    light: Tensor
    variance: Tensor
    xyz: Tensor
    photons: Tensor

    @classmethod
    def joined(cls, parts: "list[Windows]") -> "Windows":
        return cls(*(torch.cat(field) for field in zip(*parts, strict=True)))

    def only(self, rows: Tensor | slice) -> "Windows":
        return Windows(*(field[rows] for field in self))

    def clearest(self, share: float) -> "Windows":
        """Those that stand clearest of all other light, which is not the same as the brightest; the clearest first."""
        order = (self.photons / self.variance.mean((1, 2))).argsort(descending=True)
        return self.only(order[: int(share * len(order))])


def isolated(clip: Tensor, background: Tensor, found: Spots, psf: PSF, camera: Camera, radius_px: int) -> Windows:
    wider = min(radius_px + 4, psf.radius_px)
    pixel, spots = windows_of(psf, found.xyz, wider)
    spots, model = spots * found.photons[:, None, None], background.clone()
    add_windows(model, found.frame, pixel, spots)
    own = spots[:, wider - radius_px : wider + radius_px + 1, wider - radius_px : wider + radius_px + 1]
    light = cut_out(clip - model, found.frame, pixel, radius_px, outside=0) + own
    variance = cut_out(camera.variance(model), found.frame, pixel, radius_px, outside=torch.inf)
    return Windows(light, variance, found.xyz - corner_nm(psf, pixel, radius_px), found.photons)


def measure_aberrations(parts: list[Windows], optics: Aberrations) -> Job[Tensor]:
    """The amount of each mode that the spots clearly show, by Gauss-Newton with each spot's own unknowns taken out."""
    windows, psf = Windows.joined(parts), optics.psf
    amounts = torch.zeros(len(optics.modes), device=psf.device)
    if len(windows.photons) < _LEAST_SPOTS:
        return amounts
    light, variance, xyz, photons = windows.clearest(0.5).only(slice(_MOST_SPOTS))
    shape, light, variance = (light.shape[1], light.shape[2]), light.flatten(1), variance.flatten(1)
    haze = background_shapes(shape[0], psf.device).expand(len(light), -1, -1)
    modes = [replace(psf, coefficients=mode).cropped(shape[0] // 2 + 4) for mode in optics.modes]
    for done in range(_ITERATIONS):
        yield Progress(STAGE, done / _ITERATIONS)
        slopes = optics.changed(amounts).cropped(shape[0] // 2 + 4).spots_and_slopes(xyz, shape)
        own = torch.cat([jacobian(slopes, photons), haze], 1)
        shared = [photons[:, None] * mode.spots(xyz, shape).flatten(1) for mode in modes]
        rows = torch.stack([*shared, light - photons[:, None] * slopes[:, 3].flatten(1)], 1)
        taken = (rows / variance[:, None]) @ own.mT @ covariance(own, variance)
        rest = rows - taken @ own
        products = (rest / variance[:, None]) @ rest.mT
        # A spot that hides a neighbour fits badly, and gets little say.
        misfit = products[:, -1, -1] / products[:, -1, -1].median()
        products = products * misfit.clamp(min=1)[:, None, None] ** -4
        inverse = torch.linalg.inv(products[:, :-1, :-1].sum(0) + torch.eye(len(modes), device=psf.device))
        step = inverse @ (products[:, :-1, -1].sum(0) - amounts)
        amounts = (amounts + step).clamp(-_LARGEST, _LARGEST)
        move = taken[:, -1] - step @ taken[:, :-1]
        xyz = xyz + move[:, :3].clamp(-psf.pixel_size_nm, psf.pixel_size_nm)
        photons = (photons + move[:, 3]).maximum(photons / 2)
    error = (products[:, :-1, -1] @ inverse).square().sum(0).sqrt()
    feigned = amounts.new_tensor([_FEIGNED_BLUR, *[_FEIGNED_WAVEFRONT] * (len(amounts) - 1)])
    return amounts.where(amounts.abs() > feigned.maximum(_CLEAR * error), 0)
