"""One pass over a loader. `_EpochRun._next_batches` shows the whole way of a batch."""

from __future__ import annotations

import itertools
import time
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from torch.utils.data import DataLoader, IterableDataset

from torchdali.core.ranks import rank_and_count
from torchdali.cuda.handover import Loan
from torchdali.datasets.samplers.eval_sampler import EvalSampler
from torchdali.datasets.streams import Streams, has_streams
from torchdali.loader.bad_samples import BadSamples
from torchdali.loader.checkpoint.checkpointer import Checkpointer, epoch_holders
from torchdali.loader.checkpoint.epoch import Epoch
from torchdali.loader.delivery import Delivered, deliver, deliver_unfilled
from torchdali.loader.fetch.streams import Start, state_of_dataset
from torchdali.loader.job import Job, Plain, Task
from torchdali.loader.options import options_of
from torchdali.loader.pairing import Pairing
from torchdali.loader.plan import Plan, make_plan
from torchdali.loader.prefetch import Prefetcher
from torchdali.loader.sampling import sample_count
from torchdali.loader.source import BatchSource
from torchdali.loader.stats import Stats
from torchdali.loader.tasks import TaskQueue, Tasks
from torchdali.loader.workers.pool import PersistentWorkers
from torchdali.media.video import readers

_OFTEN = 10
_HELD_BACK = (
    "The sampler runs code of its own for each batch, so without workers it is not drawn from "
    "ahead, and each batch is made when you ask for it. num_workers=2 allows 4 batches ahead."
)


@dataclass
class Runtime:
    """What the iterators of one loader share, and what lasts from one epoch to the next."""

    checkpointer: Checkpointer
    stats: Stats = field(default_factory=Stats)
    workers: PersistentWorkers = field(default_factory=PersistentWorkers)
    lacks_gpu: bool = False  # whether it has failed to start at an epoch's first images


class LoaderIterator(map):
    """What `iter(loader)` gives.

    Its `__next__` is that of `map`, so the last step, in which the batch leaves the tracker and
    reaches the caller, runs no Python and cannot be interrupted.
    """

    _pass: list[_Pass]

    def __new__(cls, loader: DataLoader[Any], runtime: Runtime) -> LoaderIterator:
        current = [_Pass(loader, runtime)]
        offers = map(_Pass.offer, itertools.chain.from_iterable(itertools.repeat(current)))
        iterator = super().__new__(cls, next, offers)
        iterator._pass = current
        return iterator

    def __len__(self) -> int:
        return len(self._pass[0].loader)

    def _reset(self, loader: DataLoader[Any]) -> None:
        """torch's `__iter__` begins the later epochs of persistent workers with this."""
        self._pass[0] = _Pass(loader, self._pass[0].runtime)

    def __reduce__(self) -> NoReturn:
        raise NotImplementedError("A loader's iterator cannot be pickled. Use loader.state_dict().")


class _Pass:
    """Begins the epoch at the first `next()`, and times each call."""

    def __init__(self, loader: DataLoader[Any], runtime: Runtime) -> None:
        self.loader = loader
        self.runtime = runtime
        self._seed = runtime.checkpointer.new_iterator(loader)
        self._pairing = Pairing(loader, runtime.checkpointer)
        self._run: _EpochRun | None = None
        self._left_at: float | None = None  # when the caller got its last batch

    def offer(self) -> Iterator[Any]:
        with self.runtime.stats.waiting(self._left_at):
            self._left_at = None
            run = self._run or self._begin()
            offered = run.offer()
        self._left_at = time.perf_counter()
        run.loan.wait()  # which is mostly a wait for the loop's own last step
        return offered

    def _begin(self) -> _EpochRun:
        checkpointer = self.runtime.checkpointer
        options, undo = options_of(self.loader), checkpointer.undoer(self.loader)
        options = options.settled() if self.runtime.lacks_gpu else options
        try:
            epoch = Epoch(self.loader, checkpointer, self._seed)
            plan = self._pairing.begin(epoch.start.seed, options)
            self._run = _EpochRun(epoch, plan, self.runtime)
            checkpointer.tracker = epoch.tracker
        except BaseException as error:
            if not isinstance(error, Exception):  # an interrupt
                self._run = None
                undo()
            raise
        return self._run


class _EpochRun:
    """Executes a plan for one epoch.

    Only the tasks and the tracker's position have to be exact at every instant. The stages between
    them can be thrown away and started again from those two, as they are after an interrupt.
    """

    _queue: TaskQueue | None
    _source: BatchSource

    def __init__(self, epoch: Epoch, plan: Plan, runtime: Runtime) -> None:
        loader, self._stats = epoch.loader, runtime.stats
        self._epoch = epoch
        self._plan = plan
        self._tracker = epoch.tracker
        self._runtime, self._persistent = runtime, runtime.workers
        is_iterable = isinstance(loader.dataset, IterableDataset)
        self._tasks = None if is_iterable else Tasks(epoch, plan.sampler_window)
        self._bad_samples = BadSamples(
            plan.options.on_error,
            self._stats,
            sample_count(loader),
            plan.options.max_bad_share,
            keeps_steps=rank_and_count()[1] > 1 and not any(map(_evaluates, epoch_holders(loader))),
        )
        self._ready: deque[Delivered] = deque()
        self.loan = Loan()  # of the latest batch
        self._prefetcher: Prefetcher | None = None
        self._is_intact = False  # whether the stages can go on from where they are
        self._has_started = False
        # Also for an epoch that is left by a `break` or an error.
        self._close_videos = weakref.finalize(self, readers.close_all)
        self._held_back = 0  # how often the sampler has kept a batch from being begun early
        # An iterable dataset that is read in this process has moved on if it is started again.
        is_read_here = is_iterable and not plan.workers and not has_streams(loader.dataset)
        self._first_cursor = state_of_dataset(loader.dataset) if is_read_here else None

    def offer(self) -> Iterator[Any]:
        """See `Tracker.offered`. An interrupt may have left a batch waiting there."""
        while (offered := self._tracker.offered()) is None:
            if not self._is_intact or self._source.has_lost_workers:
                self._start_stages()
            self._source.generators.commit()
            self._is_intact = False
            try:
                self._advance()
            except Exception:
                self._is_intact = True
                raise
            except BaseException:  # an interrupt
                if not self._is_intact and self._tracker.offered() is None:
                    self._source.generators.rewind()  # for the batch that is to be fetched again
                raise
            self._is_intact = True
        return offered

    def _advance(self) -> None:
        self.loan = Loan()
        while not self._ready:
            if (batches := self._next_batches()) is None:
                return self._end()
            self._ready += batches
        batch, size, mark, tally, self.loan = self._ready.popleft()
        # The script may have looked into another iterator of the loader meanwhile.
        checkpointer = self._epoch.checkpointer
        checkpointer.tracker, checkpointer.next_seed = self._tracker, None
        self._tracker.offer(batch, mark, tally)
        self._stats.add_batch(size)

    def _next_batches(self) -> list[Delivered] | None:
        """Takes one batch through every stage. None is the epoch's end."""
        prefetcher, stats = self._prefetcher, self._stats
        if prefetcher is None or self._bad_samples.has_given_up:
            return None

        # Draw indices, fetch paths or samples, and submit them: this batch and those ahead of it.
        with stats.stage("fetch"):
            has_changed = self._follow_changes(prefetcher)
            prefetcher = self._prefetcher or prefetcher
            if self._tasks:
                self._tasks.keep_up()
            # A loop that changes the transform at each step would waste whatever is ahead.
            prefetcher.fill(_never if has_changed else self._may_work_ahead, self._leaves_no_trace)
        options = self._plan.options
        if self._plan.workers and options.placement.on_gpu and not options.on_gpu:
            # The first images have shown that the GPU cannot be used, so the workers are to do all.
            self._plan = make_plan(self._epoch.loader, options.settled())
            self._runtime.lacks_gpu = True
            self._start_stages()
            return []

        # Wait until the back end has read, decoded and augmented it.
        # Ctrl-C also ends the workers, and a state that is saved after it must lack the draws.
        self._is_intact = not (self._plan.workers or self._source.generators.used)
        prefetcher.wait()
        self._is_intact = False
        if (fetched := prefetcher.take()) is None:
            return None

        # Apply `on_error`, collate, pin the labels, and call `batch_transform`.
        if isinstance(fetched, Job) and fetched.has_failed_late and self._tasks:
            self._source.generators.rewind()
            fetched = self._fetch_alone(fetched.repeated_task()) or fetched
        self._tracker.arrive(fetched.mark)
        with stats.stage("collate"):
            batches = deliver(fetched, self._plan.options, self._bad_samples, stats)
        return batches or self._filled_from_before_the_resume()

    def _may_work_ahead(self) -> bool:
        plan, queue = self._plan, self._queue
        if not self._source.may_work_ahead:
            return False
        if plan.works_ahead and self._source.read_limit and self._prefetcher:
            return self._source.read_limit.reserve(self._prefetcher.under_way)
        if not plan.works_ahead or queue is None or queue.spare or queue.is_at_hand():
            return plan.works_ahead
        self._held_back += 1
        if self._held_back == _OFTEN and not plan.sampler_window:
            self._stats.notes["sampler"] = _HELD_BACK
        return False

    def _leaves_no_trace(self) -> bool:
        """Whether neither the dataset nor the sampler would show that a batch was begun early."""
        if not self._plan.workers:
            return not self._plan.runs_users_code
        is_free = self._queue is not None and self._queue.is_at_hand()
        return is_free and not self._epoch.loader.persistent_workers

    def _follow_changes(self, prefetcher: Prefetcher) -> bool:
        """Makes a new plan if the script has changed a transform, and says whether it has."""
        plan = self._plan
        if not plan.follows_changes or self._source.is_current():
            return False
        self._plan = make_plan(self._epoch.loader, plan.options)
        self._source.follow(self._plan)
        if self._queue is not None:
            self._queue.put_back(prefetcher.take_back())
        if prefetcher.under_way:
            self._start_stages()
        return True

    def _start_stages(self) -> None:
        """At the tracker's position: at first, after an interrupt, or with other workers."""
        epoch, position = self._epoch, self._tracker.position
        self._is_intact = False
        if self._prefetcher is not None:
            self._prefetcher.close(wait=False)
        self._ready.clear()
        self._tracker.forget_arrivals()
        self._bad_samples.rewind(position.tally)

        is_first, self._has_started = not self._has_started, True
        if not self._plan.workers or (is_first and (epoch.resumes or epoch.reset_dataset)):
            self._persistent.discard()
        workers = self._plan.workers  # each keeps at least one task under way
        spare = self._plan.sampler_window - workers if workers else 0
        self._queue = TaskQueue(self._tasks, position, spare) if self._tasks else None
        work = self._queue or self._start_of_streams(is_first)
        self._source = BatchSource(self._plan, epoch, work, self._persistent if is_first else None)
        self._prefetcher = self._prefetch(self._source)

    def _start_of_streams(self, is_first: bool) -> Start:
        epoch, position = self._epoch, self._tracker.position
        cursors = position.cursors
        if self._first_cursor and not is_first and not position.batches:
            cursors = (self._first_cursor,)
        epoch.checkpointer.gave_cursors |= any(cursor is not None for cursor in cursors)
        place = epoch.place(epoch.start.epoch)
        return Start(
            epoch.key, place, position.rounds, cursors, position.ended, position.generators
        )

    def _prefetch(self, source: BatchSource) -> Prefetcher:
        loader = self._epoch.loader
        options = self._plan.options
        return Prefetcher(source, options, self._stats, loader.num_workers, loader.timeout)

    def _filled_from_before_the_resume(self) -> list[Delivered]:
        """A wholly bad batch repeats a sample of an earlier one, which has to be loaded again."""
        number = self._bad_samples.tally.spare
        if not self._bad_samples.lacks_spare or self._tasks is None or number is None:
            return []
        earlier = self._fetch_alone(self._tasks.by_number[number])
        return deliver_unfilled(earlier, self._plan.options, self._bad_samples) if earlier else []

    def _fetch_alone(self, task: Task) -> Job | Plain | None:
        """If there are workers, new ones take it up where the epoch's own were at this position."""
        prefetcher = self._prefetch(BatchSource(self._plan, self._epoch, (one for one in [task])))
        try:
            prefetcher.fill(_never, _never)
            prefetcher.wait()
            return prefetcher.take()
        finally:
            prefetcher.close()

    def _end(self) -> None:
        prefetcher, self._prefetcher = self._prefetcher, None
        if prefetcher is not None:
            prefetcher.close()
        self._source.close()
        self._close_videos()
        if self._epoch.loader.persistent_workers:
            self._epoch.checkpointer.worker_states = self._tracker.position.generators
        self._bad_samples.check_end()
        self._stats.warn_of_real_images()
        self._tracker.offer_end()


def _never() -> bool:
    return False


def _evaluates(holder: Any) -> bool:
    """Whether it promises each sample once, and not equal numbers of steps."""
    return isinstance(holder, EvalSampler) or (
        isinstance(holder, Streams) and holder.each_sample_once
    )
