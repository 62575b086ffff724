"""The objective and the sample's medium."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from napari_oriencode.errors import InputError
from napari_oriencode.settings import Settings

# Objectives for single molecules have about this NA, as a share of their immersion's index.
_USUAL_APERTURE = 0.93
_MEDIA = {"oil": 1.518, "glycerol": 1.47, "silicone": 1.406, "water": 1.333, "air": 1.0}
_NAS = 0.3, 1.7
_INDICES = 1.0, 1.8
# No silicone, glycerol or water objective has so high an NA.
_OIL_ONLY_NA = 1.38


def _index_of(medium: object) -> object:
    if isinstance(medium, str) and medium.isalpha() and medium.lower() not in _MEDIA:
        raise ValueError(f"it should be {', '.join(_MEDIA)} or a refractive index")
    return _MEDIA.get(str(medium).lower(), medium)


_Index = Annotated[float | None, BeforeValidator(_index_of)]


class Optics(Settings):
    immersion_index: _Index = Field(
        default=None,
        ge=_INDICES[0],
        le=_INDICES[1],
        title="Immersion",
        description="The objective's, by name or refractive index, to correct z. If empty, it is read from the file.",
        examples=list(_MEDIA),
    )
    sample_index: _Index = Field(
        default=None,
        ge=_INDICES[0],
        le=_INDICES[1],
        title="Sample medium",
        description="Its name or refractive index; most dSTORM buffers have 1.34 to 1.36. If empty, water.",
        examples=["water", "glycerol"],
    )
    na: float | None = Field(default=None, ge=_NAS[0], le=_NAS[1], title="NA", description="The numerical aperture.")
    wavelength_nm: float | None = Field(
        default=None, ge=350, le=1700, title="Wavelength (nm)", description="The middle of the emission band."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.na and self.immersion_index and self.na >= self.immersion_index:
            raise ValueError("The NA must be below the immersion's refractive index")
        return self

    def overridden_by(self, given: "Optics") -> "Optics":
        """Figure by figure; but an NA does not outlast its objective's immersion, nor the reverse."""
        figures = self.model_dump(exclude_none=True) | given.model_dump(exclude_none=True)
        if figures.get("na", 0) >= figures.get("immersion_index", _INDICES[1]):
            del figures["immersion_index" if given.na else "na"]
        return Optics(**figures)

    @property
    def z_factor(self) -> float:
        """How far a molecule is from focus, for each nm of stage travel that would defocus a bead as much.

        Either defocus adds a phase to the pupil, in proportion to the axial wavenumber in its own
        medium. The factor is the one that matches the two best, over the rays that leave the sample.
        """
        if not self.immersion_index:
            return 1.0
        sample_index = self.sample_index or _MEDIA["water"]
        aperture = min(self.na or _USUAL_APERTURE * self.immersion_index, sample_index)
        import numpy as np  # Not at the top, where `--help` would wait for it.

        squared = aperture**2 * (np.arange(1000) + 0.5) / 1000
        by_stage, by_molecule = (np.sqrt(index**2 - squared) for index in (self.immersion_index, sample_index))
        return float(1 / np.polyfit(by_stage, by_molecule, 1)[0])

    def describe_z(self) -> str:
        if not self.immersion_index:
            return "in the stage's nm, not corrected for a mismatch of refractive indices"
        assumed = "" if self.sample_index else "; the sample's medium is assumed to be water"
        return f"corrected for the mismatch of refractive indices, by a factor of {self.z_factor:.3f}{assumed}"


def completed_optics(name: str, given: Optics, facts: Mapping[str, float]) -> tuple[Optics, list[str]]:
    """What is `given`, with the rest from the `facts` of the file called `name`; and a note of what was read."""
    optics = _optics_in(facts).overridden_by(given)
    if optics.sample_index and not optics.immersion_index:
        raise InputError(f"The sample's medium is given, but {name} does not name its objective. Give the immersion.")
    read = optics.model_dump(exclude_none=True, exclude=set(given.model_dump(exclude_none=True)))
    if not read:
        return optics, []
    return optics, [f"The objective of {name} has {' and '.join(f'{key} = {value:g}' for key, value in read.items())}."]


def _optics_in(facts: Mapping[str, float]) -> Optics:
    """A program that has not been told of the immersion records an index of 1, so air needs an NA that fits it."""
    na = facts.get("na", 0)
    index = facts.get("immersion_index", 0)
    if not _NAS[0] <= na <= _NAS[1]:
        na = 0
    if not (na or _MEDIA["air"]) < index <= _INDICES[1] or index < _INDICES[0]:
        index = _MEDIA["oil"] if _OIL_ONLY_NA <= na < _MEDIA["oil"] else 0
    return Optics(immersion_index=index or None, na=na or None)
