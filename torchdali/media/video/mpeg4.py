"""Finds the B-frames of MPEG-4 Part 2, so that a clip can skip those that it does not need.

DivX and XviD often *pack* them: the first B-frame of a group shares a packet with the picture
before it, each further one comes a packet early, and an empty picture fills the last packet. FFmpeg
decodes one picture for each packet and keeps the other for the next, so it cannot skip a packet.
"""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torchdali.media.video import demux
from torchdali.media.video.index import UNREFERENCED, Video

_START_CODE = b"\0\0\1"
_PICTURES = re.compile(_START_CODE + b"\xb6")
_B_PICTURE = re.compile(_PICTURES.pattern + b"[\x80-\xbf]")  # its first two bits are its type


class _Picture(NamedTuple):
    """Where it lies in the file, with any headers that come before it."""

    offset: int
    size: int
    is_skippable: bool


def with_skippable_b_frames(video: Video) -> Video | None:
    """The index with a packet for each picture, and B-frames marked. None if it has no B-frames.

    It follows the headers alone, so the caller has to check it against a sequential decode.
    """
    pictures, waiting = [], list[_Picture]()
    packets = demux.packet_bytes(video, np.arange(len(video.sizes)))
    for offset, packet in zip(video.offsets.tolist(), packets, strict=True):
        due, *later = *waiting, *_pictures_in(packet, offset)
        pictures.append(due)
        waiting = [one for one in later if one.is_skippable]
    offsets, sizes, skippable = np.array(pictures, np.int64).T
    if not skippable.any():
        return None
    flags = video.flags | UNREFERENCED * skippable
    return dataclasses.replace(video, offsets=offsets, sizes=sizes, flags=flags)


def _pictures_in(packet: bytes, offset: int) -> Iterator[_Picture]:
    """A B-frame that comes with a header cannot be skipped, since later pictures may need that."""
    starts = [found.start() for found in _PICTURES.finditer(packet)]
    for start, end in itertools.pairwise([0, *starts[1:], len(packet)]):
        is_alone = packet.count(_START_CODE, start, end) == 1
        is_b_frame = _B_PICTURE.match(packet, start) is not None
        yield _Picture(offset + start, end - start, is_b_frame and is_alone)
