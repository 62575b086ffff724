"""Which part of a movie's file to use."""

import re

from pydantic import Field, field_validator

from napari_oriencode.settings import Settings

# The axes that a user chooses along, under the letters that tifffile gives them.
CHOICES = {"C": "channel", "R": "position", "Z": "plane", "T": "time_point"}
_BETWEEN = r"\s*[-,;:\s]\s*"
# A step needs the dash before it: 1:2:1000 would mean one thing in MATLAB and another in Python.
_FRAMES = re.compile(r"(\d+)\s*-\s*(\d+)?\s*(?::\s*(0*[1-9]\d*))?")


def _frames_in(text: str) -> tuple[int, int | None, int]:
    """The first frame, the last (None for the movie's own) and the step."""
    if pair := re.fullmatch(rf"(\d+){_BETWEEN}(\d+)", text):
        return int(pair[1]), int(pair[2]), 1
    if found := _FRAMES.fullmatch(text):
        return int(found[1]), int(found[2]) if found[2] else None, int(found[3] or 1)
    raise ValueError("it should look like 101-5000 or 101-, or like 1-5000:2 or 2-:2 for every second frame")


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
    frames: str | None = Field(
        default=None,
        title="Frames",
        description="FIRST-LAST, counted from 1, both included; 101- goes to the end. 2-:2 takes every second frame.",
    )
    region: str | None = Field(
        default=None, title="Region (px)", description="LEFT,TOP,WIDTH,HEIGHT in pixels, as ImageJ shows a rectangle."
    )

    @field_validator("frames", mode="before")
    @classmethod
    def _first_and_last(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        first, last, step = _frames_in(value.strip())
        span = f"{first}-{'' if last is None else last}"
        return f"{span}:{step}" if step > 1 else span

    @field_validator("region", mode="before")
    @classmethod
    def _rectangle(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        parts = re.split(_BETWEEN, value.strip())
        if len(parts) != 4 or not all(part.isdecimal() for part in parts):
            raise ValueError("it should look like 0,0,256,128")
        return ",".join(str(int(part)) for part in parts)

    def window(self, shape: tuple[int, int, int]) -> tuple[range, range, range] | None:
        """The frames, rows and columns chosen, or None if they are not all within `shape`."""
        first, last, step = _frames_in(self.frames or "1-")
        frames = range(first - 1, shape[0] if last is None else last, step)
        left, top, width, height = map(int, self.region.split(",")) if self.region else (0, 0, shape[2], shape[1])
        window = frames, range(top, top + height), range(left, left + width)
        return window if all(0 <= r.start < r.stop <= n for r, n in zip(window, shape, strict=True)) else None


EVERYTHING = Selection()
