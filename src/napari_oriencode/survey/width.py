"""A 2D PSF with no beads: a Gaussian as wide as the movie's own single spots."""

import torch
from torch import Tensor

from napari_oriencode.camera import Camera
from napari_oriencode.errors import InputError
from napari_oriencode.frames import Frames
from napari_oriencode.progress import Job, Progress
from napari_oriencode.psf.blur import blur, contrast_noise, highest_within, spot_contrast
from napari_oriencode.psf.fit import fit_spots
from napari_oriencode.psf.render import cut_out
from napari_oriencode.psf.spline import PSF, through_planes
from napari_oriencode.survey.ranges import LEAST_SPOTS, NO_MOLECULES
from napari_oriencode.survey.spots import STAGE, read_clips

_NARROWEST_NM, _USUAL_NM, _WIDEST_NM = 60.0, 140.0, 400.0
# To fit a width, Gaussians are stacked along z with this many nm of z for each nm of σ.
_Z_PER_SIGMA = 5.0
# A focused beam is √2 times as wide about three of its σ from focus.
_DEPTH_PER_SIGMA = 3.0
_Z_STEP_NM, _DEPTH_NM, _RADIUS_NM = 50.0, 1300.0, 1800.0
_LEAST_SIGNAL_TO_NOISE = 8.0


def _gaussians(sigma_nm: Tensor, pixel_size_nm: float) -> Tensor:
    radius = max(round(_RADIUS_NM / pixel_size_nm), 6)
    edges_nm = (torch.arange(-radius, radius + 2) - 0.5) * pixel_size_nm
    across = torch.special.ndtr(edges_nm / sigma_nm[:, None]).diff()
    # Smaller values would be denormal once multiplied, which makes a CPU crawl.
    across = across * (across > 1e-7)
    return across[:, :, None] * across[:, None]


def round_psf(sigma_nm: float, pixel_size_nm: float) -> PSF:
    """A Gaussian of `sigma_nm` in focus, which widens alike above and below."""
    z_nm = torch.arange(-_DEPTH_NM, _DEPTH_NM + 1, _Z_STEP_NM)
    widths_nm = (sigma_nm**2 + (z_nm / _DEPTH_PER_SIGMA) ** 2).sqrt()
    return through_planes(_gaussians(widths_nm, pixel_size_nm), pixel_size_nm, -_DEPTH_NM, _Z_STEP_NM)


def measure_width_nm(movie: Frames, camera: Camera) -> Job[float]:
    """Neighbours and defocus only ever widen a spot, so the width is the commonest among the narrower ones."""
    pixel_nm, clips = camera.pixel_size_nm, (yield from read_clips(movie))
    sigma_nm = torch.arange(_NARROWEST_NM - 10, _WIDEST_NM + 11, 10)
    by_width = through_planes(
        _gaussians(sigma_nm, pixel_nm), pixel_nm, _Z_PER_SIGMA * float(sigma_nm[0]), _Z_PER_SIGMA * 10
    )
    usual_px, radius, widths, misfits = _USUAL_NM / pixel_nm, max(round(3 * _USUAL_NM / pixel_nm), 3), [], []
    for index, counts in enumerate(clips):
        yield Progress(STAGE, 0.3 + 0.7 * index / len(clips))
        photons = camera.to_photons(counts, torch.device("cpu"))
        contrast = spot_contrast(photons, usual_px)
        noise = contrast_noise(camera.variance(blur(photons, 2 * usual_px)), usual_px)
        peaks = ((contrast == highest_within(contrast, radius)) & (contrast > _LEAST_SIGNAL_TO_NOISE * noise)).nonzero()
        windows = cut_out(photons, peaks[:, 0], peaks[:, 1:].flip(1), radius, outside=torch.nan)
        fit = fit_spots(by_width, camera, windows[windows.isfinite().flatten(1).all(1)])
        widths.append(fit.xyz[:, 2] / _Z_PER_SIGMA)
        misfits.append(fit.misfit)
    width, misfit = torch.cat(widths), torch.cat(misfits)
    # A hot pixel fits at the narrow end of the range, and haze at the wide end.
    spot = (width > _NARROWEST_NM + 1) & (width < _WIDEST_NM - 1)
    if spot.sum() < LEAST_SPOTS:
        raise InputError(NO_MOLECULES)
    width = width[spot & (misfit <= misfit[spot].quantile(0.4))].sort().values
    third = max(len(width) // 3, 1)
    densest = int((width[third:] - width[:-third]).argmin())
    return float(width[densest : densest + third + 1].mean())
