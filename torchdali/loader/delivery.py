"""The last stage, on the caller's thread and stream: a finished job becomes the caller's batch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from torchdali.core.tree import leaves_of
from torchdali.cuda.handover import Loan, hand_over
from torchdali.loader.bad_samples import BadSamples, Mended
from torchdali.loader.checkpoint.progress import Tally
from torchdali.loader.collate.on_batch import arrange, finish_on_batch
from torchdali.loader.collate.ragged import list_collate
from torchdali.loader.collate.stacking import Finished, format_images, place
from torchdali.loader.job import Job, Mark, Plain
from torchdali.loader.options import Options
from torchdali.loader.stats import Stats

_ONLY_REGROUP = list, list_collate


class Delivered(NamedTuple):
    """A batch that is ready for the caller, and where the epoch stands after it."""

    batch: Any
    size: int
    mark: Mark
    tally: Tally
    loan: Loan = Loan()


def deliver(
    fetched: Job | Plain, options: Options, bad_samples: BadSamples, stats: Stats
) -> list[Delivered]:
    """The batches that are now complete. Only bad samples make that other than one."""
    if isinstance(fetched, Plain):
        bad_samples.count_good(fetched.size)
        stats.add_recording(fetched.recording)
        batch = place(format_images(fetched.batch, options), options, pin=False)
        return [Delivered(batch, fetched.size, fetched.mark, bad_samples.tally)]
    hand_over(fetched.result)
    stats.add(fetched.result)
    stats.add_recording(fetched.recording)
    bad_rows = bad_samples.count(fetched)
    pieces = [] if _may_work_in_place(fetched, options) else fetched.result.pieces
    made = _memory_of(piece.pixels for piece in pieces)
    finished = _finish(fetched, options, bad_rows)
    mended = bad_samples.mend(fetched, finished, bad_rows)
    return [_collate(one, finished, options, made) for one in mended]


def deliver_unfilled(
    earlier: Job | Plain, options: Options, bad_samples: BadSamples
) -> list[Delivered]:
    """The wholly bad batches that wait for a sample of one that was given before a resume."""
    if isinstance(earlier, Plain):
        return []
    hand_over(earlier.result)
    bad_rows = [int(earlier.owners[slot]) for slot in earlier.result.failures]
    finished = _finish(earlier, options, bad_rows)
    bad_samples.keep_spare(earlier, finished, bad_rows)
    return [_collate(one, finished, options, set()) for one in bad_samples.filled()]


def deliver_collated(batch: Any, options: Options, stats: Stats) -> Any:
    """For a batch that torch's own iterator has made."""
    stats.add_batch(0)
    return place(format_images(batch, options), options, pin=False)


def _finish(job: Job, options: Options, bad_rows: list[int]) -> Finished:
    """Runs what waits for the whole batch, and puts boxes, masks and keypoints in the samples."""
    if job.arranged:
        arrange(job, options)
    if job.rests:
        finish_on_batch(job, options, bad_rows)
    finished = Finished(job, options)
    job.samples = finished.with_targets(job)
    return finished


def _collate(mended: Mended, finished: Finished, options: Options, made: set[int]) -> Delivered:
    batch = finished.collate(mended.samples)
    loan = _loan_of(batch, options, made)
    return Delivered(batch, len(mended.samples), mended.mark, mended.tally, loan)


def _may_work_in_place(job: Job, options: Options) -> bool:
    """Whether code that is not ours gets the back end's tensors."""
    if job.rests:
        return True
    if job.collated is not None:
        return bool(job.collated.calls)
    return not (options.placement.stacks or options.collate_fn in _ONLY_REGROUP)


def _loan_of(batch: Any, options: Options, made: set[int]) -> Loan:
    """`made` is the back end's memory, unless work may have been queued on it.

    A script that has asked for `move_all` or `batch_transform` knows that those use its stream.
    """
    if options.gpu is None or options.moves:
        return Loan()
    kind = options.gpu.device.type
    tensors = [one for one in leaves_of(batch, torch.Tensor) if one.device.type == kind]
    # A prefetcher may put its copies in the batch, in place of ours.
    kept = batch, *tensors, *getattr(batch, "__dict__", {}).values()
    if made and _memory_of(tensors) == made:
        return Loan(kept)
    # The GPU has no work from that event until the script goes on, which a sleep would delay.
    return Loan(kept, options.gpu.mark(sleeps=False))


def _memory_of(tensors: Iterable[torch.Tensor]) -> set[int]:
    return {one.untyped_storage().data_ptr() for one in tensors if one.layout == torch.strided}
