"""The threads that take batches through the GPU."""

from __future__ import annotations

import contextlib
import os
import queue
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from torchdali.core.outcome import Outcome
from torchdali.cuda import decoders
from torchdali.cuda.gpu import Gpu
from torchdali.cuda.lane import Lane, Tools
from torchdali.cuda.work import Group

# nvJPEG keeps the thread that feeds its engines busy. While one lane is in that call, the other
# reads its files and then queues up for it, so the engines never wait for Python.
_LANES = 2


class Executor:
    def __init__(
        self, gpu: Gpu, decoder: str, memory_format: torch.memory_format, workers: int = 0
    ) -> None:
        """`workers` is how many threads the user can spare for Pillow."""
        nvjpeg = decoders.choose(gpu, decoder)
        cores = len(os.sched_getaffinity(0))
        self._pillow = ThreadPoolExecutor(min(max(workers, 4), cores), "torchdali-pillow")
        self._threads = ThreadPoolExecutor(_LANES, "torchdali-lane", gpu.adopt_thread)
        tools = Tools(gpu, nvjpeg, self._pillow, memory_format)
        self._lanes: queue.LifoQueue[Lane] = queue.LifoQueue()
        for _ in range(_LANES):
            self._lanes.put(Lane(tools))

    def submit(self, groups: list[Group], outcome: Outcome) -> Future[Outcome]:
        return self._threads.submit(_run, self._lanes, groups, outcome)

    def run(self, groups: list[Group], outcome: Outcome) -> Outcome:
        """The same on the calling thread."""
        return _run(self._lanes, groups, outcome)

    def close(self, wait: bool = True) -> None:
        for threads in (self._threads, self._pillow):
            # The garbage collector can run this on one of these threads, which cannot join itself.
            with contextlib.suppress(RuntimeError):
                threads.shutdown(wait, cancel_futures=True)
        while not self._lanes.empty():
            self._lanes.get().close()


def _run(lanes: queue.LifoQueue[Lane], groups: list[Group], outcome: Outcome) -> Outcome:
    lane = lanes.get()
    try:
        return lane.run(groups, outcome)
    finally:
        lanes.put(lane)


def hand_over(outcome: Outcome) -> None:
    """Gives the pixels to the calling thread's current stream, without waiting on the host."""
    for piece in outcome.pieces:
        if piece.pixels.is_cuda:
            stream = torch.cuda.current_stream(piece.pixels.device)
            if outcome.ready is not None:
                stream.wait_event(outcome.ready)
                outcome.ready = None
            piece.pixels.record_stream(stream)
