"""Whether a table was made from a movie, judged by the light at its positions in a sample of frames."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.errors import InputError
from napari_oriencode.frames import Frames
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.fit import fit_spots, shape_ladder
from napari_oriencode.psf.render import Spots, corner_nm, cut_out
from napari_oriencode.psf.shape import core_radius_px
from napari_oriencode.psf.spline import PSF
from napari_oriencode.wif.convention import Convention, measure_convention

_PERIODS, _ROWS_PER_PERIOD, _MOST_FRAMES_PER_PERIOD, _PIXELS_PER_PERIOD = 8, 200, 60, 2**21
_LEAST_ROWS = 20
_SEARCH_PX = 6
# A spot stands this many σ above the noise; the right reading of a table must be this much better than others.
_CLEAR, _BETTER = 3.0, 1.08
_MOST_DRIFT_NM = 25.0


class _Period(NamedTuple):
    """Consecutive frames in photons, a sample of their rows, and all of them. The end frames are only context."""

    frames: Tensor
    spots: Spots
    every_row: Spots


def check_belonging(movie: Frames, spots: Spots, psf: PSF, camera: Camera) -> Job[Convention]:
    """Refuse a table that does not fit the frames, with the cause. `spots` are in order of frame."""
    periods = []
    for index, rows in enumerate(torch.arange(len(spots.frame)).chunk(_PERIODS)):
        yield Progress("Checking the table", index / _PERIODS / 2)
        periods.append(_read_period(movie, spots.only(rows), camera, late=index >= _PERIODS / 2))
    judge = _Judge(periods, psf, camera)
    as_it_is, rivals = judge.support_when_aligned(), []
    for index, (cause, reading) in enumerate(_misreadings(movie.shape, psf.pixel_size_nm)):
        yield Progress("Checking the table", min(0.5 + index / 200, 0.95))
        rivals.append((judge.support(reading), cause))
    best, cause = max(rivals)
    if (
        len(spots.frame) >= _LEAST_ROWS
        and best > _BETTER * as_it_is
        and best > 1.5 * np.median([s for s, _ in rivals]) + 0.3
    ):
        raise InputError(cause)
    return judge.convention()


def _read_period(movie: Frames, spots: Spots, camera: Camera, late: bool) -> _Period:
    """Periods lie towards the movie's two ends, where drift is furthest apart."""
    longest = max(min(_MOST_FRAMES_PER_PERIOD, _PIXELS_PER_PERIOD // (movie.shape[1] * movie.shape[2])), 1)
    ends = spots.frame[-_ROWS_PER_PERIOD:] if late else spots.frame[:_ROWS_PER_PERIOD]
    first, last = int(ends[0]), int(ends[-1])
    first, last = (max(first, last - longest + 1), last) if late else (first, min(last, first + longest - 1))
    start = max(first - 1, 0)
    rows = spots.between(first, last + 1)
    rows = rows._replace(frame=rows.frame + first - start)
    frames = camera.to_photons(movie[start : last + 2], torch.device("cpu"))
    return _Period(frames, rows.only(slice(None, None, -(-len(rows.frame) // (2 * _ROWS_PER_PERIOD)))), rows)


def _misreadings(shape: tuple[int, ...], pixel_nm: float) -> Iterator[tuple[str, Callable[[Spots], Spots]]]:
    """Mistakes that tables come with, each with what would undo it."""

    def mapped(matrix: list[list[float]], shift: tuple[float, float] = (0, 0)) -> Callable[[Spots], Spots]:
        def undo(spots: Spots) -> Spots:
            xy = spots.xyz[:, :2] @ torch.tensor(matrix).float() + torch.tensor(shift)
            return spots._replace(xyz=torch.cat([xy, spots.xyz[:, 2:]], 1))

        return undo

    yield "its frames are off by one: they are one too high.", lambda spots: spots._replace(frame=spots.frame - 1)
    yield "its frames are off by one: they are one too low.", lambda spots: spots._replace(frame=spots.frame + 1)
    yield "its x and y are swapped.", mapped([[0, 1], [1, 0]])
    yield "its x is mirrored.", mapped([[-1, 0], [0, 1]], (shape[2] * pixel_nm, 0))
    yield "its y is mirrored.", mapped([[1, 0], [0, -1]], (0, shape[1] * pixel_nm))
    for unit, nm, shift in ("µm", 1000, 0), ("pixels", pixel_nm, 0), ("pixels", pixel_nm, pixel_nm / 2):
        yield f"its units are {unit}, not nm.", mapped([[nm, 0], [0, nm]], (shift, shift))
    for theirs in np.geomspace(0.55, 1.8, 61) * pixel_nm:
        if abs(theirs / pixel_nm - 1) > 0.03:
            scale = pixel_nm / theirs
            cause = f"its units suit pixels of about {theirs:.0f} nm, not {pixel_nm:g} nm."
            yield cause, mapped([[scale, 0], [0, scale]])


class _Judge:
    def __init__(self, periods: list[_Period], psf: PSF, camera: Camera) -> None:
        self._periods, self._psf, self._camera = periods, psf, camera
        self._radius = core_radius_px(psf, 300)
        self._shapes = shape_ladder(psf, torch.linspace(-450, 450, 7), self._radius)

    def _windows(self, frames: Tensor, spots: Spots, pixel: Tensor, radius: int) -> Tensor:
        """What lies off the frame, or in no frame, is as even as it can be."""
        there = (spots.frame >= 0) & (spots.frame < len(frames))
        windows = cut_out(frames, spots.frame.clamp(0, len(frames) - 1), pixel, radius, torch.nan)
        windows = windows.where(there[:, None, None], torch.nan)
        return windows.where(windows.isfinite(), windows.nanmean((1, 2), keepdim=True)).nan_to_num()

    def _pixel(self, spots: Spots) -> Tensor:
        return (spots.xyz[:, :2] / self._psf.pixel_size_nm).floor().long()

    def _signal(self, windows: Tensor) -> Tensor:
        """How many σ the best-matching spot in the middle of each window stands above the noise."""
        return (windows.flatten(1) @ self._shapes.T).amax(1) / self._camera.variance(windows.mean((1, 2))).sqrt()

    def support(self, reading: Callable[[Spots], Spots]) -> float:
        return self._support(
            [(frames, (read := reading(spots)), self._pixel(read)) for frames, spots, _ in self._periods]
        )

    def support_when_aligned(self) -> float:
        """A small shift or drift is another fault, and must not make some misreading look better."""
        return self._support([(*period[:2], self._aligned(period)) for period in self._periods])

    def _support(self, periods: list[tuple[Tensor, Spots, Tensor]]) -> float:
        """The mean signal at the rows. Its logarithm keeps one bright fiducial from deciding."""
        signals = [self._signal(self._windows(*period, self._radius)) for period in periods]
        return float((torch.cat(signals).clamp(min=0) / _CLEAR).log1p().mean())

    def _aligned(self, period: _Period) -> Tensor:
        """The rows' pixels, all moved by the few pixels that best put them on spots."""
        pixel, side = self._pixel(period.spots), 2 * self._radius + 1
        wide = self._windows(*period[:2], pixel, self._radius + _SEARCH_PX)
        stacked = (wide / wide.mean((1, 2), keepdim=True).clamp(min=1)).mean(0)
        match = (stacked.unfold(0, side, 1).unfold(1, side, 1).flatten(2) @ self._shapes.T).mean(2)
        row, column = divmod(int(match.argmax()), len(match))
        return pixel + torch.tensor([column, row]) - _SEARCH_PX

    def _refit(self, period: _Period) -> tuple[Spots, Spots] | None:
        """The period's clearest rows, and a plain fit of each; None if no spots lie near its rows."""
        frames, spots, _ = period
        radius, pixel = self._radius, self._aligned(period)
        windows = self._windows(frames, spots, pixel, radius)
        clear = self._signal(windows) > _CLEAR
        if clear.float().mean() < 0.4:
            return None
        fit = fit_spots(self._psf, self._camera, windows[clear])
        xyz = fit.xyz + corner_nm(self._psf, pixel[clear], radius)
        clean = fit.misfit <= fit.misfit.quantile(0.6)
        rows = spots.only(clear).only(clean)
        return rows, Spots(rows.frame, xyz[clean], fit.photons[clean])

    def convention(self) -> Convention:
        pairs = [pair for period in self._periods if (pair := self._refit(period))]
        if sum(len(period.spots.frame) for period in self._periods) < _LEAST_ROWS:
            return Convention()
        if not pairs:
            raise InputError("the frames show no spots at its positions. It may be another movie's, or a crop's.")
        drifted = "its positions move away from the spots over time, so it is already drift-corrected."
        if len(pairs) <= 0.6 * len(self._periods):
            raise InputError(f"{drifted} Or it belongs to only a part of this movie.")
        misses = [(fitted.xyz - rows.xyz)[:, :2] for rows, fitted in pairs if len(rows.frame) >= 5]
        if len(misses) > 1:
            shifts = torch.stack([miss.median(0).values for miss in misses])
            doubt = torch.stack([_spread(miss) * 1.25 / len(miss) ** 0.5 for miss in misses]).median(0).values
            if (shifts.amax(0) - shifts.amin(0) > _MOST_DRIFT_NM + 5 * doubt).any():
                raise InputError(f"{drifted} Score the table as it was before.")
        rows, fitted = (Spots(*map(torch.cat, zip(*side, strict=True))) for side in zip(*pairs, strict=True))
        return measure_convention(rows, fitted, [(p.frames, p.every_row) for p in self._periods], self._psf)


def _spread(values: Tensor) -> Tensor:
    """A standard deviation that outliers do not move."""
    return 1.48 * (values - values.median(0).values).abs().median(0).values
