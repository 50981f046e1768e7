"""The base class of `WebDataset` and `TFRecords`, which splits shards between ranks and streams."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from torchdali.core.arguments import one_of, whole_number
from torchdali.core.plurals import counted
from torchdali.core.secrets import shown
from torchdali.datasets.image.tabular import Tabular
from torchdali.datasets.shards import by_index, by_scan
from torchdali.datasets.shards.catalog import ShardCatalog
from torchdali.datasets.shards.contents import ShardContents, Transforming
from torchdali.datasets.shards.counts import Survey
from torchdali.datasets.shards.order import Order, shares
from torchdali.datasets.shards.patterns import Shards, local_files, patterns_of
from torchdali.datasets.shards.records import damaged
from torchdali.datasets.streams import Cursor, Place, Streams
from torchdali.io.remote import remote_files
from torchdali.io.urls import is_url

MAX_VERSIONS = 1000  # of remote shards, each of which takes a request


class Sharded(Transforming, Tabular, Streams):
    """An iterable dataset over a list of shards, whose format its `ShardContents` decide."""

    def __init__(
        self,
        shards: Shards,
        contents: ShardContents,
        transform: Callable[[Any], Any] | None,
        target_transform: Callable[[Any], Any] | None,
        shuffle: bool,
        shuffle_window: int | None,
        seed: int,
        epoch_size: int | Sequence[int] | None,
        exact: bool,
        storage_options: Mapping[str, Any] | None,
    ) -> None:
        super().__init__()
        self.transform, self.target_transform = transform, target_transform
        one_of("shuffle", shuffle, (False, True))
        one_of("exact", exact, (False, True))
        seed = whole_number("seed", seed, 0)
        window = None if shuffle_window is None else whole_number("shuffle_window", shuffle_window)
        counts = None
        if isinstance(epoch_size, Sequence) and not isinstance(epoch_size, str):
            counts = [whole_number("Each count in epoch_size", one, 0) for one in epoch_size]
            epoch_size = sum(counts)
        epoch_size = None if epoch_size is None else whole_number("epoch_size", epoch_size)
        if exact and epoch_size:
            raise ValueError("exact=True gives each sample once, so leave epoch_size out.")
        if window and not shuffle:
            raise ValueError("shuffle_window has no effect without shuffle=True.")

        self._contents, self._options = contents, dict(storage_options or {})
        self._shards = [
            shard
            for one in patterns_of(shards)
            for shard in (remote_files(one, self._options) if is_url(one) else local_files(one))
        ]
        self._catalog = _catalog_of(self._shards, contents)
        if counts is not None and len(counts) != len(self._shards):
            raise ValueError(
                f"epoch_size has {counted(len(counts), 'count')} for "
                f"{counted(len(self._shards), 'shard')}. Pass one for each shard, in their order, "
                "or the total."
            )
        survey = Survey(self._options, contents.form)
        if epoch_size and not self._catalog:
            if sum(map(is_url, self._shards)) <= MAX_VERSIONS:
                survey.look_at(self._shards)
            counts = counts or survey.counts(self._shards, epoch_size)
        self._versions = survey.versions
        self._counts = np.array(counts, np.int64) if counts and any(counts) else None
        self._traits = list(map(_trait_of, self._shards))
        window = window or (by_index.WINDOW if self._catalog else by_scan.WINDOW)
        self._order = Order(shuffle, window, seed, epoch_size, exact)
        self.each_sample_once, self.applies_exif = exact, contents.exif_transpose
        self.cursors_give_rows = bool(self._catalog and contents.has_images and contents.label)
        self._rank_order: by_index.RankOrder | None = None

    def __len__(self) -> int:
        """This rank's samples an epoch. A TypeError where that is not known, as if it had none."""
        total = self._order.epoch_size or (self._catalog and int(self._catalog.counts.sum()))
        if not total:
            raise TypeError(
                "The number of samples in remote or compressed shards is not known, so this "
                "dataset has no len(). Pass epoch_size."
            )
        return self._order.span(total, *self._rank_and_count())[1]

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        shards = counted(len(self._shards), "shard")
        return f"{type(self).__name__}({shards} from {shown(self._shards[0])})"

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_rank_order": None}

    def is_tabular(self) -> bool:
        """It has no indices."""
        return False

    def count_streams(self, place: Place) -> int:
        if self._catalog:
            self._rank_order = None  # so that each epoch looks at the shards' stamps
            return self._rank_order_at(place).streams
        if place.ranks > 1 and not (self._order.epoch_size or self._order.exact):
            raise ValueError(
                f"{self!r}: the number of samples in remote or compressed shards is not known, so "
                f"the {place.ranks} ranks would make unequal numbers of batches, and training "
                "would hang.\nPass epoch_size, the number of samples in all shards. For "
                "evaluation, pass exact=True."
            )
        return len(shares(self._order, len(self._shards), place))

    def open_stream(self, place: Place, stream: int, state: Any = None) -> Cursor:
        finish = functools.partial(self._sample, self._contents)
        if self._catalog:
            return by_index.IndexCursor(self._rank_order_at(place), stream, state, finish)
        counts = self._counts if by_scan.was_counted(state) else None
        share = shares(self._order, len(self._shards), place, counts)[stream]
        versions = self._versions
        if share.last is not None and (last := self._shards[share.last]) not in versions:
            # Too many to ask for all. The next stream begins this one now, and this one ends in it.
            survey = Survey(self._options, self._contents.form)
            survey.look_at([last])
            versions = versions | survey.versions
        source = self._shards, versions, self._options, self._contents
        where = place.epoch, place.rank, stream
        return by_scan.ScanCursor(*source, self._order, share, where, state, finish)

    def _rank_order_at(self, place: Place) -> by_index.RankOrder:
        assert self._catalog is not None
        if (known := self._rank_order) is None or known.place != place:
            known = by_index.RankOrder(self._catalog, self._contents, self._order, place)
        self._rank_order = known
        return known

    def resume_identity(self) -> list[Any]:
        return [self._contents.form.name, len(self._shards), self._digest(), *self._order]

    def _digest(self) -> str:
        counts = self._catalog and self._catalog.counts.tolist()
        return hashlib.sha256(ascii((self._traits, counts)).encode()).hexdigest()[:16]


def _trait_of(shard: str) -> str:
    """train/0.tar is not val/0.tar. A local shard may move, and a URL's size takes a request."""
    return shown(shard) if is_url(shard) else f"{os.path.basename(shard)} {os.path.getsize(shard)}"


def _catalog_of(shards: list[str], contents: ShardContents) -> ShardCatalog | None:
    """None unless all are local and uncompressed."""
    if any(map(is_url, shards)):
        return None
    catalog = ShardCatalog(shards, contents.form)
    if any(summary.gzip for summary in catalog.summaries):
        return None
    if not any(summary.samples for summary in catalog.summaries):
        for shard, summary in zip(shards, catalog.summaries, strict=True):
            if summary.damage:
                raise damaged(shard, summary.damage)
        raise ValueError(f"{shards[0]} holds no sample, and nor does any other shard.")
    contents.check({one for summary in catalog.summaries for one in summary.extensions}, shards[0])
    return catalog
