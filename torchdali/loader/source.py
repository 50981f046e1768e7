"""Starting to fetch where an epoch stands, in this process or in workers, as its plan says."""

from __future__ import annotations

from collections.abc import Iterator

from torch.utils.data import IterableDataset

from torchdali.datasets.deferred import deferred_in
from torchdali.datasets.image.files import inner_datasets
from torchdali.datasets.streams import has_streams
from torchdali.loader.checkpoint import generators
from torchdali.loader.checkpoint.epoch import Epoch
from torchdali.loader.deferred.calls import Caller
from torchdali.loader.fetch.changes import Transforms
from torchdali.loader.fetch.fetcher import Fetcher
from torchdali.loader.fetch.generator_use import GeneratorUse
from torchdali.loader.fetch.job_builder import Collation
from torchdali.loader.fetch.snapshot import snapshot_labels
from torchdali.loader.fetch.streams import Interleaved, Start
from torchdali.loader.job import Job, Plain, Task
from torchdali.loader.plan import Plan
from torchdali.loader.workers.pool import PersistentWorkers, WorkerBatches, Workers
from torchdali.loader.workers.read_limit import ReadLimit


class BatchSource(Iterator[Job | Plain]):
    """An epoch's fetched batches, from the tasks of a map-style dataset or from streams.

    `persistent` holds the loader's workers, if this source may use them.
    """

    def __init__(
        self,
        plan: Plan,
        epoch: Epoch,
        work: Iterator[Task] | Start,
        persistent: PersistentWorkers | None = None,
    ) -> None:
        loader, options = epoch.loader, plan.options
        self._plan = plan
        self._work = work  # the workers refer to it only weakly
        self._shared = epoch.checkpointer.shared
        self._transforms = _watched(plan)
        self._changes_itself = False  # whether the dataset's own code changes its transforms
        self._held = [] if plan.workers else epoch.start.held
        is_indexed = not isinstance(plan.dataset, IterableDataset)
        parts = list(inner_datasets(plan.dataset))
        is_user = plan.files is None and not all(map(_is_ours, parts))
        self._fetcher = fetcher = Fetcher(
            plan.dataset,
            plan.files,
            options.placement,
            Collation(options.collate_fn, options.batched, options.on_error, is_indexed),
            Caller(is_user, is_indexed),
            plan.records,
            plan.runs_users_code,
            plan.batch_size or 1,
            loader.drop_last,
            options.cache,
            may_have_images=len(parts) > 1 or any(map(deferred_in, parts)),
        )
        self._batches: Iterator[Job | Plain]
        self.read_limit: ReadLimit | None = None
        if plan.workers:
            workers = persistent.get(loader, fetcher) if persistent else Workers(loader, fetcher)
            position, seeds = epoch.tracker.position, epoch.worker_seeds()
            self._batches = workers.start(work, position, seeds, options.device)
            if loader.persistent_workers and not (is_indexed or has_streams(plan.dataset)):
                self.read_limit = self._batches.limit_reading(loader.prefetch_factor or 1)
        elif isinstance(work, Start):
            self._batches = _streamed(epoch, fetcher, work)
        else:
            self._batches = map(fetcher, work)

    @property
    def has_lost_workers(self) -> bool:
        """Whether another iterator of the loader has taken them over."""
        return isinstance(self._batches, WorkerBatches) and self._batches.is_superseded

    @property
    def may_work_ahead(self) -> bool:
        """Not where the user's code runs in this process, and could tell that it runs early."""
        fetcher = self._fetcher
        return not (fetcher.generators.used or fetcher.has_opened or self._changes_itself)

    def is_current(self) -> bool:
        """Whether a batch that has been fetched ahead has the transforms that it would get now."""
        if self._plan.files is not None:
            return self._plan.files.is_current()
        if self._transforms is None or not (self._fetcher.may_have_images and self.may_work_ahead):
            return True
        called = (lowered for _, lowered in self._fetcher.latest_calls.values())
        return self._transforms.are_current() and all(one.is_current() for one in called)

    @property
    def generators(self) -> GeneratorUse:
        """What fetching in this process has drawn."""
        return self._fetcher.generators

    def follow(self, plan: Plan) -> None:
        """Takes the transforms of a new plan for the batches from now on."""
        fetcher = self._fetcher
        self._plan, fetcher.files = plan, plan.files
        self._transforms, fetcher.latest_calls = _watched(plan), {}
        fetcher.records, fetcher.runs_users_code = plan.records, plan.runs_users_code

    def close(self) -> None:
        """Lets go of the workers, which then end unless they persist."""
        self._batches = iter(())

    def _held_again(self) -> Job | Plain:
        """A batch that had been fetched when the state was saved gets the draws that it had."""
        now, own = generators.of_globals(), generators.global_generators()
        generators.restore(own, self._held.pop(0))
        try:
            return next(self._batches)
        finally:
            generators.restore(own, now)

    def __next__(self) -> Job | Plain:
        fetched, plan = self._held_again() if self._held else next(self._batches), self._plan
        if plan.workers:
            return fetched
        self._shared |= self._fetcher.generators.used  # which a state has to keep
        self._changes_itself |= self._transforms is not None and not self.is_current()
        if isinstance(fetched, Plain):
            return fetched.pin_memory() if plan.options.pin_memory else fetched
        if plan.works_ahead and plan.runs_users_code and self.may_work_ahead:
            snapshot_labels(fetched)
        return fetched


def _watched(plan: Plan) -> Transforms | None:
    """A dataset of files watches its own."""
    is_needed = plan.follows_changes and plan.works_ahead and plan.files is None
    return Transforms(plan.dataset) if is_needed else None


def _is_ours(dataset: object) -> bool:
    return type(dataset).__module__.startswith("torchdali.")


def _streamed(epoch: Epoch, fetcher: Fetcher, start: Start) -> Iterator[Job | Plain]:
    streams = Interleaved(fetcher, start)
    if any(start.rounds) and not has_streams(fetcher.dataset):  # ours use no generator
        with epoch.rewound():
            streams.catch_up()
    unnoted = [] if epoch.resumes or any(start.rounds) else [epoch.start.generators]

    def noted(fetched: Job | Plain) -> Job | Plain:
        """A state has to keep the generators that the dataset has used for its first batch."""
        while unnoted:
            epoch.note_used(unnoted.pop())
        return fetched

    return map(noted, filter(None, streams))
