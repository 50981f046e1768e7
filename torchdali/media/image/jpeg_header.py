"""Tells, from a JPEG's bytes, whether to leave its decoding to the GPU.

That is so for a sequential or progressive JPEG that looks whole and that Pillow would open. Being
wrong about a rare file costs only time, since the GPU's back end hands what it cannot decode to
Pillow.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

from torchdali.media.image import jpeg_limits

_SEGMENT, _FRAME = struct.Struct(">HH").unpack_from, struct.Struct(">BHHB").unpack_from
_START, _END = b"\xff\xd8", b"\xff\xd9"
_FRAMES, _PROGRESSIVE = (0xFFC0, 0xFFC1, 0xFFC2), 0xFFC2
_HUFFMAN_TABLES, _SCAN, _QUANTISERS, _APP2, _APP13 = 0xFFC4, 0xFFDA, 0xFFDB, 0xFFE2, 0xFFED
_RESTART_INTERVAL, _COMMENT, _APPS = 0xFFDD, 0xFFFE, range(0xFFE0, 0xFFF0)
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
# Pillow refuses a file in which one of these is too short for the fields that it reads.
_NOTES_WITH_FIELDS, _LONG_ENOUGH = (b"JFIF", b"Adobe", b"ICC_PROFILE"), 14


class JpegHeader(NamedTuple):
    """What is known of a JPEG without Pillow, in a tenth of Pillow's time."""

    mode: str
    size: tuple[int, int]  # width and height
    scan: int  # the offset of the compressed data
    end: int  # and that after the last end marker
    has_more_pictures: bool  # as in the files of stereo cameras and many phones


def jpeg_header(data: bytes | memoryview) -> JpegHeader | None:
    """None for a file that Pillow is to decode."""
    try:
        return _parsed(data) if data[:2] == _START else None
    except struct.error:
        return None


def _parsed(data: bytes | memoryview) -> JpegHeader | None:
    at, marker, frame, kind, has_more_pictures = 2, 0, None, 0, False
    while marker != _SCAN:
        marker, length = _SEGMENT(data, at)
        body, at = at + 4, at + 2 + length
        if length < 2:
            return None
        if marker == _HUFFMAN_TABLES:
            continue
        if marker == _QUANTISERS:
            if not _are_whole_quantisers(data, body, at):
                return None
        elif marker in _APPS:
            if length - 2 < _LONG_ENOUGH and _is_cut_note(bytes(data[body:at])):
                return None
            if marker == _APP13 and data[at - 6 : at - 2] == b"8BIM":  # a cut Photoshop resource
                return None
            has_more_pictures |= marker == _APP2 and data[body : body + 4] == b"MPF\0"
        elif marker in _FRAMES and frame is None:
            kind, frame = marker, _FRAME(data, body)
            if length != 8 + 3 * frame[3]:
                return None
        elif marker not in (_SCAN, _RESTART_INTERVAL, _COMMENT):
            return None
    if frame is None:
        return None
    bits, height, width, channels = frame
    end = len(data) - 2 if data[-2:] == _END else bytes(data).rfind(_END, at)
    if bits != 8 or channels not in _MODES or not width * height or end < at:
        return None
    # Most files plainly keep to the limits: they have one scan, and two bits for each block.
    has_one_scan = kind != _PROGRESSIVE and data[body] == channels
    has_enough = 4 * (end - at) >= channels * (width // 8 + 1) * (height // 8 + 1)
    if not (has_one_scan and has_enough) and jpeg_limits.excess(data):
        return None
    return JpegHeader(_MODES[channels], (width, height), at, end + 2, has_more_pictures)


def _are_whole_quantisers(data: bytes | memoryview, at: int, end: int) -> bool:
    while at < min(end, len(data)):
        at += 129 if data[at] >> 4 else 65
    return at == end


def _is_cut_note(note: bytes) -> bool:
    return note.startswith(_NOTES_WITH_FIELDS) and not (note[:5] == b"Adobe" and len(note) >= 7)
