"""Keeping batches under way on the GPU while the caller works."""

from __future__ import annotations

import itertools
import operator
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import dataclass
from typing import cast

from torch import OutOfMemoryError

from torchdali.core.errors import StallError, stalled_read
from torchdali.cuda import joining
from torchdali.cuda.backend import IMAGE_THREADS
from torchdali.cuda.executor import Executor
from torchdali.cuda.gpu import Gpu
from torchdali.cuda.pyav_decoding import VIDEO_THREADS
from torchdali.loader.job import Job, Plain
from torchdali.loader.options import Options
from torchdali.loader.stats import Stats
from torchdali.pipeline.cpu.backend import run_into
from torchdali.pipeline.request import Request
from torchdali.pipeline.result import Result

AHEAD = 2  # at least. Batches of images that take little memory go ahead until each thread has one.
# Batches of videos go further ahead, until this many videos or bytes of frames are under way. A
# video is one engine's work, and a GPU has up to eight of those.
_VIDEOS_AHEAD, _VIDEO_BYTES_AHEAD = 64, 3 << 29
_VIDEOS_A_CORE = 4  # where that makes more, for the videos that PyAV decodes
_MEMORY_A_VIDEO = 1 << 30  # a large GPU has more still, so that quick videos never run out
# Further batches go ahead while slow files leave cores idle, in this share of the GPU's memory.
_EXTRA_SHARE_OF_MEMORY = 1 / 32
_TRIES = 3  # after which a batch is given up, so that a loop that catches the error still ends
_SHARE = operator.attrgetter("share")


@dataclass(slots=True)
class _Entry:
    """A batch that is under way, or the error that came in its place."""

    fetched: Job | Plain | Exception
    future: futures.Future[Result] | None = None
    share: float = 1.0  # of what may be under way
    is_joined: bool = False
    raised: int = 0  # how often the caller has had its error


def _share_of(job: Job, gpu: Gpu, cores: int, workers: int) -> float:
    clips = [clip for request in job.requests if request.of_videos for clip in request.sources]
    if not clips:
        return 1 / IMAGE_THREADS if joining.batches_that_fit(gpu, job.requests) else 1.0
    size = sum(len(clip) * clip.video.format.nbytes for clip in clips)
    videos = len({clip.video.identity for clip in clips})
    ahead = max(_VIDEOS_AHEAD, _VIDEOS_A_CORE * cores, gpu.memory / _MEMORY_A_VIDEO)
    ahead *= 2 if workers else 1  # cores that help the engines take longer over a video
    return max(videos / ahead, size / _VIDEO_BYTES_AHEAD, 1 / VIDEO_THREADS)


class Prefetcher:
    """A queue of fetched batches whose GPU work is under way. Call `fill`, `wait`, then `take`.

    The source is only ever advanced on the caller's thread, since samplers and datasets draw from
    global generators. An exception of the source's waits in the queue, like a batch.
    """

    def __init__(
        self,
        source: Iterator[Job | Plain],
        options: Options,
        stats: Stats,
        workers: int,
        timeout: float,
    ) -> None:
        self._pid = os.getpid()
        self._source = source
        self._options = options
        self._stats = stats
        self._workers = workers
        self._timeout = timeout
        self._queue: deque[_Entry] = deque()
        self._executor: Executor | None = None
        self._has_all = False  # whether the source has ended
        self._stalled = False
        # An interrupt in the middle of a submit can leave a thread that its pool does not know of.
        self._open_submits = 0
        self._extra = 0  # batches that may be under way beyond the usual ones
        self._joins = False  # the first batches go alone, so that they come soon

    def fill(self, may_work_ahead: Callable[[], bool], leaves_no_trace: Callable[[], bool]) -> None:
        """Starts the next batch if none is under way, and further ones while that is allowed.

        How many extra ones are wanted depends on timing, so the script must not see those start.
        """
        queue = self._queue
        while not self._has_all:
            # Only GPU work gains from running ahead. Anything else is fetched when torch would.
            extra = self._extra if self._extra and leaves_no_trace() else 0
            if queue and not (queue[-1].future and self._has_room(extra) and may_work_ahead()):
                return
            try:
                self._start_next(may_work_ahead)
            except StopIteration:
                self._has_all = True
            except Exception as error:
                queue.append(_Entry(error))

    def wait(self) -> None:
        """Until the first batch is finished."""
        if self._queue and self._queue[0].future:
            gate = self._executor.gate if self._executor else None
            with self._stats.stage("gpu"):
                if gate:
                    gate.open()
                if self._executor and self._queue[0].is_joined:
                    self._executor.give_way()
                self._finish_first()
                if gate:
                    gate.close()

    def take(self) -> Job | Plain | None:
        """The first batch, or None if there are no more."""
        if not self._queue:
            return None
        fetched = self._queue.popleft().fetched
        # An error may have come before any batch did. A timeout is for one batch.
        self._joins = self._executor is not None and not self._timeout
        try:
            if isinstance(fetched, Exception):
                raise fetched
            return fetched
        finally:
            del fetched  # or an exception's traceback would keep this object's threads

    @property
    def under_way(self) -> int:
        return len(self._queue)

    def take_back(self) -> list[int]:
        """Drops the batches under way and gives their numbers, unless fetching one left a trace."""
        jobs = [entry.fetched for entry in self._queue]
        numbers = [job.mark.number for job in jobs if isinstance(job, Job) and job.only_paths]
        if len(numbers) < len(jobs):
            return []
        self._queue.clear()
        self._has_all = False
        return numbers

    def _finish_first(self) -> None:
        """It stays in the queue, so that Ctrl-C, a stall or a lack of memory loses no batch."""
        entry, error = self._queue[0], None
        assert self._executor and entry.future and isinstance(entry.fetched, Job)
        try:
            is_done = entry.future.done()
            again = is_done and (
                entry.future.cancelled() or (entry.raised and entry.future.exception() is not None)
            )
            error = None if again else self._error_of(entry.future)
            # The memory may have been freed since the batch was begun.
            if again or isinstance(error, OutOfMemoryError):
                entry.future = self._future_of(entry.fetched)
                error = self._error_of(entry.future)
            if error is not None:
                entry.raised += 1
                if entry.raised == _TRIES or not isinstance(error, (OutOfMemoryError, StallError)):
                    self._queue.popleft()
                raise error
            if entry.fetched.result.stalled_bytes and not is_done:
                self._go_further_ahead(entry, entry.fetched.result)
        finally:
            del entry, error  # as above

    def _error_of(self, future: futures.Future[Result]) -> BaseException | None:
        assert self._executor is not None
        if not self._timeout:
            return future.exception()
        self._stalled = bool(futures.wait([future], self._timeout).not_done)
        if self._stalled and self._executor.waiting_for():
            # The reader is about to give up too, and its error would come as a second one.
            self._stalled = bool(futures.wait([future], self._timeout).not_done)
        if not self._stalled:
            return future.exception()
        if names := self._executor.waiting_for():
            raise stalled_read(names, self._timeout)
        job = cast(Job, self._queue[0].fetched)
        names = [name for request in list(job.requests) for name in request.names]
        raise StallError(
            f"DataLoader timed out after {self._timeout} seconds, on the batch that begins with "
            f"{''.join(names[:1]) or 'finished images'}. Pass a larger `timeout`."
        )

    def _start_next(self, may_work_ahead: Callable[[], bool]) -> None:
        """Starts a batch, or several small ones as one."""
        fetched = [next(self._source)]
        first = self._lone_request(fetched[0])
        gpu = self._options.gpu if first else None
        length = joining.batches_to_join(gpu, first) if gpu and first else 1
        alike = True
        try:
            while first and alike and len(fetched) < length and may_work_ahead():
                following = next(self._source)
                other = self._lone_request(following)
                alike = other is not None and joining.can_join(first, other)
                fetched.append(following)
        finally:
            if alike and len(fetched) > 1:
                self._queue += self._submit_together(cast(list[Job], fetched))
            else:
                self._queue += map(self._submit, fetched)

    def _lone_request(self, fetched: Job | Plain) -> Request | None:
        """That of a batch that may be joined with others."""
        if self._joins and isinstance(fetched, Job) and fetched.only_paths:
            return fetched.requests[0] if len(fetched.requests) == 1 else None
        return None

    def _has_room(self, extra: int) -> bool:
        usual = itertools.islice(self._queue, extra, None)
        return len(self._queue) <= AHEAD + extra or sum(map(_SHARE, usual)) < 1

    def _go_further_ahead(self, entry: _Entry, result: Result) -> None:
        """After the caller has waited for slow files. It stops at a batch for each core."""
        gpu, joined = self._options.gpu, max(round(1 / (IMAGE_THREADS * entry.share)), 1)
        assert gpu and self._executor
        size = sum(piece.pixels.nbytes for piece in result.pieces) + result.stalled_bytes / joined
        fitting = int(gpu.memory * _EXTRA_SHARE_OF_MEMORY / size)
        self._extra = min(2 * self._extra + joined, joined * self._executor.cores, fitting)

    def _submit(self, fetched: Job | Plain) -> _Entry:
        options = self._options
        if isinstance(fetched, Plain):
            return _Entry(fetched)
        if options.gpu is None:  # there are requests only if it has just failed to start
            for request in fetched.requests:
                run_into(request, fetched.result)
            return _Entry(fetched)
        if self._executor is None:
            self._executor = Executor(
                options.gpu,
                options.decoder,
                options.memory_format,
                self._workers,
                self._timeout,
                options.cache,
            )
        share = _share_of(fetched, options.gpu, self._executor.cores, self._workers)
        return _Entry(fetched, self._future_of(fetched), share)

    def _future_of(self, job: Job) -> futures.Future[Result]:
        assert self._executor is not None
        self._open_submits += 1
        try:
            future = self._executor.submit(job.requests, job.result)
        except OutOfMemoryError as error:  # in the check that a decoder gets at its first use
            future = futures.Future()
            future.set_exception(error.with_traceback(None))
        self._open_submits -= 1
        return future

    def _submit_together(self, jobs: list[Job]) -> list[_Entry]:
        assert self._executor is not None
        self._open_submits += 1
        results = self._executor.submit_together([(job.requests[0], job.result) for job in jobs])
        self._open_submits -= 1
        share = 1 / (IMAGE_THREADS * len(jobs))
        return [_Entry(job, future, share, True) for job, future in zip(jobs, results, strict=True)]

    def close(self, wait: bool = True) -> None:
        self._source = iter(())
        executor, self._executor = self._executor, None
        if executor is not None:
            # After waiting, it takes all threads to have ended and frees what they use.
            executor.close(wait=wait and not self._stalled and not self._open_submits)
        self._queue.clear()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit the threads have ended and modules are gone. A forked worker has no threads.
        if not is_finalizing() and self._pid == os.getpid():
            self.close()
