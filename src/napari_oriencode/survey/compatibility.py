"""Why a PSF, or a trained model, cannot serve a movie. Each mismatch is given as its reason, or None."""

import math

from napari_oriencode.camera import Camera
from napari_oriencode.errors import InputError
from napari_oriencode.progress import Job
from napari_oriencode.psf.fit import fit_spots
from napari_oriencode.psf.shape import is_lobed, is_planar
from napari_oriencode.psf.spline import PSF
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.ranges import Ranges
from napari_oriencode.survey.light import FLOOR_PHOTONS
from napari_oriencode.survey.look import Impression, Look
from napari_oriencode.survey.shapes import SpotShapes, gaussians_by_width, measure_shapes, shapes_of

_FEWEST_SPOTS = 30
_FEWEST_CLEAN_SPOTS = 12
_JUDGED_SPOTS = 400
# The movie's spots against the PSF's, in width. Binning or a magnifier gives a factor of 1.5 or more.
_LEAST_WIDTH = 0.76
_MOST_WIDTH = 1.35
# A cylindrical lens widens even the roundest spot by a sixth, and a phase mask its lobes by more.
_SURELY_NARROWER = 0.87
_PERHAPS_NARROWER = 0.96
# Round spots of sizes that differ by more than this are at different heights.
_ONE_HEIGHT_SIZES = 1.2
# The usual stretch along a lens's axes, and that as a multiple of the one across them.
_ASTIGMATIC_STRETCH = 0.1
_ASTIGMATIC_FACTOR = 2.0
_ROUND_STRETCH = 0.06
_ROUND_FACTOR = 1.5
_LOBED_PARTNERS = 0.3
_MOST_SATURATED_SHARE = 0.2
# How far a movie may differ, as a factor, from the one that a model was trained for.
_MOST_BRIGHTER = 3.0
_MOST_DIMMER = 2.5
# A network reports molecules of `_MOST_BRIGHTER` times its usual photons as only so many times as bright.
_MOST_BRIGHTER_REPORTED = 2.5
_MOST_BACKGROUND = 4.0
_MOST_HAZE = 5.0
_MOST_EDGE_CONTRAST = 1.6
# A network that has met no edge draws molecules on one of this contrast, or more if it knows blotches.
_HARMFUL_EDGE_CONTRAST = 1.1
_WORSE_MISFIT = 0.06
_WRONG_SHAPE_MISFIT = 0.2


def shape_mismatch(look: Look, psf: PSF, camera: Camera, depth: Depth) -> Job[str | None]:
    """How the movie's spots show that they were not formed by this PSF."""
    seen = yield from measure_shapes([camera.to_photons(clip.counts, psf.device) for clip in look.clips], camera)
    if len(seen.sigma_nm) < _FEWEST_CLEAN_SPOTS:
        return None
    stretch, stretch_noise = seen.stretches()
    if not is_lobed(psf) and seen.partners > _LOBED_PARTNERS and look.impression.spots >= 3 * _FEWEST_SPOTS:
        return "its spots' shape is a pair of lobes, as a phase mask gives"
    if is_planar(psf) and stretch > max(_ASTIGMATIC_STRETCH, _ASTIGMATIC_FACTOR * stretch_noise):
        return "its spots' shape is astigmatic, as a cylindrical lens gives"
    own = yield from shapes_of(psf, depth.asked, camera)
    if not len(own.sigma_nm):
        return None
    # Noise spreads the widths about as much as it does the stretches.
    narrow = float(seen.sigma_nm.quantile(0.2) / own.sigma_nm.min()) * math.exp(stretch_noise)
    wide = float(seen.across_nm.quantile(0.2) / own.across_nm.median())
    if narrow < _LEAST_WIDTH or wide > _MOST_WIDTH:
        return (
            f"its spots are {narrow if narrow < 1 else wide:.1f} times as many pixels wide as the PSF's, "
            "as with another binning, magnification or phase mask"
        )
    is_round = stretch < max(_ROUND_STRETCH, _ROUND_FACTOR * stretch_noise)
    if is_round and not is_planar(psf) and _lens_is_out(narrow, seen, look, psf, camera):
        return "its spots' shape is round and holds no z, as if the cylindrical lens or phase mask were out"
    return None


def _lens_is_out(narrow: float, seen: SpotShapes, look: Look, psf: PSF, camera: Camera) -> bool:
    """The spots are round. So are those of a flat sample, but they are all alike, and just as the PSF has them."""
    if narrow < _SURELY_NARROWER:
        return True
    small, large = seen.sigma_nm.quantile(seen.sigma_nm.new_tensor([0.2, 0.8])).tolist()
    sizes = large / small / math.exp(2 * seen.stretches()[1])
    if is_lobed(psf) or (narrow > _PERHAPS_NARROWER and sizes < _ONE_HEIGHT_SIZES):
        return False
    windows = look.windows[:: len(look.windows) // _JUDGED_SPOTS + 1]
    any_width = gaussians_by_width(psf.pixel_size_nm).to(psf.device)
    as_round, as_psf = (fit_spots(shape, camera, windows, sloped=True).misfit for shape in (any_width, psf))
    best = as_round.minimum(as_psf)
    return bool((as_round < as_psf)[best <= best.median()].float().mean() > 0.7)


def check_not_saturated(look: Look, name: str) -> None:
    """The brightest spots are those in focus, so a table without them would have a hole there."""
    if look.impression.spots >= _FEWEST_SPOTS and look.saturated_share > _MOST_SATURATED_SHARE:
        raise InputError(
            f"{name} cannot be localized: about {look.saturated_share:.0%} of its spots are saturated, and would be "
            "missing from the table. Record with less gain or a shorter exposure."
        )


def brightest_background(trained: Impression) -> float:
    """The most photons that the brighter parts of a frame may have, for a model with this impression of its movie."""
    return _MOST_BACKGROUND * (max(trained.ranges.background_high, trained.bright_background) + FLOOR_PHOTONS)


def brightest_molecules(trained: Ranges) -> float:
    """The photons in a frame that a third of the molecules exceed, where they are as bright as a model can serve."""
    return _MOST_BRIGHTER_REPORTED * trained.photons * trained.brightest * math.exp(0.5 * trained.photon_spread)


def edge_mismatch(trained: Impression, contrast: float) -> str | None:
    if contrast > max(_HARMFUL_EDGE_CONTRAST + trained.ranges.blotchiness, _MOST_EDGE_CONTRAST * trained.edge_contrast):
        return "its background has sharper edges than the model has met, which would pass for molecules"
    return None


def sample_mismatch(trained: Impression, look: Look) -> str | None:
    """How the sample differs from the one that gave the impression `trained`."""
    seen = look.impression
    if seen.spots < _FEWEST_SPOTS:
        return None
    now = seen.ranges
    then = trained.ranges
    # Neighbours spoil a spot's fit too, so a more crowded movie is allowed a worse one.
    crowding = (now.density_per_um2 + now.haze_per_um2 + 0.1) / (then.density_per_um2 + then.haze_per_um2 + 0.1)
    # Brighter spots show more of their neighbours. With the right PSF, some of them still fit well.
    is_worse = seen.misfit > trained.misfit * max(crowding, 1.3) ** 0.7 + _WORSE_MISFIT
    if is_worse and look.least_misfit > _WRONG_SHAPE_MISFIT:
        return f"the model's PSF misses {seen.misfit:.0%} of its spots' shape, where it missed {trained.misfit:.0%}"
    if now.haze_per_um2 > _MOST_HAZE * max(then.haze_per_um2, 0.3):
        return (
            f"it has {now.haze_per_um2:.1f} overlapping emitters per µm², and the model expects {then.haze_per_um2:.1f}"
        )
    if not then.dimmest / _MOST_DIMMER < now.photons / then.photons < then.brightest * _MOST_BRIGHTER:
        return f"its molecules give {now.photons:.0f} photons a frame, and the model expects {then.photons:.0f}"
    if now.background + FLOOR_PHOTONS < (then.background_low + FLOOR_PHOTONS) / _MOST_BACKGROUND:
        return f"its background is {now.background:.0f} photons, and the model expects {then.background:.0f}"
    return None
