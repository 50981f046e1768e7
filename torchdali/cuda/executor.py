"""The threads that take batches through the GPU while the caller trains."""

from __future__ import annotations

import threading
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import torch

from torchdali.core.cgroups import own_cores
from torchdali.core.ranks import ranks_here
from torchdali.cuda import decoders, joining, nvdec
from torchdali.cuda.backend import IMAGE_THREADS, Backend
from torchdali.cuda.gate import Gate
from torchdali.cuda.gpu import Gpu
from torchdali.cuda.pyav_decoding import VIDEO_THREADS
from torchdali.cuda.read_ahead import ReadAhead
from torchdali.cuda.run_pool import RunPool
from torchdali.io.ram_cache import RamCache
from torchdali.pipeline.request import Request
from torchdali.pipeline.result import Result


class Executor:
    """Runs the requests of one epoch, a batch on each of its threads."""

    def __init__(
        self,
        gpu: Gpu,
        decoder: str,
        memory_format: torch.memory_format,
        workers: int = 0,
        timeout: float = 0,
        cache: RamCache | None = None,
    ) -> None:
        """`workers` is how many cores the user can spare for videos that NVDEC could take."""
        self.cores = cores = own_cores(ranks_here())
        self._gpu, self._decoder = gpu, decoder
        self._helpers = max(min(workers, cores - 4), 0) if decoder == "auto" else 0
        threads = IMAGE_THREADS + cores  # the others start only to wait for slow files
        self._for_images = ThreadPoolExecutor(threads, "torchdali-batch", gpu.adopt_thread)
        self._for_videos = ThreadPoolExecutor(VIDEO_THREADS, "torchdali-batch", gpu.adopt_thread)
        if memory_format == torch.channels_last_3d:  # the collation applies that one
            memory_format = torch.contiguous_format
        with gpu.activate():
            self._backend = Backend(gpu, memory_format, cache, cores, timeout)

    def waiting_for(self) -> list[str]:
        """The files that are being read."""
        return self._backend.pipeline.waiting_for()

    @property
    def gate(self) -> Gate | None:
        """Once there are videos. Close it while the script runs, and open it to wait for them."""
        return self._backend.runs.gate if self._backend.runs else None

    def give_way(self) -> None:
        """Lets the threads finish their draws, for a caller that takes many small batches.

        Each torch call on either side would pass the GIL, which costs more than the call.
        """
        self._backend.wait_for_draws()

    def submit(self, requests: list[Request], result: Result) -> Future[Result]:
        """Empties `requests` once they are done. After an error both may be submitted again."""
        self._prepare(requests)
        videos = any(request.of_videos for request in requests)
        threads = self._for_videos if videos else self._for_images
        return threads.submit(_use_up, self._gpu, self._backend, requests, result)

    def submit_together(self, batches: list[tuple[Request, Result]]) -> list[Future[Result]]:
        """For batches of one request each, which `joining.can_join` accepts."""
        self._prepare([batches[0][0]])
        futures: list[Future[Result]] = [Future() for _ in batches]
        gpu, backend = self._gpu, self._backend
        self._for_images.submit(
            joining.run_together, lambda *batch: _run(gpu, backend, *batch), batches, futures
        )
        return futures

    def run(self, requests: list[Request], result: Result) -> Result:
        """The same as `submit`, on the calling thread."""
        self._prepare(requests)
        with self._gpu.activate():
            return _run(self._gpu, self._backend, requests, result)

    def _prepare(self, requests: list[Request]) -> None:
        """On the caller's thread, which is to get any warning and has the batches in order."""
        backend = self._backend
        for request in requests:
            if request.of_videos:
                if backend.runs is None:
                    engines = nvdec.choose(self._gpu, self._decoder)
                    runs = RunPool(self._gpu, engines, self.cores, self._helpers)
                    backend.ahead, backend.runs = ReadAhead(self._gpu, runs), runs
                if backend.ahead is not None:
                    backend.ahead.note(request.sources)
            elif backend.jpeg is None and request.is_encoded:
                backend.jpeg = decoders.choose(self._gpu, self._decoder)

    def close(self, wait: bool = True) -> None:
        if threading.current_thread().name.startswith("torchdali-"):
            # The garbage collector can run this on a thread that the others are waiting for.
            threading.Thread(target=self.close, args=(wait,)).start()
            return
        # Dropping it frees the pipeline's memory, even if a traceback holds this object.
        if (backend := vars(self).pop("_backend", None)) is None:
            return
        if backend.runs is not None:
            backend.runs.close(wait)
        backend.close(wait)
        for threads in (self._for_images, self._for_videos):
            threads.shutdown(wait, cancel_futures=True)
        if wait:
            backend.pipeline.free()


def _run(gpu: Gpu, backend: Backend, requests: list[Request], result: Result) -> Result:
    """Adds the requests' outputs to `result`, and moves those that it has to the GPU.

    They are finished when it returns. After an error, `result` is as it was.
    """
    made = Result(seconds=result.seconds)
    try:
        if result.pieces:
            made.pieces = [replace(one, pixels=gpu.copy_of(one.pixels)) for one in result.pieces]
            made.ready = gpu.mark()
        for request in requests:
            backend.run(request, made)
    except torch.OutOfMemoryError as error:
        made.pieces.clear()
        traceback.clear_frames(error.__traceback__)  # which hold what the batch did get
        raise
    if made.ready is not None:
        made.ready.synchronize()
    result.pieces = []
    result.add(made)
    return result


def _use_up(gpu: Gpu, backend: Backend, requests: list[Request], result: Result) -> Result:
    _run(gpu, backend, requests, result)
    requests.clear()  # so this thread drops a worker's bytes last, and pays for unmapping them
    return result
