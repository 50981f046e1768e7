"""Streams samples from shards that can only be read from front to back: remote or compressed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple

from torchdali.core.errors import DecodeError
from torchdali.core.secrets import shown
from torchdali.datasets.shards import inputs
from torchdali.datasets.shards.contents import Loaded, ShardContents, name_of
from torchdali.datasets.shards.order import Order, Share
from torchdali.datasets.shards.records import BadSample, Record, ShardDamage, damaged, unusable

WINDOW = 1000
MAX_WINDOW_BYTES = 128 << 20


class ScanPosition(NamedTuple):
    """The place in a stream's shards at which a record starts."""

    shard: int = 0  # its position among the stream's shards
    offset: int = 0
    number: int = 0  # of the record in its shard, less any that belong to an earlier stream
    is_compressed: bool = False
    version: str = ""  # of the shard, since the offset is right for no other


Item = tuple[str, Record | DecodeError]  # with its shard's name


def was_counted(state: Any) -> bool:
    """Whether that cursor's stream went by the shards' counts. It has to go on as it began."""
    return state is None or any(state[7:])


class ScanCursor:
    """A cursor that reads a window of records at a time, and gives them out shuffled.

    Its state is the window's start, and how many samples it has given of that window and in all.
    It ends with the shard's version and `Share.is_counted`, which older states lack.
    """

    def __init__(
        self,
        shards: list[str],
        versions: Mapping[str, str],  # of those that have to stay as they were
        options: Mapping[str, Any],
        contents: ShardContents,
        order: Order,
        share: Share,
        where: tuple[int, ...],
        state: Any,
        finish: Callable[[Loaded], Any],
    ) -> None:
        self._shards = [shards[number] for number in share.shards]
        self._versions = versions
        self._options, self._contents, self._order = options, contents, order
        self._share, self._where, self._finish = share, where, finish
        first = ScanPosition(number=-share.skip)
        shard, offset, number, is_compressed, taken, done, *rest = state or (*first[:4], 0, 0)
        self._taken, self._done = int(taken), int(done)
        self._start = self._end = ScanPosition(shard, offset, number, is_compressed, *rest[:1])
        self._window: list[Item] = []  # the next is last
        self._items: Generator[tuple[Item, ScanPosition], None, None] | None = None

    def __next__(self) -> Any:
        if self._done == self._share.quota:
            self.close()
            raise StopIteration
        if not self._window:
            self._fill()
        name, record = self._window.pop()
        self._taken, self._done = self._taken + 1, self._done + 1
        if not self._window:
            self._start, self._taken = self._end, 0
        if isinstance(record, DecodeError):
            raise record.detached()
        parts = {
            extension: part.data if part.size >= 0 else unusable(extension, part.size)
            for extension, part in record.parts.items()
        }
        try:
            loaded = self._contents.load(name, record.key, parts)
        except BadSample as error:
            raise error.of(name_of(name, record.key)) from None
        return self._finish(loaded)

    def _fill(self) -> None:
        """If it fails, the cursor is as it was."""
        first, quota = self._done - self._taken, self._share.quota
        wanted = self._order.window if self._order.shuffle else 1
        wanted = wanted if quota is None else min(wanted, quota - first)
        items = self._read(wanted)
        # A window ends with its pass over the shards, so that it holds no sample twice.
        if not items and quota is not None:
            self._start = ScanPosition()
            if not (items := self._read(wanted)):
                raise ValueError(
                    f"{shown(self._shards[0])} and any other shards of its stream have no sample "
                    "for this rank, so it cannot make its share of epoch_size. Leave empty shards "
                    "out, and have at least one sample a rank in each."
                )
        if not items:
            self._start = self._end
            raise StopIteration
        if self._taken >= len(items):
            raise OSError(
                f"{items[0][0]} has changed since the loader's state was saved.\nRestore the "
                "shard, or start the epoch afresh."
            )
        mixed = self._order.permutation(len(items), *self._where, first) if items[1:] else [0]
        self._window = [items[number] for number in mixed[self._taken :][::-1]]

    def _read(self, wanted: int) -> list[Item]:
        items, size = [], 0
        source, self._items = self._items or self._from(self._start), None
        for item, self._end in source:
            items.append(item)
            if isinstance(record := item[1], Record):
                size += sum(len(part.data or b"") for part in record.parts.values())
            if len(items) == wanted or size >= MAX_WINDOW_BYTES:
                self._items = source
                break
        else:
            self._end = ScanPosition(len(self._shards))
        return items

    def _from(self, position: ScanPosition) -> Generator[tuple[Item, ScanPosition], None, None]:
        """The rest of a pass, each item with the position of the next."""
        contents, share = self._contents, self._share
        for at, shard in enumerate(self._shards[position.shard :], position.shard):
            name = shown(shard)
            own = position if at == position.shard else ScanPosition()
            number = own.number
            start = own.offset, own.is_compressed, own.version or self._versions.get(shard, "")
            found = inputs.records(shard, self._options, contents.form, contents.wanted, *start)
            try:
                with contextlib.closing(found):
                    for record, is_compressed, version in found:
                        number += 1
                        if number > 0 and (number - 1) % share.parts == share.part:
                            after = ScanPosition(at, record.end, number, is_compressed, version)
                            yield (name, record), after
            except ShardDamage as error:
                yield (name, damaged(name, str(error))), ScanPosition(at + 1)

    def state(self) -> list[Any]:
        *start, version = self._start
        return [*start, self._taken, self._done, version, self._share.is_counted]

    def close(self) -> None:
        if self._items is not None:
            self._items.close()
        self._items, self._window = None, []
