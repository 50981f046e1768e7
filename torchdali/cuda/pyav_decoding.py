"""Decoding runs of video with PyAV, on all cores, into pinned memory and from there to the GPU.

Each thread takes a run to a process of `process_pool`, and uploads its frames. It decodes the run
itself where that process cannot, and all runs while there have been few.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from torchdali.core.errors import DecodeError
from torchdali.cuda import process_pool
from torchdali.cuda.gpu import Gpu, offsets_of
from torchdali.cuda.process_pool import DecodingProcess
from torchdali.io.ram_cache import RamCache, active_cache, using
from torchdali.media.decoding_process import BLOCK_BYTES
from torchdali.media.video import readers
from torchdali.media.video.decoding_task import LIBRARY, VideoTask
from torchdali.media.video.index import Run

# A thread with videos only waits for its runs, and the decoders need those of several batches.
VIDEO_THREADS = 8
# That decode in this process. PyAV takes the GIL for each packet, so more are slower together.
_THREADS_HERE = 4


class Work(NamedTuple):
    """A run, and the device memory that its frames go to, one after the other."""

    run: Run
    address: int
    memory: torch.Tensor  # which that lies in, and other runs share
    cache: RamCache | None
    is_continued: bool = False  # whether a decoder that stays open between batches saves work


class Decoded(NamedTuple):
    """What has become of a run. Unless there is an error, its frames are at its address."""

    packets: int
    by_nvdec: bool = False
    error: DecodeError | None = None
    nvdec_problem: str = ""


def works_for(gpu: Gpu, runs: list[Run]) -> list[Work]:
    """All in one new block of device memory, and the calling thread's cache."""
    if not runs:
        return []
    offsets, total = offsets_of(np.array([run.nbytes for run in runs], np.int64))
    scratch, cache = gpu.scratch(total), active_cache()
    addresses = (scratch.data_ptr() + offsets).tolist()
    return [Work(run, at, scratch, cache) for run, at in zip(runs, addresses, strict=True)]


class PyavDecoder:
    """Decodes for the batches of one epoch, in the order in which they ask."""

    def __init__(self, gpu: Gpu, cores: int) -> None:
        self._gpu = gpu
        # Spare processes would take the cores from the threads that feed them.
        self._size = min(process_pool.size_for(cores), cores)
        self._waiting = ThreadPoolExecutor(self._size, "torchdali-pyav", gpu.adopt_thread)
        threads = min(_THREADS_HERE, cores)
        self._decoding = ThreadPoolExecutor(threads, "torchdali-pyav", gpu.adopt_thread)

    def submit(self, work: Work) -> Future[Decoded]:
        if _is_for_a_process(work):
            return self._waiting.submit(self._by_process, work)
        return self._decoding.submit(self._here, work)

    def decode(self, work: Work) -> Decoded:
        """The same as `submit`, on the calling thread, which `Gpu.adopt_thread` has set up."""
        return self._by_process(work) if _is_for_a_process(work) else self._here(work)

    @contextlib.contextmanager
    def ready_to_decode(self) -> Iterator[Callable[[Work], Decoded]]:
        """A `decode` whose process has started, so that no run has to wait for that."""
        with self._process() as process:
            yield lambda work: self._in(process if _suits_a_process(work) else None, work)

    def start(self, loop: Callable[[], None]) -> None:
        """Gives a thread to a function that calls `ready_to_decode`."""
        self._waiting.submit(loop)

    def close(self, wait: bool) -> None:
        for threads in (self._waiting, self._decoding):
            threads.shutdown(wait=False, cancel_futures=True)
        for threads in (self._waiting, self._decoding):
            threads.shutdown(wait)
        readers.close_all()

    def _here(self, work: Work) -> Decoded:
        run, staging = work.run, self._gpu.pinned(work.run.nbytes)
        frames = staging.numpy().reshape(len(run.frames), -1)
        try:
            with using(work.cache):
                packets = readers.decode(run, frames, VIDEO_THREADS, work.is_continued)
        except DecodeError as error:
            return Decoded(run.packet_count, error=error.detached())
        self._gpu.copy_to(work.address, staging, run.nbytes)
        return Decoded(packets)

    def _by_process(self, work: Work) -> Decoded:
        with self._process() as process:
            return self._in(process, work)

    @contextlib.contextmanager
    def _process(self) -> Iterator[DecodingProcess | None]:
        """One that has imported PyAV, or None if none can be started."""
        pool, process = process_pool.pool(), None
        with contextlib.ExitStack() as stack:
            try:
                if not pool.problem:
                    process = stack.enter_context(pool.borrowed(self._size))
                    with contextlib.suppress(process_pool.Died):  # its task starts it again
                        process.prepare(VideoTask, LIBRARY)
            except process_pool.CannotStart as error:
                pool.problem, process = str(error), None
            yield process

    def _in(self, process: DecodingProcess | None, work: Work) -> Decoded:
        if process is None:
            return self._here(work)
        pool, run = process_pool.pool(), work.run
        try:
            try:
                is_done = self._fetch(process, work)
            except process_pool.Died:  # it may have been killed from outside
                is_done = self._fetch(process, work)
        except process_pool.Died as error:
            cause = f"the process that decodes it with PyAV dies ({error})"
            return Decoded(run.packet_count, error=DecodeError(run.video.path, cause))
        except process_pool.CannotStart as error:
            pool.problem, is_done = str(error), False
        return Decoded(run.packet_count) if is_done else self._here(work)

    def _fetch(self, process: DecodingProcess, work: Work) -> bool:
        """Uploads the frames as the process makes them. False if it fails."""
        done = 0

        def upload(frames: int) -> None:
            nonlocal done
            size = frames * work.run.video.format.nbytes
            self._gpu.copy_to(work.address + done, process.pixels(self._gpu, size), size)
            done += size

        if (rest := process.run(VideoTask.of(work.run, work.cache), upload)) is not None:
            upload(rest)
        return rest is not None


def _is_for_a_process(work: Work) -> bool:
    return _suits_a_process(work) and process_pool.pool().is_worth_it(1)


def _suits_a_process(work: Work) -> bool:
    """Not if a reader of this process is to go on with it, or if it means sending a large video."""
    source = work.run.video.source
    is_large = isinstance(source, np.ndarray) and source.nbytes > BLOCK_BYTES
    return not (work.is_continued or is_large)
