"""Decoding with Pillow, on all cores, the files that the GPU's decoders have left.

Each thread takes a few files at a time to a process of `process_pool`, and uploads their pixels.
It decodes a file itself where that process cannot, and all files while there have been few.
"""

from __future__ import annotations

import contextlib
import functools
import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchdali.core.errors import DecodeError
from torchdali.cuda import images, pipeline, process_pool
from torchdali.cuda.gpu import Gpu
from torchdali.cuda.images import Images
from torchdali.cuda.process_pool import DecodingProcess
from torchdali.io import cached_files
from torchdali.io.ram_cache import RamCache
from torchdali.media.image import pillow, pillow_setup, pixels
from torchdali.media.image.decoding_task import ImageTask, Picture, Source
from torchdali.media.image.pillow_setup import Accept
from torchdali.pipeline.request import Request
from torchdali.pipeline.result import Result

Augment = Callable[[Request, Images], None]
_FILES_A_TASK = 8  # at most. A task costs this process about 0.2 ms of Python.

_shown_warnings: dict[str, Any] = {}  # Python's record, for modules that this process lacks


class PillowDecoder:
    """Decodes for the batches of one epoch, in the order in which they ask."""

    def __init__(self, gpu: Gpu, cache: RamCache | None, cores: int) -> None:
        self._gpu, self._cache = gpu, cache
        self._size = process_pool.size_for(cores)
        self._threads = ThreadPoolExecutor(self._size, "torchdali-pillow", gpu.adopt_thread)
        self._unfinished: set[Future[None]] = set()

    def run(self, request: Request, result: Result, augment: Augment) -> None:
        """Calls `augment` for the good files, in parts that fit the budget, on any thread."""
        batch = _Batch(self._gpu, request, augment)
        try:
            with result.timed("decode"):
                self._decode(batch)
            if len(self._unfinished) < self._size:
                result.stalled_bytes = batch.size
            batch.finish(result)
        finally:
            batch.abandon()
        process_pool.note_problem("Pillow", result.notes)

    def close(self, wait: bool) -> None:
        self._threads.shutdown(wait, cancel_futures=True)

    def _decode(self, batch: _Batch) -> None:
        """Shares the files out among the threads, and waits for them."""
        count = len(batch.request.sources)
        work: Any = self._on_thread
        if process_pool.pool().is_worth_it(count) and (
            found := pillow_setup.current(self._foreign_functions)
        ):
            work = functools.partial(self._by_process, pickle.dumps(found[0]), found[1])
        step, tasks = min(-(-count // self._size), _FILES_A_TASK), []
        try:
            for start in range(0, count, step):
                tasks.append(self._threads.submit(work, batch, range(count)[start : start + step]))
                self._unfinished.add(tasks[-1])
                tasks[-1].add_done_callback(self._unfinished.discard)
            for task in tasks:
                task.result()
        finally:
            for task in tasks:
                task.cancel()
            tasks = task = None  # type: ignore[assignment]  # or an error's traceback is a cycle

    @functools.cached_property
    def _foreign_functions(self) -> list[pillow_setup.Foreign]:
        return pillow_setup.foreign_functions()

    def _on_thread(self, batch: _Batch, numbers: Sequence[int]) -> None:
        request = batch.request
        for number in numbers:
            try:
                with pillow.opened(self._source(batch, number), request.names[number]) as image:
                    facts = pixels.format_of(image), pixels.is_deep_grey(image)
                    pixels.load(image, request.exif_transpose)
                    ready = pixels.for_kernels(image)
            except DecodeError as error:
                batch.failures[number] = error.detached()
                continue
            pixels.copy_to(ready, (staging := self._gpu.pinned(pixels.byte_count(ready))).numpy())
            picture = Picture(0, *ready.size, pixels.PIXEL_BYTES[ready.mode], *facts)
            del image, ready
            batch.upload({number: picture}, staging)

    def _source(self, batch: _Batch, number: int) -> Any:
        """The cache has counted this file already, when the library read it."""
        return cached_files.if_kept(batch.request.sources[number], self._cache)

    def _by_process(
        self, setup: bytes, accepts: list[Accept], batch: _Batch, numbers: Sequence[int]
    ) -> None:
        pool, request = process_pool.pool(), batch.request
        done: set[int] = set()
        try:
            with pool.borrowed(self._size) as process:
                rest, fitting = numbers, len(numbers)
                while rest and not pool.problem:
                    sources = [_as_plain_data(self._source(batch, one)) for one in rest[:fitting]]
                    task = ImageTask(setup, cached_files.here(), sources, request.exif_transpose)
                    replies = dict(zip(rest, _replies(process, task), strict=False))
                    done.update(self._take(process, replies, accepts, batch))
                    rest, fitting = rest[len(replies) :], len(replies) + 1
        except process_pool.CannotStart as error:
            pool.problem = str(error)
        self._on_thread(batch, [number for number in numbers if number not in done])

    def _take(
        self,
        process: DecodingProcess,
        replies: dict[int, Any],
        accepts: list[Accept],
        batch: _Batch,
    ) -> list[int]:
        """Uploads what the process has made. Gives the files that need no more decoding."""
        pictures = {number: one for number, one in replies.items() if isinstance(one, Picture)}
        good = {number: one for number, one in pictures.items() if _stands(one, accepts)}
        if pictures:
            size = max(one.end for one in pictures.values())
            block = process.pixels(self._gpu, size)[:size]
            try:
                batch.upload(good, block)
            finally:
                self._gpu.mark().synchronize()
        fatal = [number for number, one in replies.items() if isinstance(one, str)]
        for number in fatal:
            cause = f"the process that decodes it with Pillow dies ({replies[number]})"
            batch.failures[number] = DecodeError(batch.request.names[number], cause)
        return [*good, *fatal]


def _replies(process: DecodingProcess, task: ImageTask) -> Sequence[Picture | str | None]:
    """The reply for the task's first files. For one that kills the process it is the cause."""
    with contextlib.suppress(process_pool.Died):
        return process.run(task)
    # It may have been killed from outside, or by any of the files.
    try:
        return process.run(task._replace(sources=task.sources[:1]))
    except process_pool.Died as error:
        return [str(error)]


def _as_plain_data(source: Any) -> Source:
    if isinstance(source, np.ndarray):
        return pickle.PickleBuffer(source.data)
    if isinstance(source, str):
        return str.__str__(source)  # a subclass's module may be one that the process lacks
    return str(source.path), int(source.offset), int(source.size)


def _stands(picture: Picture, accepts: list[Accept]) -> bool:
    """Whether this process would have made the same of the file. If so, its warnings are given."""
    if pillow_setup.is_claimed(picture.prefix, accepts):
        return False
    for text, kind, file, line in picture.warnings:
        module = f"PIL.{Path(file).stem}"
        shown = vars(sys.modules[module]) if module in sys.modules else _shown_warnings
        try:
            warnings.warn_explicit(
                text, kind, file, line, module, shown.setdefault("__warningregistry__", {})
            )
        except Warning:  # the script makes it an error, which has to come from within Pillow
            return False
    return True


class _Batch:
    """Gathers a request's pixels on the device as they come, and augments them when they must go.

    So a slow file holds up no other, and the pixels that wait stay within the budget.
    """

    def __init__(self, gpu: Gpu, request: Request, augment: Augment) -> None:
        self.request = request
        self.failures: dict[int, DecodeError] = {}  # by the file's number, like those below
        self._gpu = gpu
        self._augment: Augment | None = augment
        self._lock = threading.Lock()
        self._pictures: dict[int, Picture] = {}
        self._waiting: dict[int, int] = {}  # the address of each
        self._buffers: list[torch.Tensor] = []
        self.size = 0  # of those

    def upload(self, pictures: dict[int, Picture], host: torch.Tensor) -> None:
        """Queues the copy of `host`, within which the pictures lie."""
        with self._lock:
            if self._augment is None:
                return
            if self.size + len(host) > pipeline.SCRATCH_BYTES:
                self._flush()
            self._buffers.append(buffer := self._gpu.staged(host))
            self.size += len(buffer)
            self._pictures |= pictures
            start = buffer.data_ptr()
            self._waiting |= {number: start + one.offset for number, one in pictures.items()}

    def finish(self, result: Result) -> None:
        self._flush()
        for number, error in sorted(self.failures.items()):
            result.failures[self.request.slots.item(number)] = error
        for number, picture in sorted(self._pictures.items()):
            result.count(picture.format, "cpu")
            if picture.is_clipped:
                pillow.note_clipping(self.request.names[number], result.notes)

    def abandon(self) -> None:
        """After an error, threads may still be decoding for it."""
        with self._lock:
            self._augment = None
            self._buffers.clear()

    def _flush(self) -> None:
        if not self._waiting or self._augment is None:
            return
        numbers, addresses = np.array(sorted(self._waiting.items())).T
        layouts = [self._pictures[number][1:4] for number in numbers.tolist()]
        width, height, step = np.array(layouts).T
        shape, strides = (np.minimum(step, 3), height, width), (1, step * width, step)
        self._augment(self.request.part(numbers), images.strided(addresses, shape, strides, True))
        self._waiting, self._buffers, self.size = {}, [], 0
