"""The way to the `wif` package, which is patented and may have been deleted. Nothing imports it before it is needed."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from napari_oriencode.errors import InputError
from napari_oriencode.progress import Job, Progress

if TYPE_CHECKING:
    import torch

    from napari_oriencode.localization.model import Model
    from napari_oriencode.wif.scorer import Scorer

_ABSENT = "This copy of napari-oriencode has had its wif package removed"


def has_wif() -> bool:
    # A deleted package's folder may linger for its __pycache__, and is then found with no origin.
    package = find_spec("napari_oriencode.wif")
    return bool(package and package.origin)


def require_wif() -> None:
    if not has_wif():
        raise InputError(f"{_ABSENT}, so it cannot give WIF. Install it whole to have that.")


def will_score(wanted: bool) -> Job[bool]:
    """Whether localizing adds the scores. It goes on without them where they cannot be had."""
    if wanted and not has_wif():
        yield Progress("Reading", 0, f"{_ABSENT}, so the table has no wif or log_likelihood_ratio column.")
        return False
    return wanted


def scorer_for(model: "Model", device: "torch.device") -> "Scorer":
    """For the rows of a `model` that has the movie's own camera."""
    require_wif()
    from napari_oriencode.wif.scorer import Scorer

    return Scorer(model.psf, model.camera, model.depth.trained, device)
