"""What follows the kernels runs here, on the caller's thread and stream.

That is the end of a chain from its `OnGpu` on, and the arranging of recorded tensors.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from torchdali.cuda.backend import run_here
from torchdali.loader.collate.stacking import Finished
from torchdali.loader.job import Job, Rest
from torchdali.loader.options import Options
from torchdali.media.video.clip import laid_out
from torchdali.pipeline.form import form_of
from torchdali.pipeline.request import Draws, Request
from torchdali.pipeline.result import Piece
from torchdali.transforms.lowering.markers import OnBatch, Subsample
from torchdali.transforms.lowering.recipe import Recipe
from torchdali.transforms.lowering.sample import SampleWalk


def arrange(job: Job, options: Options) -> None:
    """Adds the pieces of the job's `arranged`, but for those that have a bad part."""
    finished, pieces = Finished(job, options), []
    owners = np.array(job.owners)
    bad_rows = owners[list(job.result.failures)]
    arranged = [] if job.has_failed_since_collating else job.arranged
    for arrangement, parts, slots, is_even, tv_image in arranged:
        good = ~np.isin(owners[slots], bad_rows) | (job.collated is not None)
        if not len(parts := parts[good]):
            continue
        if is_even:
            planes = finished.stack_slots(parts.ravel())
            planes = planes.reshape(len(parts), -1, *planes.shape[-2:])
        else:
            planes = torch.cat([finished.stack_slots(own).flatten(1, -3) for own in parts.T], -3)
        pieces.append(Piece(arrangement.of(planes).contiguous(), slots[good], tv_image))
    job.result.pieces += pieces


def finish_on_batch(job: Job, options: Options, bad_rows: list[int]) -> None:
    """Replaces the pieces of the job's `rests`. Bad samples are left out."""
    finished, owners = Finished(job, options), np.array(job.owners)
    pieces = []
    for rest in job.rests:
        good = ~np.isin(owners[rest.slots], bad_rows)
        if good.any():
            rest = rest._replace(slots=rest.slots[good], keys=rest.keys[good])
            pieces.append(_finish(rest, finished.stack_slots(rest.slots), options))
    job.result.withdraw(np.concatenate([rest.slots for rest in job.rests]))
    job.result.pieces += pieces


def _finish(rest: Rest, batch: torch.Tensor, options: Options) -> Piece:
    starts = [at for at, op in enumerate(rest.ops) if isinstance(op, OnBatch)]
    tv_image = False
    for start, end in zip(starts, [*starts[1:], len(rest.ops)], strict=True):
        function, size = rest.ops[start], batch.shape[-2:]
        assert isinstance(function, OnBatch)
        batch, tv_image = function.call(batch).as_subclass(torch.Tensor), False
        if rest.has_targets and batch.shape[-2:] != size:
            raise ValueError(
                f"{function.name} changed the size from {list(size)} to {list(batch.shape[-2:])}, "
                "and boxes, masks and keypoints cannot follow that. Use batch_transform."
            )
        if ops := rest.ops[start + 1 : end]:
            own = rest._replace(ops=ops)
            batch, tv_image = _by_kernels(own, batch, options) or _row_by_row(own, batch)
    return Piece(laid_out(batch, rest.layout) if rest.layout else batch, rest.slots, tv_image)


def _by_kernels(
    rest: Rest, batch: torch.Tensor, options: Options
) -> tuple[torch.Tensor, bool] | None:
    form = form_of(batch[0], bool(rest.layout))
    is_there = batch.device == torch.empty(0, device=options.device).device
    if not (options.gpu and is_there and form) or any(isinstance(op, Subsample) for op in rest.ops):
        return None
    if not (recipe := Recipe(rest.ops, form, rest.given)).output_forms():
        return None
    pixels: Any = batch if form.dtype == torch.uint8 else batch.float()
    names = [f"the result of OnGpu, row {row}" for row in range(len(batch))]
    draws, layout = Draws(recipe, rest.keys), "TCHW" if rest.layout else None
    request = Request(pixels, names, np.arange(len(batch)), draws, layout=layout)
    piece, *others = run_here(options.gpu, request)
    if others:
        raise ValueError(_SIZES)
    return piece.pixels, piece.tv_image


_SIZES = "the transforms after OnGpu give images of different sizes. Put those before it."


def _row_by_row(rest: Rest, batch: torch.Tensor) -> tuple[torch.Tensor, bool]:
    images = [
        SampleWalk(image, None, rest.given).take(rest.ops, key)
        for image, key in zip(batch, rest.keys[:, None], strict=True)
    ]
    if len({image.shape for image in images}) > 1:
        raise ValueError(_SIZES)
    plain = [image.as_subclass(torch.Tensor) for image in images]
    return torch.stack(plain), type(images[0]) is not torch.Tensor
