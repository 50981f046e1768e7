"""Warns of the videos in a folder that a search by extension leaves out."""

from __future__ import annotations

import itertools
import os
from collections import defaultdict

import av

from torchdali.core.reports import report
from torchdali.io.member import Member
from torchdali.media.video import demux
from torchdali.media.video.video_file import Origin

# Opening a file takes a millisecond or more, and a folder may hold a label file for each video.
_OPENED_OF_A_KIND, _OPENED_IN_ALL = 32, 512
# FFmpeg also shows text, and the images within one file, as a video.
_NO_VIDEOS = ("tty", "bin", "xbin", "adf", "idf", "image2")


def report_passed_over(others: list[str], found: int) -> None:
    """`others` are the folder's files that have no video's extension."""
    by_extension = defaultdict(list)
    for path in others:
        by_extension[os.path.splitext(path)[1].lower()].append(path)
    videos: list[str] = []
    each = max(min(_OPENED_OF_A_KIND, _OPENED_IN_ALL // max(len(by_extension), 1)), 1)
    for paths in itertools.islice(by_extension.values(), _OPENED_IN_ALL):
        if any(map(_is_video, paths[:: -(-len(paths) // each)])):
            videos += paths
    what = "files seem to be videos, but have an unusual extension and are left out"
    remedy = "To use them, pass a list of paths, with `labels`."
    report(what, videos, found + len(videos), remedy)


def _is_video(path: str) -> bool:
    try:
        stamp = demux.checked_stamp(path)
        # As a member of itself, a playlist can open no other file.
        with demux.opened(Origin(path, Member(path, 0, stamp.size), stamp, False)) as stream:
            kind = stream.container.format.name
            if kind in _NO_VIDEOS or kind.endswith("_pipe"):
                return False
            return len(list(itertools.islice(demux.packets_of(stream), 2))) == 2
    except (av.FFmpegError, OSError, ValueError):
        return False
