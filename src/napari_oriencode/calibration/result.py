"""A PSF, and the evidence for it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from napari_oriencode.calibration.beads import Bead, count_rejections, usable
from napari_oriencode.psf.shape import ASTIGMATIC_RANGE_NM, is_planar, usable_range_nm
from napari_oriencode.psf.spline import PSF


class Recovery(NamedTuple):
    """Slices of the beads that were used: where the stage put them, and where the PSF does."""

    stage_nm: Tensor
    fitted_nm: Tensor

    @property
    def error_nm(self) -> float:
        """The RMS difference within ±500 nm."""
        return float(
            (self.fitted_nm - self.stage_nm)[self.stage_nm.abs() <= ASTIGMATIC_RANGE_NM].square().mean().sqrt()
        )


@dataclass(frozen=True, eq=False)
class Calibration:
    """`views` show each stack from above. Another program's calibration comes with no beads.

    `lean_nm_per_um` is the largest of any stack, and is no longer in the PSF if it was `straightened`.
    """

    psf: PSF
    pupil_misfit: float | None = None
    beads: list[Bead] = field(default_factory=list)
    views: list[Tensor] = field(default_factory=list)
    recovery: Recovery | None = None
    lean_nm_per_um: float | None = None
    straightened: bool = False

    def __str__(self) -> str:
        (low, high), (first, last) = self.psf.measured_nm, usable_range_nm(self.psf)
        source = f" from {len(usable(self.beads))} of {len(self.beads)} beads" if self.beads else ""
        rejections = f" (left out: {count_rejections(self.beads)})" if any(b.rejected for b in self.beads) else ""
        sentences = [f"PSF{source}{rejections}, measured from {low:.0f} to {high:.0f} nm."]
        if is_planar(self.psf):
            sentences.append("Its shape does not tell z, so it is a 2D PSF and tables will have no z.")
        else:
            sentences.append(f"z is usable from {first:.0f} to {last:.0f} nm.")
            if self.recovery:
                sentences.append(f"It recovers the beads' z to {self.recovery.error_nm:.0f} nm RMS.")
        if self.lean_nm_per_um is not None:
            outcome = ", which is taken out as the stage's" if self.straightened else ""
            sentences.append(f"They lean by {self.lean_nm_per_um:.0f} nm per µm of z{outcome}.")
        if clipped := sum(bead.clipped_voxels for bead in self.beads if not bead.rejected):
            sentences.append(f"With no better bead at hand, {clipped} saturated voxels are left out of the fit.")
        if self.psf.z_range_nm[0] < low - 1 and self.pupil_misfit is not None:
            sentences.append(f"A pupil, which fits it to {self.pupil_misfit:.0%}, extends it for out-of-focus light.")
        elif self.pupil_misfit is not None:
            sentences.append("No pupil fits it, so out-of-focus light is known only that far.")
        return " ".join(sentences)
