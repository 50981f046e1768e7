"""Loads the indexes of a dataset's videos, and builds the missing ones in parallel."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import numpy.typing as npt

from torchdali.core.draws import Ints
from torchdali.core.errors import DecodeError
from torchdali.io.processes import each_result
from torchdali.io.stamp import Stamp, renewed, sampled_stamp, stamp_of, whole_file
from torchdali.media.video import demux, indexer
from torchdali.media.video.clip import EncodedClip
from torchdali.media.video.index import Coding, Video, seconds
from torchdali.media.video.index_store import (
    IndexStore,
    PackedIndex,
    VideoSummary,
    coding_from,
    packed_index,
)

_UNKNOWN = VideoSummary(*Stamp(0), 0, 0, 0, 1, 1, "")
_SHORT_FRAMES = 400
_SAMPLE, _FRAMES = map(VideoSummary._fields.index, ("sample", "frames"))
_READS_AT_ONCE = 16  # of samples, on a disk without change times, which is often far away


class VideoCatalog:
    """The video files of a dataset, with a summary of each and access to its full index."""

    has_times = True

    def __init__(self, paths: list[str]) -> None:
        here = os.getcwd()
        self._paths = [path if path[:1] == "/" else os.path.join(here, path) for path in paths]
        shared = os.path.commonprefix(self._paths)  # noqa: RUF071
        self.store = IndexStore(shared[: shared.rfind("/") + 1])
        self.errors: dict[int, DecodeError] = {}
        self._coding_ids: dict[str, int] = {}
        table = self._kept(range(len(paths)))
        stale = np.flatnonzero(table[:, _FRAMES] == 0)
        if len(stale):
            with self.store.locked():
                table[stale] = self._kept(stale.tolist())
                self._renew(table, np.flatnonzero(table[:, _FRAMES] == 0).tolist())
        self._table = table
        self.frame_counts, steps, ends, numerators, denominators, _ = table.T[_FRAMES:]
        self.steps = steps * numerators.astype(float) / denominators  # 0 where the rate varies
        self.durations = ends * numerators.astype(float) / denominators

    def timestamps(self, number: int) -> npt.NDArray[np.float64]:
        summary = VideoSummary(*self._table[number].tolist())
        if summary.step or summary.frames < 2:
            ticks = np.arange(summary.frames) * summary.step
            return seconds(ticks, summary.numerator, summary.denominator)
        return self.video(number).timestamps

    def codings(self) -> list[tuple[Coding, Ints]]:
        """Each way in which the videos are coded, with the numbers of those that have it."""
        order = np.argsort(self._table[:, -1], kind="stable")
        borders = np.searchsorted(self._table[order, -1], np.arange(1, len(self._coding_ids)))
        groups = zip(self._coding_ids, np.split(order, borders), strict=False)
        return [(coding_from(text), numbers) for text, numbers in groups if text]

    def refuse(self, number: int, cause: str, remedy: str) -> None:
        """Treat a video as one that cannot be read."""
        self.errors[number] = DecodeError(self._paths[number], cause, None, remedy)
        self._table[number] = self._row(_UNKNOWN)
        self.frame_counts[number] = self.steps[number] = self.durations[number] = 0

    def clip(self, number: int, frames: Ints, layout: str) -> EncodedClip:
        """Frame -1 is a black one."""
        return EncodedClip.of_video(self.video(number), frames, layout)

    def video(self, number: int) -> Video:
        if number in self.errors:
            raise self.errors[number].detached()
        row = self._table[number, : _FRAMES + 1].tolist()
        load = _short_video if row.pop() <= _SHORT_FRAMES else _long_video
        return load(self.store, self._paths[number], Stamp(*row))

    def _kept(self, numbers: range | list[int]) -> Ints:
        """A `VideoSummary` a row, with no frames where none is kept for the file as it is now."""
        kept, rows, doubtful = self.store.summaries(), list[tuple[Any, ...]](), {}
        for path in map(self._paths.__getitem__, numbers):
            row = kept.get(self.store.name_of(path))
            try:
                is_same = row and row[:4] == (stamp := stamp_of(os.stat(path))).status
            except OSError:
                is_same = False
            if is_same and not stamp.has_change_time:
                doubtful[len(rows)] = path
            rows.append(row if row and is_same else _UNKNOWN)
        with ThreadPoolExecutor(_READS_AT_ONCE) as threads:
            for at, sample in zip(doubtful, threads.map(_sample, doubtful.values()), strict=True):
                rows[at] = rows[at] if rows[at][_SAMPLE] == sample else _UNKNOWN
        values = np.fromiter(itertools.chain.from_iterable(map(self._row, rows)), np.int64)
        return values.reshape(-1, len(_UNKNOWN))

    def _row(self, summary: tuple[Any, ...]) -> tuple[int, ...]:
        """With a number in place of its coding, which most videos share with others."""
        return *summary[:-1], self._coding_ids.setdefault(summary[-1], len(self._coding_ids))

    def _renew(self, table: Ints, numbers: list[int]) -> None:
        def indexes() -> Iterator[tuple[str, PackedIndex]]:
            for number, result in zip(numbers, results, strict=True):
                if isinstance(result, DecodeError):
                    self.errors[number] = result
                else:
                    table[number] = self._row(result[0])
                    yield self._paths[number], result

        paths = [self._paths[number] for number in numbers]
        work = functools.partial(_index, [self.store, *self.store.before_move(paths)])
        with contextlib.closing(each_result(work, paths, "indexing", "video")) as results:
            self.store.add(indexes())


def _sample(path: str) -> int:
    try:
        return sampled_stamp(path).sample
    except OSError:
        return 0


def _video(store: IndexStore, path: str, stamp: Stamp) -> Video:
    if video := store.video(path, stamp):
        return video
    with demux.blamed_on(path):  # its entry is damaged, or the cache has been emptied meanwhile
        demux.checked_stamp(path, stamp)
        video = indexer.index(path)
        demux.checked_stamp(path, stamp)
    if store.has(path):
        with store.locked():
            store.add([(path, packed_index(video))])
    return video


# Loading an index is a quarter of this process's work on a clip. That of a short video is 20 kB.
_short_video = functools.lru_cache(maxsize=2048)(_video)
_long_video = functools.lru_cache(maxsize=32)(_video)


def _index(stores: list[IndexStore], path: str) -> PackedIndex | DecodeError:
    """A video that has only been moved, copied or mounted again keeps the index that it had."""
    for store in stores:
        with contextlib.suppress(OSError):
            kept = store.packed(store.name_of(path))
            if kept and (stamp := renewed(kept[0].stamp, path, whole_file)):
                return kept[0]._replace(**stamp._asdict()), kept[1]
    try:
        return packed_index(indexer.index(path))
    except DecodeError as error:
        return error.detached()
