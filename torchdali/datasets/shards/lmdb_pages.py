"""Checks an LMDB file's pages, since the library ends the process at one that is cut or lost."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator

from torchdali.datasets.shards.records import ShardDamage

_HEADER = struct.Struct("=Q2xHH2x")  # a page's number, its kind, and the end of its nodes' offsets
_NODE = struct.Struct("=IHH")  # size, flags and key size. The first two are a branch's child.
# Magic, version, depth and root of the free list's tree and of the samples', and transaction.
_META = struct.Struct("=16xII16x" + "6xH32xQ" * 2 + "8xQ")
_FORMAT = 0xBEEFC0DE, 1
_BRANCH, _LEAF, _OVERFLOWS = 1, 2, 1


def check(file: str, page_bytes: int, pages: int) -> None:
    """Raises `ShardDamage`. Of a format other than LMDB 0.9's, only the size is checked."""
    with open(file, "rb", buffering=0) as opened:
        size, reader = os.fstat(opened.fileno()).st_size, _Pages(opened.fileno(), page_bytes)
        cut = ShardDamage(
            f"the database is cut: it has {size:,} of its {pages * page_bytes:,} bytes"
        )
        absent = range(size // page_bytes, pages)
        try:
            metas = (_META.unpack_from(reader.read(number)) for number in (0, 1))
            meta = max(metas, key=lambda one: one[-1])
            is_known = meta[:2] == _FORMAT
            # Pages that a transaction takes and frees again are never written, even the last.
            free = reader.free(*meta[2:4]) if absent and is_known else set()
            if not all(number in free for number in absent):
                raise cut
        except (ShardDamage, struct.error):
            raise cut from None
        if is_known:
            for _ in reader.leaves(*meta[4:6]):
                pass


class _Pages:
    """A reader of the pages of an LMDB file, which walks its trees."""

    def __init__(self, descriptor: int, page_bytes: int) -> None:
        self._descriptor, self._page_bytes = descriptor, page_bytes
        self._count = os.fstat(descriptor).st_size // page_bytes

    def read(self, number: int, count: int = 1) -> bytes:
        """Zeros if they are not in the file."""
        if number + count > self._count:
            return bytes(self._page_bytes)
        return os.pread(self._descriptor, count * self._page_bytes, number * self._page_bytes)

    def leaves(self, depth: int, number: int) -> Iterator[bytes]:
        if not depth:
            return
        own, kind, end = _HEADER.unpack_from(page := self.read(number))
        fits = own == number and kind & 3 == (_LEAF if depth == 1 else _BRANCH)
        if not (fits and _HEADER.size < end <= len(page) - _NODE.size):
            raise ShardDamage(f"the database is corrupt at byte {number * self._page_bytes:,}")
        if depth == 1:
            yield page
        else:
            for low, high, _ in _nodes(page):
                yield from self.leaves(depth - 1, low | high << 32)

    def free(self, depth: int, root: int) -> set[int]:
        numbers = set[int]()
        for page in self.leaves(depth, root):
            for size, flags, start in _nodes(page):
                data = page[start:]
                if flags & _OVERFLOWS:
                    (first,) = struct.unpack_from("=Q", data)
                    count = -(-(_HEADER.size + size) // self._page_bytes)
                    data = self.read(first, count)[_HEADER.size :]
                (count,) = struct.unpack_from("=Q", data)
                numbers.update(struct.unpack_from(f"=8x{count}Q", data))
        return numbers


def _nodes(page: bytes) -> Iterator[tuple[int, int, int]]:
    """Each one's size, its flags, and where its value starts."""
    count = (_HEADER.unpack_from(page)[2] - _HEADER.size) // 2
    for at in struct.unpack_from(f"={count}H", page, _HEADER.size):
        if at + _NODE.size > len(page):
            raise ShardDamage("the database is corrupt: an entry lies outside its page")
        size, flags, key_size = _NODE.unpack_from(page, at)
        yield size, flags, at + _NODE.size + key_size
