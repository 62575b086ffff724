"""Which lasting spots move with the sample: a loose bead moves by itself, and a spot on the camera not at all."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from napari_oriencode.analysis.linking import Array, Indices
from napari_oriencode.errors import InputError
from napari_oriencode.progress import Job

# Tracks are alike if their difference varies by less than this in x, y and z, or than their noise explains.
_ALIKE_NM = np.array([4.0, 4.0, 12.0])
# Where no tracks are that alike, as when the sample expands a little, up to this many times as much is allowed.
_MOST_LENIENCE = 4.0
# Less is allowed with a spot that stands still, since that may be on the camera.
_MOST_LENIENCE_IF_STILL = 2.0
# How far a track may be from the structure's drift: this many times the above, or this share of that drift.
_STRUCTURE_LENIENCE = 3.0
_STRUCTURE_SHARE = 0.25
# Besides the best set of spots, any other within this share of that distance is trusted.
_CLEAR_FIT = 0.6
# The mean of a segment errs as that of about this many independent frames does, with a margin of 3 σ.
_NOISE_PER_SCATTER = 3 / 9**0.5
_LEAST_SCATTER_NM = 1.0
_LEAST_SHARED_SEGMENTS = 3


class Tracks(NamedTuple):
    """`positions_nm` is (spots, segments, axes), NaN where a spot is absent; `times` are the segments' frames.

    `scatter_nm` (spots, axes) is a row's noise, from the steps between consecutive ones.
    """

    times: Array
    positions_nm: Array
    scatter_nm: Array

    @classmethod
    def of(cls, spot: Indices, frame: Indices, segment: Indices, xyz: Array) -> "Tracks":
        order = np.argsort(frame, kind="stable")
        spot = spot[order]
        segment = np.unique(segment[order], return_inverse=True)[1]
        rows = pd.DataFrame(xyz[order])
        medians = rows.groupby([spot, segment]).median()
        positions = np.full((spot.max() + 1, segment.max() + 1, xyz.shape[1]), np.nan)
        positions[medians.index.get_level_values(0), medians.index.get_level_values(1)] = medians.to_numpy()
        # The median size of the difference of two normal errors is 0.95 of their σ.
        scatter = rows.groupby(spot).diff().abs().groupby(spot).median().to_numpy() / 0.95
        times = np.bincount(segment, frame[order]) / np.bincount(segment)
        return cls(times, positions, np.maximum(scatter, _LEAST_SCATTER_NM))

    @property
    def places_nm(self) -> Array:
        return np.asarray(np.nanmedian(self.positions_nm, axis=1))

    def unlike(self, path: Array, scatter_nm: Array | float = 0.0) -> Array:
        """For each spot, how far its track is from a `path` (segments, axes); up to 1 they are alike."""
        allowed = np.maximum(_ALIKE_NM[: path.shape[1]], _NOISE_PER_SCATTER * np.hypot(self.scatter_nm, scatter_nm))
        return np.asarray((_spread(self.positions_nm - path) / allowed).max(1))


def _spread(differences: Array) -> Array:
    """The standard deviation over the segments, the last axis but one; infinite where too few are known."""
    known = np.ma.masked_invalid(differences)
    return np.where(known.count(-2) >= _LEAST_SHARED_SEGMENTS, known.std(-2).filled(np.inf), np.inf)


def choose(tracks: Tracks, structure: Callable[[], Job[Array]]) -> Job[Indices]:
    """The spots to trust, in order. Several that move alike do not do so by chance.

    In any other case the `structure` is asked for the drift (segments, axes) that it shows, with NaN for none.
    """
    spots = len(tracks.positions_nm)
    still = tracks.unlike(np.zeros_like(tracks.positions_nm[0])) <= 1
    groups = _groups(tracks, still)
    moving = sorted((group for group in groups if not still[group].any()), key=len, reverse=True)
    if moving and len(moving[0]) > max([1, *map(len, moving[1:])]):
        return moving[0]

    shown = yield from structure()
    fixed = np.isfinite(shown[0])
    if fixed.any():
        allowed = np.maximum(_STRUCTURE_LENIENCE * _ALIKE_NM[: len(fixed)], _STRUCTURE_SHARE * shown.std(0))
        allowed = np.maximum(allowed, _NOISE_PER_SCATTER * tracks.scatter_nm)
        misfit = (_spread(tracks.positions_nm - shown) / allowed)[:, fixed].max(1)
        best = min(groups, key=lambda group: misfit[group].mean())
        if misfit[best].mean() > 1:
            raise InputError(
                "No lasting spot moves as the sample's structure does: each is loose, or fixed to the camera. "
                "Use the sample's structure."
            )
        return np.sort(np.concatenate([each for each in groups if each is best or misfit[each].mean() < _CLEAR_FIT]))
    if len(groups) > 1:
        raise InputError(
            f"The {spots} lasting spots do not move alike, and the sample shows too little structure to tell which are "
            "loose or fixed to the camera. Remove those spots' rows from the table."
        )
    return groups[0]


def _groups(tracks: Tracks, still: np.ndarray) -> list[Indices]:
    """Sets of spots that all move alike, each spot in one. The steadiest spots are placed first."""
    unlike = np.array([tracks.unlike(*each) for each in zip(tracks.positions_nm, tracks.scatter_nm, strict=True)])
    np.fill_diagonal(unlike, np.inf)
    lenience = np.clip(2 * np.quantile(unlike.min(1), 0.5, method="lower"), 1, _MOST_LENIENCE)
    alike = unlike <= np.where(still[:, None] | still, min(lenience, _MOST_LENIENCE_IF_STILL), lenience)
    left = np.argsort(tracks.scatter_nm[:, :2].sum(1), kind="stable").tolist()
    groups = []
    while left:
        grown = []
        for seed in left:
            group = [seed]
            for spot in left:
                if alike[spot, group].all():
                    group.append(spot)
            grown.append(group)
        largest = max(grown, key=len)
        groups.append(np.sort(largest))
        left = [spot for spot in left if spot not in largest]
    return groups
