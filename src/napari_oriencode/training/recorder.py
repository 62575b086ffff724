"""A step of training is two thousand small kernels. Recorded as a CUDA graph, they start as one."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor


class Recorder:
    """On other devices it only calls the work."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._tried: set[Hashable] = set()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}

    def run(self, work: Callable[..., None], kind: Hashable, *inputs: Tensor) -> None:
        """`work` changes tensors in place, never waits for the device, and does the same for the same `kind`."""
        if self._stream is None:
            return work(*inputs)
        key, usual = (kind, *(tensor.shape for tensor in inputs)), torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            if key in self._tried:
                graph, recorded = self._graphs.get(key) or self._record(key, work, inputs)
                for place, tensor in zip(recorded, inputs, strict=True):
                    place.copy_(tensor)
                graph.replay()
            else:
                # The libraries and the optimizers set themselves up in a first run, which cannot be recorded.
                work(*inputs)
                self._tried.add(key)
        return usual.wait_stream(self._stream)

    def _record(
        self, key: Hashable, work: Callable[..., None], inputs: tuple[Tensor, ...]
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor]]:
        graph, recorded = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
        # The recordings run one at a time and keep nothing, so they share their memory.
        pool = next((earlier.pool() for earlier, _ in self._graphs.values()), None)
        with torch.cuda.graph(graph, pool, self._stream, "thread_local"):
            work(*recorded)
        self._graphs[key] = graph, recorded
        return graph, recorded
