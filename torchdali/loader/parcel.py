"""A job on its way from a worker: its arrays in one shared block, the rest in one pickle.

torch would send each tensor of each sample through a file descriptor of its own, and each
file's bytes through a pipe.
"""

from __future__ import annotations

import contextlib
import io
import mmap
import os
import pickle
from multiprocessing.reduction import DupFd
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import torch

from torchdali.core.outcome import Outcome
from torchdali.cuda.gpu import offsets_of
from torchdali.loader.job import Job

Spans = list[tuple[int, int]]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor:
            # Tensors that NumPy cannot hold are pickled as torch does it.
            with contextlib.suppress(TypeError, RuntimeError):
                return torch.from_numpy, (value.numpy(),)
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            # That takes the whole storage, which may be a table that this is one row of.
            if value.untyped_storage().nbytes() > value.nbytes:
                return value.clone().__reduce_ex__(5)
        return NotImplemented


class Parcel:
    """Made from a job in a worker. Unpickling it gives the job."""

    def __init__(self, job: Job) -> None:
        buffers: list[pickle.PickleBuffer] = []
        groups = _dump(job.groups, buffers)
        of_groups = len(buffers)
        rest = _dump((job.task, job.samples, job.owners, job.rests, job.packing), buffers)

        sizes = np.array([buffer.raw().nbytes for buffer in buffers], np.int64)
        offsets, _ = offsets_of(sizes)
        spans = list(zip(offsets.tolist(), (offsets + sizes).tolist(), strict=True))
        shared = _share(buffers, offsets.tolist()) if sizes.any() else None
        # The outcome's pieces are in torch's shared memory already.
        self._contents = shared, groups, spans[:of_groups], rest, spans[of_groups:], job.outcome

    def __reduce__(self) -> tuple[Any, ...]:
        return _open, self._contents


def _share(buffers: list[pickle.PickleBuffer], offsets: list[int]) -> Any:
    # Writing to a file takes half the time of filling a mapping, which faults on each page.
    in_memory = hasattr(os, "memfd_create")  # some builds of Python lack it
    file = open(os.memfd_create("torchdali"), "wb") if in_memory else TemporaryFile(dir="/dev/shm")
    with file:
        for buffer, offset in zip(buffers, offsets, strict=True):
            file.seek(offset)
            file.write(buffer.raw())
        file.flush()
        return DupFd(file.fileno())


def _open(
    shared: Any, groups: bytes, group_spans: Spans, rest: bytes, spans: Spans, outcome: Outcome
) -> Job:
    memory = memoryview(b"")
    if shared is not None:
        with open(shared.detach(), "rb") as file:
            memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    views = [memory[start:end] for start, end in group_spans]
    # Copies, or a label that the caller keeps would keep the whole batch's bytes.
    copies = [bytearray(memory[start:end]) for start, end in spans]
    task, samples, owners, rests, packing = pickle.loads(rest, buffers=copies)
    own = pickle.loads(groups, buffers=views)
    return Job(task, samples, owners, own, outcome, rests=rests, packing=packing)


def _dump(value: Any, buffers: list[pickle.PickleBuffer]) -> bytes:
    file = io.BytesIO()
    _Pickler(file, protocol=5, buffer_callback=buffers.append).dump(value)
    return file.getvalue()
