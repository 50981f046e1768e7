"""The device memory that JPEGs are decoded into, which the lanes take in turns."""

from __future__ import annotations

import contextlib
import queue
from collections.abc import Iterator
from typing import Any

import torch

from torchdali.cuda import work
from torchdali.cuda.gpu import Gpu

_SMALL = 32 << 20


def scratch_for(gpu: Gpu, size: int) -> torch.Tensor:
    """Two sizes only. torch's cache keeps every size that has ever been asked for."""
    return gpu.scratch(max(size, _SMALL if size <= _SMALL else work.SCRATCH_BYTES))


class PlaneBuffer:
    """It keeps its memory, or batches would take the free blocks and it would need new ones."""

    def __init__(self) -> None:
        self._blocks: dict[str, torch.Tensor] = {}
        self.last_use: Any = None

    def address(self, gpu: Gpu, size: int, purpose: str = "planes") -> int:
        """Of `size` bytes for work on the stream. Any other writer first waits for `last_use`."""
        if purpose not in self._blocks or len(self._blocks[purpose]) < size:
            self._blocks.pop(purpose, None)
            self._blocks[purpose] = scratch_for(gpu, size)
            self.last_use = gpu.mark()  # the block may be a recycled one
        return self._blocks[purpose].data_ptr()


class PlaneBuffers:
    def __init__(self, count: int = 1) -> None:
        self._idle: queue.LifoQueue[PlaneBuffer] = queue.LifoQueue()
        for _ in range(count):
            self._idle.put(PlaneBuffer())

    @contextlib.contextmanager
    def borrowed(self, gpu: Gpu, on_stream: bool) -> Iterator[PlaneBuffer]:
        """The kernels that read it have to be queued within the block.

        `on_stream` says that its writers are on the stream too, and so need no event.
        """
        buffer = self._idle.get()
        try:
            yield buffer
        finally:
            try:
                buffer.last_use = None if on_stream else gpu.mark()
            finally:
                self._idle.put(buffer)
