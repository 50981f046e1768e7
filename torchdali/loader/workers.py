"""Running a fetcher in torch's worker processes, through an inner loader of torch's."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import data

from torchdali.datasets._deferred import deferred_in
from torchdali.datasets._files import members
from torchdali.loader.fetch import Fetcher, Stream
from torchdali.loader.job import Job, Plain, Task
from torchdali.loader.parcel import Parcel


class _Indexed(data.Dataset[Job | Plain]):
    def __init__(self, fetcher: Fetcher) -> None:
        self.fetcher = fetcher

    def __getitem__(self, task: Task) -> Job | Plain:
        return self.fetcher(task)


class _Streamed(data.IterableDataset[Job | Plain]):
    def __init__(self, fetcher: Fetcher) -> None:
        self.fetcher = fetcher
        # No task reaches such a worker, and one that persists has to learn each epoch's key.
        self.key = torch.zeros(1, dtype=torch.int64, device="cpu").share_memory_()

    def __iter__(self) -> Iterator[Job | Plain]:
        worker: Any = data.get_worker_info()
        return Stream(self.fetcher, int(self.key) % 2**64, worker.id, worker.num_workers)


class _Start:
    def __init__(self, worker_init_fn: Callable[[int], None] | None) -> None:
        self._worker_init_fn = worker_init_fn

    def __call__(self, worker_id: int) -> None:
        # Users' code expects its own dataset there, to shard it or to open files.
        worker: Any = data.get_worker_info()
        object.__setattr__(worker, "dataset", worker.dataset.fetcher.dataset)
        if self._worker_init_fn is not None:
            self._worker_init_fn(worker_id)


def _send(fetched: Any) -> Parcel | Plain:
    return Parcel(fetched) if isinstance(fetched, Job) else fetched


class _Tasks:
    """The inner loader's sampler: the tasks of the current epoch."""

    current: Iterator[Task] = iter(())

    def __iter__(self) -> Iterator[Task]:
        return self.current


class _InnerLoader(data.DataLoader[Any]):
    def check_worker_number_rationality(self) -> None:
        """The outer loader has given that warning."""


class Workers:
    def __init__(self, loader: data.DataLoader[Any], fetcher: Fetcher) -> None:
        self._looks = _looks(fetcher)
        self._tasks = _Tasks()
        # A copy drops the fetcher's view of the dataset, which `worker_init_fn` may still change.
        fetcher = dataclasses.replace(fetcher)
        streamed = isinstance(fetcher.dataset, data.IterableDataset)
        self._inner = _InnerLoader(
            _Streamed(fetcher) if streamed else _Indexed(fetcher),
            batch_size=None,
            sampler=None if streamed else self._tasks,
            num_workers=loader.num_workers,
            collate_fn=_send,
            pin_memory=loader.pin_memory and torch.cuda.is_available(),
            timeout=loader.timeout,
            worker_init_fn=_Start(loader.worker_init_fn),
            multiprocessing_context=loader.multiprocessing_context,
            prefetch_factor=loader.prefetch_factor,
            persistent_workers=loader.persistent_workers,
            in_order=loader.in_order,
        )

    def are_current(self, fetcher: Fetcher) -> bool:
        """Whether the workers' copies still have the dataset's transforms and length."""
        return self._looks == _looks(fetcher)

    def start(
        self, tasks: Iterator[Task], key: int, generator: torch.Generator
    ) -> Iterator[Job | Plain]:
        """`generator` is about to give the epoch's seed, from which torch seeds the workers."""
        self._inner.generator = generator
        if isinstance(self._inner.dataset, _Streamed):
            self._inner.dataset.key.numpy().view("u8")[0] = key
        self._tasks.current = tasks
        return iter(self._inner)


def _looks(fetcher: Fetcher) -> list[Any]:
    looks: list[Any] = [fetcher.route, fetcher.collate_fn]
    for dataset in (fetcher.dataset, *members(fetcher.dataset)):
        named = (getattr(dataset, name, None) for name in ("transform", "target_transform"))
        for transform in (*named, *deferred_in(dataset)):
            looks += [transform, repr(transform)]
        for name in ("samples", "indices"):
            items = getattr(dataset, name, None)
            looks += [id(items), len(items) if isinstance(items, list) else None]
    return looks
