"""A molecule's position, averaged with its positions in the frames just before and after."""

import torch

from napari_oriencode.network.detection import Detections
from napari_oriencode.psf.neighbours import nearest_later

_FURTHEST_NM = 200.0
# Two rows are of one molecule if they differ by less than this, squared and in units of their σ.
_SAME_MOLECULE = 8.0


def pooled(found: Detections) -> Detections:
    """The network has seen these frames too, so this averages away its own error and leaves σ as it is."""
    variance = found.sigma.square()
    weight = found.photons[:, None].clamp(min=1) / variance
    pull, total = torch.zeros_like(weight), weight.clone()
    for frames_later in -1, 1:
        other = nearest_later(found.frame, found.xyz, frames_later, _FURTHEST_NM)
        exists, other = other < len(other), other.clamp(max=len(other) - 1)
        apart = found.xyz[other] - found.xyz
        same = exists & ((apart.square() / (variance + variance[other])).sum(1) < _SAME_MOLECULE)
        pull += same[:, None] * weight[other] * apart
        total += same[:, None] * weight[other]
    return found._replace(xyz=found.xyz + pull / total)


class BurstPool:
    """`pooled` over a stream of chunks. A chunk's last frame waits for the next chunk."""

    def __init__(self, frames: int) -> None:
        self._frames, self._done = frames, 0
        self._held: list[Detections] = []

    def add(self, chunk: Detections, stop: int) -> tuple[Detections, range]:
        """`chunk` ends before frame `stop`. Returns the rows that are ready, and their frames."""
        found = Detections.joined([*self._held, chunk])
        start, self._done = self._done, stop if stop == self._frames else stop - 1
        self._held = [found.only(found.frame >= self._done - 1)]
        return pooled(found).only((found.frame >= start) & (found.frame < self._done)), range(start, self._done)
