"""The task of a decoding process that decodes a run of a video with PyAV."""

from __future__ import annotations

import functools
import itertools
import pickle
from typing import Any, NamedTuple

import numpy as np

from torchdali.io.member import Member
from torchdali.io.ram_cache import RamCache, using
from torchdali.io.stamp import no_content
from torchdali.media.decoding_process import BLOCK_BYTES, Parent
from torchdali.media.video import pyav
from torchdali.media.video.index import ARRAYS, Run, Stretch, Video
from torchdali.media.video.yuv import Pixels

LIBRARY = "av"
_FIELDS = [name for name in Video.__dataclass_fields__ if name not in ARRAYS]


class VideoTask(NamedTuple):
    """The frames come in order, a blockful at a time.

    Each part of the reply, and its end, is the number of frames in the block. None is a failure.
    """

    fields: dict[str, Any]  # the video's, less its arrays
    # Those, the run's frames and each stretch's packets, end to end. An array takes 7 µs to pickle.
    numbers: Any
    lengths: list[int]
    entries: list[int]  # of the stretches
    cache: str | None  # the name of the RAM cache to read through

    @classmethod
    def of(cls, run: Run, cache: RamCache | None) -> VideoTask:
        """With nothing in it whose module the process may lack, or would need torch for."""
        fields = {name: getattr(run.video, name) for name in _FIELDS}
        fields["path"] = str.__str__(run.video.path)
        if isinstance(source := run.video.source, Member) and source.shard is not None:
            # Only the parent can then tell that a large shard has been touched but not changed.
            fields["source"] = source._replace(shard=source.shard._replace(content_of=no_content))
        arrays = [getattr(run.video, name) for name in ARRAYS]
        arrays += [run.frames, *(one.packets for one in run.stretches)]
        numbers = pickle.PickleBuffer(np.concatenate(arrays, dtype=np.int64).data)
        entries = [one.entry for one in run.stretches]
        return cls(fields, numbers, list(map(len, arrays)), entries, cache.name if cache else None)

    @property
    def library(self) -> str:
        return LIBRARY

    @property
    def fits_the_block(self) -> bool:
        return self.fields["format"].nbytes <= BLOCK_BYTES

    def run(self, parent: Parent) -> int | None:
        run = self._unpacked()
        try:
            rows = _Rows(parent, len(run.frames), run.video.format.nbytes)
            with using(_attached(self.cache) if self.cache else None):
                pyav.decode(run, rows)
        except Exception:
            return None
        return rows.filled

    def _unpacked(self) -> Run:
        numbers = np.frombuffer(self.numbers, np.int64)
        borders = itertools.pairwise(itertools.accumulate(self.lengths, initial=0))
        arrays = (numbers[start:end] for start, end in borders)
        own: dict[str, Any] = {name: next(arrays) for name in ARRAYS}
        frames, stretches = next(arrays), list(map(Stretch, self.entries, arrays))
        return Run(Video(**self.fields, **own), frames, stretches, (frames[0], frames[-1]))


class _Rows:
    """Room for any number of frames, written in order. It hands over each block that is full."""

    def __init__(self, parent: Parent, count: int, size: int) -> None:
        self._parent, self._count = parent, count
        fitting = max(BLOCK_BYTES // size, 1)
        memory = np.frombuffer(parent.room(0, fitting * size), np.uint8, fitting * size)
        self._block = memory.reshape(fitting, size)
        self.filled = 0

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: int) -> Pixels:
        if self.filled == len(self._block):
            self._parent.hand_over(self.filled)
        self.filled = row % len(self._block) + 1
        return self._block[self.filled - 1]


@functools.lru_cache(maxsize=1)
def _attached(name: str) -> RamCache:
    if (cache := RamCache.attached(name)) is None:
        raise OSError("the RAM cache is out of reach")
    return cache
