"""Running a fetcher in torch's worker processes, through an inner loader of torch's."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import itertools
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import data

from torchdali.core.errors import StallError
from torchdali.core.worker_status import Board
from torchdali.datasets.deferred import deferred_in
from torchdali.datasets.image.files import inner_datasets
from torchdali.loader.checkpoint.progress import Position
from torchdali.loader.fetch.fetcher import Fetcher
from torchdali.loader.fetch.files import file_fetcher
from torchdali.loader.fetch.streams import Interleaved, Start
from torchdali.loader.job import Job, Plain, Task
from torchdali.loader.workers import shared_blocks
from torchdali.loader.workers.descriptors import Receiver, Sender
from torchdali.loader.workers.read_limit import ReadLimit
from torchdali.loader.workers.transport import PackedJob, PackedPlain


class _Indexed(data.Dataset[Job | Plain | None]):
    """The inner loader's dataset, whose keys are tasks."""

    def __init__(self, fetcher: Fetcher) -> None:
        self.fetcher = fetcher

    def __getitem__(self, task: Task | None) -> Job | Plain | None:
        if self.fetcher.has_opened:
            self.fetcher.arena = shared_blocks.writer().begin()
        return task and self.fetcher(task)


class _Streamed(data.IterableDataset[Job | Plain | None]):
    """The inner loader's dataset where the user's is iterable."""

    def __init__(self, fetcher: Fetcher) -> None:
        self.fetcher = fetcher
        self._first: Start | None = None
        self._begun = False
        # No task reaches such a worker, and one that persists has to learn of each later epoch.
        self._later = torch.zeros(3, dtype=torch.int64, device="cpu").share_memory_()

    def announce(self, start: Start) -> None:
        self._first = self._first or start
        self._later.numpy().view("u8")[0] = start.key
        self._later.numpy()[1:] = start.place.epoch, len(start.rounds)

    def __iter__(self) -> Iterator[Job | Plain | None]:
        worker: Any = data.get_worker_info()
        start, (key, epoch, count) = self._first, self._later.tolist()
        assert start is not None
        if self._begun:
            place = start.place._replace(epoch=epoch)
            start = Start(key % 2**64, place, (0,) * count, (None,) * count)
        self._begun = True
        return Interleaved(self.fetcher, start, worker.id, worker.num_workers)


class _InitWorker:
    """Runs first in each worker, and calls the user's `worker_init_fn`."""

    def __init__(
        self, worker_init_fn: Callable[[int], None] | None, board: Board, sender: Sender
    ) -> None:
        self._worker_init_fn = worker_init_fn
        self._board = board
        self._sender = sender
        self.generators: tuple[Any, ...] = ()  # by worker, the states that it is to go on from

    def __call__(self, worker_id: int) -> None:
        self._board.adopt(worker_id)
        shared_blocks.writer().sender = self._sender
        gc.freeze()  # or a full collection walks all of torch's objects, and copies their pages
        # Users' code expects its own dataset there, to shard it or to open files.
        worker: Any = data.get_worker_info()
        fetcher = worker.dataset.fetcher
        object.__setattr__(worker, "dataset", fetcher.dataset)
        if self._worker_init_fn is not None:
            self._worker_init_fn(worker_id)
        fetcher.files = file_fetcher(fetcher.dataset, fetcher.placement)
        if self.generators and (states := self.generators[worker_id]):
            fetcher.generators.go_on_from(states)


def _send(fetched: Any) -> PackedJob | PackedPlain | None:
    return fetched and (PackedJob if isinstance(fetched, Job) else PackedPlain)(fetched)


class _Sampler(Iterator[Task | None]):
    """The inner loader's sampler: the tasks of the current epoch.

    Those refer to the loader, so a strong reference would keep its workers after it is dropped.
    """

    current: weakref.ref[Iterator[Task]]

    gaps: Iterator[None]  # so that a batch goes to the same worker wherever the epoch is taken up

    def __next__(self) -> Task | None:
        return next(itertools.chain(self.gaps, self.current() or ()))


class _InnerLoader(data.DataLoader[Any]):
    """The loader of torch's that starts, feeds and ends the workers."""

    def check_worker_number_rationality(self) -> None:
        """The outer loader has given that warning."""


class Workers:
    """A set of worker processes, each with a copy of the fetcher."""

    def __init__(self, loader: data.DataLoader[Any], fetcher: Fetcher) -> None:
        self._appearance = _appearance(fetcher)
        self._sampler = _Sampler()
        self._board = Board(loader.num_workers)
        self._receiver = Receiver()
        self._init = _InitWorker(loader.worker_init_fn, self._board, self._receiver.sender)
        self._latest: WorkerBatches | None = None  # only if they persist
        # Each worker looks at the dataset again, since `worker_init_fn` may change it.
        fetcher = dataclasses.replace(fetcher, files=None)
        streamed = isinstance(fetcher.dataset, data.IterableDataset)
        self._inner = _InnerLoader(
            _Streamed(fetcher) if streamed else _Indexed(fetcher),
            batch_size=None,
            sampler=None if streamed else self._sampler,
            num_workers=loader.num_workers,
            collate_fn=_send,
            pin_memory=loader.pin_memory and torch.cuda.is_available(),
            timeout=loader.timeout,
            worker_init_fn=self._init,
            multiprocessing_context=loader.multiprocessing_context,
            prefetch_factor=loader.prefetch_factor,
            persistent_workers=loader.persistent_workers,
            in_order=loader.in_order,
        )

    def are_current(self, fetcher: Fetcher) -> bool:
        """Whether all are well, and their copies still have the dataset's transforms and length."""
        is_well = self._latest is not None and self._latest.is_well
        return is_well and self._appearance == _appearance(fetcher)

    def start(
        self,
        work: Iterator[Task] | Start,
        position: Position,
        generator: torch.Generator,
        device: torch.device,
    ) -> WorkerBatches:
        """`generator` is about to give the epoch's seed, from which torch seeds the workers."""
        if self._latest is not None:
            self._latest.is_superseded, self._latest = True, None
        self._inner.generator = generator
        if isinstance(work, Start):
            assert isinstance(self._inner.dataset, _Streamed)
            self._inner.dataset.announce(work)
        else:
            self._sampler.current, self._init.generators = weakref.ref(work), position.generators
            self._sampler.gaps = itertools.repeat(None, position.batches % self._inner.num_workers)
        earlier = vars(self._inner).get("_iterator")  # which persistent workers use again
        # torch's pinning thread makes a context on the GPU that is current now.
        pins = self._inner.pin_memory and device.type == "cuda"
        with torch.cuda.device(device) if pins else contextlib.nullcontext():
            iterator = iter(self._inner)
        if iterator is not earlier:
            # The garbage collector would close these queues before the iterator sends its last
            # message through them, and torch would then wait 5 seconds for each worker.
            weakref.finalize(iterator, len, vars(iterator)["_index_queues"]).atexit = False
        batches = WorkerBatches(iterator, self._board, self._receiver, self._inner.timeout)
        self._latest = batches if self._inner.persistent_workers else None
        return batches


class PersistentWorkers:
    """Keeps a loader's workers from one epoch to the next, if it has `persistent_workers`."""

    def __init__(self) -> None:
        self._workers: Workers | None = None

    def get(self, loader: data.DataLoader[Any], fetcher: Fetcher) -> Workers:
        workers = self._workers
        if workers is None or not workers.are_current(fetcher):
            workers = Workers(loader, fetcher)
        self._workers = workers if loader.persistent_workers else None
        return workers

    def discard(self) -> None:
        self._workers = None


class WorkerBatches(Iterator[Job | Plain]):
    """The batches of torch's iterator, whose errors also say what a worker was loading."""

    def __init__(self, batches: Any, board: Board, receiver: Receiver, timeout: float) -> None:
        self._batches = batches
        self._receiver = receiver  # which has to last as long as batches are taken
        self._processes = list(batches._workers)  # noqa: SLF001 (torch has no public name)
        self._board = board
        self._timeout = timeout
        self._is_in_step = True  # not so after a stall, or an interrupt within torch's code
        self.is_superseded = False  # whether the workers have begun another epoch

    @property
    def is_well(self) -> bool:
        return self._is_in_step and all(process.is_alive() for process in self._processes)

    def limit_reading(self, prefetch_factor: int) -> ReadLimit:
        return ReadLimit(self._batches, prefetch_factor)

    def __next__(self) -> Job | Plain:
        self._is_in_step, start = False, time.monotonic()
        try:
            fetched: Job | Plain = next(filter(None, self._batches))
        except Exception as error:
            # A frame of torch's holds the error, and that cycle would keep the workers alive.
            traceback.clear_frames(error.__traceback__)
            if type(error) is RuntimeError:
                self._raise_with_cause(error, start)
            self._is_in_step = True
            raise
        self._is_in_step = True
        return fetched

    def _raise_with_cause(self, error: RuntimeError, start: float) -> None:
        """Raises if a worker is seen to be dead, or the time to have run out."""
        dead, busy = [], []
        for number, process in enumerate(self._processes):
            loading = self._board.read(number)
            line = f"Worker {number} (pid {process.pid}) was loading {loading or 'nothing'}."
            # One that has come to the end of its stream exits with 0, and is loading nothing.
            if not process.is_alive() and (process.exitcode or loading):
                dead.append(line)
            elif loading:
                busy.append(line)
        if dead:
            raise RuntimeError(
                f"{str(error).strip()}\n{' '.join(dead)} A worker that is killed has usually run "
                "out of memory; num_workers=0 shows any other cause."
            ) from None
        if self._timeout and time.monotonic() - start >= self._timeout:
            remedy = "Check that, or pass a larger `timeout`."
            raise StallError(f"{error}. {' '.join(busy)}\n{remedy}") from None


def _appearance(fetcher: Fetcher) -> list[Any]:
    """What workers have to be started again for, if it changes."""
    seen: list[Any] = [fetcher.placement, fetcher.records, fetcher.cache]
    seen += [fetcher.collation.collate_fn, fetcher.collation.on_error]
    for dataset in (fetcher.dataset, *inner_datasets(fetcher.dataset)):
        named = (getattr(dataset, name, None) for name in ("transform", "target_transform"))
        for transform in (*named, *deferred_in(dataset)):
            seen += [transform, repr(transform)]
        for name in ("samples", "indices"):
            items = getattr(dataset, "__dict__", {}).get(name)  # ImageList would make its list
            seen += [id(items), len(items) if isinstance(items, list) else None]
    return seen
