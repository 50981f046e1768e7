"""Our own JPEG decoder: the kernels of csrc/decode."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from torchdali.cuda import work
from torchdali.cuda.gpu import Gpu
from torchdali.cuda.plane_buffers import PlaneBuffer
from torchdali.cuda.work import Decoded
from torchdali.native.abi import CONSTANTS, STRUCTS, address

_USUAL_TABLE_BYTES = 4 << 10  # a picture


class CudaJpeg:
    """Threads may share it."""

    name = "cuda"
    description = "torchdali's CUDA decoder"
    most_error = 0
    on_stream = True

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        # By TdFile.layout, whether this decoder gets such files.
        self.takes = np.arange(CONSTANTS["NO_ROOM"] + 1) <= CONSTANTS["SEQUENTIAL"]

    def decode(self, files: npt.NDArray[Any], buffer: PlaneBuffer, windows: Any) -> Decoded:
        """Makes only the windows' pixels."""
        gpu, rooms = self._gpu, files["room"]
        planes, done = buffer.address(gpu, int(rooms.sum())), 0
        sources = np.empty(len(files), STRUCTS["TdSource"])
        damaged = gpu.pinned(4 * len(files))
        tables = []  # torch does not know of the copies that read them
        try:
            while True:
                plan, table = self._plan(files[done:], windows[done:], planes, sources[done:])
                tables.append(table)
                scratch = buffer.address(gpu, int(plan["scratch_size"]), "scratch")
                buffers = table.data_ptr(), scratch, damaged.data_ptr() + 4 * done
                gpu.library.decode(address(plan), *buffers, gpu.device.index, gpu.current_stream())
                start, done = done, done + int(plan["pictures"])
                if done == len(files):
                    return Decoded(sources, damaged.numpy().view(np.int32), tables)
                planes += int(rooms[start:done].sum())
        except BaseException:
            gpu.mark().synchronize()
            raise

    def _plan(
        self, files: npt.NDArray[Any], windows: Any, planes: int, sources: npt.NDArray[Any]
    ) -> tuple[npt.NDArray[Any], torch.Tensor]:
        """For as many of the files as the budget allows."""
        plan, size = np.empty((), STRUCTS["TdDecode"]), _USUAL_TABLE_BYTES * len(files)
        inputs = address(files), address(windows), len(files), planes, work.SCRATCH_BYTES
        while True:
            table = self._gpu.pinned(size)
            self._gpu.library.decode_plan(
                *inputs, table.data_ptr(), size, address(sources), address(plan)
            )
            needed = int(plan["table_size"])
            if needed <= size:
                return plan, table
            size = needed
