"""Running a recipe on images that are in device memory."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from torchdali.core.draws import Ints
from torchdali.core.outcome import Piece
from torchdali.cuda import work
from torchdali.cuda.gpu import Gpu, offsets_of
from torchdali.cuda.passes import Pass, dtype_code, fuse
from torchdali.cuda.window import read_by
from torchdali.cuda.work import Group, Images
from torchdali.native.abi import CONSTANTS, STRUCTS
from torchdali.transforms._op import SizeError
from torchdali.transforms._steps import Flip
from torchdali.transforms._trace import Trace, trace

# By EXIF orientation: the flips that follow the transposition of orientations 5 to 8.
_FLIPS_X = np.array([0, 0, 1, 1, 0, 0, 1, 1, 0], bool)
_FLIPS_Y = np.array([0, 0, 0, 1, 1, 0, 0, 1, 1], bool)


class Plan:
    """The draws and passes for some images. It needs their sizes, and no pixels."""

    def __init__(
        self, group: Group, rows: Ints, height: Ints, width: Ints, orientation: Ints
    ) -> None:
        self._rows, self._orientation = rows, orientation
        self.traced = trace(group.recipe, group.keys[rows], height, width)
        upright = [Flip(False, _FLIPS_X[orientation]), Flip(True, _FLIPS_Y[orientation])]
        self.passes = fuse([*upright, *self.traced.steps], height, width, group.recipe.form.dtype)

    def fits(self, images: Images) -> bool:
        """An image that Pillow has taken over is upright already."""
        same_rows = np.array_equal(self._rows, images.rows)
        return same_rows and np.array_equal(self._orientation, images.orientation)

    def windows(self) -> Ints:
        """What it reads of each image as that is stored: rows of left, top, right and bottom."""
        upright = read_by(self.passes)
        return np.where(self._orientation > 4, upright[[1, 0, 3, 2]], upright)


def augment(
    gpu: Gpu,
    group: Group,
    images: Images,
    memory_format: torch.memory_format,
    plan: Plan | None = None,
) -> list[Piece]:
    """`plan` saves making one, if it still fits."""
    if plan is None or not plan.fits(images):
        try:
            plan = Plan(group, images.rows, images.height, images.width, images.orientation)
        except SizeError as error:
            raise ValueError(f"{group.names[images.rows[error.row]]}: {error}.") from None
    *inner, last = plan.passes

    count = len(images.rows)
    if count > 1 and any(3 * _plane_bytes(one).sum() > work.SCRATCH_BYTES for one in inner):
        halves = images[: count // 2], images[count // 2 :]
        return [piece for half in halves for piece in augment(gpu, group, half, memory_format)]

    sources = images.sources.copy()
    sources["transposed"] = images.orientation > 4
    _in_use = []  # a buffer may be freed once the pass that reads it is queued
    for one in inner:
        one.items["source"] = sources
        buffer, sources = _aim_at_scratch(gpu, one)
        gpu.launch(one.settings, one.items)
        _in_use = [buffer]
    last.items["source"] = sources
    pieces = _aim_at_output(gpu, last, plan.traced, group.slots[images.rows], memory_format)
    gpu.launch(last.settings, last.items)
    return pieces


def _plane_bytes(one: Pass) -> Ints:
    return one.items["height"] * one.items["width"] * (1 if one.on_bytes else 4)


def _aim_at_scratch(gpu: Gpu, one: Pass) -> tuple[torch.Tensor, Any]:
    """Points the pass at three planes an image, and gives them as the next pass's sources."""
    items, plane_bytes = one.items, _plane_bytes(one)
    offsets, size = offsets_of(3 * plane_bytes)
    buffer = gpu.scratch(size)
    one.settings["dtype"] = CONSTANTS["UINT8" if one.on_bytes else "FLOAT32"]
    one.settings["channels"] = 3
    items["target"] = buffer.data_ptr() + offsets
    items["channel_stride"] = items["height"] * items["width"]
    items["row_stride"], items["column_stride"] = items["width"], 1

    sources = np.zeros(len(items), STRUCTS["TdSource"])
    sources["format"] = CONSTANTS["FROM_BYTES" if one.on_bytes else "FROM_FLOATS"]
    sources["plane"] = items["target"][:, None] + np.arange(3) * plane_bytes[:, None]
    sources["column_stride"] = 1 if one.on_bytes else 4
    sources["row_stride"] = items["width"] * sources["column_stride"]
    return buffer, sources


def _aim_at_output(
    gpu: Gpu, one: Pass, traced: Trace, slots: Ints, memory_format: torch.memory_format
) -> list[Piece]:
    """Points the pass at one new tensor for each distinct size."""
    form, items = traced.form, one.items
    one.settings["dtype"], one.settings["channels"] = dtype_code(form.dtype), form.channels
    sizes = traced.height << 32 | traced.width
    pieces = []
    for size in np.unique(sizes).tolist():
        rows = np.flatnonzero(sizes == size)
        shape = len(rows), form.channels, size >> 32, size & 0xFFFFFFFF
        pixels = torch.empty(
            shape, dtype=form.dtype, device=gpu.device, memory_format=memory_format
        )
        image_stride, *strides = pixels.stride()
        image_bytes = image_stride * pixels.element_size()
        items["target"][rows] = pixels.data_ptr() + np.arange(len(rows)) * image_bytes
        for name, stride in zip(("channel", "row", "column"), strides, strict=True):
            items[f"{name}_stride"][rows] = stride
        pieces.append(Piece(pixels, slots[rows], form.kind == "tv_image"))
    return pieces
