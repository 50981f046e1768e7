"""Boxes, masks and keypoints on their way to the device, where a batch's go in one buffer."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import torch


class Target(int):
    """Stands in a sample for the tensor with this number."""

    __slots__ = ()


class _Entry(NamedTuple):
    number: int
    dtype: torch.dtype
    shape: torch.Size
    kind: Any
    attributes: dict[str, Any]


class Packing(NamedTuple):
    slot: int  # that of the buffer
    entries: list[_Entry]  # in the buffer's order


def pack(tensors: list[torch.Tensor], slot: int) -> tuple[torch.Tensor, Packing]:
    # With the widest dtypes first, each tensor is aligned.
    order = sorted(enumerate(tensors), key=lambda one: (-one[1].itemsize, str(one[1].dtype)))
    plain = [tensor.as_subclass(torch.Tensor).detach() for _, tensor in order]
    entries = [
        _Entry(number, own.dtype, own.shape, type(tensor), vars(tensor))
        for (number, tensor), own in zip(order, plain, strict=True)
    ]
    runs = itertools.groupby(plain, lambda tensor: tensor.dtype)
    flat = [torch.cat([one.reshape(-1) for one in run]) for _, run in runs]
    parts = [one.view(torch.uint8) for one in flat if len(one)]
    # A block cannot be empty.
    return torch.cat([*parts, torch.zeros(1, dtype=torch.uint8, device="cpu")]), Packing(
        slot, entries
    )


def unpack(buffer: torch.Tensor, packing: Packing) -> dict[int, torch.Tensor]:
    """Views of the buffer, by number."""
    tensors: dict[int, torch.Tensor] = {}
    start = 0
    for dtype, run in itertools.groupby(packing.entries, lambda entry: entry.dtype):
        entries = list(run)
        counts = [entry.shape.numel() for entry in entries]
        end = start + sum(counts) * dtype.itemsize
        flat = buffer[start:end].view(dtype) if end > start else buffer.new_empty(0, dtype=dtype)
        for entry, values in zip(entries, flat.split_with_sizes(counts), strict=True):
            tensor = tensors[entry.number] = values.view(entry.shape).as_subclass(entry.kind)
            vars(tensor).update(entry.attributes)
        start = end
    return tensors
