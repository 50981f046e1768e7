"""Tells, from a PNG's bytes, whether to leave its decoding to the GPU.

That is so for a still image that looks whole. As with JPEGs, being wrong about a rare file costs
only time, since the GPU's back end hands what it cannot decode to Pillow.
"""

from __future__ import annotations

import struct
import zlib
from typing import NamedTuple

from PIL import PngImagePlugin

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_CHUNK, _FIELDS = struct.Struct(">I4s").unpack_from, struct.Struct(">IIBB").unpack_from
START_BYTES = len(_START) + 13  # up to the end of the header's fields
_FIRST_CHUNK, _FRAME = 8, 12  # a chunk's length, type and CRC frame its body
_MODES = {  # Pillow's, by the colour type and the depth
    0: {1: "1", 2: "L", 4: "L", 8: "L", 16: "I;16"},
    2: {8: "RGB", 16: "RGB"},
    3: {1: "P", 2: "P", 4: "P", 8: "P"},
    4: {8: "LA", 16: "RGBA"},
    6: {8: "RGBA", 16: "RGBA"},
}
_OF_ANIMATIONS = frozenset((b"acTL", b"fcTL", b"fdAT"))
_LONGEST_SIDE, _MOST_CHUNKS = 65535, 65536
_USUAL_TEXT_CHUNK, _USUAL_TEXT_MEMORY = 1 << 20, 64 << 20

# One record of a PNG: its type, and its start and end, which include its length, type and CRC.
Chunk = tuple[bytes, int, int]


class PngHeader(NamedTuple):
    """What is known of a PNG without inflating it."""

    mode: str  # Pillow's
    size: tuple[int, int]  # width and height
    depth: int  # of a sample, in bits
    chunks: list[Chunk]
    first_piece: int  # the length of the compressed data's first chunk
    data_start: int  # the offset of the first compressed byte
    data_end: int  # the offset after the last compressed byte

    def has(self, kind: bytes) -> bool:
        return any(chunk[0] == kind for chunk in self.chunks)


def text_limits_are_usual() -> bool:
    """The GPU's decoder keeps to Pillow's defaults, which will not do if a script lowers them."""
    chunk, memory = PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY
    return chunk >= _USUAL_TEXT_CHUNK and memory >= _USUAL_TEXT_MEMORY


def mode_and_size(data: bytes | memoryview) -> tuple[str, tuple[int, int]] | None:
    """From a file's first `START_BYTES`. None if they are not those of a PNG."""
    if data[: len(_START)] != _START or len(data) < START_BYTES:
        return None
    width, height, depth, colour = _FIELDS(data, len(_START))
    mode = _MODES.get(colour, {}).get(depth)
    return (mode, (width, height)) if mode else None


def png_header(data: bytes | memoryview) -> PngHeader | None:
    """None for a file that Pillow is to decode."""
    if not (found := mode_and_size(data)) or not (chunks := _chunks(data)):
        return None
    (mode, size), kinds = found, [chunk[0] for chunk in chunks]
    if b"IDAT" not in kinds or kinds.count(b"IHDR") > 1:
        return None
    first = kinds.index(b"IDAT")
    after = first + kinds.count(b"IDAT")
    if b"IDAT" in kinds[after:] or not _OF_ANIMATIONS.isdisjoint(kinds):
        return None
    if mode == "P" and (kinds.count(b"PLTE") != 1 or b"PLTE" in kinds[after:]):
        return None
    if not 0 < min(size) <= max(size) <= _LONGEST_SIDE:
        return None
    (_, start, end), depth = chunks[first], data[len(_START) + 8]
    data_end = chunks[after - 1][2] - 4
    return PngHeader(mode, size, depth, chunks, end - start - _FRAME, start + 8, data_end)


def _chunks(data: bytes | memoryview) -> list[Chunk]:
    """Up to the one that ends the file, or none if that is not reached."""
    chunks: list[Chunk] = []
    at, size = _FIRST_CHUNK, len(data)
    while at + _FRAME <= size and len(chunks) < _MOST_CHUNKS:
        length, kind = _CHUNK(data, at)
        chunks.append((kind, at, at := at + _FRAME + length))
        if kind == b"IEND" and at <= size:
            return chunks
    return []


def has_right_crcs(data: bytes | memoryview, header: PngHeader) -> bool:
    view = memoryview(data)
    return all(_has_right_crc(view[start:end]) for _, start, end in header.chunks)


def _has_right_crc(chunk: bytes | memoryview) -> bool:
    return zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:], "big")


def bare_palette(data: bytes | memoryview, header: PngHeader) -> bytes | None:
    """The palette of a file that Pillow is sure to open, and to find nothing else in but pixels.

    It is empty if the image has none, and None for any other file.
    """
    palette, is_palette_image = b"", header.mode == "P"
    for kind, start, end in header.chunks:
        if kind in (b"IDAT", b"IEND"):
            continue
        is_palette = kind == b"PLTE" and is_palette_image
        if not (is_palette or kind == b"IHDR") or not _has_right_crc(data[start:end]):
            return None
        if is_palette:
            palette = bytes(data[start + 8 : end - 4])
    has_usual_methods = not any(data[START_BYTES - 3 : START_BYTES])  # so it is not interlaced
    return palette if has_usual_methods else None


def _chunk(kind: bytes, body: bytes) -> bytes:
    return len(body).to_bytes(4, "big") + kind + body + zlib.crc32(kind + body).to_bytes(4, "big")


_END = _chunk(b"IEND", b"")
_GREY_PALETTE = _chunk(b"PLTE", bytes(level for level in range(256) for _ in "rgb"))


def with_indices_as_grey(data: bytes | memoryview, header: PngHeader) -> bytes:
    """For a palette image, a file of which any decoder makes greys that equal the indices."""
    fields = bytearray(data[len(_START) : START_BYTES])
    # A grey file is quicker to decode, but its samples of under 8 bits are scaled.
    palette = _GREY_PALETTE if header.depth < 8 else b""
    fields[9] = 3 if palette else 0
    pieces = data[header.data_start - 8 : header.data_end + 4]
    return b"".join((data[:_FIRST_CHUNK], _chunk(b"IHDR", bytes(fields)), palette, pieces, _END))
