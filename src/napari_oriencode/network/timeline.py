"""What the layers that mix frames remember from one pass over a movie to the next."""

import torch
from torch import Tensor


class Timeline:
    """With it, every layer is computed once for each frame, however the frames are split into passes.

    Tensors are (movies, frames, ...). `opening` says that the first pass starts with the movie's first frame, and
    `closing` that the pass in hand ends with its last. Beyond those the features are zero.
    """

    def __init__(self, opening: bool = True, closing: bool = True) -> None:
        self._opening, self.closing = opening, closing
        self._latest: dict[object, Tensor] = {}
        self._early: dict[object, int] = {}

    def widened(self, layer: object, frames: Tensor, context: int) -> Tensor:
        """All that `layer` needs for the frames whose context has now come."""
        if not context:
            return frames
        before, after = context * (self._opening and layer not in self._latest), context * self.closing
        beyond = frames.new_zeros(len(frames), max(before, after), *frames.shape[2:])
        padded = torch.cat([beyond[:, :before], frames, beyond[:, :after]], 1) if before or after else frames
        return self._following(layer, 2 * context, padded)

    def delayed(self, path: object, frames: Tensor, context: int) -> Tensor:
        """The frames that keep step, on a `path` round such layers, with what comes out of them."""
        if not context:
            return frames
        early = self._early.get(path, 0 if self._opening else context)
        self._early[path] = max(early - frames.shape[1], 0)
        frames = self._following(path, context, frames[:, early:])
        return frames if self.closing else frames[:, :-context]

    def _following(self, user: object, kept: int, frames: Tensor) -> Tensor:
        """The last `kept` frames of what the `user` got before, and then these. What it got before is overwritten."""
        whole, count = self._latest.get(user), frames.shape[1]
        if whole is None:
            whole = frames
        elif not count or whole.shape[1] != kept + count:
            whole = torch.cat([whole[:, -kept:], frames], 1)
        else:
            # New memory of this size would cost more than the copying, and double the peak.
            for start in range(0, kept, count):
                stop = min(start + count, kept)
                whole[:, start:stop] = whole[:, start + count : stop + count]
            whole[:, kept:] = frames
        self._latest[user] = whole
        return whole
