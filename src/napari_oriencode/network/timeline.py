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
        self._held: dict[object, Tensor] = {}
        self._early: dict[object, int] = {}

    def widened(self, layer: object, frames: Tensor, context: int) -> Tensor:
        """All that `layer` needs for the frames whose context has now come."""
        if not context:
            return frames
        beyond = frames.new_zeros(len(frames), context, *frames.shape[2:])
        before = [self._held[layer]] if layer in self._held else [beyond] * self._opening
        whole = torch.cat([*before, frames, *[beyond] * self.closing], 1)
        self._held[layer] = whole[:, -2 * context :]
        return whole

    def delayed(self, path: object, frames: Tensor, context: int) -> Tensor:
        """The frames that keep step, on a `path` round such layers, with what comes out of them."""
        early = self._early.get(path, 0 if self._opening else context)
        self._early[path], frames = max(early - frames.shape[1], 0), frames[:, early:]
        if path in self._held:
            frames = torch.cat([self._held[path], frames], 1)
        if self.closing or not context:
            return frames
        self._held[path] = frames[:, -context:]
        return frames[:, :-context]
