"""Keeps video indexes in the user's cache, in one SQLite file for the videos under a folder.

A file is never changed. An update writes a new one and renames it, so readers need no lock, which
network file systems often lack. docs/reference/video-decoding.md describes the format.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import heapq
import itertools
import json
import os
import shutil
import sqlite3
import struct
import threading
import warnings
import weakref
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchdali.io import moved
from torchdali.io.atomic_write import atomic_write
from torchdali.io.cache_folder import cache_folder, writable_folder
from torchdali.io.file_lock import file_lock
from torchdali.io.stamp import Stamp, is_unchanged, sampled_stamp, whole_file
from torchdali.media.video.index import ARRAYS, Coding, Oddity, Video
from torchdali.media.video.yuv import FrameFormat

VERSION = 2
_TABLES = [
    ("CREATE TABLE summaries (name BLOB PRIMARY KEY, data) WITHOUT ROWID",),
    ("CREATE TABLE details (name BLOB PRIMARY KEY, data)",),
]
_SCHEMA = f"PRAGMA user_version = {VERSION};" + "".join(f"{table};" for (table,) in _TABLES)
_BOTH_ROWS = "SELECT s.data, d.data FROM summaries s, details d WHERE s.name = ? AND d.name = ?"
_FIRST_FEW = 8  # a store's link is that of its first video, and bad ones have no entry
_DAMAGE = sqlite3.DatabaseError, UnicodeDecodeError  # the message of the first may quote the damage
_PLAIN = ("stamp", "codec", "format", "length_bytes", "time_base", "end", "oddities")


class VideoSummary(NamedTuple):
    """What a dataset needs to know about a video before it loads a clip from it."""

    size: int  # the first six are the file's `Stamp`
    modified: int
    changed: int
    inode: int
    sample: int
    content: int
    frames: int
    step: int  # ticks from frame to frame, or 0 where that varies
    end: int
    numerator: int
    denominator: int
    coding: str  # a `Coding`, as JSON

    @property
    def stamp(self) -> Stamp:
        return Stamp._make(self[: len(Stamp._fields)])


PackedIndex = tuple[VideoSummary, bytes]
_NUMBERS = struct.Struct(f"<{len(VideoSummary._fields) - 1}q")


def _summary_bytes(summary: VideoSummary) -> bytes:
    return _NUMBERS.pack(*summary[:-1]) + summary.coding.encode()


def _summary_fields(data: bytes | None) -> tuple[Any, ...] | None:
    if data is None or len(data) <= _NUMBERS.size:
        return None
    return *_NUMBERS.unpack_from(data), data[_NUMBERS.size :].decode()


def _with_checksum(name: bytes, data: bytes) -> bytes:
    return data + zlib.crc32(name + data).to_bytes(4, "little")


def _sound(name: Any, stored: Any) -> bytes | None:
    """The data of a row, or None if its checksum or its types show damage."""
    is_sound = type(name) is type(stored) is bytes and _with_checksum(name, stored[:-4]) == stored
    return stored[:-4] if is_sound else None


def _packed(name: bytes, rows: list[Any]) -> PackedIndex | None:
    for row in rows:
        summary, details = (_sound(name, one) for one in row)
        if (fields := _summary_fields(summary)) and details:
            return VideoSummary(*fields), details
    return None


def packed_index(video: Video) -> PackedIndex:
    steps = np.unique(np.diff(video.ticks)).tolist()
    step = steps[0] if len(steps) == 1 else 0
    times = len(video.ticks), step, video.end, *video.time_base
    summary = VideoSummary(*video.stamp, *times, json.dumps(video.coding, separators=(",", ":")))
    header = {name: getattr(video, name) for name in _PLAIN}
    header["parameter_sets"], parts = video.parameter_sets.hex(), []
    for name in ARRAYS:
        values = getattr(video, name)
        if name == "offsets" and len(values):
            values = values - np.cumsum(video.sizes) + video.sizes
        values = values if name == "sizes" else np.diff(values, prepend=0)
        width = np.min_scalar_type(-int(np.abs(values).max(initial=0)) - 1).itemsize
        header[name] = len(values), width
        # Bytes of equal weight side by side compress far better.
        parts.append(values.astype(f"<i{width}").view(np.uint8).reshape(-1, width).T.tobytes())
    text = json.dumps(header, separators=(",", ":")).encode()
    return summary, zlib.compress(b"".join([text, b"\n", *parts]))


def _unpack(path: str, data: bytes) -> Video:
    text, _, arrays = zlib.decompress(data).partition(b"\n")
    fields, at = json.loads(text), 0
    for name in ARRAYS:
        count, width = fields[name]
        values = np.ndarray(count, f"<i{width}", arrays, at)
        if width > 1:
            values = values.view(np.uint8).reshape(width, count).T.ravel().view(values.dtype)
        values, at = values.astype(np.int64), at + count * width
        fields[name] = values if name == "sizes" or count < 2 else np.add.accumulate(values)
    if len(fields["offsets"]):
        fields["offsets"] += fields["sizes"].cumsum() - fields["sizes"]
    fields["parameter_sets"] = bytes.fromhex(fields["parameter_sets"])
    fields["stamp"], fields["time_base"] = Stamp(*fields["stamp"]), tuple(fields["time_base"])
    fields["format"] = FrameFormat(*fields["format"])
    fields["oddities"] = Oddity(fields["oddities"])
    return Video(path, **fields)


def coding_from(text: str) -> Coding:
    coding = Coding(*json.loads(text))
    return coding._replace(oddities=Oddity(coding.oddities))


class _Reader:
    """A connection to a cache file, which threads may share. It closes when it is dropped."""

    def __init__(self, file: Path) -> None:
        uri = f"{file.absolute().as_uri()}?mode=ro&immutable=1"
        self._database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        self._lock = threading.Lock()
        weakref.finalize(self, _close, self._database, self._lock).atexit = False

    def select(self, query: str, *values: Any) -> list[Any]:
        with self._lock:
            return self._database.execute(query, values).fetchall()


def _close(database: sqlite3.Connection, lock: threading.Lock) -> None:
    """Not in a process that was forked in the middle of a query, where that would never end."""
    if not lock.locked():
        database.close()


@functools.lru_cache(maxsize=4)
def _kept_open(file: Path, process: int) -> _Reader:
    """Opening takes five times as long as a query, of which each clip has one."""
    return _Reader(file)


class IndexStore:
    """The cache file that holds the indexes of videos whose absolute paths start with `root`."""

    def __init__(self, root: str) -> None:
        self.root = root
        digest = hashlib.sha256(os.fsencode(root)).hexdigest()[:24]
        self.file = cache_folder() / "videos" / f"v{VERSION}-{digest}.sqlite"
        self._unkept: dict[bytes, PackedIndex] = {}  # what the cache had no room for

    def name_of(self, path: str) -> bytes:
        return os.fsencode(path[len(self.root) :])

    def summaries(self) -> dict[bytes, tuple[Any, ...]]:
        """The fields of each sound `VideoSummary`, by name."""
        _kept_open.cache_clear()  # another process may have replaced the file
        rows = self._select("SELECT name, data FROM summaries")
        return {name: own for name, row in rows if (own := _summary_fields(_sound(name, row)))}

    def packed(self, name: bytes) -> PackedIndex | None:
        """None if it is missing or damaged."""
        if name in self._unkept:
            return self._unkept[name]
        return _packed(name, self._select(_BOTH_ROWS, name, name))

    def has(self, path: str) -> bool:
        """Whether the video has an entry, even a damaged one."""
        return bool(self._select("SELECT 1 FROM summaries WHERE name = ?", self.name_of(path)))

    def video(self, path: str, stamp: Stamp) -> Video | None:
        """The index of the bytes that `stamp` has the digests of."""
        name, kept = self.name_of(path), None
        with contextlib.suppress(*_DAMAGE):
            reader = _kept_open(self.file, os.getpid())
            kept = _packed(name, reader.select(_BOTH_ROWS, name, name))
        if kept is None or kept[0].content != stamp.content:
            _kept_open.cache_clear()  # the file may have been replaced
            kept = self.packed(name)
        if kept is None or kept[0].content != stamp.content:
            return None
        video = _unpack(path, kept[1])
        video.stamp = stamp
        return video

    def current(self, path: str) -> Video | None:
        """The index of the file as it is now."""
        if (kept := self.packed(self.name_of(path))) is not None:
            with contextlib.suppress(OSError):
                if is_unchanged(kept[0].stamp, path, os.stat(path), whole_file):
                    return self.video(path, kept[0].stamp)
        return None

    def before_move(self, paths: list[str]) -> list[IndexStore]:
        """The store that these videos had in another folder, if there is one."""
        for path in filter(os.path.isfile, heapq.nsmallest(_FIRST_FEW, paths)):
            with contextlib.suppress(OSError):
                if (link := moved.link_of(self.file, sampled_stamp(path))).exists():
                    (earlier := copy.copy(self)).file = link
                    return [earlier]
        return []

    def _select(self, query: str, *values: Any) -> list[Any]:
        """Nothing, if the file is missing or damaged."""
        try:
            return _Reader(self.file).select(query, *values)
        except _DAMAGE:
            return []

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """For `add`. Processes that want the same index wait here, and then find it made."""
        with contextlib.suppress(OSError):  # `add` then fails to write too, and warns
            self.file = writable_folder(self.file.parent, warnings.warn) / self.file.name
        with file_lock(self.file.with_suffix(".lock")):
            yield

    def add(self, indexes: Iterable[tuple[str, PackedIndex]]) -> None:
        """If `indexes` is interrupted, those that it has given are kept.

        Those that cannot be written stay in this object's memory.
        """
        new: dict[bytes, PackedIndex] = {}
        try:
            for path, packed in indexes:
                new[self.name_of(path)] = packed
        finally:
            if new:  # bad files alone are no reason to rewrite the index
                self._keep(new)

    def _keep(self, new: dict[bytes, PackedIndex]) -> None:
        try:
            self._write(new)
        except (OSError, sqlite3.Error) as error:
            self._unkept |= new
            warnings.warn(
                f"The video index cannot be kept in {self.file.parent} ({error}), so each run "
                "makes it again. Make room there, or set XDG_CACHE_HOME to another folder.",
                stacklevel=2,
            )
        else:
            _kept_open.cache_clear()  # or the file that was replaced would stay open
            moved.leave_link(self.file, new[min(new)][0].stamp)

    def _write(self, new: dict[bytes, PackedIndex]) -> None:
        is_sound = self._select("PRAGMA integrity_check") == [("ok",)]
        is_sound &= self._select("PRAGMA user_version") == [(VERSION,)]
        is_sound &= self._select("SELECT sql FROM sqlite_master WHERE sql NOT NULL") == _TABLES
        rescued = ((name, self.packed(name)) for name in ({} if is_sound else self.summaries()))
        with atomic_write(self.file) as draft:
            if is_sound:
                shutil.copyfile(self.file, draft)
            with contextlib.closing(sqlite3.connect(f"{draft.as_uri()}?nolock=1", uri=True)) as out:
                out.executescript("PRAGMA journal_mode = OFF;" + ("" if is_sound else _SCHEMA))
                for name, packed in itertools.chain(rescued, new.items()):
                    if packed is not None:
                        rows = ("summaries", _summary_bytes(packed[0])), ("details", packed[1])
                        for table, data in rows:
                            row = name, _with_checksum(name, data)
                            out.execute(f"REPLACE INTO {table} VALUES (?,?)", row)
                out.commit()
