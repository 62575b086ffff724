"""How long to train, and for what depth."""

from typing import Literal, Self

from pydantic import Field, model_validator

from napari_oriencode.settings import Settings

DEFAULT_STEPS = 2000
Orientation = Literal[
    "auto", "as-beads", "mirror-x", "mirror-y", "turn-180", "transpose", "turn-right", "turn-left", "transpose-anti"
]


class TrainingSettings(Settings):
    minutes: float | None = Field(
        default=None,
        gt=0,
        le=10_000,
        title="Minutes",
        description="Train for this long, in place of a number of steps.",
    )
    steps: int | None = Field(
        default=None,
        ge=1,
        le=100_000_000,
        title="Steps",
        description=f"Train for this many steps; {DEFAULT_STEPS} if no budget is given.",
    )
    z_range_nm: float | None = Field(
        default=None,
        ge=100,
        le=10_000,
        title="z range (± nm)",
        description="Look for emitters this far from focus, and treat the rest as haze. "
        "If empty, 500 for an astigmatic PSF, the usable range for a longer one, and 200 in 2D.",
    )
    single_frames: bool = Field(
        default=False,
        title="Single frames",
        description="Look at each frame alone. Otherwise the frames around it are used too, unless molecules move.",
    )
    orientation: Orientation = Field(
        default="auto",
        title="Orientation",
        description="What turns the beads' image into the movie's. With auto, the movie's spots decide.",
    )
    keep_psf: bool = Field(
        default=False,
        title="Keep the beads' PSF",
        description="Do not correct the PSF for the blur, spherical aberration and coma that the movie shows.",
    )
    adversarial: bool = Field(
        default=False,
        title="Adversarial training",
        description="Also train the features, against a critic, to be as they would be without out-of-focus light.",
    )
    seed: int = Field(
        default=0,
        ge=0,
        le=2**31 - 1,
        title="Seed",
        description="Starts the random numbers of the simulation.",
    )

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.minutes and self.steps:
            raise ValueError("Give either minutes or steps, not both")
        return self
