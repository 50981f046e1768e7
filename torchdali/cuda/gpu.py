"""One GPU's side stream, memory and kernels. Every call into torch.cuda for a batch is here."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from torchdali.core.draws import Ints
from torchdali.cuda.fork import protect_children
from torchdali.native import driver, library


def aligned(size: Any, unit: int) -> Any:
    return -(-size // unit) * unit


def offsets_of(sizes: Ints) -> tuple[Ints, int]:
    """Where blocks of these sizes start when laid end to end, and the size of the whole."""
    padded = aligned(sizes, 256)
    ends = np.cumsum(padded)
    return ends - padded, int(ends[-1]) if len(ends) else 0


class Gpu:
    """A CUDA device, with the native library that is built for it and our streams on it."""

    def __init__(self, device: torch.device) -> None:
        major, minor = torch.cuda.get_device_capability(device)
        protect_children()
        self.device = device
        self.memory = torch.cuda.get_device_properties(device).total_memory
        self.library = library.load(10 * major + minor)
        # One stream serves all loaders, since torch's allocator keeps a separate pool for each.
        # With a higher priority than the model's it would cost ResNet-18 a further 1% of its rate.
        self._stream, self._upload_stream = self._new_stream(), self._new_stream()

    def _new_stream(self) -> Any:
        """torch's own come from a pool of 32, so another user might capture a graph on one."""
        handle = ctypes.c_void_p()
        self.library.stream_create(self.device.index, ctypes.byref(handle))
        return torch.cuda.ExternalStream(handle.value, self.device)

    def adopt_thread(self) -> None:
        """Sets up one of our own threads for good, as `activate` does for a block."""
        torch.cuda.set_device(self.device)  # a new thread starts on GPU 0
        torch.cuda.set_stream(self._stream)
        self.library.allow_captures()

    def select(self) -> contextlib.AbstractContextManager[Any]:
        """Makes this GPU the current one for a block."""
        return torch.cuda.device(self.device)

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        """Makes the side stream this thread's current one. The methods below need that."""
        # Leaving a stream from another current GPU would create a context on that one.
        with self.select(), torch.cuda.stream(self._stream):
            yield

    def current_stream(self) -> int:
        return torch.cuda.current_stream(self.device).cuda_stream

    def side_stream(self) -> int:
        return self._stream.cuda_stream

    def upload_stream(self) -> int:
        return self._upload_stream.cuda_stream

    def mark(self, sleeps: bool = True) -> Any:
        """An event at the end of the current stream. A thread that waits for it sleeps or spins."""
        event = torch.cuda.Event(blocking=sleeps)
        event.record(torch.cuda.current_stream(self.device))
        return event

    def pinned(self, size: int, dtype: torch.dtype = torch.uint8) -> torch.Tensor:
        return torch.empty(size, dtype=dtype, device="cpu", pin_memory=True)

    def pin(self, memory: torch.Tensor) -> None:
        """Pins memory that is not torch's, for good. If CUDA refuses, copies are only slower."""
        with contextlib.suppress(RuntimeError):
            self.library.pin(self.device.index, memory.data_ptr(), len(memory))

    def copy_to(self, address: int, host: torch.Tensor, size: int) -> None:
        """Uploads the first bytes of `host`, and waits. With torch that passes the GIL 5 times."""
        self.library.copy(self.device.index, self.side_stream(), address, host.data_ptr(), size)

    def keep_until_copied(self, pinned: torch.Tensor) -> None:
        """For memory that the library has queued a copy from, which torch cannot know.

        torch keeps pinned memory from reuse until its own copies from it have ended.
        """
        pinned[:1].to(self.device, non_blocking=True)

    def scratch(self, size: int) -> torch.Tensor:
        """At least `size` bytes. With few distinct sizes, torch's cache stops growing early."""
        unit = max(512, 1 << max(size.bit_length() - 3, 0))
        return torch.empty(aligned(size, unit), dtype=torch.uint8, device=self.device)

    def upload(self, arrays: Sequence[npt.NDArray[Any]]) -> tuple[torch.Tensor, Ints]:
        """One device buffer with the arrays' bytes, and the address of each."""
        offsets, size = offsets_of(np.array([array.nbytes for array in arrays]))
        staging = self.pinned(size)
        host = staging.numpy()
        for array, offset in zip(arrays, offsets.tolist(), strict=True):
            host[offset : offset + array.nbytes] = array.reshape(-1).view(np.uint8)
        buffer = self.staged(staging)
        return buffer, buffer.data_ptr() + offsets

    def staged(self, staging: torch.Tensor) -> torch.Tensor:
        """Scratch that starts with a copy of those pinned bytes."""
        buffer = self.scratch(len(staging))
        buffer[: len(staging)].copy_(staging, non_blocking=True)
        return buffer

    def copy_of(self, tensor: torch.Tensor) -> torch.Tensor:
        flat = tensor.contiguous().view(-1).view(torch.uint8)
        staging = self.pinned(len(flat))
        # NumPy copies on this thread, where torch would wake a thread on every core.
        staging.numpy()[:] = flat.numpy()
        return staging.to(self.device, non_blocking=True).view(tensor.dtype).view(tensor.shape)


def why_torch_has_none() -> str | None:
    """The cause and the remedy, if there is a GPU that this torch cannot use."""
    if not driver.has_hardware():
        return None
    otherwise = "torch does not find it", 'Run `torchdali doctor`, or pass device="cpu".'
    cause, remedy = driver.torch_mismatch(torch.version.cuda) or otherwise
    return f"There is a GPU, but {cause}.\n{remedy}"


@functools.cache
def gpu_for(device: torch.device) -> Gpu:
    return Gpu(device)
