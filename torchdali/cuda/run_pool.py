"""Shares runs of packets out between the sessions of NVDEC and PyAV."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import torch

from torchdali.core.errors import DecodeError
from torchdali.cuda import process_pool
from torchdali.cuda.gate import Gate
from torchdali.cuda.gpu import Gpu
from torchdali.cuda.nvdec import Nvdec
from torchdali.cuda.pyav_decoding import Decoded, PyavDecoder, Work
from torchdali.io.ram_cache import using
from torchdali.media.video.index import Video

# Runs a session that helpers leave alone. With fewer, the engines idle while a core finishes.
_RESERVE = 5
_THREADS_A_SESSION = 2  # so that some read their packets while the others decode


class _Waiting(NamedTuple):
    """A run that is queued for NVDEC."""

    work: Work
    future: Future[Decoded]


class RunPool:
    """Decodes runs of video frames into device memory, with NVDEC where it can and else PyAV."""

    def __init__(self, gpu: Gpu, nvdec: Nvdec | None, cores: int, helpers: int) -> None:
        """Of the `cores` that PyAV has, `helpers` also take runs that are waiting for NVDEC."""
        self.gate = Gate()
        self._gpu, self._nvdec = gpu, nvdec
        sessions = nvdec.sessions if nvdec else 1
        threads = _THREADS_A_SESSION * sessions
        self._engines = ThreadPoolExecutor(threads, "torchdali-nvdec", gpu.adopt_thread)
        self._pyav = PyavDecoder(gpu, cores)
        self._waiting: deque[_Waiting] = deque()
        self._lock = threading.Lock()
        self._idle_helpers = helpers
        self._reserve = _RESERVE * sessions

    def is_for_nvdec(self, video: Video) -> bool:
        """Whether that takes it from any of its keyframes."""
        coding = video.coding
        return bool(self._nvdec and coding.starts_exactly and not self._nvdec.refusal(coding))

    def submit(self, works: list[Work]) -> list[Future[Decoded]]:
        """Their memory has been allocated on the current stream, where the frames are then used."""
        futures: dict[int, Future[Decoded]] = {}
        taken = [bool(self._nvdec and self._nvdec.takes(work.run)) for work in works]
        if any(taken):
            # Queued kernels may still use recycled memory, and NVDEC has its own streams.
            self._gpu.mark().synchronize()
        # The longest go first, so that the batch does not end with one decoder busy.
        for at in sorted(range(len(works)), key=lambda at: -works[at].run.packet_count):
            if taken[at]:
                futures[at] = Future()
                with self._lock:
                    self._engines.submit(self._serve_engine)
                    self._waiting.append(_Waiting(works[at], futures[at]))
            else:
                futures[at] = self._pyav.submit(works[at])
        with self._lock:
            called = min(self._idle_helpers, self._runs_for_helpers())
            self._idle_helpers -= called
        for _ in range(called):
            self._pyav.start(self._help)
        return [futures[at] for at in range(len(works))]

    def _serve_engine(self) -> None:
        with self._lock:
            if not self._waiting:
                return
            waiting = self._waiting.popleft()
        _fulfil(waiting, self._on_engine)

    def _on_engine(self, work: Work) -> Decoded:
        assert self._nvdec
        try:
            with using(work.cache):
                self._nvdec.decode(work.run, work.address, self.gate)
        except DecodeError as error:
            return Decoded(work.run.packet_count, error=error.detached())
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as problem:
            return self._pyav.decode(work)._replace(nvdec_problem=str(problem))
        return Decoded(work.run.packet_count, by_nvdec=True)

    def _runs_for_helpers(self) -> int:
        """Without processes there are none, since the engines' threads would wait for the GIL."""
        return 0 if process_pool.pool().problem else max(len(self._waiting) - self._reserve, 0)

    def _help(self) -> None:
        # A core is slower than an engine, so it takes the run that is needed last.
        while True:
            with self._pyav.ready_to_decode() as decode:
                with self._lock:
                    if not self._runs_for_helpers():
                        self._idle_helpers += 1
                        return
                    waiting = self._waiting.pop()
                _fulfil(waiting, decode)

    def close(self, wait: bool) -> None:
        """Runs that have not started are dropped. Whoever waits for them is told."""
        self._engines.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            while self._waiting:
                self._waiting.pop().future.cancel()
        self.gate.open()
        self._pyav.close(wait)
        self._engines.shutdown(wait)


def _fulfil(waiting: _Waiting, decode: Callable[[Work], Decoded]) -> None:
    work, future = waiting
    try:
        future.set_result(decode(work))
    except Exception as error:
        future.set_exception(error)
