"""A movie's clips as a network sees them, which is better than the plain fit does, and what follows from that."""

from typing import NamedTuple

import torch
from torch import Tensor

from napari_oriencode.device import Room
from napari_oriencode.localization.clip import Clip, search
from napari_oriencode.localization.model import Model
from napari_oriencode.network.detection import Detections
from napari_oriencode.progress import Job
from napari_oriencode.psf.render import Spots
from napari_oriencode.psf.shape import core_radius_px
from napari_oriencode.survey.clips import SurveyClip
from napari_oriencode.survey.correction import Windows, isolated
from napari_oriencode.survey.orientation import Orientation, find_orientation

# Windows hold the spots of this share of the z range: the ends of it tell up from down.
_ORIENTATION_SHARE = 0.7


class Inspected(NamedTuple):
    """A `clip`'s `photons`, and all light that is not of what was `found` in it, both (frames, rows, columns)."""

    clip: SurveyClip
    photons: Tensor
    background: Tensor
    found: Detections

    @property
    def spots(self) -> Spots:
        return Spots(self.found.frame, self.found.xyz, self.found.photons)

    def windows(self, model: Model, z_share: float) -> Windows:
        """Each spot alone, in a window that holds those within that share of the z range."""
        radius_px = core_radius_px(model.psf, z_share * model.z_range_nm)
        return isolated(self.photons, self.background, self.spots, model.psf, model.camera, radius_px)


def inspect(model: Model, clips: list[SurveyClip], knows_edges: bool = True) -> Job[list[Inspected]]:
    """The model's network and PSF must be on one device. Unless it `knows_edges`, they are smoothed away for it."""
    pixels = Room(model.psf.device).pixels
    inspected = []
    for clip in clips:
        counts = clip.raw if knows_edges else clip.counts
        photons = model.camera.to_photons(counts, model.psf.device)
        background = torch.empty_like(photons)
        found = yield from search(Clip(counts), model, pixels, background)
        inspected.append(Inspected(clip, photons, background, found))
    return inspected


def orientation_in(inspected: list[Inspected], model: Model) -> Job[Orientation]:
    """That of the model's PSF, judged with the neighbours and the out-of-focus light taken off each spot."""
    windows = Windows.joined([clip.windows(model, _ORIENTATION_SHARE) for clip in inspected])
    low, high = model.depth.asked
    usable = windows.variance.isfinite().flatten(1).all(1) & (windows.xyz[:, 2] > low) & (windows.xyz[:, 2] < high)
    clearest = windows.only(usable).clearest(2 / 3)
    return (yield from find_orientation(clearest.light, clearest.variance, model.psf, model.camera))
