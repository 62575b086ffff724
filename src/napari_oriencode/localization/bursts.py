"""A molecule's position, averaged with its positions in the frames just before and after."""

import torch

from napari_oriencode.network.detection import Detections
from napari_oriencode.psf.render import cut_out

REACH_PX = 2
# Two rows are of one molecule if they differ by less than this, squared and in units of their σ.
_SAME_MOLECULE = 8.0


def pooled(found: Detections, shape: tuple[int, ...]) -> Detections:
    """The network has seen these frames too, so this averages away its own error and leaves σ as it is."""
    owners = found.frame.new_full((shape[0] + 2, *shape[1:]), -1, dtype=torch.int32)
    owners[found.frame + 1, found.pixel[:, 1], found.pixel[:, 0]] = torch.arange(
        found.frame.numel(), dtype=torch.int32, device=owners.device
    )
    variance = found.sigma.square()
    weight = found.photons[:, None].clamp(min=1) / variance
    pull, total = torch.zeros_like(weight), weight.clone()
    for frames_later in -1, 1:
        near = cut_out(owners, found.frame + 1 + frames_later, found.pixel, REACH_PX, outside=-1).flatten(1)
        x, y = (along[near] - along[:, None] for along in found.xyz.T[:2])
        other = near.gather(1, (x * x + y * y).where(near >= 0, torch.inf).argmin(1, keepdim=True))[:, 0]
        apart = found.xyz[other] - found.xyz
        same = (other >= 0) & ((apart.square() / (variance + variance[other])).sum(1) < _SAME_MOLECULE)
        pull += same[:, None] * weight[other] * apart
        total += same[:, None] * weight[other]
    return found._replace(xyz=found.xyz + pull / total)
