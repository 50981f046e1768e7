"""One pass over a loader."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

from torchdali.core.draws import epoch_key
from torchdali.datasets._files import members
from torchdali.loader.delivery import Delivery
from torchdali.loader.fetch import Fetcher, Stream
from torchdali.loader.job import Job, Plain, Task
from torchdali.loader.prefetch import Prefetcher
from torchdali.loader.workers import Workers
from torchdali.transforms._lower import lower
from torchdali.transforms._markers import Subsample

if TYPE_CHECKING:
    from torchdali.loader.data_loader import DataLoader


class Seed:
    """The one draw that torch's loader makes for an epoch."""

    def __init__(self, generator: torch.Generator | None) -> None:
        source = torch.default_generator if generator is None else generator
        # The workers' loader repeats the draw on this copy, and so seeds them as torch would.
        self.replay = source.clone_state()
        self.value = int(torch.empty((), dtype=torch.int64).random_(generator=generator))


def rank() -> int:
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() if distributed else 0


class Epoch(Iterator[Any]):
    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader = loader
        self._ready: deque[Any] = deque()
        self._running: tuple[Prefetcher, Delivery] | None = None
        self._started = False
        # Sampling waits for the first next(), but the draws keep torch's order among themselves
        # and, where they can, with the caller's. Without workers torch draws the seed now, and a
        # sampler that is a generator draws later. Otherwise the seed waits with the sampler.
        lazy = inspect.isgeneratorfunction(getattr(loader._index_sampler, "__iter__", None))
        self._seed = Seed(loader.generator) if lazy and loader.num_workers == 0 else None

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if not self._started:
            self._running, self._started = self._start(), True
        while not self._ready:
            if self._running is None:
                raise StopIteration
            prefetcher, delivery = self._running
            fetched = None if delivery.given_up else next(prefetcher, None)
            if fetched is None:
                self._running = None
                prefetcher.close()
                if not delivery.given_up:
                    delivery.end()
            else:
                self._ready.extend(delivery(fetched))
        return self._ready.popleft()

    def _start(self) -> tuple[Prefetcher, Delivery]:
        loader = self._loader
        options = loader._options()
        indices = iter(loader._index_sampler)
        seed = self._seed or Seed(loader.generator)
        key = epoch_key(seed.value, rank(), loader._next_epoch())
        if loader.num_workers:
            indices = iter(loader._index_sampler)  # as torch does, whose sampler may draw again

        if any(map(_subsamples_frames, members(loader.dataset))):
            loader._stats.warn_once("subsample", _SUBSAMPLED)
        fetcher = loader._fetcher(options)
        source = self._source(fetcher, _tasks(indices, key, options.batched), key, seed)
        return (
            Prefetcher(source, options, loader._stats, loader.num_workers, loader.timeout),
            Delivery(options, loader._stats, _sample_count(loader), loader.max_bad_share),
        )

    def _source(
        self, fetcher: Fetcher, tasks: Iterator[Task], key: int, seed: Seed
    ) -> Iterator[Job | Plain]:
        loader = self._loader
        if fetcher.needs_workers(loader):
            workers = loader._workers
            if workers is None or not workers.are_current(fetcher):
                workers = Workers(loader, fetcher)
            loader._workers = workers if loader.persistent_workers else None
            return workers.start(tasks, key, seed.replay)
        loader._workers = None
        streamed = isinstance(fetcher.dataset, IterableDataset)
        source = Stream(fetcher, key) if streamed else map(fetcher, tasks)
        return map(_pinned, source) if loader.pin_memory and torch.cuda.is_available() else source


_SUBSAMPLED = (
    "UniformTemporalSubsample drops frames, but the dataset's per-frame targets and `info` keep a "
    "row for each of its `clip_len`. To keep them in step, set `clip_len` and `stride` instead."
)


def _subsamples_frames(dataset: Any) -> bool:
    chain = lower(dataset.transform) if getattr(dataset, "_by_frame", False) else ()
    return any(isinstance(link.op, Subsample) for link in chain)


def _pinned(fetched: Job | Plain) -> Job | Plain:
    return fetched.pin_memory() if isinstance(fetched, Plain) else fetched


def _tasks(indices: Iterator[Any], key: int, batched: bool) -> Iterator[Task]:
    position = 0
    for index in indices:
        # `__getitems__` gets the sampler's own object, which may be an array.
        listed = isinstance(index, (Sequence, np.ndarray, torch.Tensor))
        task = Task(key, position, (index if listed else list(index)) if batched else [index])
        position += len(task.indices)
        yield task


def _sample_count(loader: DataLoader[Any]) -> int:
    """0 where that is not known."""
    own_order = loader.batch_sampler is not None and loader.batch_size is None
    unsampled = own_order or isinstance(loader.dataset, IterableDataset)
    try:
        return len(loader.dataset if unsampled else loader.sampler)  # type: ignore[arg-type]
    except (TypeError, NotImplementedError):
        return 0
