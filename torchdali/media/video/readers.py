"""Keeps PyAV's decoders open between clips, for a caller that goes through a video in order.

Otherwise each clip would start again at its keyframe. Clips from random places gain nothing from
that, so they get no reader, and their decoder skips the packets that they do not need.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

import av
import numpy as np

from torchdali.core.draws import Ints
from torchdali.media.video import demux, pyav
from torchdali.media.video.index import Run, Stretch, Video, stretch_for
from torchdali.media.video.reading_order import NEAR, ReadingOrder
from torchdali.media.video.yuv import Pixels, copy_frame

_MAX_READERS = 4
_MAX_BYTES = 256 << 20  # of the frames that they keep, for clips that overlap
_AHEAD = 2048  # frames, for which a reader plans when it is made


class _Reader:
    """One sequential decode from a keyframe on, with the latest frames that it has given."""

    def __init__(self, video: Video, entry: int, last: int) -> None:
        # No reader passes a keyframe of an odd video, since damage may lie before it.
        ahead = 0 if video.oddities else _AHEAD
        later = video.entry_frames[np.searchsorted(video.entry_frames, last + ahead, "right") :]
        self.identity = video.identity
        self.first = int(video.entry_frames[entry])  # of those that it can still give
        self.stop = int(later[0]) if len(later) else len(video.ticks)
        self.reached = -1  # the last frame that it has been asked for
        self.users = 0
        self._form, self._lock = video.format, threading.Lock()
        self._kept: dict[int, av.VideoFrame] = {}
        self._start, self._tally = self.first, pyav.PacketCount()
        frames = np.setdiff1d(np.arange(self.first, self.stop), video.lost_frames)
        self._frames = _sequential(video, stretch_for(video, entry, frames), self._tally)

    @property
    def nbytes(self) -> int:
        return len(self._kept) * self._form.nbytes

    def saves_work(self, keyframe: int, frames: Ints) -> bool:
        """Whether it has passed their keyframe. One that is idle need only be near it."""
        is_there = keyframe <= self.reached + (0 if self.users else NEAR)
        return is_there and self.first <= frames[0] and frames[-1] < self.stop

    def read(
        self, frames: Ints, target: Pixels, run: Run, under_way: int, tally: pyav.PacketCount
    ) -> bool:
        """Give some of the run's frames. False if it lacks one, for whatever reason."""
        with self._lock:
            # Batches that are under way together come in any order.
            (start, last), fed = run.request, self._tally.packets
            step = max(last + 1 - start, start - self._start)
            self._start, oldest = start, start - (under_way - 1) * step
            try:
                for number, row in zip(frames.tolist(), target, strict=True):
                    if (frame := self._frame(number, oldest)) is None:
                        return False
                    copy_frame(frame, self._form, row)
                return True
            finally:
                tally.packets += self._tally.packets - fed

    def _frame(self, number: int, oldest: int) -> av.VideoFrame | None:
        kept = self._kept
        while next(reversed(kept), -1) < number:
            if (found := next(self._frames, None)) is None:
                self.stop = next(reversed(kept), -1) + 1
                break
            kept[found[0]] = found[1]
            while len(kept) > 1 and (next(iter(kept)) < oldest or self.nbytes > _MAX_BYTES):
                del kept[dropped := next(iter(kept))]
                self.first = dropped + 1
        return kept.get(number)


def _sequential(
    video: Video, stretch: Stretch, tally: pyav.PacketCount
) -> Iterator[tuple[int, Any]]:
    """A fault only ends it. It may lie past the caller's frames, which a plain decode finds out."""
    with (
        contextlib.suppress(av.FFmpegError, OSError, ValueError),
        demux.opened(video.origin) as stream,
    ):
        yield from pyav.frames_of(video, stretch, stream.codec_context, tally)


class _Readers:
    """A process's readers, from the least recently used on, and its latest requests."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: list[_Reader] = []
        self.order = ReadingOrder()

    @contextlib.contextmanager
    def borrowed(
        self, video: Video, entry: int, frames: Ints, may_open: bool
    ) -> Iterator[_Reader | None]:
        keyframe, last = video.entry_frames[entry], int(frames[-1])
        with self._lock:
            own = (one for one in reversed(self._open) if one.identity == video.identity)
            reader = next((one for one in own if one.saves_work(keyframe, frames)), None)
            if reader is None and may_open:
                reader = _Reader(video, entry, last)
            if reader is not None:
                reader.users, reader.reached = reader.users + 1, max(reader.reached, last)
                self._open = [*(one for one in self._open if one is not reader), reader]
        try:
            yield reader
        finally:
            if reader is not None:
                self._give_back(reader)

    def _give_back(self, reader: _Reader) -> None:
        with self._lock:
            reader.users -= 1
            self._open = self._open[-_MAX_READERS:]
            while len(self._open) > 1 and sum(one.nbytes for one in self._open) > _MAX_BYTES:
                del self._open[0]


@functools.lru_cache(maxsize=1)
def _readers_of(process: int) -> _Readers:
    """A forked process gets its own, since it shares the position in each open file."""
    return _Readers()


def close_all() -> None:
    """Free the decoders, their files and their frames. Those in use finish their clip first."""
    _readers_of.cache_clear()


def decode(run: Run, target: Pixels, under_way: int = 1, in_order: bool | None = None) -> int:
    """Write the run's frames to the rows of `target`, and return how many packets that took.

    `under_way` is the number of batches that the caller may be working on at once. A caller that
    has a `ReadingOrder` of its own passes `in_order`.
    """
    video, tally = run.video, pyav.PacketCount()
    # Bytes in memory have no stamp, and a video of keyframes alone has nothing to save.
    if isinstance(video.source, np.ndarray) or len(video.entry_frames) == len(video.ticks):
        return pyav.decode(run, target)
    if error := video.error_for(run.frames):
        raise error
    readers = _readers_of(os.getpid())
    # The next request goes on from the end of this one, so only that run opens readers.
    if run.frames[-1] != run.request[1]:
        in_order = False
    elif in_order is None:
        in_order = readers.order.goes_on(video, *run.request) or run.request[0] == 0
    keyframes = video.entry_frames[[stretch.entry for stretch in run.stretches]]
    borders = [*np.searchsorted(run.frames, keyframes).tolist(), len(run.frames)]
    left: list[int] = []
    with demux.blamed_on(video.path):
        for at, stretch in enumerate(run.stretches):
            rows = slice(borders[at], borders[at + 1])
            frames = run.frames[rows]
            is_continued = at + 1 == len(keyframes) or keyframes[at + 1] <= frames[-1] + NEAR
            with readers.borrowed(video, stretch.entry, frames, in_order and is_continued) as one:
                if one is None or not one.read(frames, target[rows], run, under_way, tally):
                    left.append(at)
        if len(left) < len(keyframes):
            video.origin.check()
    if not left:
        return tally.packets
    rest = np.concatenate([np.arange(borders[at], borders[at + 1]) for at in left])
    plain = run._replace(frames=run.frames[rest], stretches=[run.stretches[at] for at in left])
    return tally.packets + pyav.decode(plain, [target[row] for row in rest])
