"""A request's encoded files, as the table that the native library reads them by."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from torchdali.core.draws import Ints
from torchdali.io.cached_files import Reading, keys_of, version_of
from torchdali.io.member import ByteRanges, Member, MemberColumns, shards_of
from torchdali.io.ram_store import RamCache, digests_of
from torchdali.native.abi import CONSTANTS, STRUCTS, memory_at


class Files:
    """The `TdFile`s of some paths, members or arrays of bytes, and all that those point to.

    Files that the RAM cache has are read from there. One that fails its checksum is left to the
    CPU, whose own look at the cache drops it.
    """

    members: Sequence[Any] | None = None  # the sources, if any of them lies in a shard

    def __init__(self, sources: Sequence[Any], names: Sequence[str], cache: RamCache | None):
        self.table = np.zeros(len(sources), STRUCTS["TdFile"])
        self._names = names
        self._pointed_to = [self._point_at(sources, self.table)]
        self._cache = None if isinstance(sources[0], np.ndarray) else cache
        if self._cache is not None:
            self._sources = listed = list(sources)
            self._digests, self._reading = digests_of(keys_of(listed)), Reading(self._cache)
            places = self._cache.places(self._digests, lambda at: version_of(listed[at]))
            hits, path = places[0].nonzero()[0], _encoded([self._cache.data_path])
            self._pointed_to.append(path)
            for field, values in zip(
                ("offset", "length", "checksum"), places[:, hits], strict=True
            ):
                self.table[field][hits] = values
            self.table["place"][hits] = CONSTANTS["CACHED"]
            self.table["address"][hits] = path.ctypes.data + 1

    def with_status(self, status: str) -> Ints:
        return (self.table["status"] == CONSTANTS[status]).nonzero()[0]

    def finished_formats(self) -> bytes:
        """The format of each file that the GPU has finished. Bytes are the quickest to count."""
        is_done = self.table["status"] == CONSTANTS["DONE"]
        return self.table["format"][is_done].astype(np.uint8).tobytes()

    def being_read(self) -> list[str]:
        return [self._names[number] for number in self.with_status("READING").tolist()]

    def first_clipped(self) -> str | None:
        """The name of the first 16-bit grey file, if there is one."""
        numbers = self.table["is_clipped"].nonzero()[0]
        return self._names[int(numbers[0])] if len(numbers) else None

    def fill_cache(self) -> None:
        """Gives the cache those that have just come from the disk into the read buffer."""
        if self._cache is None:
            return
        self.check_shards()
        data, lengths = self.table["data"], self.table["length"]
        missed = (data != 0) & (self.table["place"] != CONSTANTS["CACHED"])
        if len(new := (missed & (lengths <= self._cache.room())).nonzero()[0]):
            contents = list(map(memory_at, data[new].tolist(), lengths[new].tolist()))
            sources = map(self._sources.__getitem__, new.tolist())
            checks = list(map(self._reading.check_of, sources, contents))
            self._cache.put_all(self._digests[new].view("V16").ravel().tolist(), contents, checks)

    def check_shards(self) -> None:
        """After the read. Places in a shard that has changed would give other samples' bytes."""
        if self.members is not None:
            from_disk = (self.table["place"] == CONSTANTS["MEMBER"]).nonzero()[0]
            for shard in shards_of(self.members, from_disk):
                shard.check()

    def _point_at(self, sources: Sequence[Any], table: Any) -> Any:
        """Says where each file is. The result holds what the table then points to."""
        if isinstance(sources, ByteRanges):
            table["place"], table["length"] = CONSTANTS["BYTES"], sources.sizes
            table["address"] = sources.memory.ctypes.data + sources.offsets
            return sources
        if isinstance(sources[0], np.ndarray):
            table["place"] = CONSTANTS["BYTES"]
            table["address"] = [source.ctypes.data for source in sources]
            table["length"] = [source.size for source in sources]
            return sources
        if isinstance(sources, MemberColumns):
            self.members = sources
            used, owners = np.unique(sources.owners, return_inverse=True)
            paths = _encoded([sources.shards[at].path for at in used.tolist()])
            table["place"], table["address"] = CONSTANTS["MEMBER"], _starts(paths)[owners]
            table["offset"], table["length"] = sources.offsets, sources.sizes
            return paths
        try:
            paths = _encoded(sources)
        except TypeError:  # some are members
            self.members = sources
            members = [one[:3] if isinstance(one, Member) else (one, 0, 0) for one in sources]
            names, table["offset"], table["length"] = zip(*members, strict=True)
            table["place"][[isinstance(one, Member) for one in sources]] = CONSTANTS["MEMBER"]
            paths = _encoded(names)
        table["address"] = _starts(paths)
        return paths


def _encoded(paths: Sequence[str]) -> Any:
    """With a NUL before and after each."""
    joined = "\0".join(paths)
    if joined.count("\0") >= len(paths):  # A path with a NUL in it names no file.
        joined = "\0".join("" if "\0" in path else path for path in paths)
    return np.frombuffer(os.fsencode(f"\0{joined}\0"), np.uint8)


def _starts(paths: Any) -> Ints:
    return (paths == 0).nonzero()[0][:-1] + (paths.ctypes.data + 1)
