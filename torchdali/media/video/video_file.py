"""Reads a video's bytes from a file, a shard's member or an array, through any RAM cache."""

from __future__ import annotations

import errno
import os
import re
import stat
from dataclasses import dataclass

import numpy as np

from torchdali.core.errors import DecodeError, as_cause
from torchdali.io.cached_files import Encoded, keys_of
from torchdali.io.member import Member
from torchdali.io.ram_cache import RamCache, active_cache
from torchdali.io.stamp import Stamp, identity_of, is_unchanged, whole_file

CHANGED = "the file has changed since it was indexed"
_BLOCK_BYTES = 256 << 10


def checked_stamp(name: str, path: str, expected: Stamp | None = None) -> Stamp:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a regular file")
    if expected is not None and not is_unchanged(expected, path, status, whole_file):
        raise DecodeError(name, CHANGED, remedy="Make the dataset again, which renews the index.")
    if not status.st_size:
        raise ValueError("the file is empty")
    return expected or identity_of(path, status)


@dataclass(frozen=True)
class Origin:
    """Where a video's bytes are, and the stamp by which a change to them is noticed."""

    name: str
    source: Encoded
    stamp: Stamp  # a member's is its shard's
    cacheable: bool = True  # not if it may be a scratch file, whose stamp may repeat

    def cache(self) -> RamCache | None:
        kept = self.cacheable and not isinstance(self.source, np.ndarray)
        return active_cache() if kept else None

    def check(self) -> None:
        """Raises if it has changed. A cache keeps it as it was, and checks at each miss."""
        if self.cache() is None:
            self.check_disk()

    def check_disk(self) -> None:
        """Raises if it has changed. Called after a read, it shows that the bytes are right."""
        if isinstance(self.source, str):
            checked_stamp(self.name, self.source, self.stamp)
        elif isinstance(self.source, Member):
            if self.source.shard is None:
                checked_stamp(self.name, self.source.path, self.stamp)
            else:
                self.source.shard.check()


class VideoFile:
    """A file object over an `Origin`, with as many methods as PyAV needs.

    It opens the file on disk only when a read misses the cache.
    """

    def __init__(self, origin: Origin) -> None:
        source = origin.source
        self._origin, self._cache = origin, origin.cache()
        self._source = Member(source, 0, origin.stamp.size) if isinstance(source, str) else source
        self._file: int | None = None
        self._failure: Exception | None = None
        self._position = 0
        self._latest = -1, b""
        self.size = int(self._source.size)

    @property
    def name(self) -> str:
        """FFmpeg tells some formats by their extension, and would take the rest for a URL."""
        return "video" + "".join(re.findall(r"\.\w{1,8}\Z", self._origin.name, re.ASCII))

    def read_at(self, start: int, count: int) -> bytes:
        end = min(start + count, self.size)
        if end <= start:
            return b""
        if isinstance(self._source, np.ndarray):
            return self._source[start:end].tobytes()
        if self._cache is None:
            return self._from_disk(self._source, start, end)
        return b"".join(
            self._block(self._source, self._cache, at)[max(start - at, 0) : end - at]
            for at in range(start - start % _BLOCK_BYTES, end, _BLOCK_BYTES)
        )

    def _block(self, member: Member, cache: RamCache, at: int) -> bytes:
        if self._latest[0] != at:
            key = f"{keys_of([member])[0]}\0{self._origin.stamp}\0{at}"
            if (data := cache.get(key)) is None:
                data = self._from_disk(member, at, min(at + _BLOCK_BYTES, self.size))
                self._origin.check_disk()
                cache.put(key, data)
            self._latest = at, data
        return self._latest[1]

    def _from_disk(self, member: Member, start: int, end: int) -> bytes:
        """With three system calls, where a file object makes seven. Each passes the GIL."""
        if self._file is None:
            try:  # without waiting for a named pipe's writer
                self._file = os.open(member.path, os.O_RDONLY | os.O_NONBLOCK)
            except OSError:
                self._origin.check()  # which knows the cause better
                raise
        parts = []
        while start < end:  # one read gives 2 GB at most
            parts.append(os.pread(self._file, end - start, member.offset + start))
            if not parts[-1]:
                raise ValueError(CHANGED)
            start += len(parts[-1])
        return b"".join(parts)

    def read(self, count: int) -> bytes:
        """A failure ends the file, and is raised on exit. PyAV would print it, and read again."""
        try:
            data = b"" if self._failure else self.read_at(self._position, count)
        except (OSError, ValueError) as error:
            data, self._failure = b"", error
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            return -errno.EINVAL  # a demuxer may try it, and go on
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def __enter__(self) -> VideoFile:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._file is not None:
            os.close(self._file)
            if not isinstance(error, (DecodeError, KeyboardInterrupt)):
                self._origin.check()
        if self._failure is not None:
            try:
                raise self._failure from (error and as_cause(error))
            finally:
                self._failure = None  # its traceback leads back here
