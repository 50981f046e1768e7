"""Holds the indexes of some shards as arrays, to look up many samples at once."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from torchdali.core.draws import Ints
from torchdali.core.errors import DecodeError, ShardChanged
from torchdali.core.worker_status import now_loading
from torchdali.datasets.image.tabular import ImageRows
from torchdali.datasets.shards.catalog import ShardCatalog
from torchdali.datasets.shards.contents import Loaded, ShardContents, name_of
from torchdali.datasets.shards.index import NO_VALUE, ShardIndex
from torchdali.datasets.shards.records import BadSample, damaged, unusable
from torchdali.io.member import Member, MemberColumns


class _Names(Sequence[str]):
    """The names of some samples, made on demand because the GPU path needs them only for errors."""

    def __init__(self, members: MemberColumns, keys: bytes, starts: Ints, ends: Ints) -> None:
        self._members, self._keys, self._starts, self._ends = members, keys, starts, ends

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, row: Any) -> Any:
        key = self._keys[self._starts[row] : self._ends[row]]
        return name_of(self._members[row].path, key.decode())

    def __iter__(self) -> Iterator[str]:
        shards, keys = self._members.shards, self._keys
        columns = (one.tolist() for one in (self._members.owners, self._starts, self._ends))
        rows = zip(*columns, strict=True)
        return (name_of(shards[at].path, keys[start:end].decode()) for at, start, end in rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class SampleColumns:
    """The samples of some indexed shards, with one row for each.

    A row is plain if the index holds all that is needed of it: its image's place, and its label.
    """

    def __init__(
        self, catalog: ShardCatalog, numbers: Iterable[int], contents: ShardContents
    ) -> None:
        self._catalog, self._contents, self.numbers = catalog, contents, list(numbers)
        self._shards = [catalog.shards[number] for number in self.numbers]
        self._starts = np.cumsum([0, *catalog.counts[self.numbers]])
        self._parts, keys = [], list[bytes]()
        self._columns = np.empty((len(self), 3), np.int64)
        for number, start in zip(self.numbers, self._starts, strict=False):
            index = catalog.load(number)
            _fill(self._columns[start : start + index.summary.rows], index, contents)
            keys += index.keys, b"\0" * (index.summary.damage is not None)
            is_plain = (self._columns[start : start + index.summary.rows, 1] >= 0).all()
            self._parts.append(None if is_plain else index.parts)
        self._keys = b"".join([b"\0", *keys])
        self._key_borders = np.flatnonzero(np.frombuffer(self._keys, np.uint8) == 0)
        self.is_plain = all(parts is None for parts in self._parts)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def owners(self, rows: Any) -> Any:
        return self._starts.searchsorted(rows, "right") - 1

    def are_plain(self, rows: Ints) -> bool:
        return self.is_plain or bool((self._columns[rows, 1] >= 0).all())

    def plain(self, rows: Ints) -> ImageRows:
        """Images, names and labels. A row that is not plain has an image of negative size."""
        owners, (offsets, sizes, labels) = self.owners(rows), self._columns[rows].T
        spans = self._key_borders[rows] + 1, self._key_borders[rows + 1]
        members = MemberColumns(self._shards, owners, offsets, sizes)
        return members, _Names(members, self._keys, *spans), labels.tolist()

    def load(self, row: int) -> Loaded:
        """Any row. Raises `DecodeError` for a bad one."""
        owner = int(self.owners(row))
        shard, (start, end) = self._shards[owner], self._key_borders[row : row + 2].tolist()
        path = shard.path
        key = self._keys[start + 1 : end].decode()
        offset, size, label = self._columns[row].tolist()
        if size >= 0:
            return Member(path, offset, size, shard), name_of(path, key), label
        summary = self._catalog.summaries[self.numbers[owner]]
        sample, all_parts = row - int(self._starts[owner]), self._parts[owner]
        if sample == summary.samples:
            raise damaged(path, str(summary.damage))
        assert all_parts is not None
        first, last = (_first_part(all_parts, one) for one in (sample, sample + 1))
        parts: dict[str, Any] = {}
        for _, known, offset, size, value in all_parts[first:last].tolist():
            extension = summary.extensions[known]
            found = Member(path, offset, size, shard) if value == NO_VALUE else value
            parts[extension] = found if size >= 0 else unusable(extension, size)
        now_loading(name := name_of(path, key))
        try:
            return self._contents.load(path, key, parts)
        except BadSample as error:
            raise error.of(name) from None
        except ShardChanged:
            raise
        except OSError as error:
            raise DecodeError(name, f"it cannot be read ({error.strerror or error})") from None


def _first_part(parts: Any, sample: int) -> int:
    # searchsorted would copy the column, which is not contiguous.
    return bisect.bisect_left(parts["sample"], sample)


def _fill(columns: Ints, index: ShardIndex, contents: ShardContents) -> None:
    """Sets each row's image offset, image size and label. The size is -1 unless it is plain."""
    columns[:] = 0, -1, NO_VALUE
    known, parts = index.summary.extensions, index.parts

    def chosen(choice: tuple[str, ...]) -> Iterable[Any]:
        """The best comes last."""
        numbers = (known.index(one) for one in reversed(choice) if one in known)
        return (parts[parts["extension"] == number] for number in numbers)

    for own in chosen(contents.sources):
        columns[own["sample"], 0], columns[own["sample"], 1] = own["offset"], own["size"]
    for own in chosen(contents.label):
        columns[own["sample"], 2] = own["value"]
    columns[columns[:, 2] == NO_VALUE, 1] = -1
