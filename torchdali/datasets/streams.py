"""The base class of iterable datasets whose order does not depend on the number of workers.

A rank's epoch is a fixed number of streams. Each batch comes from one stream, and the streams
alternate until all have ended. Workers only share out the streams.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, TypeGuard

import torch
from torch.utils.data import IterableDataset, get_worker_info

from torchdali.core.ranks import rank_and_count
from torchdali.datasets.identified import Identified


class Place(NamedTuple):
    """The epoch, rank and batch size for which streams are opened, which decide their contents."""

    epoch: int
    rank: int
    ranks: int
    batch_size: int


class Cursor(Protocol):
    """An open stream, which gives its samples one by one and can say how far it has got."""

    def __next__(self) -> Any:
        """A sample. A `DecodeError` stands for one bad sample, and the cursor goes on after it."""

    def state(self) -> Any:
        """Small, unshared data of JSON's types, from which `open_stream` can go on."""

    def close(self) -> None:
        """Release what the stream holds open."""


class Streams(Identified, IterableDataset[Any]):
    """An iterable dataset made of streams, each of which can be resumed from a saved state."""

    cursors_give_rows = False  # whether it is `Tabular`, and its cursors have `rows(count)`
    each_sample_once = False  # whether it promises that, and not equal numbers of batches
    _inherited = 0, 1  # a spawned worker has no process group to ask for its rank

    def __init__(self) -> None:
        # Shared, so that torch's persistent workers see it change.
        self._shared_epoch = torch.full((), -1, device="cpu").share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch's number, which decides the shuffle.

        Call it before each epoch under torch's loader. torchdali's loader counts the epochs itself
        if you never call it.

        Args:
            epoch: The number of the next epoch.

        Raises:
            ValueError: If `epoch` is negative.

        Example:
            >>> shards = td.datasets.WebDataset("train-*.tar", shuffle=True)
            >>> shards.set_epoch(1)
        """
        if (epoch := operator.index(epoch)) < 0:
            raise ValueError(f"epoch must be at least 0, not {epoch}.")
        self._shared_epoch.fill_(epoch)

    @property
    def chosen_epoch(self) -> int | None:
        """The epoch that was passed to `set_epoch`, or None if it has not been called."""
        return epoch if (epoch := int(self._shared_epoch)) >= 0 else None

    def _rank_and_count(self) -> tuple[int, int]:
        own = rank_and_count()
        return self._inherited if own[1] == 1 and get_worker_info() else own

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_inherited": self._rank_and_count()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._shared_epoch.share_memory_()  # a deep copy's is not yet

    def count_streams(self, place: Place) -> int:
        """Called in the main process before any stream is opened, and may refuse that place."""
        raise NotImplementedError

    def open_stream(self, place: Place, stream: int, state: Any = None) -> Cursor:
        """Open a stream at its start, or at a `state` that one of its cursors gave."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        """Iterate for another loader. Its batch size is unknown, so streams alternate by sample."""
        place = Place(self.chosen_epoch or 0, *self._rank_and_count(), 1)
        streams = range(self.count_streams(place))
        if worker := get_worker_info():
            streams = streams[worker.id :: worker.num_workers]
        return _RoundRobin([self.open_stream(place, stream) for stream in streams])


def has_streams(dataset: Any) -> TypeGuard[Streams]:
    """A subclass with an `__iter__` of its own is an iterable dataset like any other."""
    return isinstance(dataset, Streams) and type(dataset).__iter__ is Streams.__iter__


class _RoundRobin(Iterator[Any]):
    """An iterator that takes a sample from each cursor in rotation.

    Unlike a generator, it goes on after a bad sample has raised its error.
    """

    def __init__(self, cursors: list[Cursor]) -> None:
        self._cursors = deque(cursors)

    def __next__(self) -> Any:
        while self._cursors:
            self._cursors.rotate(-1)
            try:
                return next(self._cursors[-1])
            except StopIteration:
                self._cursors.pop().close()
        raise StopIteration

    def __del__(self) -> None:
        for cursor in self._cursors:
            cursor.close()
