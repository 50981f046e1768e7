"""Reads a shard from front to back, whether it is local, remote or compressed."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import zlib
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from torchdali.core.errors import ShardChanged, changed_while_read
from torchdali.core.secrets import shown
from torchdali.core.worker_status import now_loading
from torchdali.datasets.shards.records import Format, Input, Record, ShardDamage, Wanted
from torchdali.io.remote import RemoteInput
from torchdali.io.stamp import SHARD_TRUST, is_unchanged, no_content, sampled_stamp
from torchdali.io.urls import is_url

_CHUNK = 1 << 20
# The first bytes of each compression, by the module of Python's that reads it.
_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh[1-9]1AY&SY", "lzma": rb"\xfd7zXZ\0"}


class LocalInput:
    """An `Input` that reads a local file, and seeks over what is skipped."""

    def __init__(self, path: str) -> None:
        now_loading(path)
        # A small member and the header after it come in one read, and little of an image does.
        self._file = open(path, "rb", buffering=4096)
        self.size = os.fstat(self._file.fileno()).st_size
        self.position = 0

    def read(self, count: int) -> bytes:
        self._file.seek(self.position)
        data = self._file.read(max(min(count, self.size - self.position), 0))
        self.position += len(data)
        return data

    def skip(self, count: int) -> int:
        count = max(min(count, self.size - self.position), 0)
        self.position += count
        return count

    def close(self) -> None:
        self._file.close()


class _WatchedInput(LocalInput):
    """A `LocalInput` that notices if its file is written to. One that is renamed over reads on."""

    needs_sample = False  # its stamp has one already

    def __init__(self, path: str) -> None:
        super().__init__(path)
        # Through the descriptor, since the path may come to lead to another file.
        self._name, self._own = path, f"/proc/self/fd/{self._file.fileno()}"
        self.stamp = sampled_stamp(self._own)
        self.version = f"{self.stamp.sample:x}"

    def check(self) -> None:
        status = os.fstat(self._file.fileno())
        if not is_unchanged(self.stamp, self._own, status, no_content, SHARD_TRUST):
            raise changed_while_read(self._name)


class _Decompressed:
    """An `Input` that decompresses another."""

    def __init__(self, source: Input, compression: str) -> None:
        module = importlib.import_module(compression)  # some builds of Python lack one
        self._file, self._name = module.open(source, "rb"), compression
        self._errors = OSError, zlib.error, getattr(module, "LZMAError", OSError)
        self.position = 0

    def _chunks(self, count: int) -> Iterator[bytes]:
        try:
            while count and (chunk := self._file.read(min(count, _CHUNK))):
                self.position, count = self.position + len(chunk), count - len(chunk)
                yield chunk
        except EOFError:
            raise ShardDamage(f"the shard is cut: its {self._name} stream has no end") from None
        except (ShardChanged, ConnectionError, PermissionError, FileNotFoundError):
            raise  # the source's own
        except self._errors as error:
            if getattr(error, "errno", None):  # the disk's
                raise
            raise ShardDamage(f"its {self._name} stream is corrupt ({error})") from None

    def read(self, count: int) -> bytes:
        return b"".join(self._chunks(count))

    def skip(self, count: int) -> int:
        return sum(map(len, self._chunks(count)))

    def close(self) -> None:
        self._file.close()


def compression_of(source: Input, form: Format) -> str | None:
    head, source.position = source.read(512), 0
    found = (name for name, start in _COMPRESSIONS.items() if re.match(start, head))
    return None if form.starts(head) else next(found, None)


def opened(shard: str, options: Mapping[str, Any]) -> RemoteInput | _WatchedInput:
    return RemoteInput(shard, options) if is_url(shard) else _WatchedInput(shard)


def records(
    shard: str,
    options: Mapping[str, Any],
    form: Format,
    wanted: Wanted,
    start: int = 0,
    is_compressed: bool = False,
    version: str = "",
) -> Generator[tuple[Record, bool, str], None, None]:
    """From that offset on. Each comes with the last two arguments for going on after it."""
    file = opened(shard, options)
    source: Input = file
    with contextlib.ExitStack() as stack:
        stack.callback(source.close)
        if version not in ("", file.version):
            raise ShardChanged(
                f"{shown(shard)} has changed since the dataset was made or its first part was read."
                "\nRestore the shard, or make the dataset again and start the epoch afresh."
            )
        if compression := (is_compressed or not start) and compression_of(source, form):
            source = _Decompressed(source, compression)
            stack.callback(source.close)
        try:
            if source.skip(start) < start:
                raise ShardDamage(
                    f"the shard is cut: it ends before byte {start:,}, where reading left off"
                )
            for record in form.scan(source, wanted):
                file.check()
                yield record, bool(compression), file.version
        except ShardDamage:
            file.check()
            raise
