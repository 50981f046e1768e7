"""The types that all shard formats share: a format's scanner reads an `Input` into `Record`s."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from torchdali.core.errors import DecodeError

MAX_PART_BYTES = 2**31 - 1
LINK, REPEATED = -1, -2  # in place of a size


class Input(Protocol):
    """A source of a shard's bytes, which is read from front to back."""

    position: int

    def read(self, count: int) -> bytes:
        """Fewer only at the end."""

    def skip(self, count: int) -> int:
        """How many of them there were."""

    def close(self) -> None: ...


class Part(NamedTuple):
    """One piece of a record, such as a member of a tar file, and its place in the shard."""

    offset: int
    size: int
    data: bytes | None  # None where the scan has passed over it


class Record(NamedTuple):
    """One sample as a shard stores it: a key and some parts."""

    key: str
    parts: dict[str, Part]  # by extension
    end: int  # where a scan finds the next record


Wanted = Callable[[str, int], bool]  # of an extension and a size


class Format(NamedTuple):
    """A kind of shard, with the functions that recognise and scan it."""

    name: str
    scan: Callable[[Input, Wanted], Iterator[Record]]
    starts: Callable[[bytes], bool]  # whether these 512 bytes begin an uncompressed shard


class ShardDamage(Exception):
    """Raised, with the cause, when the rest of a shard cannot be read."""


class BadSample(Exception):
    """Raised when one sample cannot be used, with the cause and optionally a remedy."""

    def of(self, name: str, index: int | None = None) -> DecodeError:
        cause, *remedy = self.args
        return DecodeError(name, cause, index, *(remedy or [_REWRITE]))


_REWRITE = 'Write the sample again, or pass on_error="skip".'


def damaged(shard: str, cause: str, index: int | None = None) -> DecodeError:
    remedy = 'Copy or write the shard again, or pass on_error="skip" to go without the rest of it.'
    return DecodeError(shard, cause, index, remedy)


def take(source: Input, count: int, wanted: bool, what: str) -> bytes | None:
    """The next bytes, which have to be there."""
    if count > MAX_PART_BYTES:
        raise ShardDamage(f"{what} claims {count:,} bytes, and the limit is {MAX_PART_BYTES:,}")
    data = source.read(count) if wanted else None
    found = source.skip(count) if data is None else len(data)
    if found < count:
        raise ShardDamage(f"the shard is cut: it ends at byte {source.position:,}, within {what}")
    return data


def unusable(extension: str, size: int) -> BadSample:
    """For a part whose size is `LINK` or `REPEATED`."""
    if size == REPEATED:
        return BadSample(f"it has two members {extension}")
    return BadSample(
        f"its member {extension} is a link or a sparse file, and does not hold its own bytes",
        'Write the shard with tar --dereference --hard-dereference, or pass on_error="skip".',
    )
