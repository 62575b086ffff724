"""Whether noise is that of an EM register, judged by its skew in dim pixels.

Of two Poisson counts with one mean, the difference has a variance equal to the sum, whether that sum is high because
of the light or by chance. So on a plain camera a pair of frames that is high by chance at some pixel differs there by
just as much as the photon-transfer line says. An EM register's noise is more skewed, and the frames differ by more.
Measured in the third moment of Poisson noise, that excess is 0 without a register and 1/2 with an ideal one. Read noise
has no skew, and lowers it.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from napari_oriencode.survey.frame_pairs import Images, Pairs, spread

_DIM_SHARE = 0.7
# A sum over 3 x 3 pixels, with unit noise gain. Where it changes by so many σ, a spot has blinked.
_SPOT = np.pad(np.full((3, 3), 1 / 3, np.float32), 1)
_BLINK = 3.5
# With fewer quiet pixels than this, those are full of blinks too faint to be seen.
_LEAST_QUIET_SHARE = 0.12
# Real registers show less excess than the ideal one, and real sCMOS cameras may show a little.
_LEAST_WITH = 0.25
_MOST_WITHOUT = 0.05
_MOST_EXCESS = 1.2
# In standard errors.
_SURE = 3
# In σ. A high count has a bounded say, and a wild one none.
_BOUND = 2.5
_WILD = 5
# With less variance than that of so many electrons, read noise may hide a register's skew.
_FEWEST_ELECTRONS = 4
# Errors are taken from sums over this many rows, which are independent.
_BLOCK_ROWS = 16


def _filters() -> tuple[Images, Images]:
    """The Laplacian and its square, with unit noise gain. Finer filters pass less of the spots but no skew."""
    point = np.zeros((5, 5), np.float32)
    point[2, 2] = 1
    once = -ndimage.laplace(point, mode="constant")
    twice = -ndimage.laplace(once, mode="constant")
    return once / np.linalg.norm(once), twice / np.linalg.norm(twice)


def _filtered(images: Images, taps: Images) -> Images:
    return ndimage.correlate(images, taps[None])[:, 2:-2, 2:-2]


def excess_skew(pairs: Pairs, variance_per_adu: float, variance_at: Callable[[Images], Images]) -> tuple[float, float]:
    """The excess and its standard error, by a line of the given slope. It takes two `pairs` or more."""
    coarse, fine = _filters()
    variance = variance_at(pairs.around)
    surplus = (_filtered(pairs.change, fine) ** 2 - variance_at(_filtered(pairs.mean, fine**2))) / variance
    # Less the mean of the other pairs, which is the sensor's pattern and whatever stands still.
    own = pairs.mean - (pairs.mean.sum(0) - pairs.mean) / (len(pairs.mean) - 1)
    chance = _filtered(own, coarse) / np.sqrt(variance / 2)
    # Where a spot comes or goes, its own detail would be taken for noise.
    blinking = spread(_filtered(pairs.change, _SPOT) ** 2 > _BLINK**2 * variance)
    dim = pairs.around <= np.quantile(pairs.around[pairs.clean], _DIM_SHARE)
    weight = (pairs.clean & dim & ~blinking & (abs(chance) < _WILD)) / np.sqrt(variance)
    if np.count_nonzero(weight) < _LEAST_QUIET_SHARE * np.count_nonzero(pairs.clean):
        return 0.0, np.inf
    chance = chance.clip(-_BOUND, _BOUND)
    chance -= np.average(chance, weights=weight)
    rows = (weight * surplus * chance).sum(2).ravel()
    blocks = np.add.reduceat(rows, np.arange(0, len(rows), _BLOCK_ROWS))
    poisson = (fine**2 * coarse).sum() * variance_per_adu * (weight / np.sqrt(2 * variance)).sum()
    return float(blocks.sum() / poisson), float(blocks.std() * len(blocks) ** 0.5 / poisson)


def shows_em_register(excess: float, error: float, electrons: float) -> bool | None:
    """None if it could be either. `electrons` is how many would give a plain camera the typical variance."""
    nearer_with = excess > (_LEAST_WITH + _MOST_WITHOUT) / 2
    if nearer_with and _MOST_WITHOUT + _SURE * error < excess < _MOST_EXCESS:
        return True
    if not nearer_with and excess < _LEAST_WITH - _SURE * error and electrons >= _FEWEST_ELECTRONS:
        return False
    return None
