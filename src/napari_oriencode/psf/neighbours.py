"""Which emitters are near each other, within a frame or from one frame to another."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor


def in_time(frame: Tensor, xyz: Tensor) -> NDArray[np.float64]:
    """Lateral positions, in a space where different frames are far apart."""
    return np.column_stack([xyz[:, :2].cpu().numpy(), 1e6 * frame.cpu().numpy()])


def nearest_later(frame: Tensor, xyz: Tensor, frames_later: int, within_nm: float) -> Tensor:
    """For each row, the laterally nearest row so many frames later, or the number of rows if there is none."""
    _, nearest = KDTree(in_time(frame, xyz)).query(in_time(frame + frames_later, xyz), distance_upper_bound=within_nm)
    return torch.as_tensor(nearest)
