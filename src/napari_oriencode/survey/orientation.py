"""Which of the eight ways round the beads' PSF fits a movie, and so which way up its z is.

Swapping x and y turns an astigmatic PSF upside down, which only the beads' other aberrations betray. Spherical
aberration alone is poor evidence, since depth in a sample of another index can reverse it.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.fit import Fit, fit_spots
from napari_oriencode.psf.shape import is_lobed, is_planar
from napari_oriencode.psf.spline import PSF
from napari_oriencode.survey.still import STAGE

AS_BEADS = "as-beads"
# What makes the movie of the beads' image: whether x and y are swapped, and then the axes of (z, y, x) to reverse.
_TURNS = {
    AS_BEADS: (False, ()),
    "mirror-x": (False, (2,)),
    "mirror-y": (False, (1,)),
    "turn-180": (False, (1, 2)),
    "transpose": (True, ()),
    "turn-right": (True, (2,)),
    "turn-left": (True, (1,)),
    "transpose-anti": (True, (1, 2)),
}
# Each with the one that is half a turn from it, and differs from it only in coma and the like.
_OPPOSITE = {
    name: other
    for name, (swapped, axes) in _TURNS.items()
    for other, turn in _TURNS.items()
    if turn == (swapped, tuple(axis for axis in (1, 2) if axis not in axes))
}
_FEWEST_SPOTS = 25
_FIRST_SPOTS = 200
_MOST_SPOTS = 1200
_CLEAR_SIGMAS = 3.0
_SOME_SIGMAS = 2.0
# A turn must gain about as much as it would if it were true. Far less or far more is the sample's own aberration.
_TRUE_TURN_GAINS = 0.2, 1.8
# A PSF that a turn changes by less than this share is as good as symmetric.
_LEAST_CHANGE = 0.02
# The sample's coma is the beads' if no more than this share of it lies across theirs.
_MOST_COMA_ACROSS = 0.5


def oriented(psf: PSF, orientation: str) -> PSF:
    swapped, reversed_axes = _TURNS[orientation]
    coefficients = psf.coefficients.mT if swapped else psf.coefficients
    return replace(psf, coefficients=coefficients.flip(reversed_axes).contiguous())


class Orientation(NamedTuple):
    """The one that is `chosen`, and the one that fits `best`. A `rival` fits as well, with z the other way up.

    If it is put down to `depth` that the chosen one is not the best, z is the other way up in the best.
    """

    chosen: str = AS_BEADS
    best: str = AS_BEADS
    rival: str | None = None
    depth: bool = False

    def warnings(self) -> list[str]:
        doubt = (
            "The movie's spherical aberration is opposite to the beads', which is taken for depth in the sample. "
            "If the camera was turned by 90°, z is upside down, and the orientation must be given."
        )
        return [doubt] if self.depth else []

    def agrees_with(self, best: str | None) -> bool:
        """Whether another movie had the same best fit, coma aside."""
        return best in (self.best, _OPPOSITE[self.best])


def find_orientation(windows: Tensor, variance: Tensor | None, psf: PSF, camera: Camera) -> Job[Orientation]:
    """From (n, side, side) `windows` of photons, the clearest first, as `fit_spots` takes them."""
    if len(windows) < _FEWEST_SPOTS:
        return Orientation()
    # Nearly every movie fits as it is, and a few spots show that.
    for count in sorted({min(most, len(windows)) for most in (_FIRST_SPOTS, _MOST_SPOTS)}):
        noise = None if variance is None else variance[:count]
        fits = {}
        for name in _TURNS:
            yield Progress(STAGE, 0.99)
            fits[name] = fit_spots(oriented(psf, name), camera, windows[:count], sloped=True, variance=noise)
        evidence = _Evidence(fits, windows[:count], camera.variance(windows[:count]) if noise is None else noise)
        if all(evidence.advantage(AS_BEADS, name) > _SOME_SIGMAS for name in _TURNS if name != AS_BEADS):
            return Orientation()
    return _decide(evidence, psf, camera)


def _decide(evidence: "_Evidence", psf: PSF, camera: Camera) -> Orientation:
    best = evidence.best(list(_TURNS))
    if best == AS_BEADS or evidence.advantage(best, AS_BEADS) < _CLEAR_SIGMAS or not evidence.explains(best):
        return Orientation(best=best)
    upside_down = [name for name in _TURNS if evidence.reverses_z(best, name)]
    if is_planar(psf) or not upside_down:
        return Orientation(best, best)
    rival = evidence.best(upside_down)
    if evidence.advantage(best, rival) < _CLEAR_SIGMAS:
        return Orientation(best, best, rival)
    swapped, _ = _TURNS[best]
    coma = evidence.coma_advantage(best, rival)
    if is_lobed(psf) or not swapped or coma > _SOME_SIGMAS:
        return Orientation(best, best)
    # Only spherical aberration speaks for swapping x and y, which is far rarer than imaging deep in a sample.
    if camera.optics.z_factor != 1 or (coma < -_SOME_SIGMAS and evidence.has_the_beads_coma(rival, best)):
        unturned = evidence.advantage(rival, AS_BEADS) < _CLEAR_SIGMAS
        return Orientation(AS_BEADS if unturned else rival, best, depth=True)
    return Orientation(best, best, rival)


class _Evidence:
    """The same spots, fitted in each orientation."""

    def __init__(self, fits: dict[str, Fit], windows: Tensor, variance: Tensor) -> None:
        self._fits = fits
        self._windows = windows.flatten(1)
        self._variance = variance.flatten(1)
        misfit = torch.stack([fit.misfit for fit in fits.values()]).mean(0)
        # A spot that hides a neighbour fits badly either way, and must not outvote the rest.
        self._weight = (misfit / misfit.median()).clamp(min=1) ** -4

    def _gain(self, one: str, other: str) -> Tensor:
        return self._weight * (self._fits[other].misfit - self._fits[one].misfit)

    def _chi2(self, difference: Tensor) -> float:
        return float(self._weight @ (difference.square() / self._variance).mean(1))

    def best(self, names: list[str]) -> str:
        return max(names, key=lambda name: float(self._gain(name, AS_BEADS).sum()))

    def advantage(self, one: str, other: str) -> float:
        """By how many standard errors the `one` fits better."""
        return _in_standard_errors(self._gain(one, other))

    def coma_advantage(self, one: str, other: str) -> float:
        """The same, from only that part of the PSF which half a turn reverses."""
        return _in_standard_errors(self._gain(one, _OPPOSITE[one]) - self._gain(other, _OPPOSITE[other]))

    def has_the_beads_coma(self, one: str, across: str) -> bool:
        along, aside = (float(self._gain(name, _OPPOSITE[name]).sum()) for name in (one, across))
        return abs(aside) < _MOST_COMA_ACROSS * along

    def explains(self, turn: str) -> bool:
        """Whether the movie differs from the beads as that turn would make it."""
        change = self._chi2(self._fits[turn].residual - self._fits[AS_BEADS].residual)
        model = self._windows - self._fits[turn].residual
        if change < _LEAST_CHANGE**2 * self._chi2(model - model.mean(1, keepdim=True)):
            return False
        return _TRUE_TURN_GAINS[0] < float(self._gain(turn, AS_BEADS).sum()) / change < _TRUE_TURN_GAINS[1]

    def reverses_z(self, one: str, other: str) -> bool:
        heights = (self._fits[name].xyz[:, 2] for name in (one, other))
        return float(self._weight @ torch.mul(*(torch.sign(z - z.median()) for z in heights))) < 0


def _in_standard_errors(gains: Tensor) -> float:
    return float(gains.mean() / (gains.std() / len(gains) ** 0.5).clamp(min=1e-9))
