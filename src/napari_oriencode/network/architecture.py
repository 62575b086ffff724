"""The network's shape."""

from pydantic import Field

from napari_oriencode.settings import Settings

# Tiles that start at multiples of this many pixels see the frame as the whole does.
STRIDE_PX = 4


class Architecture(Settings):
    """Frames are mixed early, in each coarse block, and late; each context counts frames on either side.

    A level with no gates has plain ReLU blocks and mixes no frames, as in models of format 1.
    """

    early_context: int = Field(default=1, ge=0, le=16)
    coarse_context: int = Field(default=1, ge=0, le=16)
    late_context: int = Field(default=2, ge=0, le=16)
    frame_channels: int = Field(default=32, ge=4, le=512)
    gate_channels: int = Field(default=8, ge=0, le=512, description="Of the elastica gate; 0 leaves it out.")
    directional: bool = Field(default=True, description="Whether its derivatives are directional convolutions.")
    fine_channels: int = Field(default=48, ge=4, le=512)
    fine_gates: int = Field(default=32, ge=0, le=512)
    coarse_channels: int = Field(default=64, ge=4, le=512)
    coarse_gates: int = Field(default=64, ge=0, le=512)
    coarse_blocks: int = Field(default=2, ge=0, le=16)

    @property
    def context(self) -> int:
        """No output depends on a frame further away than this."""
        return self.early_context + self.coarse_blocks * self.coarse_context + self.late_context

    @property
    def reach_px(self) -> int:
        """No output depends on a pixel further away than this."""
        fine, coarse = (1 if gates else 2 for gates in (self.fine_gates, self.coarse_gates))
        # The stem; 3 x 3 kernels at half size; the step down and up; those at a quarter.
        return 3 + (3 + 2 * fine) * 2 + 2 + self.coarse_blocks * coarse * 4

    def with_context(self, wanted: bool) -> "Architecture":
        """The same layers, for single frames or with frames of context."""
        if wanted == bool(self.context):
            return self
        names = [
            "early_context",
            *["coarse_context"] * bool(self.coarse_gates),
            *["late_context"] * bool(self.fine_gates),
        ]
        return self.model_copy(update={name: wanted * getattr(Architecture(), name) for name in names})
