"""Which part of a movie's file to use."""

import re

from pydantic import Field, field_validator

from napari_oriencode.settings import Settings

# The axes that a user chooses along, under the letters that tifffile gives them.
CHOICES = {"C": "channel", "R": "position", "Z": "plane", "T": "time_point"}


def _whole_numbers(value: object, count: int, example: str) -> object:
    if not isinstance(value, str):
        return value
    parts = re.split(r"\s*[-,;:\s]\s*", value.strip())
    if len(parts) != count or not all(part.isdecimal() for part in parts):
        raise ValueError(f"it should look like {example}")
    return ("-" if count == 2 else ",").join(str(int(part)) for part in parts)


class Selection(Settings):
    """Everything counts from 1 but the region. Results keep the whole movie's origin and frame numbers."""

    channel: int | None = Field(default=None, ge=1, title="Channel", description="Which channel, counted from 1.")
    position: int | None = Field(
        default=None, ge=1, title="Position", description="Which stage position, counted from 1."
    )
    plane: int | None = Field(
        default=None, ge=1, title="z plane", description="In a file with both times and planes, follow this plane."
    )
    time_point: int | None = Field(
        default=None, ge=1, title="Time point", description="In a file with both times and planes, take this z-stack."
    )
    frames: str | None = Field(default=None, title="Frames", description="FIRST-LAST, counted from 1, both included.")
    region: str | None = Field(
        default=None, title="Region (px)", description="LEFT,TOP,WIDTH,HEIGHT in pixels, as ImageJ shows a rectangle."
    )

    @field_validator("frames", mode="before")
    @classmethod
    def _first_and_last(cls, value: object) -> object:
        return _whole_numbers(value, 2, "101-5000")

    @field_validator("region", mode="before")
    @classmethod
    def _rectangle(cls, value: object) -> object:
        return _whole_numbers(value, 4, "0,0,256,128")

    def window(self, shape: tuple[int, int, int]) -> tuple[range, range, range] | None:
        """The frames, rows and columns chosen, or None if they are not all within `shape`."""
        first, last = map(int, self.frames.split("-")) if self.frames else (1, shape[0])
        left, top, width, height = map(int, self.region.split(",")) if self.region else (0, 0, shape[2], shape[1])
        window = range(first - 1, last), range(top, top + height), range(left, left + width)
        return window if all(0 <= r.start < r.stop <= n for r, n in zip(window, shape, strict=True)) else None


EVERYTHING = Selection()
