"""Iterable datasets whose order does not depend on the number of workers.

A rank's epoch is a fixed number of streams. Each batch comes from one stream, and the streams take
turns until all have ended. Workers only share out the streams.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from torch.utils.data import IterableDataset


class Place(NamedTuple):
    """All that decides a rank's streams, beside the dataset itself."""

    epoch: int
    rank: int
    ranks: int
    batch_size: int


class Cursor(Protocol):
    def __next__(self) -> Any:
        """A sample. A `DecodeError` stands for one bad sample, and the cursor goes on after it."""

    def state(self) -> Any:
        """Small, unshared data of JSON's types, from which `_open` goes on with the next sample."""

    def close(self) -> None: ...


class Streams(IterableDataset[Any]):
    def _stream_count(self, place: Place) -> int:
        """Called in the main process before any stream is opened, and may refuse that place."""
        raise NotImplementedError

    def _open(self, place: Place, stream: int, state: Any = None) -> Cursor:
        raise NotImplementedError

    def _identity(self) -> list[Any]:
        """What a saved position depends on, in JSON's types. Moving the files keeps it."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError
