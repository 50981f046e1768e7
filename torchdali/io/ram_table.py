"""A hash table in shared memory, from 128-bit keys to places in a file. Reading takes no lock.

A slot is seven words: the key's halves, XORed with the offset and the size, then those two, the
value's checksum and a `Check`. So a slot that is damaged or half written, by a process that is slow
or was killed, matches no key.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from torchdali.core.draws import Ints

Digests = npt.NDArray[np.int64]  # two words a key

_WORDS = 7
SLOT_BYTES = 8 * _WORDS
BUCKET = 8  # slots that a batch looks at in one step
_MOST_BUCKETS = 256  # that a search goes through, since damage may leave no empty slot to end it
_HALVES = struct.Struct("=qq")


class Check(NamedTuple):
    """When a value was last compared with its source, and what the source was then."""

    generation: int  # the cache's
    version: int  # 0 for a value that cannot go stale, since its key names the version


NO_CHECK = Check(0, 0)


class SlotTable:
    """A table that gives the offset and the size of each key's bytes.

    Offsets are above 0. The caller keeps some slots empty, and lets one writer in at a time.
    """

    def __init__(self, memory: memoryview) -> None:
        self._words = memory.cast("q")
        self._buckets = np.frombuffer(memory, np.int64).reshape(-1, BUCKET, _WORDS)

    def find(self, digest: bytes) -> tuple[int, int]:
        """The offset and size, or zeros."""
        return self._probe(*_HALVES.unpack(digest))[1:]

    def add(self, digest: bytes, offset: int, size: int, checksum: int, check: Check) -> None:
        low, high = _HALVES.unpack(digest)
        words, at = self._words, self._probe(low, high)[0]
        words[at], words[at + 1], words[at + 3] = low ^ offset, high ^ size, size
        words[at + 4], words[at + 5], words[at + 6] = checksum, *check
        words[at + 2] = offset

    def find_checked(self, digest: bytes) -> list[int]:
        """The offset, the size, the checksum and the `Check`'s fields. A miss has the offset 0."""
        at, offset, _ = self._probe(*_HALVES.unpack(digest))
        return self._words[at + 2 : at + _WORDS].tolist() if offset else [0] * (_WORDS - 2)

    def confirm(self, digest: bytes, version: int, generation: int) -> None:
        """Like `drop`, it takes no lock, and leaves alone a newer value of the same key."""
        at, offset, _ = self._probe(*_HALVES.unpack(digest))
        if offset and self._words[at + 6] == version:
            self._words[at + 5] = generation

    def drop(self, digest: bytes, version: int) -> None:
        """The slot stays taken, so that the keys behind it are still found."""
        at, offset, _ = self._probe(*_HALVES.unpack(digest))
        if offset and self._words[at + 6] == version:
            self._words[at] = self._words[at + 1] = 0

    def _probe(self, low: int, high: int) -> tuple[int, int, int]:
        words, at = self._words, low % len(self._buckets) * BUCKET * _WORDS
        for _ in range(_MOST_BUCKETS * BUCKET):
            if not (offset := words[at + 2]):
                break
            if words[at] ^ offset == low and words[at + 1] ^ (size := words[at + 3]) == high:
                return at, offset, size
            at = (at + _WORDS) % len(words)
        return at, 0, 0

    def find_all(self, digests: Digests) -> Ints:
        """`find_checked` for many keys: five rows, with a column a key."""
        places = np.zeros((len(digests), _WORDS - 2), np.int64)
        rows, buckets = np.arange(len(digests)), digests[:, 0]
        for _ in range(_MOST_BUCKETS):
            buckets = buckets % len(self._buckets)
            slots = self._buckets.take(buckets, 0)
            same = slots[..., 0] ^ slots[..., 2] == digests[:, :1]
            same &= slots[..., 1] ^ slots[..., 3] == digests[:, 1:]
            found, columns = same.nonzero()
            places[rows[found]] = slots[found, columns, 2:]
            further = slots[:, -1, 2] != 0
            further[found] = False
            rows, buckets, digests = rows[further], buckets[further] + 1, digests[further]
            if not len(rows):
                break
        return places.T
