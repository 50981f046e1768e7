"""What `on_error` does about the samples that cannot be loaded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from torchdali.core.draws import image_keys
from torchdali.core.errors import DecodeError
from torchdali.core.plurals import counted
from torchdali.core.tree import map_leaves
from torchdali.loader.checkpoint.progress import Tally
from torchdali.loader.collate.stacking import Finished
from torchdali.loader.job import Collated, Job, Mark, Slot, Task
from torchdali.loader.stats import Stats

_FORGIVEN = 10  # so many bad samples never stop an epoch, however small it is
_NO_LEAF = 1 << 30  # keys the choice of a replacement apart from any image's draws


class Mended(NamedTuple):
    """The samples of one batch with no bad one left, and where the epoch stands after it."""

    samples: Sequence[Any] | Collated
    mark: Mark
    tally: Tally


class BadSamples:
    """Applies `on_error` to the batches of one epoch, of `expected` samples if that is known.

    With `keeps_steps`, "skip" fills a wholly bad batch as "replace" does, since other ranks would
    wait for a step that this one leaves out.
    """

    def __init__(
        self,
        on_error: str,
        stats: Stats,
        expected: int = 0,
        max_bad_share: float = 1.0,
        keeps_steps: bool = False,
    ) -> None:
        self._on_error = on_error
        self._stats = stats
        self._expected = expected
        self._max_bad_share = max_bad_share
        self._fills = on_error == "replace" or (keeps_steps and on_error == "skip")
        self._last_error: DecodeError | None = None
        self._spare: list[Any] = []  # an earlier sample, for batches with no good one to repeat
        self.rewind(Tally())

    def rewind(self, tally: Tally) -> None:
        """Goes on from those counts."""
        self._seen, self._bad, self._spare_number = tally
        self._unfilled: list[tuple[int, Mark, Tally]] = []  # batches that wait for a spare
        self.has_given_up = False

    @property
    def tally(self) -> Tally:
        return Tally(self._seen, self._bad, self._spare_number)

    @property
    def lacks_spare(self) -> bool:
        return bool(self._unfilled)

    def count_good(self, size: int) -> None:
        self._seen += size

    def count(self, job: Job) -> list[int]:
        """The places of the job's bad samples.

        Raises:
            DecodeError: If there is one and `on_error` is "raise", or if there are too many.
        """
        self._seen += job.size
        if not job.result.failures:
            return []
        errors: dict[int, DecodeError] = {}
        for slot, error in sorted(job.result.failures.items()):
            row = int(job.owners[slot])
            index = job.task.indices[row]
            index = index.item() if isinstance(index, (np.generic, torch.Tensor)) else index
            errors.setdefault(row, error.detached(index))
            self._stats.add_bad(errors[row])
            self._last_error = error.detached(index)
        self._bad += len(errors)
        if self._on_error == "raise":
            raise errors.pop(min(errors))
        total = max(self._expected, self._seen)
        if self._bad > max(_FORGIVEN, self._max_bad_share * total):
            self._give_up(
                f"{self._bad:,} of {counted(total, 'sample')} are bad so far, "
                f"more than max_bad_share={self._max_bad_share:g}"
            )
        return list(errors)

    def mend(self, job: Job, finished: Finished, bad_rows: list[int]) -> list[Mended]:
        """The batches that are now complete. Only bad samples make that other than one."""
        good: Any = self.keep_spare(job, finished, bad_rows)
        if job.collated is not None and not job.has_failed_since_collating:
            return [*self.filled(), Mended(job.collated, job.mark, self.tally)]
        if not good:
            if self._fills:
                self._unfilled.append((job.size, job.mark, self.tally))
            return self.filled()
        if bad_rows and self._on_error == "replace":
            rows = enumerate(mended_rows(job.task, job.size, bad_rows, self._on_error))
            good = [
                job.samples[row] if row == at else copy_of_sample(job.samples[row])
                for at, row in rows
            ]
        return [*self.filled(), Mended(good, job.mark, self.tally)]

    def keep_spare(self, job: Job, finished: Finished, bad_rows: list[int]) -> Sequence[Any]:
        """Gives the job's good samples, and keeps the first where a later batch may need it."""
        good = job.samples
        if job.collated is not None:
            good = [] if job.has_failed_since_collating else good
        elif bad := set(bad_rows):
            good = [sample for row, sample in enumerate(good) if row not in bad]
        if good and self._fills:
            self._spare = [copy_of_sample(map_leaves(good[0], Slot, finished.lone_image))]
            self._spare_number = job.mark.number
        return good

    def filled(self) -> list[Mended]:
        """The wholly bad batches, once there is a spare to fill them with."""
        batches = []
        while self._unfilled and self._spare:
            count, mark, tally = self._unfilled.pop(0)
            batches.append(
                Mended([copy_of_sample(self._spare[0]) for _ in range(count)], mark, tally)
            )
        return batches

    def check_end(self) -> None:
        if self.has_given_up:
            return
        if self._on_error != "raise" and self._last_error and self._bad == self._seen:
            all_bad = f"all {counted(self._bad, 'sample')} are bad"
            self._give_up(all_bad if self._bad > 1 else "its only sample is bad")
        if self._unfilled:
            self._give_up("its last batch has no good sample, and there is none to repeat")

    def _give_up(self, reason: str) -> None:
        assert self._last_error is not None
        self.has_given_up, last = True, self._last_error
        remedy = (
            f"The epoch stops here: {reason}. Check the dataset's paths and storage; "
            'loader.stats()["bad_samples"] lists the files.'
        )
        raise DecodeError(last.path, last.cause, last.index, remedy)


def mended_rows(task: Task, count: int, bad_rows: list[int], on_error: str) -> Sequence[int]:
    """The places of the samples that a batch is to have, if it has a good one.

    "replace" repeats good samples of the batch. A fresh index could be one that the sampler leaves
    out, such as a validation image.
    """
    if not bad_rows:
        return range(count)
    good = sorted(set(range(count)).difference(bad_rows))
    if on_error != "replace":
        return good
    rows = list(range(count))
    for row in bad_rows:
        rows[row] = good[int(image_keys(task.key, task.position + row, _NO_LEAF)[0]) % len(good)]
    return rows


def copy_of_sample(sample: Any) -> Any:
    """A `collate_fn` may change a sample's images, boxes and labels in place."""
    return map_leaves(
        sample,
        (torch.Tensor, Image.Image),
        # torch.clone would drop a tv_tensor's type.
        lambda one: one.copy() if isinstance(one, Image.Image) else one.clone(),
    )
