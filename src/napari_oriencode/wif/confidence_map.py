"""The WIF paper's confidence map: the mean WIF of the localizations in each small square."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from napari_oriencode import table

_PIXEL_NM, _LONGEST_SIDE_PX = 20.0, 8192


class ConfidenceMap(NamedTuple):
    """`image` is NaN where there is no localization; `corner_nm` is the y and x of its outer corner."""

    image: NDArray[np.float32]
    pixel_nm: float
    corner_nm: tuple[float, float]


def confidence_map(rows: pd.DataFrame) -> ConfidenceMap:
    """Pixels are 20 nm, or the least multiple of that with which a wide field can be drawn."""
    yx = rows[[table.Y, table.X]].to_numpy(float)
    pixel_nm = _PIXEL_NM * max(np.ceil(np.ptp(yx, axis=0).max() / _PIXEL_NM / _LONGEST_SIDE_PX), 1)
    at = np.floor(yx / pixel_nm).astype(int)
    corner = at.min(0)
    means = rows[table.WIF].groupby([*(at - corner).T]).mean()
    image = np.full(at.max(0) - corner + 1, np.nan, np.float32)
    image[means.index.get_level_values(0), means.index.get_level_values(1)] = means
    return ConfidenceMap(image, float(pixel_nm), (corner[0] * pixel_nm, corner[1] * pixel_nm))
