"""The identity of a local file, by which indexes and caches notice that it has changed.

Size and time of modification are not enough, since `cp -p`, `rsync -t` and reproducible archives
keep both. No program can set the change time, so it and the inode show that a file is untouched.
Where those two differ, as after a remount, a copy or a `chmod`, digests of the bytes decide. On a
disk that keeps no change time, the digest of a sample is always compared.
"""

from __future__ import annotations

import hashlib
import os
import stat
import time
from collections.abc import Callable
from typing import NamedTuple

_BLOCKS, _BLOCK_BYTES = 16, 4096  # of the sample, from the file's first byte to its last
_SECOND = 10**9
_TICK = _SECOND // 100  # two writes within one tick of the kernel's clock leave the same times
# Seconds for which a shard's sample is not taken again. A batch may read from a hundred shards.
SHARD_TRUST = 1.0

ContentDigest = Callable[[str], int]  # of all that an index of the file at that path rests on


class Stamp(NamedTuple):
    """What `stat` says of a file, and optionally digests of its bytes. Each fits in an int64."""

    size: int
    modified: int = 0  # nanoseconds
    changed: int = 0
    inode: int = 0
    sample: int = 0  # the digest of a few blocks, or 0 if none was taken
    content: int = 0  # a `ContentDigest`'s

    @property
    def status(self) -> tuple[int, ...]:
        """The part that `stat` gives."""
        return self[:4]

    @property
    def has_change_time(self) -> bool:
        """SquashFS, FAT and mounted buckets give 0 or a coarse time of modification for it."""
        return self.changed not in (0, self.modified) or self.changed % _TICK != 0

    def is_recent(self, start: int) -> bool:
        """Whether the file may have been written since that `time.time_ns()`."""
        return start - _TICK < self.changed < time.time_ns() + _TICK


def stamp_of(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino % 2**63)


def identity_of(path: str, status: os.stat_result) -> Stamp:
    """The cheapest stamp that differs for a file that has been replaced or rewritten."""
    stamp = stamp_of(status)
    needs_sample = not stamp.has_change_time and stat.S_ISREG(status.st_mode)
    return stamp._replace(sample=_sample_of(path, stamp.size)) if needs_sample else stamp


def settled_stamp(path: str) -> Stamp:
    """Take it before reading the file. Any write from then on gives the file another stamp."""
    stamp = stamp_of(os.stat(path))
    if stamp.is_recent(now := time.time_ns()):
        time.sleep(max(stamp.changed + _TICK - now, 0) / _SECOND)
    return stamp


def sampled_stamp(path: str) -> Stamp:
    """A `settled_stamp` with its sample."""
    stamp = settled_stamp(path)
    return stamp._replace(sample=_sample_of(path, stamp.size))


def _sample_of(path: str, size: int) -> int:
    last = max(size - _BLOCK_BYTES, 0)
    starts = sorted({last * block // (_BLOCKS - 1) for block in range(_BLOCKS)})
    with open(path, "rb", buffering=0) as file:
        return digest_of(b"".join(os.pread(file.fileno(), _BLOCK_BYTES, at) for at in starts))


def digest_of(data: bytes) -> int:
    """63 bits of its SHA-256, and never 0."""
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "big") >> 1 or 1


def whole_file(path: str) -> int:
    """The `ContentDigest` of every byte."""
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest_of(digest.digest())


def no_content(path: str) -> int:
    """The `ContentDigest` of a file of which nothing is remembered, so that the sample decides."""
    return 0


def renewed(kept: Stamp, path: str, content_of: ContentDigest | None) -> Stamp | None:
    """The stamp of the file at `path` if it has the bytes that `kept` was taken of, or else None.

    Without `content_of`, a file with another change time is the same only if the sample covers it.
    """
    now = stamp_of(os.stat(path))
    if now.status == kept.status and (now.has_change_time or not kept.sample):
        return kept
    if (now.size, now.modified) != (kept.size, kept.modified) or not (kept.sample and now.size):
        return None
    if (now := sampled_stamp(path)).sample != kept.sample:
        return None
    is_certain = now.changed == kept.changed or now.size <= _BLOCKS * _BLOCK_BYTES
    if is_certain or (content_of is not None and content_of(path) == kept.content):
        return now._replace(content=kept.content)
    return None


_confirmed: dict[int, float] = {}  # when two stamps turned out to be of one file, by their hash


def is_unchanged(
    kept: Stamp, path: str, status: os.stat_result, content_of: ContentDigest, trust: float = 0
) -> bool:
    """For a file in use, whose `stat` is `status`. Its bytes are compared once for each change.

    Without a change time, they are compared again unless that was done `trust` seconds ago.
    """
    now = stamp_of(status)
    if now.status == kept.status and now.has_change_time:
        return True
    key = hash((kept, now))
    if key in _confirmed and (now.has_change_time or time.monotonic() < _confirmed[key] + trust):
        return True
    if (found := renewed(kept, path, content_of)) is None or found.status != now.status:
        return False
    _confirmed[key] = time.monotonic()
    return True
