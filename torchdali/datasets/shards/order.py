"""Decides which rank and stream gets which shards and samples, from the settings alone."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from torchdali.core.draws import Ints, derive, key_of
from torchdali.datasets.streams import Place

MAX_STREAMS = 16


class Order(NamedTuple):
    """A sharded dataset's settings for shuffling and for the length of an epoch."""

    shuffle: bool
    window: int
    seed: int
    epoch_size: int | None
    exact: bool

    def permutation(self, count: int, *where: int) -> Ints:
        """Shuffle `range(count)`. Unlike NumPy's generators, this is the same in every release."""
        if not self.shuffle or count == 1:
            return np.arange(count)
        key = key_of(self.seed, *where)
        return np.argsort(derive(key, np.arange(count)))  # no two of these are equal

    def span(self, total: int, rank: int, ranks: int) -> tuple[int, int]:
        """A rank's first position in the epoch, and its number of samples."""
        if self.exact:
            start = total * rank // ranks
            return start, total * (rank + 1) // ranks - start
        each = -(-total // ranks)
        return rank * each, each


class Share(NamedTuple):
    """The shards that one stream reads from front to back, and how much of them it takes."""

    shards: list[int]
    quota: int | None  # None for one pass
    part: int  # of ranks that have the same shard, each takes one sample in `parts`
    parts: int
    skip: int = 0  # the samples of its first shard that an earlier stream takes
    is_counted: bool = False
    last: int | None = None  # the shard in which a counted share ends, and the next may begin


def shares(order: Order, shards: int, place: Place, counts: Ints | None = None) -> list[Share]:
    """Divide a rank's shards among its streams. `counts` are the shards' samples, if known."""
    shuffled = order.permutation(shards, place.epoch).tolist()
    own = shuffled[place.rank % shards :: place.ranks]
    part, parts = place.rank // shards, len(range(place.rank % shards, place.ranks, shards))
    if order.epoch_size is None:
        streams = min(len(own), MAX_STREAMS)
        return [Share(own[stream::streams], None, part, parts) for stream in range(streams)]

    # Quotas go by the shards that every rank has, so that they are the same on all.
    first, samples = order.span(order.epoch_size, place.rank, place.ranks)
    batches, least = -(-samples // place.batch_size), max(shards // place.ranks, 1)
    # With two shards a stream, each is read to its end in some epochs, and a short one is not
    # repeated over and over.
    streams = min(max(least // 2, 1), batches, MAX_STREAMS)
    weights = np.cumsum([0, *(len(range(stream, least, streams)) for stream in range(streams))])
    ends = weights * batches // least
    quotas = np.diff(np.minimum(ends * place.batch_size, samples)).tolist()
    if counts is not None:
        starts = first + np.cumsum([0, *quotas[:-1]])
        return _stretches(shuffled, counts[shuffled], starts, quotas)
    return [Share(own[stream::streams], quota, part, parts) for stream, quota in enumerate(quotas)]


def _stretches(shards: list[int], counts: Ints, starts: Ints, quotas: list[int]) -> list[Share]:
    """Each stream takes a stretch of the shards laid end to end, and round again if need be."""
    borders = np.cumsum([0, *counts])
    starts = starts % borders[-1]
    slots = borders.searchsorted(starts, "right") - 1
    lasts = borders.searchsorted((starts + quotas - 1) % borders[-1], "right") - 1
    rows = zip(slots.tolist(), quotas, (starts - borders[slots]).tolist(), lasts, strict=True)
    return [
        Share(shards[at:] + shards[:at], quota, 0, 1, skip, True, shards[last])
        for at, quota, skip, last in rows
    ]
