"""Bytes by key, in two memory files that any number of processes read and add to."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import mmap
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import blake2s
from typing import Any

import google_crc32c
import numpy as np

from torchdali.core.draws import Ints
from torchdali.io import ram_sharing
from torchdali.io.ram_table import BUCKET, NO_CHECK, SLOT_BYTES, Check, Digests, SlotTable

# The index file starts with these words, and then each process's hits and misses.
_BUDGET, _BEGAN, _END, _GENERATION, _ENTRIES, _COUNTS = range(6)
_HEADER_BYTES = 4096
_COUNTERS = (_HEADER_BYTES // 8 - _COUNTS) // 2
_START = 1  # of the data, since an offset of 0 marks an empty slot
_MOST_BUFFERS = 1024  # Linux's IOV_MAX
_BLANK = blake2s(digest_size=16)

# Gives the version that a value's source has now, or None if the source is gone.
VersionOf = Callable[..., int | None]

_open: weakref.WeakValueDictionary[str, RamCache] = weakref.WeakValueDictionary()


def digest_of(key: str) -> bytes:
    state = _BLANK.copy()
    state.update(key.encode("utf-8", "surrogatepass"))
    return state.digest()


def digests_of(keys: Iterable[str]) -> Digests:
    return np.frombuffer(b"".join(map(digest_of, keys)), np.int64).reshape(-1, 2)


class RamCache:
    """A store of bytes by key, in memory that a job's processes share.

    It keeps the first value of each key until it is full. A value that is put with a `Check` is
    compared with its source once in each generation, and dropped if that has changed. One that
    fails its CRC-32C is dropped too.
    """

    _counter: int  # where this process counts, or 0 before it has

    def __init__(self, name: str, index: int, data: int) -> None:
        """A process has one for a name, since closing any descriptor of `index` ends its locks."""
        self.name, self._index, self._data = name, index, data
        self.data_path = f"/proc/self/fd/{data}"
        for descriptor in (index, data):
            weakref.finalize(self, os.close, descriptor).atexit = False
        memory = memoryview(mmap.mmap(index, 0))
        self._header = memory[:_HEADER_BYTES].cast("q")
        self._table = SlotTable(memory[_HEADER_BYTES:])
        self._most_entries = (len(memory) - _HEADER_BYTES) // SLOT_BYTES * 3 // 4
        self.budget = self._header[_BUDGET]
        self.began = self._header[_BEGAN] / 1e9
        self._limit = self.budget - len(memory)
        self.reset_locks()
        _open[name] = self
        ram_sharing.announce(f"{name}-index", index)
        ram_sharing.announce(f"{name}-data", data)
        _watch_forks()

    @classmethod
    def created(cls, prefix: str, budget: int) -> RamCache:
        name = f"{prefix}-{os.urandom(8).hex()}"
        data, index = ram_sharing.create(f"{name}-data"), ram_sharing.create(f"{name}-index")
        # A small budget may be meant for small files. A large table would only spread them out.
        slots = max(min(budget // 512, 1 << 20), budget // 4096, BUCKET) // BUCKET * BUCKET
        os.write(index, np.array([budget, time.time_ns(), _START], np.int64).tobytes())
        os.ftruncate(index, _HEADER_BYTES + slots * SLOT_BYTES)
        return cls(name, index, data)

    @classmethod
    def attached(cls, name: str) -> RamCache | None:
        """None if no process has it any more."""
        if (cache := _open.get(name)) is not None:
            return cache
        index, data = ram_sharing.attach(f"{name}-index"), ram_sharing.attach(f"{name}-data")
        if index is not None and data is not None and os.fstat(index).st_size > _HEADER_BYTES:
            return cls(name, index, data)
        for descriptor in (index, data):
            if descriptor is not None:
                os.close(descriptor)
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.name,)

    @property
    def generation(self) -> int:
        return self._header[_GENERATION]

    def start_generation(self) -> None:
        """From now on, each kept file is looked at once more before it is used."""
        self._header[_GENERATION] = time.monotonic_ns()

    def get(self, key: str, version_of: VersionOf | None = None) -> bytes | None:
        data = self.peek(key, version_of)
        self.count(data is not None, data is None)
        return data

    def peek(self, key: str, version_of: VersionOf | None = None) -> bytes | None:
        """`get`, but neither a hit nor a miss."""
        digest = digest_of(key)
        offset, size, checksum, generation, version = self._table.find_checked(digest)
        if version_of and version and generation != (now := self.generation):
            offset *= self._still_holds(digest, version, now, version_of())
        if not offset:
            return None
        data = os.pread(self._data, size, offset)
        if len(data) == size and google_crc32c.value(data) == checksum:
            return data
        self._table.drop(digest, version)
        return None

    def put(self, key: str, data: Any, check: Check = NO_CHECK) -> None:
        """`data` is bytes or any other contiguous buffer."""
        self.put_all([digest_of(key)], [data], [check])

    def places(self, digests: Digests, version_of: VersionOf | None = None) -> Ints:
        """Rows of offsets in `data_path`, which are 0 for misses, of sizes and of checksums.

        The reader has to compare the checksums. `version_of` takes a key's number.
        """
        found, now = self._table.find_all(digests), self.generation
        offsets, _, _, generations, versions = found
        if version_of:
            for row in ((generations != now) & (versions != 0)).nonzero()[0].tolist():
                digest, version = digests[row].tobytes(), int(versions[row])
                offsets[row] *= self._still_holds(digest, version, now, version_of(row))
        self.count(hits := int(np.count_nonzero(offsets)), len(offsets) - hits)
        return found[:3]

    def _still_holds(self, digest: bytes, kept: int, generation: int, found: int | None) -> bool:
        """A source that is gone goes on as it was last seen."""
        if holds := found in (None, kept):
            self._table.confirm(digest, kept, generation)
        else:
            self._table.drop(digest, kept)
        return holds

    def room(self) -> int:
        """The size of the largest value that still fits, or less than 0."""
        return self._limit - self._header[_END] if self._free_slots() > 0 else -1

    def _free_slots(self) -> int:
        return self._most_entries - self._header[_ENTRIES]

    def put_all(
        self, digests: Sequence[bytes], values: Sequence[Any], checks: Sequence[Check] = ()
    ) -> None:
        room, checks = self.room(), checks or [NO_CHECK] * len(values)
        views = [memoryview(value) for value in values]
        fitting = [
            (digest, view, google_crc32c.value(view.tobytes()), check)
            for digest, view, check in zip(digests, views, checks, strict=True)
            if view.nbytes <= room
        ]
        for start in range(0, len(fitting), _MOST_BUFFERS):
            # What the system has no memory or lock for is read from its source again.
            with contextlib.suppress(OSError), self._writing():
                self._append(fitting[start : start + _MOST_BUFFERS])

    def _append(self, entries: list[tuple[bytes, memoryview, int, Check]]) -> None:
        """The bytes, then their claim, then their slots: it may be killed between any two."""
        new: dict[bytes, tuple[memoryview, int, Check]] = {}
        room, slots, offset = self.room(), self._free_slots(), self._header[_END]
        for digest, view, checksum, check in entries:
            fits = view.nbytes <= room and len(new) < slots
            if fits and digest not in new and not self._table.find(digest)[0]:
                new[digest] = view, checksum, check
                room -= view.nbytes
        if not new:
            return
        end = offset + os.pwritev(self._data, [view for view, *_ in new.values()], offset)
        self._header[_END] = end
        self._header[_ENTRIES] += len(new)
        for digest, (view, checksum, check) in new.items():
            if offset + view.nbytes <= end:
                self._table.add(digest, offset, view.nbytes, checksum, check)
            offset += view.nbytes

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        # A memory file has no path for `file_lock`, and this runs for every batch. A record lock is
        # not inherited, so no worker keeps that of a killed parent.
        with self._writer:
            try:
                fcntl.lockf(self._index, fcntl.LOCK_EX, 1)
                yield
            finally:
                fcntl.lockf(self._index, fcntl.LOCK_UN, 1)

    def count(self, hits: int, misses: int) -> None:
        with self._counting:
            self._counter = at = self._counter or self._claim_counter()
            self._header[at] += hits
            self._header[at + 1] += misses

    def _claim_counter(self) -> int:
        """One that no living process has. Beyond so many processes, a count may get lost."""
        for at in range(_COUNTS, _COUNTS + 2 * _COUNTERS, 2):
            with contextlib.suppress(OSError):
                fcntl.lockf(self._index, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, at)
                return at
        return _COUNTS + 2 * (os.getpid() % _COUNTERS)

    def stats(self) -> dict[str, int]:
        """Of all processes together."""
        counts = self._header[_COUNTS:].tolist()
        return {
            "bytes": self._header[_END] - _START,
            "budget": self.budget,
            "hits": sum(counts[0::2]),
            "misses": sum(counts[1::2]),
        }

    def reset_locks(self) -> None:
        """A forked child needs its own, since another thread may have held the parent's."""
        self._writer, self._counting, self._counter = threading.Lock(), threading.Lock(), 0


def _unpickled(name: str) -> RamCache:
    """Where it is out of reach, as in a later job, one that keeps nothing."""
    if (cache := _open.get(name)) is not None:
        return cache
    with ram_sharing.creation_lock():
        return RamCache.attached(name) or RamCache.created("torchdali-none", 0)


def _after_fork() -> None:
    for cache in list(_open.values()):
        cache.reset_locks()


@functools.cache
def _watch_forks() -> None:
    os.register_at_fork(after_in_child=_after_fork)
