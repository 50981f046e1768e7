"""nvJPEG's two back ends, and the layout of the planes that they write."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from torchdali.core.cgroups import own_cores
from torchdali.core.draws import Ints
from torchdali.cuda.gpu import Gpu, aligned, offsets_of
from torchdali.cuda.plane_buffers import PlaneBuffer
from torchdali.cuda.work import Decoded, interleaved
from torchdali.native import library
from torchdali.native.abi import CONSTANTS, STRUCTS

LAYOUTS = ("GREY", "444", "422", "440", "420")
_GREY, _444 = CONSTANTS["GREY"], CONSTANTS["444"]
_HALF_X = np.array([name in ("422", "420") for name in LAYOUTS], np.int64)
_HALF_Y = np.array([name in ("440", "420") for name in LAYOUTS], np.int64)


@library.Allocate
def _allocate(size: int, device: int, stream: int | None) -> int | None:
    try:
        return torch.cuda.caching_allocator_alloc(size, device, stream or 0)
    except torch.OutOfMemoryError:
        return None  # nvJPEG reports it, and the library raises it again


@library.Release
def _release(block: int) -> None:
    torch.cuda.caching_allocator_delete(block)


class NvJpeg:
    """A decoder for one GPU. It lives as long as the process, and threads may share it."""

    name = "nvjpeg"
    most_error = 3
    on_stream = False

    def __init__(self, gpu: Gpu, hardware: bool) -> None:
        self._gpu = gpu
        self._handle = ctypes.c_void_p()
        self.hardware = hardware
        # By TdFile.layout, whether this decoder gets such files.
        self.takes = np.arange(CONSTANTS["NO_ROOM"] + 1) < len(LAYOUTS)
        library.open_nvjpeg(gpu.library)
        handle = ctypes.byref(self._handle)
        if hardware:
            engines = ctypes.c_int64()
            gpu.library.nvjpeg_create_hardware(gpu.device.index, handle, ctypes.byref(engines))
            self.description = f"nvJPEG hardware ({engines.value} engines)"
        else:
            threads = min(8, own_cores())
            gpu.library.nvjpeg_create_hybrid(gpu.device.index, threads, _allocate, _release, handle)
            self.description = f"nvJPEG hybrid ({threads} threads)"

    def is_planar(self, layout: Ints) -> npt.NDArray[np.bool_]:
        """Which files are taken as YCbCr planes, for our kernel to convert as Pillow does.

        nvJPEG's own chroma upsampling is up to 58 levels off. Where there is none to do, the
        engines' RGB is exact and costs one launch against three copies.
        """
        return (layout != _GREY) & ((layout != _444) | (not self.hardware))

    def decode(self, files: npt.NDArray[Any], buffer: PlaneBuffer, windows: Any) -> Decoded:
        """nvJPEG gains nothing from a window."""
        planes = Planes(self, files)
        jpegs, sources = planes.place(buffer.address(self._gpu, planes.size))
        buffer.last_use.synchronize()  # the engines wait for no stream
        self.submit(jpegs)
        return Decoded(sources, jpegs["decoded"] == 0)

    def submit(self, jpegs: npt.NDArray[Any]) -> None:
        gpu = self._gpu
        gpu.library.nvjpeg_decode(self._handle, jpegs.ctypes.data, len(jpegs), gpu.current_stream())


class Planes:
    """Room for the pixels of some files, whole MCUs of it."""

    def __init__(self, decoder: NvJpeg, files: npt.NDArray[Any]) -> None:
        self._files = files
        self._planar = decoder.is_planar(files["layout"])
        self._half_x, self._half_y = _HALF_X[files["layout"]], _HALF_Y[files["layout"]]
        width, height = aligned(files["width"], 32), aligned(files["height"], 16)
        self._pitch = np.where(self._planar, width, 3 * width)
        self._chroma_pitch = np.where(self._planar, width >> self._half_x, 0)
        chroma = self._chroma_pitch * (height >> self._half_y)
        sizes = np.stack([self._pitch * height, chroma, chroma], 1)
        self._offsets, self.size = offsets_of(sizes.reshape(-1))

    def place(self, address: int) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
        """The TdJpeg that writes each file there, and the TdSource that reads it."""
        files, planar = self._files, self._planar
        jpegs = np.zeros(len(files), STRUCTS["TdJpeg"])
        jpegs["data"], jpegs["size"], jpegs["planar"] = files["data"], files["size"], planar
        jpegs["plane"] = address + self._offsets.reshape(-1, 3)
        jpegs["pitch"] = np.stack([self._pitch, self._chroma_pitch, self._chroma_pitch], 1)

        sources = interleaved(jpegs["plane"][:, 0], self._pitch, 3)
        sources["format"][planar] = CONSTANTS["FROM_YCBCR"]
        sources["plane"][planar] = jpegs["plane"][planar]
        sources["column_stride"][planar] = 1
        sources["chroma_row_stride"] = self._chroma_pitch
        sources["chroma_shift_x"], sources["chroma_shift_y"] = self._half_x, self._half_y
        sources["chroma_width"] = (files["width"] + self._half_x) >> self._half_x
        sources["chroma_height"] = (files["height"] + self._half_y) >> self._half_y
        return jpegs, sources
