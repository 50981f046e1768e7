"""The file extensions of videos and of their frames, and tests of names by them."""

from __future__ import annotations

import operator
import os
from typing import Any

from torchdali.core.secrets import local_path

VIDEO_EXTENSIONS = (
    "mp4 m4v mov qt mkv webm avi wmv asf flv f4v mpg mpeg m2v vob ts mts m2ts 3gp 3g2 ogv mxf "
    "y4m ivf h264 h265 hevc"
).split()
_EXTENSIONS = frozenset(VIDEO_EXTENSIONS)
# Rarer ones count only for a file in a folder. In a table, "1.264" is a number.
FILE_EXTENSIONS = [
    *VIDEO_EXTENSIONS,
    *"264 265 avc obu m1v m2t dv mjpeg mjpg divx rm rmvb nut ogm wtv tod".split(),
]
_FILE_SUFFIXES = tuple(f".{extension}" for extension in FILE_EXTENSIONS)
FRAME_EXTENSIONS = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".ppm", ".pgm", ".tif", ".tiff")


def is_video_name(name: str) -> bool:
    return without_extension(name) != name


def is_video_file(name: str) -> bool:
    """Whether a search of a folder takes the file."""
    return name.lower().endswith(_FILE_SUFFIXES)


def without_extension(name: str) -> str:
    """Remove a video's extension. Any other stays, as it may be part of the name."""
    stem, _, extension = name.rpartition(".")
    return stem if stem and extension.lower() in _EXTENSIONS else name


def video_name(value: Any) -> str:
    """Turn a path, or a number that names a video, into a string."""
    if isinstance(value, (str, bytes, os.PathLike)):
        return local_path(value)
    return str(operator.index(value))
