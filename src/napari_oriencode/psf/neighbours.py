"""Which emitters are near each other, within a frame or from one frame to another."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree


def in_time(frame: NDArray[Any], xyz: NDArray[Any]) -> NDArray[np.float64]:
    """Lateral positions, in a space where different frames are far apart."""
    return np.column_stack([xyz[:, :2], 1e6 * frame])


def nearest_later(frame: NDArray[Any], xyz: NDArray[Any], frames_later: int, within_nm: float) -> NDArray[np.intp]:
    """For each row, the laterally nearest row so many frames later, or the number of rows if there is none."""
    _, nearest = KDTree(in_time(frame, xyz)).query(in_time(frame + frames_later, xyz), distance_upper_bound=within_nm)
    return np.asarray(nearest)
