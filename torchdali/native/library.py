"""The native library's functions, bound through ctypes, which releases the GIL in each call."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch
import torchvision

from torchdali.core.errors import BuildError
from torchdali.native import finder
from torchdali.native.abi import CONSTANTS
from torchdali.native.toolchain import pip_cuda_folders

Allocate = ctypes.CFUNCTYPE(c_void_p, c_size_t, c_int64, c_void_p)
Release = ctypes.CFUNCTYPE(None, c_void_p)
Replace = ctypes.CFUNCTYPE(None, ctypes.POINTER(c_int64), c_int64, c_int64)
AfterRead = ctypes.CFUNCTYPE(None)


class Stalled(Exception):
    """The library has given up waiting for files."""


class CallbackFailed(RuntimeError):
    """One of our callbacks has returned to the library with its job undone."""


class NeedsDecoder(Exception):
    """A video needs a new decoder of NVDEC's, and the call did not allow making one."""


_ERRORS = {
    CONSTANTS["NEEDS_DECODER"]: NeedsDecoder,
    CONSTANTS["OUT_OF_MEMORY"]: torch.OutOfMemoryError,
    CONSTANTS["DAMAGED"]: ValueError,
    CONSTANTS["STALLED"]: Stalled,
    CONSTANTS["CALLBACK_FAILED"]: CallbackFailed,
}
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "error": (c_char_p,),
    "stream_create": (c_int, c_int64, c_void_p),
    "allow_captures": (c_int,),
    "pin": (c_int, c_int64, c_void_p, c_int64),
    "copy": (c_int, c_int64, c_void_p, c_void_p, c_void_p, c_int64),
    "pipeline_create": (c_int, c_void_p, c_void_p),
    "pipeline_destroy": (None, c_void_p),
    "run": (c_int, c_void_p, c_void_p),
    "nvjpeg_open": (c_int, c_char_p),
    "nvjpeg_create_hardware": (c_int, c_int64, c_void_p, c_void_p),
    "nvjpeg_create_hybrid": (c_int, c_int64, c_int64, Allocate, Release, c_void_p),
    "nvjpeg_decode": (c_int, c_void_p, c_void_p, c_int64, c_void_p),
    "nvdec_limits": (c_int, c_int64, c_int64, c_int64, c_void_p),
    "nvdec_create": (c_int, c_int64, c_void_p),
    "nvdec_decode": (c_int, c_void_p, c_void_p, c_void_p, c_int64),
}


def address_of(function: Any) -> int:
    """That of one of the library's functions, or of a callback."""
    return ctypes.cast(function, c_void_p).value or 0


class Library:
    """The loaded library. `library.run(...)` calls `td_run`, and raises if that fails."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._handle = finder.opened(path)

    def __getattr__(self, name: str) -> Any:
        if name not in _SIGNATURES:
            raise AttributeError(name)
        function = getattr(self._handle, f"td_{name}")
        function.restype, *function.argtypes = _SIGNATURES[name]
        if function.restype is c_int:
            function.errcheck = self._check
        setattr(self, name, function)
        return function

    def _check(self, status: int, *call: Any) -> None:
        if status != CONSTANTS["OK"]:
            raise _ERRORS.get(status, RuntimeError)(os.fsdecode(self.error()))


@functools.cache
def _attempt(architecture: int) -> Library | str:
    """A failure is kept too, or every epoch would run the compiler again."""
    try:
        return Library(finder.library_for([architecture]).path)
    except BuildError as error:
        return str(error)


def load(architecture: int) -> Library:
    library = _attempt(architecture)
    if isinstance(library, str):
        raise BuildError(library)
    return library


def nvjpeg_candidates() -> Iterator[str]:
    # torchvision's copy comes first: it was built for the CUDA that torch runs on.
    yield from map(str, Path(torchvision.__file__).parent.parent.glob("torchvision*/libnvjpeg*"))
    name = f"libnvjpeg.so.{(torch.version.cuda or '').split('.')[0]}"
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    for folder in (*pip_cuda_folders(), toolkit):
        yield from map(str, folder.glob(f"lib*/{name}"))
    yield name


@functools.cache
def open_nvjpeg(library: Library) -> None:
    problems = []
    for path in nvjpeg_candidates():
        try:
            return library.nvjpeg_open(os.fsencode(path))
        except RuntimeError as error:
            problems.append(str(error))
    raise RuntimeError(f"nvJPEG does not load ({problems[0]}). Run: pip install nvidia-nvjpeg")
