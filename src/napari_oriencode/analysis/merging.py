"""One row for each burst."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from napari_oriencode import table as t
from napari_oriencode.analysis.linking import Array, Indices, bursts_of, links, means, sigmas_nm
from napari_oriencode.progress import Job, Progress

_SIGMAS = t.UNCERTAINTY_XY, t.UNCERTAINTY_Z, t.UNCERTAINTY_X, t.UNCERTAINTY_Y
_SUMMED = t.PHOTONS, t.DETECTIONS, t.LOG_LIKELIHOOD_RATIO
_AVERAGED = {*t.ORDER} - {t.ID, t.FRAME, t.CHANNEL}
# The median of χ² with two degrees of freedom.
_MEDIAN_CHI2 = 2 * np.log(2)


def correlation(rows: pd.DataFrame, earlier: Indices, later: Indices) -> float:
    """Of the errors in consecutive frames: such rows lie closer together than their σ would have them."""
    if not len(earlier) or t.UNCERTAINTY_XY not in rows:
        return 0.0
    variance = sigmas_nm(rows, t.UNCERTAINTY_XY) ** 2
    apart = sum((values[earlier] - values[later]) ** 2 for values in (rows[t.X].to_numpy(), rows[t.Y].to_numpy()))
    return float(np.clip(1 - np.median(apart / (variance[earlier] + variance[later])) / _MEDIAN_CHI2, 0, 1))


def merged(rows: pd.DataFrame, gap_frames: int = 0) -> Job[pd.DataFrame]:
    """Positions are weighted means. Columns that we do not know, and the frame, are those of the burst's first row."""
    earlier, later = yield from links(rows, gap_frames)
    burst, shared = bursts_of(len(rows), earlier, later), correlation(rows, earlier, later)
    firsts = np.delete(np.arange(len(rows)), later)
    del earlier, later
    lateral, axial = (sigmas_nm(rows, column).astype(np.float32) ** -2 for column in _SIGMAS[:2])
    rows, columns = rows if t.DETECTIONS in rows else rows.assign(**{t.DETECTIONS: np.int32(1)}), {}
    for done, name in enumerate(rows):
        yield Progress("Merging", done / rows.shape[1])
        if name not in _AVERAGED:
            columns[name] = rows[name].to_numpy()[firsts]
            continue
        values, weights = rows[name].to_numpy(), axial if name in (t.Z, t.RAW[t.Z], t.UNCERTAINTY_Z) else lateral
        if name in _SUMMED:
            each = np.asarray(np.bincount(burst, values), float)
        elif name in _SIGMAS:
            each = _sigma_of_mean(burst, values, weights, shared)
        else:
            each = means(burst, values, weights)
        columns[name] = each[burst[firsts]].astype(values.dtype if name in _SUMMED else np.result_type(values, "f4"))
    result = pd.DataFrame(columns, copy=False)
    facts = {"rows": len(rows), "gap_frames": gap_frames, "correlation": shared}
    result.attrs = t.with_step(rows.attrs, "merge", **facts) | {"merged": facts}
    return result


def _sigma_of_mean(burst: Indices, sigma: Array, weights: NDArray[np.floating], correlation: float) -> Array:
    """Only the part of the errors that the frames do not share averages away."""
    alone = np.bincount(burst, (sigma * weights) ** 2) / np.bincount(burst, weights) ** 2
    return np.sqrt((1 - correlation) * alone + correlation * means(burst, sigma, weights) ** 2)
