"""The background that stands still through a movie, and its sharp edges: field stops, slits and bright nuclei."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

from napari_oriencode.camera import Camera
from napari_oriencode.frames import Frames
from napari_oriencode.progress import Job, Progress
from napari_oriencode.simulation.glow import Edges
from napari_oriencode.survey.light import FLOOR_PHOTONS, block_levels, bright_level, light_ratio

STAGE = "Surveying the movie"
_SAMPLED_PIXELS = 2**25
_FEWEST_FRAMES = 8
_MOST_FRAMES = 48
_BAND_PIXELS = 2**21
# Frames that are further than this factor from the usual light are shuttered, or glare.
_USUAL_FACTOR = 4.0
_DENOISING_PX = 0.8
# Blinking only adds light, so a low quantile is background. This one lies so many σ of the noise below it.
_LOW_QUANTILE = 0.1
_LOW_SIGMAS = 1.28
# Whatever no line of this length fits into is a spot, such as a fiducial, and no background.
_LINE_NM = 1500.0
_LINE_DIRECTIONS = 8
_EDGE_SCALE_NM = 200.0
_FLATTENING_NM = 600.0
_CROWD_SHARE = 0.35
# An edge's contrast is in σ of a pixel's noise. Weaker ones draw no molecules, whatever the network was trained on.
SHARP_CONTRAST = 0.8
_FEWEST_EDGE_PIXELS = 30
# Edges get as much of the training as the frame has squares of this side that hold one, within these limits.
_NEAR_EDGE_PX = 25
_SIMULATED_SHARES = 0.35, 0.9


class StillBackground(NamedTuple):
    """`photons` is (rows, columns), at the movie's usual light, and `bright_level` that of its brighter parts.

    `edges` is each pixel's contrast as part of an edge.
    """

    photons: NDArray[np.float32]
    edges: NDArray[np.float32]
    bright_level: float
    pixel_size_nm: float

    @property
    def contrast(self) -> float:
        """That of the strongest edge, in σ of a pixel's noise."""
        strongest = min(_FEWEST_EDGE_PIXELS, self.edges.size)
        return float(np.partition(self.edges, -strongest, axis=None)[-strongest])

    @property
    def is_sharp(self) -> bool:
        return self.contrast > SHARP_CONTRAST

    def for_simulation(self) -> Edges | None:
        if not self.is_sharp:
            return None
        sharp = self.edges > SHARP_CONTRAST
        near_share = ndimage.maximum_filter(sharp, _NEAR_EDGE_PX).mean()
        return Edges(self.photons, np.argwhere(sharp), float(np.clip(near_share, *_SIMULATED_SHARES)))

    def filling(self) -> NDArray[np.float32]:
        """The light that would turn its edges into gentle slopes. Taking light off would understate the noise."""
        sigma_px = _FLATTENING_NM / self.pixel_size_nm
        envelope = ndimage.gaussian_filter(ndimage.maximum_filter(self.photons, 2 * round(2 * sigma_px) + 1), sigma_px)
        return np.asarray(envelope - self.photons)


def measure_still_background(movie: Frames, camera: Camera) -> Job[StillBackground | None]:
    """From frames all through the movie. None if it is too short to tell what stands still."""
    frames, height, width = movie.shape
    if frames < _FEWEST_FRAMES:
        return None
    count = min(max(_SAMPLED_PIXELS // (height * width), _FEWEST_FRAMES), _MOST_FRAMES, frames)
    sample = []
    # At random, since even steps could fall in with a cycle of activation frames.
    for frame in np.sort(np.random.default_rng(0).choice(frames, count, replace=False)).tolist():
        yield Progress(STAGE)
        sample.append(movie[frame : frame + 1][0])
    counts = np.stack(sample)
    levels = block_levels(counts, camera)
    backgrounds = bright_level(levels)
    # The median frame, of those in which the shutter is open if there are any.
    dark = min(int((backgrounds < FLOOR_PHOTONS / 2).sum()), count - 1)
    usual = np.argsort(backgrounds)[(dark + count) // 2]
    ratio = light_ratio(levels, levels[usual])
    lit = (ratio > 1 / _USUAL_FACTOR) & (ratio < _USUAL_FACTOR)

    bands = []
    for band in np.array_split(counts, min(-(-counts.size // _BAND_PIXELS), height), axis=1):
        yield Progress(STAGE)
        bands.append(_floor_and_blinking(band[lit], ratio[lit], camera))
    floor, blinking = np.concatenate(bands, axis=1)
    photons = yield from _without_spots(floor, camera.pixel_size_nm)
    sigma_px = _EDGE_SCALE_NM / camera.pixel_size_nm
    detail, blinking_detail = (image - _smoothed(image, sigma_px) for image in (photons, blinking))
    # A structure so crowded that it is never dark leaves its trace in both.
    shared = _smoothed(detail * blinking_detail, 2 * sigma_px)
    is_crowd = shared > _CROWD_SHARE * _smoothed(detail**2, 2 * sigma_px)
    edges = abs(detail) / _noise(photons - detail, camera) * ~is_crowd
    return StillBackground(photons, edges, float(backgrounds[usual]), camera.pixel_size_nm)


def _smoothed(image: NDArray[np.float32], sigma_px: float) -> NDArray[np.float32]:
    return np.asarray(ndimage.gaussian_filter(image, sigma_px, mode="nearest"))


def _noise(photons: NDArray[np.float32], camera: Camera) -> NDArray[np.float32]:
    return camera.variance(torch.as_tensor(photons + FLOOR_PHOTONS)).sqrt().numpy()


def _floor_and_blinking(counts: NDArray[Any], ratio: NDArray[np.float32], camera: Camera) -> NDArray[np.float32]:
    """(2, rows, columns) in photons: the light that is always there, and how much more there usually is."""
    photons = (counts.astype(np.float32) - camera.baseline_adu) / camera.adu_per_photon / ratio[:, None, None]
    denoised = np.sort(ndimage.gaussian_filter(photons, _DENOISING_PX, axes=(1, 2)), axis=0)
    low = denoised[round(_LOW_QUANTILE * (len(denoised) - 1))]
    median = denoised[len(denoised) // 2].clip(min=0)
    remaining_noise = _noise(median, camera) / (2 * np.pi**0.5 * _DENOISING_PX)
    floor = np.minimum(low + _LOW_SIGMAS * remaining_noise, median).clip(min=0)
    return np.stack([floor, median - floor], dtype=np.float32)


def _without_spots(image: NDArray[np.float32], pixel_size_nm: float) -> Job[NDArray[np.float32]]:
    """The highest of its morphological openings by lines, which keeps edges and fibres."""
    reach = max(round(_LINE_NM / pixel_size_nm / 2), 3)
    opened = np.zeros_like(image)
    for angle in np.arange(_LINE_DIRECTIONS) * np.pi / _LINE_DIRECTIONS:
        yield Progress(STAGE)
        line = np.zeros((2 * reach + 1, 2 * reach + 1), bool)
        rows, columns = np.outer([np.sin(angle), np.cos(angle)], np.arange(-reach, reach + 1)).round().astype(int)
        line[rows + reach, columns + reach] = True
        opened = np.maximum(opened, ndimage.grey_opening(image, footprint=line))
    return opened
