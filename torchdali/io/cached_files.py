"""Reading local files through the RAM cache."""

from __future__ import annotations

import os
import stat
import struct
import time
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from torchdali.io.member import Member
from torchdali.io.ram_cache import RamCache
from torchdali.io.ram_table import NO_CHECK, Check
from torchdali.io.stamp import Stamp, identity_of, settled_stamp, stamp_of

Encoded = str | Member | npt.NDArray[np.uint8]  # where the file is, or its bytes
Buffer = bytes | memoryview | npt.NDArray[np.uint8]

# A larger file stays on disk until it is decoded, so that one that is no image costs nothing.
MAX_READ_BYTES = 64 << 20
_STAMP = struct.Struct(f"{len(Stamp._fields)}q")
_NO_VERSION = -1  # of a file that was written or removed as it was read. It matches no other.
_FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE. Two writes in one of its ticks leave the same times.


def keys_of(sources: Sequence[str | Member]) -> list[str]:
    """They start with a slash and a NUL, as no path or URL does."""
    texts = [one if isinstance(one, str) else _text_of(one) for one in sources]
    folder = ""
    return [
        "/\0" + text if text[:1] == "/" else f"/\0{(folder := folder or here())}/{text}"
        for text in texts
    ]


def here() -> str:
    """The folder in which relative paths start."""
    try:
        return os.getcwd()
    except OSError:  # it has been removed, and holds no file
        return "\0"


def _text_of(member: Member) -> str:
    path, offset, size, shard = member
    return f"{path}\0{offset}\0{size}\0{hash(shard.stamp) if shard else ''}"


def version_of(source: str | Member) -> int | None:
    """A number above 0 that changes when the file does, or None if there is no such file."""
    stamp = _stamp_of(source)
    return None if stamp is None else _version(stamp)


def _version(stamp: Stamp) -> int:
    return hash(stamp) % 2**62 + 1


def _stamp_of(source: str | Member) -> Stamp | None:
    path = source if isinstance(source, str) else source.path
    try:
        return identity_of(path, os.stat(path))
    except (OSError, ValueError):  # which is for a NUL in the path
        return None


class Reading:
    """The moment before some files are read for the cache, from which their `Check`s are made."""

    def __init__(self, cache: RamCache) -> None:
        self._generation, self._start = cache.generation, time.time_ns()

    def check_of(self, source: str | Member, data: Buffer) -> Check:
        """After `data` has been read, when even a network disk answers from memory."""
        if isinstance(source, Member) and source.shard is not None:
            return NO_CHECK
        stamp = _stamp_of(source)
        if stamp is not None and stamp.is_recent(self._start):
            stamp = _stamp_if_it_holds(source, data)
        return Check(self._generation, _NO_VERSION if stamp is None else _version(stamp))


def _stamp_if_it_holds(source: str | Member, data: Buffer) -> Stamp | None:
    """For a file that may have been written while it was read."""
    member = Member(source, 0, len(data)) if isinstance(source, str) else source
    try:
        stamp = settled_stamp(member.path)
        is_whole = member is source or stamp.size == len(data)
        found = _stamp_of(source)
        is_settled = found is not None and found.status == stamp.status
        return found if is_whole and is_settled and member.read() == bytes(data) else None
    except OSError:
        return None


def if_kept(source: Encoded, cache: RamCache | None) -> Encoded:
    """Its bytes if the cache has them. This counts as no hit or miss."""
    if cache is None or isinstance(source, np.ndarray):
        return source
    data = cache.peek(keys_of([source])[0], lambda: version_of(source))
    return source if data is None else np.frombuffer(data, np.uint8)


def through(source: Encoded, cache: RamCache | None) -> Encoded:
    """Its bytes, which the cache then has. What is too large or no plain file stays as it is."""
    if cache is None or isinstance(source, np.ndarray):
        return source
    (key,) = keys_of([source])
    if (data := cache.get(key, lambda: version_of(source))) is None:
        reading = Reading(cache)
        if isinstance(source, Member):
            data = source.read()
        elif stat.S_ISREG((status := os.stat(source)).st_mode) and status.st_size <= MAX_READ_BYTES:
            with open(source, "rb", buffering=0) as file:
                data = file.readall()
        else:
            return source
        if 0 < len(data) <= cache.room():
            cache.put(key, data, reading.check_of(source, data))
    return np.frombuffer(data, np.uint8)


def stamp_if_unchanged(path: str, cache: RamCache) -> Stamp | None:
    """The stamp of a file that is as it was before the cache began, which may therefore keep it.

    It looks each time, since a dataset may put one image after another under the same path. A file
    that has been removed goes on as it was last seen.
    """
    (key,) = keys_of([f"{path}\0version"])
    first = cache.peek(key)
    try:
        status = os.stat(path)
    except OSError:
        return None if first is None else Stamp(*_STAMP.unpack(first))
    version = _STAMP.pack(*stamp_of(status))
    if first is None and status.st_ctime < min(cache.began, time.clock_gettime(_FILE_CLOCK)):
        cache.put(key, version)
        first = cache.peek(key)  # which another worker may have put, or a full cache refused
    return stamp_of(status) if first == version else None
