"""The builder collects the samples of a batch, and makes a job of them.

This runs in the workers where there are any, so it never touches CUDA.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from PIL import Image

from torchdali.core.errors import DecodeError
from torchdali.core.fetch_context import deferring
from torchdali.core.tree import leaves_of, map_leaves, types_in
from torchdali.loader.bad_samples import copy_of_sample, mended_rows
from torchdali.loader.collate.stacking import collate_slots
from torchdali.loader.collate.tape import Tape
from torchdali.loader.collate.taped import Taped
from torchdali.loader.deferred.calls import DeferredCalls
from torchdali.loader.fetch.leaves import DEFERRED, Leaves, image_places, looks_of
from torchdali.loader.job import OBJECT_DEPTH, Collated, Job, Plain, Recording
from torchdali.recording.pillow.image import make_real
from torchdali.recording.recorded import Lazy
from torchdali.recording.recorder import Recorder, recording


@dataclass
class Collation:
    """This says how a dataset's batches are collated, and remembers where they have images."""

    collate_fn: Callable[[Any], Any]
    batched: bool = True
    on_error: str = "raise"
    can_fetch_again: bool = True  # after a file has failed on the GPU
    places: set[int] = field(default_factory=set)  # see `image_places`
    is_first: bool = True  # until a batch has been made


class JobBuilder:
    """A builder serves one batch. Add its samples within `fetching`, then call `finish`."""

    def __init__(
        self, calls: DeferredCalls, collation: Collation, recorder: Recorder | None = None
    ) -> None:
        self.calls = calls
        self.samples: list[Any] = []
        self.has_images = False  # whether that is known, even if none should be lazy
        self.may_tape = True  # or else `collate_fn` gets the samples' own tensors
        self.is_taping = False  # it stays so if `collate_fn` raises
        self._collation = collation
        self._recorder = recorder
        self._failures: dict[int, DecodeError] = {}
        self._is_whole = False  # whether its one sample is all that `collate_fn` is to get

    def recording(self) -> contextlib.AbstractContextManager[None]:
        """`fetching` and `finish` do this too. Doing it round both saves starting twice."""
        return recording(self._recorder)

    @contextlib.contextmanager
    def fetching(self) -> Iterator[None]:
        try:
            with recording(self._recorder), deferring(self.calls):
                yield
        finally:
            self.calls.close()

    def add_all(self, samples: Any) -> None:
        """What `__getitems__` has given: anything that `collate_fn` takes, such as a batch."""
        is_sequence = isinstance(samples, (list, tuple))
        self._is_whole = not is_sequence or len(samples) != len(self.calls.task.indices)
        self.samples += [samples] if self._is_whole else samples

    def add_failure(self, error: DecodeError) -> None:
        self._failures[len(self.samples)] = error.detached()
        self.samples.append(None)

    def finish(self) -> Job | Plain:
        calls, collation, samples = self.calls, self._collation, self.samples
        self.has_images |= bool(calls.count or collation.places or self.opened())
        # Images that were made beforehand show only in the samples. Looking through all of each
        # batch would slow a dataset without images by a fifth.
        kinds = types_in(samples if self.has_images or collation.is_first else samples[:1])
        collation.is_first = False
        is_deferred = bool(calls.count) or any(issubclass(kind, DEFERRED) for kind in kinds)
        self.has_images |= is_deferred or any(issubclass(kind, Lazy) for kind in kinds)
        with recording(self._recorder):
            if self.has_images or self._failures or collation.on_error != "raise":
                if self.has_images and (not collation.places or any(map(_is_finished, kinds))):
                    collation.places |= image_places(samples, calls.runner.finished)
                return self._job(is_deferred)
            batch = collation.collate_fn(self._for_collate_fn(samples))
            if not self.opened():
                return Plain(batch, self._count())
            job, leaves = self._begin()
            batch = self._with_slots(batch, Tape(), leaves)
            job.collated = Collated(batch, [], self._count(), self._count(), frozenset())
            return self._complete(job, leaves)

    def _count(self) -> int:
        return len(self.calls.task.indices if self._is_whole else self.samples)

    def _for_collate_fn(self, samples: list[Any]) -> Any:
        return samples if self._collation.batched and not self._is_whole else samples[0]

    def _begin(self) -> tuple[Job, Leaves]:
        job = Job(self.calls.task, [], [], result=self.calls.result)
        return job, Leaves(job, self.calls, len(self.samples), self._collation.places)

    def _job(self, is_deferred: bool) -> Job | Plain:
        job, leaves = self._begin()
        # A `collate_fn` gets what `defer` has made on the device, and so in the main process.
        if (is_deferred and not self._is_whole) or not self._collates_here():
            self._leave_samples(job, leaves)
        else:
            self._collate(job, leaves)
        return self._complete(job, leaves)

    def _complete(self, job: Job, leaves: Leaves) -> Job | Plain:
        slots, job.image_places = leaves.finish(), frozenset(self._collation.places)
        if self.opened() or len(slots):
            recorder, lazy = self._recorder or Recorder(), len(slots) + len(self.calls.taken)
            counts = recorder.turned_real, recorder.decoded
            job.recording = Recording(self.opened(), lazy, slots, *counts)
        if job.collated is not None and not (job.owners or job.samples or job.result.decoded):
            return Plain(job.collated.batch, job.size, recording=job.recording)
        return job

    @property
    def has_failed_late(self) -> bool:
        """Whether a file has raised at a later call than it would have without recording."""
        return bool(self._recorder and self._recorder.failed_late)

    def opened(self) -> int:
        return self._recorder.opened if self._recorder else 0

    def _collates_here(self) -> bool:
        collation = self._collation
        if collation.on_error == "raise":
            return not self._failures
        # Only samples can be left out one by one, if a file fails later.
        by_sample = (
            self.has_images and self.calls.placement.stacks and not collation.can_fetch_again
        )
        return not by_sample and not 0 < len(self._failures) == len(self.samples)

    def _leave_samples(self, job: Job, leaves: Leaves) -> None:
        job.samples = [
            leaves.fail(row, self._failures[row])
            if row in self._failures
            else leaves.with_slots(row, sample)
            for row, sample in enumerate(self.samples)
        ]

    def _collate(self, job: Job, leaves: Leaves) -> None:
        """As under torch: in the worker, and with its generators."""
        collation, count = self._collation, len(self.samples)
        failed = frozenset(leaves.fail(*failure) for failure in self._failures.items())
        rows = mended_rows(job.task, count, list(self._failures), collation.on_error)
        samples = list(map(self.samples.__getitem__, rows))
        for at in self._failures if len(rows) == count else ():
            samples[at] = copy_of_sample(samples[at])
        has_spare = collation.on_error != "raise" and not self._is_whole
        # A spare is for a later batch with no good sample.
        spares = list(map(copy_of_sample, samples[:has_spare]))

        tape, takes_samples = Tape(), self.has_images and not self._is_whole
        if takes_samples and self.calls.placement.stacks and samples:
            batch = collate_slots(list(map(leaves.with_slots, rows, samples)))
        else:
            self.is_taping = takes_samples and self.may_tape
            for at, row in enumerate(rows if self.is_taping else ()):
                samples[at] = leaves.with_images_changed(samples[at], partial(tape.input, row))
            with tape.watching():
                batch = collation.collate_fn(self._for_collate_fn(samples))
            if not self.may_tape:
                batch = map_leaves(batch, torch.Tensor, partial(_taped_image, tape), OBJECT_DEPTH)
            batch, self.is_taping = self._with_slots(batch, tape, leaves), False
        job.samples = list(map(leaves.with_slots, rows, spares))
        size = self._count() if self._is_whole else len(rows)
        job.collated = Collated(batch, tape.exported, self._count(), size, failed)

    def _with_slots(self, batch: Any, tape: Tape, leaves: Leaves) -> Any:
        """What a `collate_fn` has given, in which some lazy tensors may be of its own making."""
        if not (self.has_images or self.opened()):
            return batch
        kinds = Taped, Lazy, *DEFERRED
        outputs = [one for one in leaves_of(batch, kinds, OBJECT_DEPTH) if isinstance(one, Taped)]
        taken = tape.export(outputs, leaves.slot_of)

        def resolved(leaf: Any) -> Any:
            found = taken[id(leaf)] if isinstance(leaf, Taped) else leaves.with_slots(0, leaf)
            if isinstance(found, Image.Image):
                make_real(found, "a PIL image in a collated batch")
            return found

        return map_leaves(batch, kinds, resolved, OBJECT_DEPTH)


def _taped_image(tape: Tape, tensor: torch.Tensor) -> torch.Tensor:
    """What looks like images goes to the device, as it would have from a tape."""
    return tape.input(0, tensor) if looks_of(tensor) else tensor


def _is_finished(kind: type) -> bool:
    return issubclass(kind, torch.Tensor) and not issubclass(kind, (Lazy, *DEFERRED))
