"""The GPU's JPEG decoders, as the native library is told of them: our own, and nvJPEG's two."""

from __future__ import annotations

import ctypes
import functools
from dataclasses import dataclass, field

import torch

from torchdali.core.cgroups import own_cores
from torchdali.core.plurals import counted
from torchdali.cuda.gpu import Gpu
from torchdali.media.image.png_header import text_limits_are_usual
from torchdali.native import library
from torchdali.native.abi import CONSTANTS

LAYOUTS = ("GREY", "444", "422", "440", "420")  # of plain baseline JPEGs


@dataclass
class JpegDecoder:
    """A decoder for one GPU. It lives as long as the process, and threads may share it."""

    name: str
    description: str
    most_error: int  # in levels, against Pillow
    layouts: set[str] = field(default_factory=lambda: set(LAYOUTS))  # those that it gets
    function: int = 0  # for nvJPEG, the addresses of `td_nvjpeg_decode` and of its first argument
    handle: int = 0
    has_engines: bool = False

    def fields(self) -> tuple[int, int, int, int]:
        """Those of a `TdJpegDecoder`."""
        layouts = self.layouts if text_limits_are_usual() else self.layouts - {"PNG"}
        return _bits_of(frozenset(layouts)), self.function, self.handle, self.has_engines


@functools.cache
def _bits_of(layouts: frozenset[str]) -> int:
    return sum(1 << CONSTANTS[layout] for layout in layouts)


def ours() -> JpegDecoder:
    layouts = {*LAYOUTS, "SEQUENTIAL", "PROGRESSIVE", "PNG"}
    return JpegDecoder("cuda", "torchdali's CUDA decoder", 0, layouts)


def nvjpeg(gpu: Gpu, engines: bool) -> JpegDecoder:
    """With the hardware engines, or with the hybrid back end on threads."""
    library.open_nvjpeg(gpu.library)
    handle, count = ctypes.c_void_p(), ctypes.c_int64(min(8, own_cores()))
    if engines:
        gpu.library.nvjpeg_create_hardware(gpu.device.index, *map(ctypes.byref, (handle, count)))
        description = f"nvJPEG hardware ({counted(count.value, 'engine')})"
    else:
        memory = _allocate, _release
        gpu.library.nvjpeg_create_hybrid(gpu.device.index, count, *memory, ctypes.byref(handle))
        description = f"nvJPEG hybrid ({counted(count.value, 'thread')})"
    addresses = library.address_of(gpu.library.nvjpeg_decode), handle.value or 0
    return JpegDecoder("nvjpeg", description, 3, set(LAYOUTS), *addresses, engines)


@library.Allocate
def _allocate(size: int, device: int, stream: int | None) -> int | None:
    try:
        return torch.cuda.caching_allocator_alloc(size, device, stream or 0)
    except torch.OutOfMemoryError:
        return None  # nvJPEG reports it, and the library raises it again


@library.Release
def _release(block: int) -> None:
    torch.cuda.caching_allocator_delete(block)
