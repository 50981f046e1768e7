"""Scans a tar file for samples, which are runs of members whose names agree up to the first dot.

Python's `tarfile` takes a file that is cut between members, or has a damaged header after the
first, for a complete one.
"""

from __future__ import annotations

import contextlib
import re
import zlib
from collections.abc import Iterator

from torchdali.datasets.shards.records import (
    LINK,
    REPEATED,
    Format,
    Input,
    Part,
    Record,
    ShardDamage,
    Wanted,
    take,
)

_BLOCK = 512
_ZEROS = bytes(_BLOCK)
_MAX_EXTENDED_BYTES = 1 << 20
_FILES, _LINKS, _EXTENDED = b"0\x007", b"12S", b"xXgLK"  # a sparse file's bytes are no more whole
_METADATA = re.compile(r"__[^/]*__(/|$)")  # the webdataset library passes over these


def scan(source: Input, wanted: Wanted) -> Iterator[Record]:
    """The sample in which damage is found is not given, since members of it may be missing."""
    key, parts = "", dict[str, Part]()
    while True:
        start = source.position
        if (header := _next_header(source)) is None:
            break
        name, size, kind = header
        dot = name.find(".", base := name.rfind("/") + 1)
        if dot <= base or kind not in _FILES + _LINKS or _METADATA.match(name):
            take(source, size + -size % _BLOCK, False, name)
            continue
        if name[:dot] != key:
            if parts:
                yield Record(key, parts, start)
            key, parts = name[:dot], {}
        extension, offset = name[dot + 1 :].lower(), source.position
        data = take(source, size, wanted(extension, size), name)
        take(source, -size % _BLOCK, False, name)
        if extension in parts or kind in _LINKS:
            size, data = REPEATED if extension in parts else LINK, None
        parts[extension] = Part(offset, size, data)
    # Or a stretch that storage has lost, and filled with zeros, would pass for the end.
    while rest := source.read(1 << 20):
        if rest.count(0) < len(rest):
            raise ShardDamage(
                f"it goes on after the zeros at byte {start:,} that end a tar file, so it is "
                "corrupt or is several tar files joined"
            )
    if parts:
        yield Record(key, parts, start)


def _next_header(source: Input) -> tuple[str, int, int] | None:
    """A member's name, size and type. None at the end."""
    extended: dict[bytes, bytes] = {}
    while True:
        start, block = source.position, source.read(_BLOCK)
        if block == _ZEROS:
            return None
        if start == 0 and not _is_header(block):
            raise ShardDamage(
                "it is not a tar file, plain or compressed" if block else "it is empty"
            )
        if len(block) < _BLOCK:
            raise ShardDamage(
                f"the shard is cut: it ends at byte {source.position:,}, without the zeros that "
                "end a tar file"
            )
        try:
            if not _is_header(block):
                raise ValueError
            size, kind = _number(block[124:136]), block[156]
            if kind not in _EXTENDED:
                return _member(block, size, kind, extended)
            if size > _MAX_EXTENDED_BYTES:
                raise ValueError
            data = (take(source, size + -size % _BLOCK, True, "a header") or b"")[:size]
            if kind in b"xX":
                extended.update(_pax_fields(data))
            elif kind in b"L":
                extended[b"path"] = data.partition(b"\0")[0]
        except ValueError:
            raise ShardDamage(f"the tar header at byte {start:,} is corrupt") from None


def _member(
    block: bytes, size: int, kind: int, extended: dict[bytes, bytes]
) -> tuple[str, int, int]:
    name = block[:100].partition(b"\0")[0]
    if block[345] and block[257:263] == b"ustar\0":
        name = block[345:500].partition(b"\0")[0] + b"/" + name
    if extended:
        name = extended.get(b"GNU.sparse.name") or extended.get(b"path", name)
        size = int(extended.get(b"size", size))
        kind = ord("S") if any(field.startswith(b"GNU.sparse") for field in extended) else kind
    if size < 0:
        raise ValueError
    has_data = kind not in b"123456"
    return name.decode(errors="backslashreplace").removeprefix("./"), size * has_data, kind


def _pax_fields(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while at < len(data):
        space = data.index(b" ", at)
        if (end := at + int(data[at:space])) <= space:
            raise ValueError
        field, _, value = data[space + 1 : end - 1].partition(b"=")
        yield field, value
        at = end


def _number(field: bytes) -> int:
    if field[0] == 0x80:
        return int.from_bytes(field[1:], "big")
    if (number := int(field.partition(b"\0")[0].strip() or b"0", 8)) < 0:
        raise ValueError
    return number


def _is_header(block: bytes) -> bool:
    with contextlib.suppress(ValueError):
        if len(block) == _BLOCK:
            # Adler's low half is 1 plus the sum of up to 256 bytes, in a fifth of the time.
            halves = (zlib.adler32(block[:256]) & 0xFFFF) + (zlib.adler32(block[256:]) & 0xFFFF)
            return _number(block[148:156]) == halves - 2 - sum(block[148:156]) + 8 * ord(" ")
    return False


TAR = Format("tar", scan, _is_header)
