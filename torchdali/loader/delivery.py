"""The last stage, on the caller's thread and stream: a finished job becomes the caller's batch."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from torchdali.core.tree import leaves_of
from torchdali.cuda.handover import Loan, hand_over
from torchdali.loader.bad_samples import BadSamples, Mended
from torchdali.loader.checkpoint.progress import Tally
from torchdali.loader.collate.on_batch import arrange, finish_on_batch
from torchdali.loader.collate.stacking import Finished, format_images, place
from torchdali.loader.job import OBJECT_DEPTH, Job, Mark, Plain
from torchdali.loader.options import Options
from torchdali.loader.stats import Stats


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
    # A recorded `collate_fn` may work on the back end's tensors in place.
    is_replayed = fetched.collated is not None and fetched.collated.calls
    as_made = [] if is_replayed else [piece.pixels for piece in fetched.result.pieces]
    finished = _finish(fetched, options, bad_rows)
    mended = bad_samples.mend(fetched, finished, bad_rows)
    return [_collate(one, finished, options, as_made) for one in mended]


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
    return [_collate(one, finished, options, []) for one in bad_samples.filled()]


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


def _collate(
    mended: Mended, finished: Finished, options: Options, as_made: list[torch.Tensor]
) -> Delivered:
    batch = finished.collate(mended.samples)
    loan = _loan_of(batch, options, as_made)
    return Delivered(batch, len(mended.samples), mended.mark, mended.tally, loan)


def _loan_of(batch: Any, options: Options, as_made: list[torch.Tensor]) -> Loan:
    """Nothing has been queued for a batch whose tensors are those that the back end has made.

    A script that has asked for `move_all` or `batch_transform` knows that those use its stream.
    """
    if options.gpu is None or options.moves:
        return Loan()
    tensors = tuple(one for one in leaves_of(batch, torch.Tensor, OBJECT_DEPTH) if one.is_cuda)
    is_finished = as_made and set(map(id, tensors)) == set(map(id, as_made))
    # The GPU has no work from that event until the script goes on, which a sleep would delay.
    return Loan(tensors, None if is_finished else options.gpu.mark(sleeps=False))
