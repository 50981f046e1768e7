"""Going through many files on all cores, with a progress bar."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

from tqdm import tqdm

from torchdali.core.cgroups import usable_cores

Result = TypeVar("Result")
_WORTH_PROCESSES = 0.25  # seconds of work, after which the rest goes to other processes


class Progress(tqdm):
    """A progress bar without tqdm's monitor thread."""

    monitor_interval = 0


def each_result(
    work: Callable[[str], Result], paths: list[str], doing: str, unit: str, delay: float = 2
) -> Generator[Result, None, None]:
    """In the order of `paths`. The bar shows after `delay` seconds."""
    cores = 1 if multiprocessing.current_process().daemon else usable_cores()
    with Progress(desc=f"torchdali: {doing}", total=len(paths), unit=unit, delay=delay) as bar:
        start, done = time.perf_counter(), 0
        while done < len(paths) and (cores == 1 or time.perf_counter() - start < _WORTH_PROCESSES):
            yield work(paths[done])
            done += 1
            bar.update()
        if done == len(paths):
            return
        # Processes, since PyAV holds the GIL between packets. Forked, since any other kind would
        # run the user's script again.
        count, context = min(cores, len(paths) - done), multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(count, context, _start_worker)
        try:
            chunk = min(32, len(paths) // (16 * count) + 1)
            for result in pool.map(work, paths[done:], chunksize=chunk):
                yield result
                bar.update()
        finally:
            pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    """A worker ends with a parent that is killed, or it would keep that one's file lock."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
