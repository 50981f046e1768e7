"""The tensors that a request's outputs are written to, and the table that tells the library."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import torch

from torchdali.core.draws import Ints
from torchdali.cuda.gpu import Gpu
from torchdali.native.abi import STRUCTS, address
from torchdali.pipeline.form import DTYPES, Form
from torchdali.pipeline.request import Outputs, Request
from torchdali.pipeline.result import Piece

# Where several batches are joined in one request, each has so many slots, and tensors of its own.
SLOTS_A_BATCH = 1 << 32

_SOURCE, _HEIGHT, _WIDTH, _ADDRESS, _SHARED = range(5)  # the columns of TdOutput
_COLUMNS = STRUCTS["TdOutput"].itemsize // 8


class Targets:
    """New tensors for `outputs`, whose sources are those of the request with these `numbers`."""

    def __init__(
        self,
        gpu: Gpu,
        request: Request,
        numbers: Ints,
        outputs: Outputs,
        memory_format: torch.memory_format,
    ) -> None:
        self._gpu, self._layout, self._memory_format = gpu, request.layout, memory_format
        self._frames = request.frames
        self._rows, self._operands = outputs.rows, outputs.operands
        self._table = np.empty(
            (sum(len(one.sources) for one in outputs.groups), _COLUMNS), np.int64
        )
        self.pieces: list[Piece] = []
        self._slots: list[Ints] = []
        start = 0
        for form, sources, view, height, width in outputs.groups:
            table, sources = self._table[start : start + len(sources)], numbers[sources]
            table[:, _SOURCE] = sources * self._frames
            table[:, _HEIGHT], table[:, _WIDTH] = height, width
            self._slots.append(slots := request.slots[sources] + view)
            for own in _by_tensor(height, width, slots):
                self._add_tensor(form, table, own, slots[own])
            start += len(sources)

    def for_request(self) -> list[int]:
        """The first fields of a `TdRequest`."""
        arrays = self._table, self._rows, self._operands
        return [field for array in arrays for field in (address(array), len(array))]

    def slots_of(self, numbers: Ints) -> Ints:
        """Those of all outputs of these files."""
        slots = np.concatenate([np.empty(0, np.int64), *self._slots])
        return slots[np.isin(self._table[:, _SOURCE], numbers)]

    def _add_tensor(self, form: Form, table: Ints, own: Any, slots: Ints) -> None:
        height, width = table[own][0, _HEIGHT:_ADDRESS].tolist()
        if self._layout:
            sides = {"T": self._frames, "C": form.channels, "H": height, "W": width}
            shape = len(slots), *(sides[name] for name in self._layout)
            pixels = torch.empty(shape, dtype=form.dtype, device=self._gpu.device)
            apart, *strides = (pixels.stride(f"N{self._layout}".index(name)) for name in "NTCHW")
        else:
            pixels = torch.empty(
                (len(slots), form.channels, height, width),
                dtype=form.dtype,
                device=self._gpu.device,
                memory_format=self._memory_format,
            )
            apart, *strides = pixels.stride()
            strides.insert(0, 0)
        first, step = pixels.data_ptr(), apart * form.dtype.itemsize
        table[own, _ADDRESS] = np.arange(first, first + step * len(slots), step)
        table[own, _SHARED:] = self._frames, DTYPES.index(form.dtype), form.channels, *strides
        self.pieces.append(Piece(pixels, slots, form.kind == "tv_image"))


def _by_tensor(height: Ints, width: Ints, slots: Ints) -> list[Any]:
    """A tensor holds outputs of one size and one batch. Gives an index for each tensor."""
    if not len(slots):
        return []
    heights, widths = height.tobytes(), width.tobytes()  # which NumPy is slower to compare
    if heights == heights[:8] * len(slots) and widths == widths[:8] * len(slots):
        if slots[-1] < SLOTS_A_BATCH:
            return [slice(None)]
        changes = (np.diff(slots // SLOTS_A_BATCH).nonzero()[0] + 1).tolist()
        return list(itertools.starmap(slice, itertools.pairwise([0, *changes, len(slots)])))
    kinds: dict[Any, list[int]] = {}
    batches = (slots // SLOTS_A_BATCH).tolist()
    for at, kind in enumerate(zip(height.tolist(), width.tolist(), batches, strict=True)):
        kinds.setdefault(kind, []).append(at)
    return list(kinds.values())
