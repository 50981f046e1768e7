"""The indexes of a dataset's videos, made in parallel and kept."""

from __future__ import annotations

import contextlib
import functools
import itertools
import multiprocessing
import os
import signal
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import numpy.typing as npt
from tqdm import tqdm

from torchdali.core.draws import Ints
from torchdali.core.errors import DecodeError
from torchdali.media import demux, indexer
from torchdali.media.clip import EncodedClip
from torchdali.media.index_store import Record, Store, Summary, record_of
from torchdali.media.video import Stamp, Video, seconds, stamp_of

_UNKNOWN = Summary(0, 0, 0, 0, 0, 1, 1)
_WORTH_PROCESSES = 0.25  # seconds of indexing, after which the rest goes to other processes


class Catalog:
    def __init__(self, paths: list[str]) -> None:
        here = os.getcwd()
        self._paths = [path if path[:1] == "/" else os.path.join(here, path) for path in paths]
        shared = os.path.commonprefix(self._paths)  # noqa: RUF071
        self._store = Store(shared[: shared.rfind("/") + 1])
        self.errors: dict[int, DecodeError] = {}
        table = self._kept(range(len(paths)))
        stale = np.flatnonzero(table[:, 2] == 0)
        if len(stale):
            with self._store.locked():
                table[stale] = self._kept(stale.tolist())
                self._renew(table, np.flatnonzero(table[:, 2] == 0).tolist())
        self._table = table
        _, _, self.frame_counts, steps, ends, numerators, denominators = table.T
        self.steps = steps * numerators.astype(float) / denominators  # 0 where the rate varies
        self.durations = ends * numerators.astype(float) / denominators

    def timestamps(self, number: int) -> npt.NDArray[np.float64]:
        summary = Summary(*self._table[number].tolist())
        if summary.step or summary.frames < 2:
            ticks = np.arange(summary.frames) * summary.step
            return seconds(ticks, summary.numerator, summary.denominator)
        return self.video(number).timestamps

    def clip(self, number: int, frames: Ints, layout: str) -> EncodedClip:
        """Frame -1 is a black one."""
        return EncodedClip._of_video(self.video(number), frames, layout)

    def video(self, number: int) -> Video:
        if number in self.errors:
            raise self.errors[number]._detached()
        size, modified = self._table[number, :2].tolist()
        return _video(self._store, self._paths[number], (size, modified))

    def _kept(self, numbers: range | list[int]) -> Ints:
        """A `Summary` a row, with no frames where none is kept for the file as it is now."""
        kept, rows = self._store.summaries(), []
        for path in map(self._paths.__getitem__, numbers):
            row = kept.get(self._store.name_of(path))
            try:
                rows.append(row if row and row[:2] == stamp_of(os.stat(path)) else _UNKNOWN)
            except OSError:
                rows.append(_UNKNOWN)
        values = np.fromiter(itertools.chain.from_iterable(rows), np.int64)
        return values.reshape(-1, len(_UNKNOWN))

    def _renew(self, table: Ints, numbers: list[int]) -> None:
        def records() -> Iterator[tuple[str, Record]]:
            for number, result in zip(numbers, results, strict=True):
                if isinstance(result, DecodeError):
                    self.errors[number] = result
                else:
                    table[number] = result[0]
                    yield self._paths[number], result

        with contextlib.closing(_index_all([self._paths[one] for one in numbers])) as results:
            new = records()
            if first := next(new, None):  # bad files alone are no reason to rewrite the index
                self._store.add(itertools.chain([first], new))


@functools.lru_cache(maxsize=32)
def _video(store: Store, path: str, stamp: Stamp) -> Video:
    if video := store.video(path, stamp):
        return video
    with demux.blamed_on(path):  # the cache has been emptied meanwhile
        demux.checked_stamp(path, stamp)
    return indexer.index(path)


def _index(path: str) -> Record | DecodeError:
    try:
        return record_of(indexer.index(path))
    except DecodeError as error:
        return error._detached()


class _Progress(tqdm):
    monitor_interval = 0  # or it leaves a thread behind


def _index_all(paths: list[str]) -> Generator[Record | DecodeError, None, None]:
    cores = 1 if multiprocessing.current_process().daemon else len(os.sched_getaffinity(0))
    with _Progress(desc="torchdali: indexing", total=len(paths), unit="video", delay=2) as bar:
        start, done = time.perf_counter(), 0
        while done < len(paths) and (cores == 1 or time.perf_counter() - start < _WORTH_PROCESSES):
            yield _index(paths[done])
            done += 1
            bar.update()
        if done == len(paths):
            return
        # Processes, since PyAV holds the GIL between packets. Forked, since any other kind would
        # run the user's script again.
        count, context = min(cores, len(paths) - done), multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(count, context, signal.signal, (signal.SIGINT, signal.SIG_DFL))
        try:
            chunk = min(32, len(paths) // (16 * count) + 1)
            for result in pool.map(_index, paths[done:], chunksize=chunk):
                yield result
                bar.update()
        finally:
            pool.shutdown(cancel_futures=True)
