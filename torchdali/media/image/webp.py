"""Decodes a bare WebP straight to its destination, with the libwebp that Pillow has loaded.

A bare file has one image and nothing else: no animation, separate alpha or metadata. Pillow takes
even that through libwebp's animation decoder, which clears and copies several whole canvases. The
pixels come from the same function either way. The decoding processes import this, so it needs
nothing but Pillow.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import math
import struct
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from typing import IO, NamedTuple

from PIL import Image

PIXEL_BYTES = 3
_IMAGE_CHUNKS = b"WEBPVP8 ", b"WEBPVP8L"
_LENGTHS = struct.Struct("<4xI8xI")  # of all that follows the first field, and of the first chunk


class Bare(NamedTuple):
    """A bare WebP's file, and the width and height in its header."""

    data: bytes
    size: tuple[int, int]

    @property
    def byte_count(self) -> int:
        return PIXEL_BYTES * self.size[0] * self.size[1]

    def decode_to(self, target: memoryview) -> bool:
        """Writes its RGB pixels. False for a damaged file, which is for Pillow to judge."""
        library, stride = _library(), PIXEL_BYTES * self.size[0]
        assert library
        start, room = ctypes.byref(ctypes.c_char.from_buffer(target)), len(target)
        return bool(library.WebPDecodeRGBInto(self.data, len(self.data), start, room, stride))


def read_bare(prefix: bytes, file: IO[bytes]) -> Bare | None:
    """None for any other file, and for one so large that Pillow would warn of it or refuse it."""
    if prefix[:4] != b"RIFF" or prefix[8:16] not in _IMAGE_CHUNKS or not (library := _library()):
        return None
    file.seek(0)
    if len(data := file.read()) < _LENGTHS.size:
        return None
    whole, chunk = _LENGTHS.unpack_from(data)
    # On bytes after the chunk the two decoders differ: this one would take them for pixels.
    if not len(data) == 8 + whole == _LENGTHS.size + chunk + chunk % 2:
        return None
    width, height = c_int(), c_int()
    if not library.WebPGetInfo(data, len(data), width, height):
        return None
    is_allowed = width.value * height.value <= (Image.MAX_IMAGE_PIXELS or math.inf)
    return Bare(data, (width.value, height.value)) if is_allowed else None


@functools.cache
def _library() -> ctypes.CDLL | None:
    """None if Pillow has no libwebp, or has linked it in without its names."""
    try:
        # A name is also looked for in the libraries that the module depends on.
        library = ctypes.CDLL(importlib.import_module("PIL._webp").__file__)
        measure, decode = library.WebPGetInfo, library.WebPDecodeRGBInto
    except (ImportError, OSError, AttributeError):
        return None
    measure.argtypes = c_char_p, c_size_t, POINTER(c_int), POINTER(c_int)
    decode.argtypes, decode.restype = (c_char_p, c_size_t, c_void_p, c_size_t, c_int), c_void_p
    return library
