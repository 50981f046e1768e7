"""The native pipeline, whose one call takes a request from its sources to finished pixels.

The library plans and launches everything itself. It comes back to Python only for memory, which is
torch's, and for outputs that cannot be drawn before the files' headers are read.
"""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchdali.core.cgroups import own_cores
from torchdali.core.errors import stalled_read
from torchdali.cuda import pillow_order
from torchdali.cuda.files import Files
from torchdali.cuda.gpu import Gpu
from torchdali.cuda.images import Images
from torchdali.cuda.targets import Targets
from torchdali.native import library
from torchdali.native.abi import CONSTANTS, STRUCTS, address

# The most device memory that a request's decoded images take at a time, and likewise the images
# between two kernels. A request that needs more goes in parts.
SCRATCH_BYTES = 224 << 20
PATIENCE = 300.0  # seconds. NCCL gives up after 600, and names no file.

_SMALL_SCRATCH = 32 << 20
_MAX_READ_BUFFER, _READ_BUFFER_A_CORE = 256 << 20, 64 << 20
_PINNED = CONSTANTS["READ_BUFFER"], CONSTANTS["TABLES"]
_OF_ONE_CALL = CONSTANTS["UPLOAD"], CONSTANTS["SIDE"]
_NO_DECODER = 0, 0, 0, 0
_NO_TARGETS = 0, 0, 0, 0, 0, 0

# All that the threads of stalled reads may still touch, for as long as they last.
_abandoned: list[tuple[Files, list[torch.Tensor]]] = []


def read_threads(cores: int | None = None) -> int:
    """For a request's files. On few cores, more would push out the thread that holds the GIL."""
    return min(max((cores or own_cores()) // 2, 2), 5)


def read_buffer_bytes(cores: int) -> int:
    return min(_MAX_READ_BUFFER, cores * _READ_BUFFER_A_CORE)


def side_budget(gpu: Gpu) -> int:
    """For a request's PNGs, and again for its progressive JPEGs.

    Each part takes as long as its slowest file, so a large GPU takes a batch of photos whole.
    """
    return min(max(gpu.memory // 128, SCRATCH_BYTES), 3 * SCRATCH_BYTES)


class _Call(threading.local):
    """The `td_run` that this thread is in, for the library's callbacks to find."""

    pipeline: Pipeline
    after_read: Callable[[], None]
    error: BaseException


_call = _Call()


# An exception cannot pass through the library. That notices the job undone, and ends its call.
@library.Replace
def _replace(block: Any, purpose: int, size: int) -> None:
    try:
        _call.pipeline.replace(block, purpose, size)
    except BaseException as error:
        _call.error = error


@library.AfterRead
def _after_read() -> None:
    try:
        _call.after_read()
    except BaseException as error:
        _call.error = error


_REPLACE, _AFTER_READ = map(library.address_of, (_replace, _after_read))


class Pipeline:
    """A native pipeline and the memory that it keeps. Several threads may use it at once.

    It works on the stream that is current when it is made, which has to be current in each call.
    """

    def __init__(self, gpu: Gpu, cores: int = 1, timeout: float = 0) -> None:
        self._gpu = gpu
        self._patience = timeout or PATIENCE
        self._blocks: dict[int, torch.Tensor] = {}  # by address
        self._reading: list[Files] = []
        streams = gpu.device.index, gpu.current_stream(), gpu.upload_stream()
        planning = _REPLACE, SCRATCH_BYTES, side_budget(gpu), pillow_order.resize_order()
        patience = int(min(1000 * self._patience, 1 << 40))
        reading = read_buffer_bytes(cores), read_threads(cores), patience
        settings = np.array((*streams, *planning, *reading), STRUCTS["TdSettings"])
        self._handle = ctypes.c_void_p()
        gpu.library.pipeline_create(address(settings), ctypes.byref(self._handle))
        # Calling it frees everything at once. No thread may be running the pipeline then.
        self.free = weakref.finalize(self, _destroy, gpu, self._handle, self._blocks, os.getpid())
        self.free.atexit = False

    def run_images(self, images: Images, targets: Targets) -> None:
        """Queues the kernels that make the outputs of images on the device."""
        sources = address(images), 0, len(images)
        self._run(np.array([*targets.for_request(), *sources, 0, 0, *_NO_DECODER], np.int64))

    def run_files(
        self,
        files: Files,
        decoder: tuple[int, ...] | None,
        pixel_limit: float,
        targets: Targets | Callable[[], Targets],
    ) -> None:
        """Reads, decodes and augments, and waits for the pixels. The files' statuses tell the rest.

        Args:
            decoder: The fields of a `TdJpegDecoder`. With None, files are only read.
            targets: They may be a function, which is called whenever more files have been read.
        """
        choice = int(min(pixel_limit, 1 << 62)), *(decoder or _NO_DECODER)
        fields = 0, address(files.table), len(files.table), _AFTER_READ * callable(targets), *choice
        request = np.array([*_NO_TARGETS, *fields], np.int64)

        def set_outputs() -> None:
            own = (targets() if callable(targets) else targets).for_request()
            request[: len(own)] = own

        if callable(targets):
            _call.after_read = set_outputs
        else:
            set_outputs()
        self._reading.append(files)
        try:
            self._run(request)
        except library.Stalled:
            _abandoned[:] = [held for held in _abandoned if held[0].being_read()]
            _abandoned.append((files, [one for one in self._blocks.copy().values() if one.is_cpu]))
            raise stalled_read(files.being_read(), self._patience) from None
        finally:
            self._reading.remove(files)

    def waiting_for(self) -> list[str]:
        """The files that are being read. Any thread may ask."""
        return [name for files in self._reading.copy() for name in files.being_read()]

    def _run(self, request: Any) -> None:
        _call.pipeline = self
        vars(_call).pop("error", None)
        try:
            self._gpu.library.run(self._handle, address(request))
        except library.CallbackFailed:
            # Ctrl-C during native work is raised as the next callback is entered, before its
            # `try`. ctypes prints that exception and drops it.
            vars(_call).setdefault("error", KeyboardInterrupt())
        except RuntimeError:
            if "error" not in vars(_call):
                raise
        finally:
            del _call.pipeline
            vars(_call).pop("after_read", None)
        if "error" in vars(_call):
            raise vars(_call).pop("error")

    def replace(self, block: Any, purpose: int, size: int) -> None:
        """The library's `TdReplace`. `block` is a pointer to an address and a size."""
        if block[0] and purpose == CONSTANTS["TABLES"]:
            self._gpu.keep_until_copied(self._blocks[block[0]])
        old, block[1], block[0] = block[0], 0, 0
        self._blocks.pop(old, None)
        if size:
            new = self._allocate(purpose, size)
            self._blocks[new.data_ptr()] = new
            block[0], block[1] = new.data_ptr(), len(new)

    def _allocate(self, purpose: int, size: int) -> torch.Tensor:
        if purpose in _PINNED:  # torch rounds these up to a power of two in any case
            return self._gpu.pinned(1 << (size - 1).bit_length())
        if purpose in _OF_ONE_CALL:  # with room for the next, larger batch
            return self._gpu.scratch(size + size // 4)
        # Of two sizes only, since torch's cache keeps every size that has ever been asked for.
        usual = _SMALL_SCRATCH if size <= _SMALL_SCRATCH else SCRATCH_BYTES
        return self._gpu.scratch(max(size, usual))


def _destroy(gpu: Gpu, handle: ctypes.c_void_p, blocks: dict[int, Any], pid: int) -> None:
    if pid == os.getpid():  # a forked worker has a copy, and must not touch CUDA
        gpu.library.pipeline_destroy(handle)
        handle.value = None
        blocks.clear()
