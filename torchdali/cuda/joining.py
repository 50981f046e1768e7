"""Joining several small batches into one request, since much of a request's cost is fixed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from torchdali.core.errors import StallError
from torchdali.cuda.gpu import Gpu
from torchdali.cuda.targets import SLOTS_A_BATCH
from torchdali.pipeline import stored
from torchdali.pipeline.request import Draws, Request
from torchdali.pipeline.result import Result

_MAX_BATCHES, _MAX_FILES = 8, 256
# Images that need no decoding cost little beside the request itself.
_MAX_STORED_BATCHES, _MAX_STORED_BYTES = 16, 16 << 20
_MAX_SHARE_OF_MEMORY = 1 / 256  # for their finished pixels


def batches_that_fit(gpu: Gpu, requests: Sequence[Request]) -> int:
    """How many batches with those requests fit a small share of the GPU's memory.

    It is 0 where the size of their outputs is not known beforehand.
    """
    total = 0
    for request in requests:
        outputs = request.outputs
        if not isinstance(outputs, Draws):
            for form, *_, height, width in outputs.groups:
                total += int(height @ width) * form.channels * form.dtype.itemsize
        elif size := outputs.recipe.output_bytes():
            total += len(request.sources) * size
        else:
            return 0
    return total and int(gpu.memory * _MAX_SHARE_OF_MEMORY) // total


def batches_to_join(gpu: Gpu, request: Request) -> int:
    """How many batches like that one go together."""
    count = len(request.sources)
    most = min(_MAX_BATCHES, _MAX_FILES // count)
    if _stored_shape(request):
        most = min(_MAX_STORED_BATCHES, _MAX_STORED_BYTES // (count * request.sources[0].nbytes))
    return max(1, min(most, batches_that_fit(gpu, [request])))


def _stored_shape(request: Request) -> tuple[int, ...] | None:
    return request.sources.image_shape if isinstance(request.sources, stored.StoredRows) else None


def can_join(first: Request, other: Request) -> bool:
    """For requests of image files or of stored images."""
    ours, theirs = first.outputs, other.outputs
    return (
        isinstance(ours, Draws)
        and isinstance(theirs, Draws)
        and (ours.recipe is theirs.recipe or ours.recipe == theirs.recipe)
        and first.exif_transpose == other.exif_transpose
        and _stored_shape(first) == _stored_shape(other)
        and len(other.sources) <= len(first.sources)
    )


def run_together(
    run: Callable[[list[Request], Result], Result],
    batches: list[tuple[Request, Result]],
    futures: list[Future[Result]],
) -> None:
    requests, results = zip(*batches, strict=True)
    try:
        whole = run([_joined(requests)], Result())
    except StallError as error:  # which is not worth waiting for twice
        futures[0].set_exception(error)
        for future in futures[1:]:
            future.cancel()
            future.set_running_or_notify_cancel()
        return
    except Exception:
        whole = None  # each batch then runs alone, so that the error comes at its own
    if whole is not None:
        _share_out(whole, results)
    for (request, result), future in zip(batches, futures, strict=True):
        try:
            future.set_result(result if whole else run([request], result))
        except BaseException as error:
            future.set_exception(error)


def _joined(requests: Sequence[Request]) -> Request:
    draws: list[Any] = [request.outputs for request in requests]
    parts: list[Any] = [request.sources for request in requests]
    return replace(
        requests[0],
        sources=stored.joined(parts) if _stored_shape(requests[0]) else list(chain(*parts)),
        names=list(chain(*(request.names for request in requests))),
        slots=np.concatenate([one.slots + at * SLOTS_A_BATCH for at, one in enumerate(requests)]),
        outputs=Draws(draws[0].recipe, np.concatenate([one.keys for one in draws])),
    )


def _share_out(whole: Result, results: Sequence[Result]) -> None:
    """Counts, times and warnings go with the first."""
    for piece in whole.pieces:
        owner = results[piece.slots.item(0) // SLOTS_A_BATCH]
        piece.slots = piece.slots % SLOTS_A_BATCH
        owner.pieces.append(piece)
    for slot, error in whole.failures.items():
        results[slot // SLOTS_A_BATCH].failures[slot % SLOTS_A_BATCH] = error
    first = results[0]
    first.decoded, first.augmented = whole.decoded, whole.augmented
    first.formats, first.stalled_bytes = whole.formats, whole.stalled_bytes
    first.seconds, first.notes = whole.seconds, whole.notes
