"""Keeping persistent workers from reading further into an iterable dataset than torch's would."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any


class ReadLimit(Iterator[None]):
    """Takes the place of the endless sampler from which torch asks workers for their next batch.

    Whatever they have read is lost after a `break`, if the dataset goes on in the next epoch. So
    for each batch that is under way on the GPU, one request is held back with a `StopIteration`,
    as `TaskQueue` does for indices.
    """

    def __init__(self, torchs: Any, prefetch_factor: int) -> None:
        """`torchs` is torch's iterator. Keeping that would keep the workers alive."""
        # torch has no public names for these.
        self._has_more: list[bool] = torchs._workers_status  # noqa: SLF001
        self._requests: list[int] = torchs._workers_num_tasks  # noqa: SLF001
        torchs._sampler_iter = self  # noqa: SLF001
        self._spare = prefetch_factor - 1  # of each worker
        self._ahead = self._held = 0

    def reserve(self, ahead: int) -> bool:
        """Makes room for so many batches beyond the caller's next one, if the workers have it."""
        if ahead > self._spare * sum(self._has_more):
            return False
        self._ahead = max(self._ahead, ahead)
        return True

    def __next__(self) -> None:
        # torch ends the epoch once no request is open, so each worker keeps one.
        if self._held < self._ahead and all(itertools.compress(self._requests, self._has_more)):
            self._held += 1
            raise StopIteration
