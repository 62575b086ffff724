"""The flux itself: scatter an emitter's light over a ring of eight nodes, and see whether it flows back.

Node j holds s_j photons, displaced by p_j / s_j ring radii. The unknowns are ordered as the
eight s, then the eight p_x, then the eight p_y.
"""

import math

import torch
from torch import Tensor

NODES = 8
# A node may move half a ring radius. The linearised ring then has exactly a point source's second moment.
REACH = 0.5
_ITERATIONS = 100


def directions(device: torch.device) -> Tensor:
    """(2, 8): x and y of the nodes on a ring of unit radius."""
    angle = torch.arange(NODES, device=device) * (2 * math.pi / NODES)
    return torch.stack([angle.cos(), angle.sin()])


def settle(gram: Tensor, moments: Tensor, penalty: Tensor, photons: Tensor, iterations: int = _ITERATIONS) -> Tensor:
    """Minimise ½ uᵀGu − hᵀu + penalty · Σ‖u_j‖ within each node's cone, by FISTA. Returns (3, 8, n).

    `gram` is (n, 24, 24) and `moments` (n, 24). Work is laid out with the emitters along the last axis.
    """
    count = len(photons)
    start = torch.cat([photons.new_ones(NODES, count), photons.new_zeros(2 * NODES, count)])
    columns, top = gram.flatten(1).T.contiguous().view(3 * NODES, 3 * NODES, count), start
    for _ in range(8):
        top = _add_product(torch.zeros_like(top), columns, top)
        top = top / (size := top.square().sum(0).sqrt().clamp(min=1e-30))
    step = 1 / (1.05 * size)
    descend, pull, shrink = columns.mul_(-step), (step * moments.T).contiguous(), step * penalty

    now = ahead = start * (photons / NODES)
    pace = 1.0
    for _ in range(iterations):
        moved = _add_product(ahead + pull, descend, ahead)
        before, now = now, _prox(moved.view(3, NODES, count), shrink).view(-1, count)
        pace, earlier = (1 + math.sqrt(1 + 4 * pace**2)) / 2, pace
        ahead = torch.lerp(before, now, 1 + (earlier - 1) / pace)
    return now.view(3, NODES, count)


def _add_product(total: Tensor, columns: Tensor, vectors: Tensor) -> Tensor:
    """Add each emitter's matrix times its vector. With the emitters last, this is twice as fast as `bmm`."""
    for column, entry in zip(columns, vectors, strict=True):
        total.addcmul_(column, entry)
    return total


def _prox(nodes: Tensor, shrink: Tensor) -> Tensor:
    """Project each node on its cone, then shrink it. `nodes` is overwritten."""
    photons, along_x, along_y = nodes
    far = torch.addcmul(along_x * along_x, along_y, along_y).add_(1e-12).sqrt_()
    # Inside the cone the first of each pair wins, and nothing changes.
    projected = torch.add(photons, far, alpha=REACH).div_(1 + REACH**2).clamp_(min=photons).clamp_(min=0)
    allowed = (REACH * projected).clamp_(max=far)
    size = torch.addcmul(projected * projected, allowed, allowed).add_(1e-12).rsqrt_()
    kept = torch.addcmul(size.new_ones(()), size, shrink, value=-1).clamp_(min=0)
    torch.mul(projected, kept, out=photons)
    nodes[1:].mul_(allowed.mul_(kept).div_(far))
    return nodes


def inward_share(nodes: Tensor) -> Tensor:
    """WIF: 1 if all light flows back to the localization, −1 if it all flees, and 0 if none is left."""
    outward = (nodes[1:] * directions(nodes.device)[..., None]).sum((0, 1))
    return (-outward / torch.hypot(nodes[1], nodes[2]).sum(0).clamp(min=1e-6)).clamp(-1, 1)
