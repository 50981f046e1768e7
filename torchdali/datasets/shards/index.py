"""Builds, writes and reads the index of one local shard, which is kept in the user's cache.

docs/reference/shards.md describes the format.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from torchdali.datasets.shards.inputs import LocalInput, compression_of
from torchdali.datasets.shards.records import Format, ShardDamage
from torchdali.io.atomic_write import atomic_write
from torchdali.io.cache_folder import cache_folder
from torchdali.io.stamp import Stamp, digest_of, sampled_stamp

VERSION = 2
PART = np.dtype(
    [("sample", "<u4"), ("extension", "<u4"), ("offset", "<i8"), ("size", "<i8"), ("value", "<i8")]
)
NO_VALUE = -(2**63)
INTEGERS = frozenset("cls cls2 class count id index inx".split())
_MAX_INTEGER_BYTES = 18


class ShardSummary(NamedTuple):
    """What a dataset needs to know about a shard before it loads from it."""

    stamp: Stamp
    gzip: bool  # or any other compression. Such a shard has no offsets, and is not scanned.
    samples: int
    extensions: list[str]
    damage: str | None

    @property
    def rows(self) -> int:
        """Damage to the shard stands as one more sample."""
        return self.samples + (self.damage is not None)


class ShardIndex(NamedTuple):
    """A shard's summary, the position of each part of each sample, and the samples' keys."""

    summary: ShardSummary
    parts: npt.NDArray[Any]
    keys: bytes  # each ends in a NUL


def kind_of(extension: str) -> str:
    return extension.rpartition(".")[2]


def folder() -> Path:
    return cache_folder() / "shards"


def file_of(shard: str, form: Format) -> Path:
    digest = hashlib.sha256(os.fsencode(shard)).hexdigest()[:24]
    return folder() / f"v{VERSION}-{digest}.{form.name}-index"


def build(shard: str, form: Format) -> ShardIndex:
    before, damage = sampled_stamp(shard), None
    extensions: dict[str, int] = {}
    keys, parts = [], []
    with contextlib.closing(LocalInput(shard)) as source:
        is_compressed = compression_of(source, form) is not None
        try:
            for number, record in enumerate(
                () if is_compressed else form.scan(source, _is_integer)
            ):
                keys.append(record.key.replace("\0", "") + "\0")
                for extension, (offset, size, data) in record.parts.items():
                    known = extensions.setdefault(extension, len(extensions))
                    parts.append((number, known, offset, size, _value(data)))
        except ShardDamage as error:
            damage = str(error)
    table, names = np.array(parts, PART), "".join(keys).encode()
    content = digest_of(table.tobytes() + names + ascii((extensions, damage)).encode())
    stamp = before._replace(content=content)
    return ShardIndex(
        ShardSummary(stamp, is_compressed, len(keys), list(extensions), damage), table, names
    )


def content_of(form: Format, shard: str) -> int:
    """The `ContentDigest` of a shard, which is that of its index. It takes a scan."""
    return build(shard, form).summary.stamp.content


def _is_integer(extension: str, size: int) -> bool:
    return size <= _MAX_INTEGER_BYTES and kind_of(extension) in INTEGERS


def _value(data: bytes | None) -> int:
    try:
        return NO_VALUE if data is None else int(data)
    except ValueError:
        return NO_VALUE


def write(file: Path, index: ShardIndex) -> None:
    body = index.parts.tobytes() + index.keys
    fields = {"version": VERSION, **index.summary._asdict(), "parts": len(index.parts)}
    line = json.dumps(fields | {"crc32": zlib.crc32(body)}).encode()
    with atomic_write(file) as draft:
        draft.write_bytes(b"%08x %s\n%s" % (zlib.crc32(line), line, body))


def read(file: Path, whole: bool = True) -> ShardIndex | None:
    """None if it is missing, damaged or of another version. Unless `whole`, only its summary."""
    try:
        with open(file, "rb") as kept:
            checksum, _, line = kept.readline().rstrip(b"\n").partition(b" ")
            body = kept.read() if whole else b""
    except OSError:
        return None
    if checksum != b"%08x" % zlib.crc32(line) or (fields := json.loads(line or "{}")) == {}:
        return None
    if fields["version"] != VERSION or (whole and zlib.crc32(body) != fields["crc32"]):
        return None
    fields["stamp"] = Stamp(*fields["stamp"])
    parts = np.frombuffer(body, PART, fields["parts"] if whole else 0)
    return ShardIndex(
        ShardSummary(*map(fields.get, ShardSummary._fields)), parts, body[parts.nbytes :]
    )
