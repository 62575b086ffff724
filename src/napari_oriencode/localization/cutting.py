"""How a movie is cut into segments of frames, and its frames into tiles."""

import itertools
import math
from typing import NamedTuple

from napari_oriencode.network.architecture import STRIDE_PX

# Each segment works through a dozen frames of context again, so it must be several times as long.
_SEGMENT_PIXELS, _FEWEST_FRAMES, _MOST_FRAMES = 2**24, 64, 2048
# What is judged over several frames is judged over periods of this many, which no segment cuts.
PERIOD_FRAMES = 16


def segments(shape: tuple[int, ...], start: int = 0) -> list[range]:
    """From frame `start` on. They are the same on every device; the first is short, to have something to show soon."""
    frames, height, width = shape
    fitting = _SEGMENT_PIXELS // (height * width)
    length = min(max(fitting - fitting % (4 * PERIOD_FRAMES), _FEWEST_FRAMES), _MOST_FRAMES)
    edges = [edge for edge in range(max(length // 4, _FEWEST_FRAMES), frames, length) if edge > start]
    return [range(*ends) for ends in itertools.pairwise([start, *edges, frames]) if ends[0] < ends[1]]


class Span(NamedTuple):
    """A tile along one axis: what the network is `shown`, and the part of it that is the tile's `own`."""

    shown: slice
    own: slice


def tiles(shape: tuple[int, ...], longest_px: int, halo_px: int) -> list[tuple[Span, Span]]:
    """The rows and columns of each. They start at multiples of the stride, so that they leave no seams."""
    halo = STRIDE_PX * math.ceil(halo_px / STRIDE_PX)
    # A frame that needs tiles has many rows to hold as well, so its tiles stay under the limit.
    longest_own = max(longest_px * 13 // 16 - 2 * halo, longest_px // 2)

    def spans(pixels: int) -> list[Span]:
        count = 1 if math.prod(shape) <= longest_px**2 else max(math.ceil((pixels - 2 * halo) / longest_own), 1)
        step = STRIDE_PX * math.ceil(pixels / count / STRIDE_PX)
        starts = range(0, pixels, step)
        return [Span(slice(max(at - halo, 0), at + step + halo), slice(at, at + step)) for at in starts]

    return list(itertools.product(spans(shape[0]), spans(shape[1])))
