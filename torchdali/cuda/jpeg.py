"""Our own JPEG decoder: the kernels of csrc/decode."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from torchdali.core.draws import Ints
from torchdali.cuda import work
from torchdali.cuda.gpu import Gpu, aligned, offsets_of
from torchdali.cuda.plane_buffers import PlaneBuffer, scratch_for
from torchdali.cuda.work import Decoded
from torchdali.native.abi import CONSTANTS, STRUCTS

_USUAL_TABLE_BYTES = 4 << 10  # a picture


class CudaJpeg:
    """Threads may share it."""

    name = "cuda"
    description = "torchdali's CUDA decoder"
    most_error = 0

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        # By TdFile.layout, whether this decoder gets such files.
        self.takes = np.arange(CONSTANTS["NO_ROOM"] + 1) <= CONSTANTS["SEQUENTIAL"]
        # Scratch is free again once its kernels are queued. Taking turns makes one block serve all.
        self._queueing = threading.Lock()

    def decode(self, files: npt.NDArray[Any], buffer: PlaneBuffer, windows: Ints) -> Decoded:
        """Makes only the windows' pixels."""
        gpu, pictures = self._gpu, np.zeros(len(files), STRUCTS["TdPicture"])
        pictures["data"], pictures["size"] = files["data"], files["size"]
        pictures["left"], pictures["top"], pictures["right"], pictures["bottom"] = windows
        offsets, size = offsets_of(3 * aligned(files["width"], 8) * aligned(files["height"], 8))
        pictures["planes"] = buffer.address(gpu, size) + offsets

        damaged, done = gpu.pinned(4 * len(files)).numpy().view(np.int32), 0
        tables = []  # torch does not know of the copies that read them
        try:
            while done < len(files):
                plan, table = self._plan(pictures[done:])
                tables.append(table)
                self._queue(plan, table, damaged[done:])
                done += int(plan["pictures"])
        except BaseException:
            gpu.mark().synchronize()
            raise
        return Decoded(pictures["source"], damaged, tables)

    def _plan(self, pictures: npt.NDArray[Any]) -> tuple[npt.NDArray[Any], torch.Tensor]:
        """For as many of the pictures as the budget allows."""
        plan, size = np.zeros((), STRUCTS["TdDecode"]), _USUAL_TABLE_BYTES * len(pictures)
        while True:
            table = self._gpu.pinned(size)
            self._gpu.library.decode_plan(
                pictures.ctypes.data,
                len(pictures),
                work.SCRATCH_BYTES,
                table.data_ptr(),
                size,
                plan.ctypes.data,
            )
            if plan["table_size"] <= size:
                return plan, table
            size = int(plan["table_size"])

    def _queue(self, plan: npt.NDArray[Any], table: torch.Tensor, damaged: Any) -> None:
        gpu = self._gpu
        with self._queueing:
            scratch = scratch_for(gpu, int(plan["scratch_size"]))
            gpu.library.decode(
                plan.ctypes.data,
                table.data_ptr(),
                scratch.data_ptr(),
                damaged.ctypes.data,
                gpu.device.index,
                gpu.stream_handle,
            )
            del scratch
