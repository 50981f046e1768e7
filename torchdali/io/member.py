"""A file that lies within another, such as a member of a tar shard, or within a block of memory."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from torchdali.core.draws import Ints
from torchdali.core.errors import ShardChanged
from torchdali.io.stamp import SHARD_TRUST, ContentDigest, Stamp, is_unchanged


class Shard(NamedTuple):
    """A local file that holds members, as it was when their places were found."""

    path: str
    stamp: Stamp
    content_of: ContentDigest

    def check(self, trust: float = SHARD_TRUST) -> None:
        """Raises `ShardChanged`. Called after a read, it shows that the bytes are right."""
        try:
            status = os.stat(self.path)
            is_same = is_unchanged(self.stamp, self.path, status, self.content_of, trust)
        except FileNotFoundError:
            is_same = False
        if not is_same:
            raise ShardChanged(
                f"{self.path} has changed since the dataset was made.\nMake the dataset again, "
                "which takes the file as it is now."
            )


class Member(NamedTuple):
    """A range of bytes in a local file, which is a file of its own."""

    path: str  # of the local file that holds it
    offset: int
    size: int
    shard: Shard | None = None  # that file, if it has to stay as it was

    def read(self) -> bytes:
        try:
            with open(self.path, "rb") as file:
                file.seek(self.offset)
                data = file.read(self.size)
        finally:
            if self.shard is not None:
                self.shard.check()
        if len(data) < self.size:
            raise OSError(f"its shard ends after {len(data):,} of its {self.size:,} bytes")
        return data


class MemberColumns(Sequence[Member]):
    """A batch of members. The native reader takes the columns, so that none of them is made."""

    def __init__(self, shards: list[Shard], owners: Ints, offsets: Ints, sizes: Ints) -> None:
        """`owners` are places in `shards`."""
        self.shards, self.owners, self.offsets, self.sizes = shards, owners, offsets, sizes

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, row: Any) -> Any:
        shard = self.shards[self.owners[row]]
        return Member(shard.path, int(self.offsets[row]), int(self.sizes[row]), shard)

    def __iter__(self) -> Iterator[Member]:
        shards = list(map(self.shards.__getitem__, self.owners.tolist()))
        paths = [shard.path for shard in shards]
        columns = paths, self.offsets.tolist(), self.sizes.tolist(), shards
        return map(_member, zip(*columns, strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def shards_of(sources: Sequence[Any], rows: Ints) -> list[Shard]:
    """Those that hold the members among these rows of `sources`, each once."""
    if isinstance(sources, MemberColumns):
        return [sources.shards[owner] for owner in set(sources.owners[rows].tolist())]
    shards = (getattr(sources[row], "shard", None) for row in rows.tolist())
    return list({id(shard): shard for shard in shards if shard}.values())


class ByteRanges(Sequence[npt.NDArray[np.uint8]]):
    """A batch of files that lie in one block of memory. The native reader takes the columns."""

    def __init__(self, memory: npt.NDArray[np.uint8], offsets: Ints, sizes: Ints) -> None:
        self.memory, self.offsets, self.sizes = memory, offsets, sizes

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, row: Any) -> Any:
        return self.memory[self.offsets[row] :][: self.sizes[row]]


_member = functools.partial(tuple.__new__, Member)  # without a call of Python code
