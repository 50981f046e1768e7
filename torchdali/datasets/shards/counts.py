"""Counts the samples of shards that have no index, so that an epoch can hold each exactly once.

A count takes one pass over its shard, and is kept in the user's cache as an index without parts.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from torchdali.datasets.shards import index, inputs
from torchdali.datasets.shards.catalog import shared_out, try_to_write
from torchdali.datasets.shards.index import ShardIndex, ShardSummary
from torchdali.datasets.shards.records import Format, ShardDamage
from torchdali.io.stamp import Stamp, renewed
from torchdali.io.urls import is_url

MAX_DOWNLOAD_BYTES = 8 << 30
# An epoch below this share of a large set is not meant to hold it all, and is worth no whole pass.
_SHORT_EPOCH = 1 / 10
_REQUESTS_AT_ONCE = 16
_COUNTING = "Counting samples once (a list of counts as epoch_size spares this)"


class Survey:
    """What one look at each shard has shown, and the counts of samples that go with it.

    `versions` has each shard that was looked at, so that all streams read the one that was counted.
    """

    def __init__(self, options: Mapping[str, Any], form: Format) -> None:
        self._options, self._form = options, form
        self.versions: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        self._stamps: dict[str, Stamp] = {}
        self._warns = True

    def look_at(self, shards: list[str], for_counts: bool = False) -> None:
        """Only a count is worth a sample, for which some servers send the whole shard."""

        def look(shard: str) -> None:
            with contextlib.closing(inputs.opened(shard, self._options)) as file:
                self.versions[shard], self._sizes[shard] = file.version, file.size
                if for_counts or not file.needs_sample:
                    self._stamps[shard] = file.stamp

        known = self._stamps if for_counts else self.versions
        new = [shard for shard in dict.fromkeys(shards) if shard not in known]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            list(threads.map(look, new))

    def counts(self, shards: list[str], epoch_size: int) -> list[int] | None:
        """The samples of each shard. None for a short epoch of a large remote set."""
        if self._can_afford(list(filter(is_url, shards))):
            return self._counts(shards)
        # Most writers start a new shard after a fixed number of samples.
        full, last = self._counts([shards[0], shards[-1]])
        if full * (len(shards) - 1) + last == epoch_size:
            return [full] * (len(shards) - 1) + [last]
        is_short = epoch_size < _SHORT_EPOCH * full * len(shards)
        return None if is_short else self._counts(shards)

    def _can_afford(self, urls: list[str]) -> bool:
        total = 0
        for start in range(0, len(urls), _REQUESTS_AT_ONCE):
            self.look_at(some := urls[start : start + _REQUESTS_AT_ONCE])
            if (total := total + sum(self._sizes[one] for one in some)) > MAX_DOWNLOAD_BYTES:
                return False
        return True

    def _counts(self, shards: list[str]) -> list[int]:
        self.look_at(shards, for_counts=True)
        return shared_out(shards, self._kept, self._count, _COUNTING)

    def _kept(self, shard: str) -> int | None:
        if (kept := index.read(file_of(shard, self._form))) is None:
            return None
        stamp = kept.summary.stamp
        if is_url(shard):
            return kept.summary.rows if stamp.sample and stamp == self._stamps[shard] else None
        return kept.summary.rows if renewed(stamp, shard, None) else None

    def _count(self, shard: str) -> int:
        samples, damage, start = 0, None, (0, False, self.versions[shard])
        found = inputs.records(shard, self._options, self._form, lambda *_: False, *start)
        try:
            with contextlib.closing(found):
                for _ in found:
                    samples += 1
        except ShardDamage as error:
            damage = str(error)
        summary = ShardSummary(self._stamps[shard], True, samples, [], damage)
        made = ShardIndex(summary, np.empty(0, index.PART), b"")
        self._warns &= try_to_write(file_of(shard, self._form), made, self._warns)
        return summary.rows


def file_of(shard: str, form: Format) -> Path:
    return index.file_of(shard, form).with_suffix(f".{form.name}-count")
