"""Indexes, on demand, a video that belongs to no catalog: a file, a shard's member or bytes."""

from __future__ import annotations

import dataclasses
import functools
import os
import time
import warnings

import numpy as np

from torchdali.io import cached_files
from torchdali.io.cached_files import Encoded
from torchdali.io.member import Member
from torchdali.io.ram_cache import active_cache
from torchdali.io.stamp import Stamp, sampled_stamp, whole_file
from torchdali.media.video import demux, indexer
from torchdali.media.video.index import INCOMPLETE, Video
from torchdali.media.video.index_store import IndexStore, packed_index
from torchdali.media.video.video_file import Origin, checked_stamp

_WORTH_KEEPING = 0.1  # seconds of indexing


def video_at(path: str) -> Video:
    """Return the index of the file at an absolute path."""
    with demux.blamed_on(path):
        stamp, cacheable = _stamp(path, path)
        return _announced(_of_file(Origin(path, path, stamp, cacheable)))


def video_of(source: Encoded | bytes, name: str) -> Video:
    """Return the index of a video, without opening any file that it refers to.

    Errors call the video `name`.
    """
    with demux.blamed_on(name):
        if not isinstance(source, (str, Member)):
            data = source if isinstance(source, np.ndarray) else np.frombuffer(source, np.uint8)
            if not data.size:
                raise ValueError("the file is empty")
            return _announced(indexer.index_of(Origin(name, data, Stamp(data.size))))
        path = source if isinstance(source, str) else source.path
        path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        shard = None if isinstance(source, str) else source.shard
        stamp, cacheable = (shard.stamp, True) if shard else _stamp(path, name)
        offset, size = (0, stamp.size) if isinstance(source, str) else map(int, source[1:3])
        if not size:
            raise ValueError("the file is empty")
        if offset + size > stamp.size:
            there = max(stamp.size - offset, 0)
            raise ValueError(f"its shard ends after {there:,} of its {size:,} bytes")
        member = Member(path, offset, size, shard)
        return _announced(_of_member(Origin(name, member, stamp, cacheable)))


def _announced(video: Video) -> Video:
    if flaws := video.oddities & INCOMPLETE:
        text = f"{video.path} is damaged or cut short ({flaws.description})."
        warnings.warn(f"{text} Its intact parts are used.", stacklevel=3)
    return video


def _stamp(path: str, name: str) -> tuple[Stamp, bool]:
    """And whether it is taken to stay as it is, so that a RAM cache may keep it."""
    cache = active_cache()
    if cache is not None and (kept := cached_files.stamp_if_unchanged(path, cache)):
        is_enough = kept.has_change_time or not os.path.exists(path)
        return kept if is_enough else checked_stamp(name, path), True
    return checked_stamp(name, path), False


@functools.lru_cache(maxsize=256)
def _of_member(origin: Origin) -> Video:
    return indexer.index_of(origin)


@functools.lru_cache(maxsize=256)
def _of_file(origin: Origin) -> Video:
    path, store = origin.name, IndexStore(origin.name)
    if kept := store.current(path):
        return dataclasses.replace(kept, cacheable=origin.cacheable)
    start = time.thread_time()
    video = indexer.index_of(origin)
    # A cache file for each of many short videos would cost more than it saves.
    if time.thread_time() - start > _WORTH_KEEPING:
        stamp = sampled_stamp(path)._replace(content=whole_file(path))
        origin.check_disk()
        with store.locked():
            store.add([(path, packed_index(dataclasses.replace(video, stamp=stamp)))])
    return video
