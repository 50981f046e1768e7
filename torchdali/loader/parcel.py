"""A job on its way from a worker: its arrays in one shared tensor, the rest in one pickle.

torch would send each tensor of each sample through a file descriptor of its own, and each
file's bytes through a pipe.
"""

from __future__ import annotations

import contextlib
import io
import pickle
from typing import Any

import numpy as np
import torch

from torchdali.cuda.gpu import offsets_of
from torchdali.loader.job import Job


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor:
            # Tensors that NumPy cannot hold are pickled as torch does it.
            with contextlib.suppress(TypeError, RuntimeError):
                return torch.from_numpy, (value.numpy(),)
        return NotImplemented


class Parcel:
    def __init__(self, job: Job) -> None:
        self._outcome = job.outcome  # its pieces are in shared memory already
        buffers: list[pickle.PickleBuffer] = []
        self._groups = _dump(job.groups, buffers)
        self._group_buffers = len(buffers)
        self._rest = _dump((job.task, job.samples, job.owners), buffers)

        views = [buffer.raw() for buffer in buffers]
        sizes = np.array([view.nbytes for view in views], np.int64)
        offsets, size = offsets_of(sizes)
        self._spans = list(zip(offsets.tolist(), (offsets + sizes).tolist(), strict=True))
        storage = torch.UntypedStorage._new_shared(max(size, 1))
        self._bytes = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
        shared = self._bytes.numpy().data
        for (start, end), view in zip(self._spans, views, strict=True):
            shared[start:end] = view

    def open(self) -> Job:
        shared = self._bytes.numpy().data
        views = [shared[start:end] for start, end in self._spans]
        groups = pickle.loads(self._groups, buffers=views[: self._group_buffers])
        # Copies, or a label that the caller keeps would keep the whole batch's bytes.
        copies = [bytearray(view) for view in views[self._group_buffers :]]
        task, samples, owners = pickle.loads(self._rest, buffers=copies)
        return Job(task, samples, owners, groups, self._outcome)


def _dump(value: Any, buffers: list[pickle.PickleBuffer]) -> bytes:
    file = io.BytesIO()
    _Pickler(file, protocol=5, buffer_callback=buffers.append).dump(value)
    return file.getvalue()
