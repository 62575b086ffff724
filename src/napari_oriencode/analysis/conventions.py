"""How a table's conventions differ from the truth's: its origin, the way of its z, and its count of frames."""

from typing import NamedTuple

import numpy as np

from napari_oriencode.analysis.linking import Array, Indices
from napari_oriencode.progress import Job, Progress

_MOST_ROWS = 5000
_MOST_PAIRS = 1_000_000
# The differences of position vote for the shift in bins of this size, and support it within this distance.
_BIN_NM = 100.0
# A shift that fewer rows support may be chance.
_LEAST_SUPPORT = 3
_LEAST_SHARE = 0.2
# A far shift is taken only if it brings this many times as many rows within the tolerance as none does.
_CLEARLY_MORE = 1.1
_LEAST_FOR_Z = 10
_REVERSED_BELOW = -0.5


class _Vote(NamedTuple):
    """The commonest lateral `shift`, and the pairs of a `found` and a `true` row that have it.

    It is `far` if the usual tolerance would miss it.
    """

    shift: Array
    found: Indices
    true: Indices
    far: bool

    @property
    def support(self) -> int:
        return len(np.unique(self.found))


def conventions(found: Array, true: Array, tolerance_nm: float) -> Job[tuple[Array, tuple[str, ...]]]:
    """Roughly the constant shift in nm, however large, and hints at other differences.

    The rows of both are frame and position, in order of frame.
    """
    shift = np.zeros(found.shape[1] - 1)
    if not len(found) or not len(true):
        return shift, ()
    per_frame = len(true) / len(np.unique(true[:, 0]))
    count = min(_MOST_ROWS, int(_MOST_PAIRS / per_frame) + 1)
    sample = found[np.random.default_rng(0).permutation(len(found))[:count]]
    votes = {}
    for ahead in 0, 1, -1:
        yield Progress("Comparing")
        votes[ahead] = _vote(sample, true, ahead, tolerance_nm)
    enough = max(_LEAST_SUPPORT, _LEAST_SHARE * len(sample) * min(len(true) / len(found), 1))

    hints = []
    same = votes[0]
    if same.support >= enough:
        shift[:2] = same.shift * same.far
        shift[2:] = np.median(sample[same.found, 3:] - true[same.true, 3:], axis=0)
    ahead = max(votes, key=lambda each: votes[each].support)
    best = votes[ahead]
    if best.support < enough:
        return shift, ()
    if best.support - same.support > 2 + 2 * min(same.support, len(sample) - same.support) ** 0.5:
        hints.append(
            f"The frames seem to be off by one: more rows match if the table's frame 2 is the truth's {2 - ahead}."
        )
    if len(shift) > 2 and best.support >= _LEAST_FOR_Z:
        (ours, shared), (_, theirs) = np.cov(sample[best.found, 3], true[best.true, 3])
        if shared < _REVERSED_BELOW * np.sqrt(ours * theirs):
            hints.append("z seems to be inverted: the table's falls where the truth's rises. Negate one of them.")
    return shift, tuple(hints)


def _vote(found: Array, true: Array, ahead: int, tolerance_nm: float) -> _Vote:
    """Over all pairs of rows in one frame, if the table's count of frames is so far `ahead`."""
    first, stop = (np.searchsorted(true[:, 0], found[:, 0] - ahead, side=side) for side in ("left", "right"))
    counts = stop - first
    i = np.repeat(np.arange(len(found)), counts)
    j = np.arange(len(i)) + np.repeat(stop - counts.cumsum(), counts)
    if not len(i):
        return _Vote(np.zeros(2), i, j, False)
    apart = (found[i, 1] - true[j, 1]) + 1j * (found[i, 2] - true[j, 2])
    bins, votes = np.unique(np.round(apart / _BIN_NM), return_counts=True)
    mode = bins[np.lexsort((abs(bins), -votes))[0]] * _BIN_NM
    near = apart[abs(apart - mode) < _BIN_NM]
    mode = complex(np.median(near.real), np.median(near.imag))
    within = [len(np.unique(i[abs(apart - centre) < tolerance_nm])) for centre in (mode, 0)]
    supporting = abs(apart - mode) < _BIN_NM
    return _Vote(np.array([mode.real, mode.imag]), i[supporting], j[supporting], within[0] > _CLEARLY_MORE * within[1])
