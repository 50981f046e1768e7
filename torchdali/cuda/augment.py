"""Running a recipe on images that are in device memory."""

from __future__ import annotations

import itertools

import numpy as np
import torch

from torchdali.core.draws import Ints
from torchdali.core.outcome import Piece
from torchdali.cuda import work
from torchdali.cuda.gpu import Gpu, offsets_of
from torchdali.cuda.passes import Pass, dtype_code, fuse
from torchdali.cuda.work import Group, Images
from torchdali.native.abi import CONSTANTS, raw
from torchdali.transforms._op import SizeError
from torchdali.transforms._steps import Flip
from torchdali.transforms._trace import trace

# By EXIF orientation: the flips that follow the transposition of orientations 5 to 8.
_FLIPS_X = np.array([0, 0, 1, 1, 0, 0, 1, 1, 0], bool)
_FLIPS_Y = np.array([0, 0, 0, 1, 1, 0, 0, 1, 1], bool)


class Plan:
    """The draws and passes for some images. It needs their sizes, and no pixels."""

    def __init__(self, group: Group, images: Images) -> None:
        height, width, orientation = images.height, images.width, images.orientation
        self.traced = trace(group.recipe, group.keys[images.rows], height, width)
        steps = self.traced.steps
        self.transposed = orientation > 4
        if orientation.max() > 1:
            steps = [Flip(False, _FLIPS_X[orientation]), Flip(True, _FLIPS_Y[orientation]), *steps]
        self.passes = fuse(steps, height, width, group.recipe.form.dtype)

    def windows(self, gpu: Gpu) -> Ints:
        """What it reads of each image as that is stored: rows of left, top, right and bottom."""
        first, *rest = self.passes
        second = rest[0].items.ctypes.data if rest and rest[0].continues else None
        upright = np.empty((4, len(first.items)), np.int64)
        gpu.library.augment_windows(
            first.items.ctypes.data, second, len(first.items), upright.ctypes.data
        )
        return np.where(self.transposed, upright[[1, 0, 3, 2]], upright)


def augment(
    gpu: Gpu,
    group: Group,
    images: Images,
    memory_format: torch.memory_format,
    plan: Plan | None = None,
) -> list[Piece]:
    try:
        plan = plan or Plan(group, images)
    except SizeError as error:
        raise ValueError(f"{group.names[images.rows[error.row]]}: {error}.") from None
    count = len(images.rows)
    if count > 1 and not fit_the_budget(plan.passes):
        halves = images[: count // 2], images[count // 2 :]
        return [piece for half in halves for piece in augment(gpu, group, half, memory_format)]

    traced, slots = plan.traced, group.slots[images.rows]
    sizes = traced.height << 32 | traced.width
    pieces = []
    for rows in _alike(sizes, slots // group.batch_stride):
        height, width = divmod(int(sizes[rows[0]]), 1 << 32)
        shape = len(rows), traced.form.channels, height, width
        pixels = torch.empty(
            shape, dtype=traced.form.dtype, device=gpu.device, memory_format=memory_format
        )
        aim_at_output(plan.passes[-1], rows, pixels)
        pieces.append(Piece(pixels, slots[rows], traced.form.kind == "tv_image"))
    sources = plan.passes[0].items["source"]
    raw(sources)[:] = raw(images.sources)
    sources["transposed"] = plan.transposed
    launch(gpu, plan.passes)
    return pieces


def _alike(sizes: Ints, batches: Ints) -> list[Ints]:
    """The rows of each tensor: those that have one size and one batch."""
    order = np.lexsort((batches, sizes))
    sizes, batches = sizes[order], batches[order]
    starts = np.flatnonzero((sizes[1:] != sizes[:-1]) | (batches[1:] != batches[:-1])) + 1
    return [order[a:b] for a, b in itertools.pairwise([0, *starts.tolist(), len(order)])]


def fit_the_budget(passes: list[Pass]) -> bool:
    return all(3 * _plane_bytes(one).sum() <= work.SCRATCH_BYTES for one in passes[:-1])


def launch(gpu: Gpu, passes: list[Pass]) -> None:
    """The first pass has its sources, and the last its targets."""
    _in_use = []  # a buffer may be freed once the pass that reads it is queued
    for one, following in itertools.pairwise(passes):
        buffer = _connect(gpu, one, following)
        gpu.launch(one.settings, one.items)
        _in_use = [buffer]
    gpu.launch(passes[-1].settings, passes[-1].items)


def _plane_bytes(one: Pass) -> Ints:
    return one.items["height"] * one.items["width"] * (1 if one.on_bytes else 4)


def _connect(gpu: Gpu, one: Pass, following: Pass) -> torch.Tensor:
    """Makes room for three planes an image, which `one` writes and `following` reads."""
    items, plane_bytes = one.items, _plane_bytes(one)
    offsets, size = offsets_of(3 * plane_bytes)
    buffer, value_bytes = gpu.scratch(size), 1 if one.on_bytes else 4
    one.settings["dtype"] = CONSTANTS["UINT8" if one.on_bytes else "FLOAT32"]
    one.settings["channels"] = 3
    items["target"] = targets = buffer.data_ptr() + offsets
    items["channel_stride"] = plane_bytes // value_bytes
    items["row_stride"], items["column_stride"] = items["width"], 1

    sources = following.items["source"]
    sources["format"] = CONSTANTS["FROM_BYTES" if one.on_bytes else "FROM_FLOATS"]
    sources["plane"] = (targets + np.arange(3)[:, None] * plane_bytes).T
    sources["row_stride"], sources["column_stride"] = items["width"] * value_bytes, value_bytes
    return buffer


def aim_at_output(one: Pass, rows: Ints, pixels: torch.Tensor) -> None:
    """Makes the pass write those rows to the images of an [N, C, H, W] tensor."""
    one.settings["dtype"], one.settings["channels"] = dtype_code(pixels.dtype), pixels.shape[1]
    image_stride, *strides = pixels.stride()
    image_bytes = image_stride * pixels.element_size()
    one.items["target"][rows] = pixels.data_ptr() + np.arange(len(rows)) * image_bytes
    for name, stride in zip(("channel", "row", "column"), strides, strict=True):
        one.items[f"{name}_stride"][rows] = stride
