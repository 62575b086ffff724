"""The true error of a movie's rows, measured against plain fits of each of their frames alone.

The network's errors are nearly the same in neighbouring frames, so its rows cannot be compared with each other as NeNA
would. But the fits are independent, and their mean uses all the light that a row draws on. A row's variance is then the
mean's own plus that of its distance from the mean (as in Hausman's test). The ratio of that to the row's uncertainty is
taken on the blinks that the fit explains best, since out-of-focus light misleads a fit more than it does the network.
"""

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import fft, ndimage
from torch import Tensor

from napari_oriencode import table as t
from napari_oriencode.analysis import nena
from napari_oriencode.analysis.linking import Array, Indices, bursts_of, links
from napari_oriencode.camera import Camera
from napari_oriencode.frames import Frames
from napari_oriencode.localization.model import Model
from napari_oriencode.progress import Job, Progress, within
from napari_oriencode.psf.fit import fit_spots
from napari_oriencode.psf.render import add_windows, corner_nm, cut_out, windows_of
from napari_oriencode.psf.shape import core_radius_px

_CLIPS = 10
_CLIP_FRAMES = 100
_CLIP_PX = 96
_FITS_PER_CLIP = 1000
# With fewer, chance alone would put the figure off by more than 15 %.
_LEAST_BLINKS = 100
# A molecule's light is taken out of its neighbours' ROIs as far as this many times the ROI's radius.
_DRAWN_RADII = 2.5
# Rows are of one blink within twice the usual distance, since their uncertainty is what is in question.
_SLACK = 2.0
_FIT = ["x", "y"]
_VARIANCE = ["variance x", "variance y"]
_OFFSET = ["offset x", "offset y"]
_SIGMA = [t.UNCERTAINTY_X, t.UNCERTAINTY_Y]
# A pixel tells of its gain while molecules add less than about this share to its background.
_UNLIT_SHARE = 0.05
# An sCMOS pixel's offset differs from the baseline by about a photon, which must not be taken for its gain.
_OFFSET_VARIANCE = 1.0
# The spectrum's power is a median over so many frequencies a side, which chance seldom raises by this factor.
_SPECTRUM_WINDOW = 7
_POWER_SCATTER = 2.0
_MEDIAN_SQUARE = 0.455


class PrecisionProbe:
    """Keeps the rows of a few clips as they are found, and then measures their error on the raw frames.

    `window` is the frames, rows and columns of the whole movie that are localized, and `model` has the movie's camera.
    """

    def __init__(self, model: Model, window: tuple[range, range, range]) -> None:
        self._model = model
        self._window = window
        frames = len(window[0])
        count = min(_CLIPS, -(-frames // _CLIP_FRAMES))
        length = min(frames // count, _CLIP_FRAMES)
        starts = np.linspace(0, frames - length, count).astype(int).tolist()
        self._clips = [range(start, start + length) for start in starts]
        self._corners: dict[range, Indices] = {}
        self._rows: dict[range, list[pd.DataFrame]] = {}

    def keep(self, rows: pd.DataFrame) -> None:
        """Takes the table's rows in order of frame. Each clip lies around a random one, and so where molecules are."""
        frames, lines, columns = self._window
        pixel_nm = self._model.psf.pixel_size_nm
        frame = (rows[t.FRAME].to_numpy() - 1 - frames.start) // frames.step
        for clip in self._clips:
            own = np.flatnonzero((frame >= clip.start) & (frame < clip.stop))
            if not len(own):
                continue
            xy = rows[[t.X, t.Y]].to_numpy()[own] - np.array([columns.start, lines.start]) * pixel_nm
            around = (np.random.default_rng(clip.start).choice(xy) // pixel_nm).astype(np.intp) - _CLIP_PX // 2
            room = np.maximum(np.array([len(columns), len(lines)]) - _CLIP_PX, 0)
            xy -= self._corners.setdefault(clip, around.clip(0, room)) * pixel_nm
            part = rows.iloc[own].assign(**{t.FRAME: frame[own] - clip.start, t.X: xy[:, 0], t.Y: xy[:, 1]})
            self._rows.setdefault(clip, []).append(part[((xy > 0) & (xy < _CLIP_PX * pixel_nm)).all(1)])

    def measure(self, movie: Frames) -> Job[dict[str, Any]]:
        """The record's entry "precision". `movie` is the part that was localized."""
        parts = []
        for index, (clip, (left, top)) in enumerate(self._corners.items()):
            progress = Progress(nena.STAGE, index / len(self._corners))
            rows = pd.concat(self._rows[clip], ignore_index=True)
            counts = []
            for at in clip:
                yield progress
                counts.append(movie[at : at + 1][0, top : top + _CLIP_PX, left : left + _CLIP_PX].copy())
            photons = self._model.camera.to_photons(np.stack(counts), self._model.psf.device)
            if len(rows):
                parts.append((yield from within(_against_fits(rows, photons, self._model), progress)))
        blinks = sum(part["blink"].nunique() for part in parts)
        if blinks < _LEAST_BLINKS:
            return {"blinks": blinks}
        compared = pd.concat(parts)
        clean = compared[compared["misfit"] <= compared["misfit"].median()]
        # The frames' own noise counts, and not the camera's figures for it.
        noise = np.sqrt(clean[_VARIANCE].to_numpy() * clean["misfit"].median())
        errors = clean[_OFFSET].to_numpy() - np.median(clean[_OFFSET], axis=0)
        errors += noise * np.random.default_rng(0).normal(size=noise.shape)
        return {"blinks": blinks, **nena.summary(errors / clean[_SIGMA].to_numpy())}


def _against_fits(rows: pd.DataFrame, photons: Tensor, model: Model) -> Job[pd.DataFrame]:
    """For the rows of some blinks: their offset in nm from the fits' mean, its variance, and the fits' misfit."""
    psf = model.psf
    blink = bursts_of(len(rows), *(yield from links(rows, 1, _SLACK)))
    rank = np.random.default_rng(0).permutation(blink.max() + 1)[blink]
    chosen = np.flatnonzero(rank <= np.sort(rank)[:_FITS_PER_CLIP][-1])[: 2 * _FITS_PER_CLIP]

    def tensor(values: Any) -> Tensor:
        return torch.tensor(np.array(values), dtype=torch.float32, device=psf.device)

    xyz = tensor(rows.reindex(columns=[t.X, t.Y, t.Z], fill_value=0) / [1, 1, model.camera.optics.z_factor])
    flux = tensor(rows[t.PHOTONS])[:, None, None]
    frame = tensor(rows[t.FRAME]).long()
    radius = min(core_radius_px(psf, 0) + 1, psf.radius_px - 1)
    drawn = torch.zeros_like(photons)
    for part in torch.arange(len(rows), device=psf.device).split(_FITS_PER_CLIP):
        yield Progress(nena.STAGE)
        pixel, spots = windows_of(psf, xyz[part], min(round(_DRAWN_RADII * radius), psf.radius_px))
        add_windows(drawn, frame[part], pixel, spots * flux[part])

    pixel, spots = windows_of(psf, xyz[chosen], radius)
    # A frame with no rows may be shuttered, or too bright to have been localized.
    usual = frame.unique()
    rest = photons / _pixel_gains(photons[usual], drawn[usual], model.camera) - drawn
    rois = cut_out(rest, frame[chosen], pixel, radius, outside=torch.nan) + spots * flux[chosen]
    fit = fit_spots(psf, model.camera, rois.nan_to_num(), sloped=True)
    fits = rows.iloc[chosen][[t.FRAME, t.X, t.Y, *_SIGMA]].assign(blink=blink[chosen], misfit=fit.misfit.cpu().numpy())
    fits[_FIT] = (fit.xyz + corner_nm(psf, pixel, radius))[:, :2].cpu().numpy()
    fits[_VARIANCE] = fit.sigma[:, :2].square().cpu().numpy()
    whole = rois.isfinite().flatten(1).all(1).cpu().numpy()
    fits = fits[whole & np.isfinite(fits).all(axis=1) & (fits[_VARIANCE] > 0).all(axis=1)]
    return _with_means(fits.sort_values(["blink", t.FRAME]), model.margin_frames)


def _with_means(fits: pd.DataFrame, reach: int) -> pd.DataFrame:
    """Each row against the weighted mean of its blink's fits within `reach` frames. They come in order."""
    place = fits["blink"].to_numpy() * (_CLIP_FRAMES + 2 * reach) + fits[t.FRAME].to_numpy()
    first = np.searchsorted(place, place - reach)
    stop = np.searchsorted(place, place + reach, side="right")

    def total(values: Array) -> Array:
        so_far = np.vstack([np.zeros((1, 2)), values.cumsum(0)])
        return np.asarray(so_far[stop] - so_far[first])

    weights = 1 / fits[_VARIANCE].to_numpy(float)
    variance = 1 / total(weights)
    compared = fits[["blink", *_SIGMA]].copy()
    compared[_OFFSET] = fits[[t.X, t.Y]].to_numpy() - total(weights * fits[_FIT].to_numpy()) * variance
    compared[_VARIANCE] = variance
    compared["misfit"] = (total(weights * fits[["misfit"]].to_numpy()) * variance).mean(1)
    return compared


def _pixel_gains(photons: Tensor, drawn: Tensor, camera: Camera) -> Tensor:
    """(rows, columns): each pixel's gain over its neighbours', from the roughness of the background's mean.

    On an sCMOS they differ by a few per cent. That moves a bright spot by more than its photons' noise does, alike in
    every frame, so the fits must not share that error with the rows.
    """
    rest = photons - drawn
    weights = (1 + (drawn / (_UNLIT_SHARE * rest.mean().clamp(min=1))).square()) ** -2
    still = ((rest * weights).sum(0) / weights.sum(0)).clamp(min=1)
    noise = float(((camera.variance(still) / weights.sum(0) + _OFFSET_VARIANCE) / still.square()).median())
    spectrum = fft.dctn((still / still.median()).log().cpu().numpy(), norm="ortho")
    power = ndimage.median_filter(spectrum**2, _SPECTRUM_WINDOW) / _MEDIAN_SQUARE
    # The gains are as strong at every frequency, and at the highest the background's own shape has died away.
    level = max(float(np.median(power[len(power) // 3 :, power.shape[1] // 3 :])), noise)
    share = (1 - noise / level) * (_POWER_SCATTER * level / power.clip(_POWER_SCATTER * level))
    gains = np.exp(fft.idctn(spectrum * share, norm="ortho"))
    return torch.as_tensor(gains, dtype=photons.dtype, device=photons.device)
