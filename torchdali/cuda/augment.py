"""Running a recipe on images that are in device memory."""

from __future__ import annotations

import numpy as np
import torch

from torchdali.core.draws import Ints
from torchdali.core.outcome import Piece
from torchdali.cuda import work
from torchdali.cuda.chain import Chain
from torchdali.cuda.gpu import Gpu
from torchdali.cuda.work import Group, Images
from torchdali.transforms._op import SizeError
from torchdali.transforms._trace import trace


class Plan:
    """The draws and passes for some images. It needs their sizes, and no pixels."""

    def __init__(self, gpu: Gpu, group: Group, images: Images) -> None:
        sizes, dtype = (images.height, images.width), group.recipe.form.dtype
        self.traced = traced = trace(group.recipe, group.keys[images.rows], *sizes)
        self.chain = Chain(gpu, traced.steps, sizes, images.orientation, dtype, traced.form)


def augment(
    gpu: Gpu,
    group: Group,
    images: Images,
    memory_format: torch.memory_format,
    plan: Plan | None = None,
) -> list[Piece]:
    try:
        plan = plan or Plan(gpu, group, images)
    except SizeError as error:
        raise ValueError(f"{group.names[images.rows[error.row]]}: {error}.") from None
    count = len(images.rows)
    if count > 1 and plan.chain.scratch_size > work.SCRATCH_BYTES:
        halves = images[: count // 2], images[count // 2 :]
        return [piece for half in halves for piece in augment(gpu, group, half, memory_format)]

    traced, slots = plan.traced, group.slots[images.rows]
    batches = slots // group.batch_stride if group.batch_stride else None
    tensor_of = _numbered(traced.height << 32 | traced.width, batches)
    pieces, form = [], traced.form
    for rows in [slice(None)] if tensor_of is None else _rows_by_number(tensor_of):
        own = slots[rows]
        shape = len(own), form.channels, int(traced.height[rows][0]), int(traced.width[rows][0])
        pixels = torch.empty(
            shape, dtype=form.dtype, device=gpu.device, memory_format=memory_format
        )
        pieces.append(Piece(pixels, own, form.kind == "tv_image"))
    plan.chain.launch(images.sources, [piece.pixels for piece in pieces], tensor_of)
    return pieces


def _numbered(sizes: Ints, batches: Ints | None) -> Ints | None:
    """Each image's tensor, where a tensor has one size and one batch. None if one holds all."""
    kinds = batches
    if sizes.min() != sizes.max():
        kinds = sizes if batches is None else _ranks(sizes) + len(sizes) * batches
    return None if kinds is None else _ranks(kinds)


def _ranks(values: Ints) -> Ints:
    return np.unique(values, return_inverse=True)[1]


def _rows_by_number(numbers: Ints) -> list[Ints]:
    return np.split(numbers.argsort(kind="stable"), np.bincount(numbers).cumsum()[:-1])
