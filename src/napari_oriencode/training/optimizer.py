"""Muon, the optimizer for the convolutions.

torch's own Muon takes only matrices and always computes in bfloat16, which many CPUs emulate slowly.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from napari_oriencode.device import compute_dtype

_MOMENTUM = 0.9


def orthogonalised(matrices: Tensor) -> Tensor:
    """(n, rows, columns) with every singular value brought near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(compute_dtype(matrices.device))
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()


class Muon:
    """Momentum whose update moves a kernel equally far along each of its directions."""

    def __init__(self, kernels: Iterable[Tensor]) -> None:
        by_shape = defaultdict(list)
        for kernel in kernels:
            by_shape[kernel.shape].append(kernel)
        self._groups = [
            (alike, alike[0].new_zeros(len(alike), *alike[0].permute(0, 2, 3, 1).shape)) for alike in by_shape.values()
        ]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        for kernels, velocity in self._groups:
            gradient = torch.stack([kernel.grad.permute(0, 2, 3, 1) for kernel in kernels])  # type: ignore[union-attr]
            updates = orthogonalised(gradient.lerp(velocity.lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM).flatten(2))
            # This makes an update as large as Adam's, so that one learning rate serves both.
            size = 0.2 * max(updates.shape[1:]) ** 0.5
            for kernel, update in zip(kernels, updates.view_as(gradient), strict=True):
                kernel.sub_(update.permute(0, 3, 1, 2), alpha=learning_rate * size)
