"""Two artefacts of localization, looked for in the user's own table."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from napari_oriencode import table as t
from napari_oriencode.analysis.linking import Array

_PHASE_BINS, _Z_BINS = 10, 40
_MOST_RIPPLE, _MOST_PILE = 0.1, 1.5
# Rows come in bursts and on structures, so chance goes further than it would for independent ones.
_CHANCE = 8.0


class Check(NamedTuple):
    edges: Array
    counts: Array
    passed: bool
    verdict: str


def pixel_grid(rows: pd.DataFrame, pixel_size_nm: float) -> Check:
    """Whether positions favour some part of the camera's pixel."""
    phases = [t.as_seen(rows, axis).to_numpy() / pixel_size_nm % 1 for axis in (t.X, t.Y)]
    counts = np.array([np.histogram(phase, _PHASE_BINS, (0, 1))[0] for phase in phases], float)
    ripple = 2 * abs(np.fft.rfft(counts)[:, 1:3]).max() / len(rows)
    passed = bool(ripple < max(_MOST_RIPPLE, _CHANCE / len(rows) ** 0.5))
    cause = (
        "No pixel grid shows." if passed else "That is a pixel grid, unless fiducials or a straight structure make it."
    )
    return Check(
        np.linspace(0, 1, _PHASE_BINS + 1), counts, passed, f"Within a pixel, counts vary by {ripple:.0%}. {cause}"
    )


def z_pile_up(rows: pd.DataFrame) -> Check:
    """Whether molecules from beyond the z range are heaped at its ends."""
    z = t.as_seen(rows, t.Z).to_numpy()
    counts, edges = np.histogram(z, _Z_BINS, tuple(np.quantile(z, [0.0005, 0.9995])))
    ends, inside = np.array([counts[:3].max(), counts[-3:].max()]), np.array([counts[4:8].mean(), counts[-8:-4].mean()])
    passed = bool((ends < _MOST_PILE * inside + _CHANCE * np.sqrt(inside + 1)).all())
    piled = "z piles up at an end of its range, unless the sample has a layer there. Train with a wider z range."
    return Check(
        edges, counts[None].astype(float), passed, "z does not pile up at the ends of its range." if passed else piled
    )
