"""A second look at the movie, through a network, which sees it better than the plain fit did."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_oriencode.device import Room
from napari_oriencode.localization.clip import Clip, search
from napari_oriencode.localization.model import Model
from napari_oriencode.progress import Job
from napari_oriencode.psf.aberrations import Aberrations
from napari_oriencode.psf.render import Spots
from napari_oriencode.psf.shape import core_radius_px
from napari_oriencode.simulation.ranges import Ranges
from napari_oriencode.survey.correction import isolated, measure_aberrations
from napari_oriencode.survey.ranges import LEAST_SPOTS, survey

# Windows hold the spots of this share of the z range. In wider ones, haze would pass for blur.
_CORE_SHARE = 0.3
# Of the emitters that are lit, the rest are too faint or too crowded to be reported.
_REPORTED_SHARE = 0.72


def resurvey(
    model: Model, counts: list[NDArray[Any]], optics: Aberrations, correct: bool
) -> Job[tuple[Ranges, Tensor]]:
    """The sample's ranges and, if the PSF is to be corrected, the amounts of the modes of `optics`."""
    psf, camera, device, pixels = model.psf, model.camera, model.psf.device, Room(model.psf.device).pixels
    clips, spots, windows = [camera.to_photons(clip, device) for clip in counts], [], []
    radius_px, amounts = (
        core_radius_px(psf, _CORE_SHARE * model.z_range_nm),
        torch.zeros(len(optics.modes), device=device),
    )
    for clip, photons in zip(counts, clips, strict=True):
        background = torch.empty_like(photons)
        found = yield from search(Clip(clip), model, pixels, background)
        spots.append(Spots(found.frame, found.xyz, found.photons))
        windows.append(isolated(photons, background, spots[-1], psf, camera, radius_px))
    if sum(len(found.frame) for found in spots) < LEAST_SPOTS:
        return model.ranges, amounts
    # Without astigmatism, nothing tells blur from defocus.
    if correct and not model.scales.planar:
        amounts = yield from measure_aberrations(windows, optics)
    ranges = yield from survey(clips, spots, optics.changed(amounts), camera, model.depth)
    return ranges.at_least(ranges.density_per_um2 / _REPORTED_SHARE), amounts
