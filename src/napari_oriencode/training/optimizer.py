"""Muon, the optimizer for the convolutions.

torch's own Muon takes only matrices and always computes in bfloat16, which many CPUs emulate slowly.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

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


class Muon(torch.optim.Optimizer):
    """Momentum whose update moves a kernel equally far along each of its directions."""

    def __init__(self, kernels: Iterable[Tensor]) -> None:
        by_shape = defaultdict(list)
        for kernel in kernels:
            by_shape[kernel.shape].append(kernel)
        super().__init__([{"params": alike} for alike in by_shape.values()], {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            kernels = group["params"]
            gradient = torch.stack([kernel.grad.permute(0, 2, 3, 1) for kernel in kernels])
            state = self.state[kernels[0]]
            velocity = state["velocity"] = gradient.lerp(state.get("velocity", gradient), _MOMENTUM)
            updates = orthogonalised(gradient.lerp(velocity, _MOMENTUM).flatten(2))
            # This makes an update as large as Adam's, so that one learning rate serves both.
            size = 0.2 * max(updates.shape[1:]) ** 0.5
            for kernel, update in zip(kernels, updates.view_as(gradient), strict=True):
                kernel.sub_(update.permute(0, 3, 1, 2), alpha=group["lr"] * size)
