"""What a movie's own noise says of the camera: variance against mean, the photon-transfer line."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_oriencode.frames import Frames
from napari_oriencode.settings import Settings
from napari_oriencode.survey.frame_pairs import Images, Mask, Pairs, sample_pairs, spread, typical_sigma
from napari_oriencode.survey.skew import excess_skew, shows_em_register

# Quantiles of brightness. Spots are few, and it is they that fix the slope.
_GROUP_EDGES = 1 - np.geomspace(1, 0.002, 25)[1:]
_FEWEST_PIXELS = 2000
_FEWEST_IN_GROUP = 20
_FEWEST_GROUPS = 4
_FEWEST_PAIRS_FOR_SKEW = 4
_MOST_DOUBT = 0.15
# A sample of noise of so many σ is a cosmic ray.
_RAY = 6
# Where the light changes by more σ than this, the pixels' uneven sensitivity passes for noise.
_MOST_CHANGE = 6
# In σ of a group's variance. A real camera's line is straight only to a few per cent.
_OFF_THE_LINE = 3.5
_STRAIGHTNESS = 0.04


class Noise(Settings):
    """A pixel whose mean is m ADU has a variance of `variance_per_adu * (m - baseline_adu)`.

    Read noise cannot be told from a slightly lower baseline, and is counted as one. The line is
    surest at `typical_adu`, the median count; `doubt` is the relative standard error of its slope.
    `em_register` is whether the noise is that of EM gain, and None where it does not tell.
    """

    variance_per_adu: float
    baseline_adu: float
    typical_adu: float
    doubt: float
    em_register: bool | None = None

    @property
    def typical_variance(self) -> float:
        return self.variance_per_adu * (self.typical_adu - self.baseline_adu)

    def variance(self, level_adu: Images) -> Images:
        """Never far below the typical, since the line's zero is uncertain."""
        return np.maximum(self.variance_per_adu * (level_adu - self.baseline_adu), self.typical_variance / 10)


class _Groups(NamedTuple):
    """Pixels of like brightness: their mean `level`, their `variance`, and its relative standard `error`."""

    level: NDArray[Any]
    variance: NDArray[Any]
    error: NDArray[Any]


def measure_noise(movie: Frames) -> Noise | None:
    """None where the frames are too few, too even or too clean to tell."""
    if min(movie.shape[1:]) < 8 or not (pairs := sample_pairs(movie)) or not pairs.clean.any():
        return None
    # Medians give a line that cosmic rays do not move, and by which they are found. Only means are unbiased.
    noise = _line(_without(pairs, _spikes(pairs)), lambda squares: typical_sigma(squares) ** 2, most_doubt=1)
    if noise is None:
        return None
    pairs = _without(pairs, pairs.variance > _RAY**2 * noise.variance(pairs.level))
    noise = _line_where_steady(pairs, noise)
    if noise is None or len(pairs.mean) < _FEWEST_PAIRS_FOR_SKEW:
        return noise
    excess, error = excess_skew(pairs, noise.variance_per_adu, noise.variance)
    electrons = noise.typical_variance / noise.variance_per_adu**2
    # An error in the line's slope moves the excess by as much.
    shown = shows_em_register(excess, float(np.hypot(error, noise.doubt)), electrons)
    return noise.model_copy(update={"em_register": shown})


def _without(pairs: Pairs, faults: Mask) -> Pairs:
    return pairs._replace(clean=pairs.clean & ~spread(faults))


def _spikes(pairs: Pairs) -> Mask:
    """Noise grows only as the root of a spot's height, but a cosmic ray's fine detail is as large as the ray."""
    sigma = typical_sigma(pairs.variance[pairs.clean][::7])
    height = np.maximum(pairs.level - np.median(pairs.level[pairs.clean][::7]), 0)
    return pairs.variance > (_RAY * sigma + height / 2) ** 2


def _line_where_steady(pairs: Pairs, rough: Noise) -> Noise | None:
    """Pixels whose light changes much within a pair are used only if the others do not fix the line."""
    steady = pairs.change_around**2 < _MOST_CHANGE**2 * rough.variance(pairs.around)
    return _line(pairs._replace(clean=pairs.clean & steady), np.mean, _MOST_DOUBT) or _line(pairs, np.mean, _MOST_DOUBT)


def _line(pairs: Pairs, variance_of: Callable[[Images], float], most_doubt: float) -> Noise | None:
    if np.count_nonzero(pairs.clean) < _FEWEST_PIXELS:
        return None
    level = pairs.level[pairs.clean]
    groups = _grouped(pairs.around[pairs.clean], level, pairs.variance[pairs.clean], variance_of)
    if len(groups.level) < _FEWEST_GROUPS or np.ptp(groups.level) == 0:
        return None
    x, y, error = (field[_on_one_line(groups)] for field in groups)
    if len(x) < _FEWEST_GROUPS:
        return None
    (slope, intercept), covariance = np.polyfit(x - x[0], y, 1, w=1 / (y * np.hypot(error, 0.01)), cov="unscaled")
    doubt = float(covariance[0, 0] ** 0.5 / slope)
    if not 0 < doubt < most_doubt or intercept <= 0:
        return None
    typical = max(float(np.median(level)), x[0])
    return Noise(variance_per_adu=slope, baseline_adu=x[0] - intercept / slope, typical_adu=typical, doubt=doubt)


def _grouped(around: Images, level: Images, squares: Images, variance_of: Callable[[Images], float]) -> _Groups:
    """By their surroundings, not their own count, so that noise does not choose the group."""
    group = np.searchsorted(np.quantile(around, _GROUP_EDGES), around).astype(np.uint8)
    members = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
    # About one pixel in four is independent.
    rows = [
        (level[own].mean(), variance_of(squares[own]), np.sqrt(8 / len(own)))
        for own in members
        if len(own) > _FEWEST_IN_GROUP
    ]
    return _Groups(*np.array([row for row in rows if row[1] > 0], float).reshape(-1, 3).T)


def _on_one_line(groups: _Groups) -> Mask:
    """Those near the line, of all through two of them, that suits the most. Near saturation the variance falls off."""
    x, y, error = groups
    first, second = np.nonzero(x[:, None] < x)
    slope = (y[second] - y[first]) / (x[second] - x[first])
    lines = y[first, None] + slope[:, None] * (x - x[first, None])
    off = abs(np.log(np.maximum(lines / y, 1e-9))) / np.hypot(error, _STRAIGHTNESS)
    best = (np.minimum(off, _OFF_THE_LINE) ** 2).sum(1).argmin()
    return off[best] < _OFF_THE_LINE
