"""A second look at the movie, through a network, which sees it better than the plain fit did."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from napari_oriencode.localization.inspection import Inspected
from napari_oriencode.localization.model import Model
from napari_oriencode.progress import Job
from napari_oriencode.psf.aberrations import Aberrations
from napari_oriencode.simulation.ranges import Ranges
from napari_oriencode.survey.correction import measure_aberrations
from napari_oriencode.survey.profile import measure_profile
from napari_oriencode.survey.ranges import LEAST_SPOTS, survey

# Windows hold the spots of this share of the z range. In wider ones, haze would pass for blur.
_CORE_SHARE = 0.3
# Of the emitters that are lit, the rest are too faint or too crowded to be reported.
_REPORTED_SHARE = 0.72
# Of the rows, this share with the least uncertainty for their brightness are taken for single molecules.
_SINGLE_SHARE = 0.5


class Estimate(NamedTuple):
    """The sample's `ranges`, and the PSF in it, as the centre of `optics`. `change` says how that was corrected."""

    ranges: Ranges
    optics: Aberrations
    change: str = ""


@dataclass(frozen=True)
class Resurveyor:
    """`optics` are the PSF as it was given. If it may be corrected, a 3D one gets the aberrations that the spots show,
    and a Gaussian of `sigma_nm`, which stood in for a 2D one, their profile.
    """

    optics: Aberrations
    correct: bool
    sigma_nm: float | None

    def estimate(self, model: Model, inspected: list[Inspected]) -> Job[Estimate]:
        spots = [clip.spots for clip in inspected]
        optics = replace(self.optics, psf=model.psf)
        change = ""
        if sum(len(found.frame) for found in spots) < LEAST_SPOTS:
            return Estimate(model.ranges, optics)
        if self.sigma_nm:
            clips = [clip.photons for clip in inspected]
            single = [_single(clip) for clip in inspected]
            if measured := (yield from measure_profile(clips, spots, single, self.sigma_nm, model.camera)):
                optics = Aberrations.blur_only(measured.psf)
                spots = [found._replace(photons=found.photons * measured.photon_factor) for found in spots]
        # Without astigmatism, nothing tells blur from defocus.
        elif self.correct and not model.scales.planar:
            amounts = yield from measure_aberrations(
                [clip.windows(model, _CORE_SHARE) for clip in inspected], self.optics
            )
            optics = replace(optics, psf=self.optics.changed(amounts))
            change = self.optics.describe(amounts)
        ranges = yield from survey([each.clip for each in inspected], spots, optics.psf, model.camera, model.depth)
        return Estimate(ranges.at_least(ranges.density_per_um2 / _REPORTED_SHARE), optics, change)


def _single(clip: Inspected) -> Tensor:
    doubt = clip.found.sigma[:, :2].square().sum(1) * clip.found.photons
    single = torch.zeros_like(doubt, dtype=torch.bool)
    single[doubt.argsort()[: int(_SINGLE_SHARE * len(doubt))]] = True
    return single
