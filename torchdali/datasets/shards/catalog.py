"""Loads or builds the indexes of a dataset's local shards.

Processes that start together share out the building.
"""

from __future__ import annotations

import functools
import math
import os
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from torchdali.datasets.shards import index
from torchdali.datasets.shards.index import ShardIndex, ShardSummary
from torchdali.datasets.shards.records import Format
from torchdali.io import moved
from torchdali.io.file_lock import LockStatus, file_lock
from torchdali.io.member import Shard
from torchdali.io.processes import Progress
from torchdali.io.stamp import renewed, sampled_stamp

Result = TypeVar("Result")


class ShardCatalog:
    """The shards of a dataset, with a summary of each and access to its full index."""

    def __init__(self, paths: list[str], form: Format) -> None:
        self._form = form
        self._unkept: dict[str, ShardIndex] = {}
        self.summaries = shared_out(paths, self._kept_summary, self._new_summary, "Indexing")
        self.counts = np.array([summary.rows for summary in self.summaries], np.int64)
        content_of = functools.partial(index.content_of, form)
        pairs = zip(paths, self.summaries, strict=True)
        self.shards = [Shard(path, summary.stamp, content_of) for path, summary in pairs]

    def load(self, number: int) -> ShardIndex:
        shard = self.shards[number]
        found = self._unkept.get(shard.path) or index.read(index.file_of(shard.path, self._form))
        if found is None or found.summary.stamp.content != shard.stamp.content:
            shard.check(trust=0)
            found = self._keep(shard.path, index.build(shard.path, self._form))
        shard.check(trust=0)
        return found

    def _kept_summary(self, path: str) -> ShardSummary | None:
        """Only of an index that needs no update."""
        if kept := index.read(index.file_of(path, self._form), whole=False):
            if renewed(kept.summary.stamp, path, None) == kept.summary.stamp:
                return kept.summary
        return None

    def _new_summary(self, path: str) -> ShardSummary:
        return self._keep(path, self._moved(path) or index.build(path, self._form)).summary

    def _moved(self, path: str) -> ShardIndex | None:
        """The index that the shard had before it was moved or its disk was mounted again."""
        own = index.file_of(path, self._form)
        for file in own, moved.link_of(own, sampled_stamp(path)):
            if (kept := index.read(file)) and (stamp := renewed(kept.summary.stamp, path, None)):
                return kept._replace(summary=kept.summary._replace(stamp=stamp))
        return None

    def _keep(self, path: str, made: ShardIndex) -> ShardIndex:
        file = index.file_of(path, self._form)
        if try_to_write(file, made, warns=not self._unkept):
            moved.leave_link(file, made.summary.stamp)
        else:
            self._unkept[path] = made
        return made


def try_to_write(file: Path, made: ShardIndex, warns: bool) -> bool:
    try:
        index.folder().mkdir(parents=True, exist_ok=True)
        index.write(file, made)
    except OSError as error:
        if warns:
            warnings.warn(
                f"The shards' index cannot be kept in {index.folder()} ({error.strerror}), so "
                "each run makes it again. Set XDG_CACHE_HOME to a writable folder.",
                stacklevel=2,
            )
        return False
    return True


def shared_out(
    shards: list[str],
    kept: Callable[[str], Result | None],
    make: Callable[[str], Result],
    doing: str,
) -> list[Result]:
    """What is `kept` of each shard. Where that is None, one process at a time may `make` it."""
    known = {shard: found for shard in shards if (found := kept(shard)) is not None}
    if missing := [shard for shard in dict.fromkeys(shards) if shard not in known]:
        options = {"unit": "shard", "delay": 2, "leave": False, "disable": None}
        with Progress(desc=doing, total=len(missing), **options) as bar:
            # First those that no other process is at, and then a wait for the rest.
            for timeout in 0, math.inf:
                for shard in [shard for shard in missing if shard not in known]:
                    with file_lock(_lock_of(shard), timeout) as status:
                        if status is not LockStatus.BUSY:
                            found = kept(shard)
                            known[shard] = make(shard) if found is None else found
                            bar.update()
    return [known[shard] for shard in shards]


def _lock_of(shard: str) -> Path:
    """Shards share a few hundred locks, so that a million of them leave no million files."""
    return index.folder() / "locks" / f"{zlib.crc32(os.fsencode(shard)) % 512}.lock"
