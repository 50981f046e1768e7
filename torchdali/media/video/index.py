"""Defines a video's index, and works out from it which packets some frames need."""

from __future__ import annotations

import enum
import functools
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from torchdali.core.draws import Ints
from torchdali.core.errors import DecodeError
from torchdali.io.cached_files import Encoded
from torchdali.io.stamp import Stamp
from torchdali.media.video.video_file import Origin
from torchdali.media.video.yuv import FrameFormat

# A packet's flags.
UNREFERENCED = 1  # no other picture is predicted from it
NEEDS_PAST = 2  # it follows a keyframe, but is predicted from pictures before that
CLEAN_START = 4  # by the codec's standard, any decoder can start here
RECOVERY_POINT = 8  # H.264's keyframe of an open GOP, which promises exact frames from its own on
DAMAGED = 16  # it is never decoded
AFTER_LOSS = 32  # pictures just before it are missing

MAX_REORDERING = 16  # frames, in H.264 and HEVC
# A run ends at the first keyframe after so many packets, so that several decoders share the work.
_RUN_PACKETS = 96


class Oddity(enum.IntFlag):
    """The ways in which a video can be out of the ordinary, and still be used."""

    CUT = 1
    DAMAGED = 2
    SPLICED = 4
    JOINED = 8
    CHANGING = 16
    MONOCHROME = 32

    @property
    def description(self) -> str:
        """Of the first one that is set."""
        return next(text for oddity, text in _DESCRIPTIONS.items() if oddity in self)


_DESCRIPTIONS = {
    Oddity.CUT: "the file ends early",
    Oddity.DAMAGED: "some of its pictures are damaged or missing",
    Oddity.SPLICED: "its pictures do not follow its timestamps, as after a splice",
    Oddity.JOINED: "its timestamps start again, as in files joined end to end",
    Oddity.CHANGING: "its size or colour format changes",
    Oddity.MONOCHROME: "it is monochrome",
}
INCOMPLETE = Oddity.CUT | Oddity.DAMAGED


class Coding(NamedTuple):
    """All about a video that decides which decoder gets it."""

    codec: str
    width: int
    height: int
    depth: int
    is_420: bool
    starts_exactly: bool  # at each of its keyframes
    oddities: Oddity


@dataclass(eq=False)
class Video:
    """The index of one video: its format, its frames, its packets and where decoding can start.

    Packets are numbered in the order of the file, and frames as a decoder gives them out.
    """

    path: str  # where `source` is given, only what errors call it
    stamp: Stamp
    codec: str
    format: FrameFormat
    parameter_sets: bytes  # H.264's or HEVC's, with start codes
    length_bytes: int  # of the prefix of each of their units; 0 for start codes
    time_base: tuple[int, int]
    end: int  # the tick at which the last frame leaves the screen
    ticks: Ints  # by frame
    frame_packets: Ints
    sizes: Ints  # by packet
    flags: Ints
    offsets: Ints  # empty where packets have to come through the demuxer
    entry_packets: Ints  # where decoding can start
    entry_frames: Ints  # the first frame that each such start gives correctly
    entry_dts: Ints  # these three identify its packet after a seek
    entry_pts: Ints
    entry_positions: Ints
    lost_frames: Ints  # those that depend on a damaged or missing picture
    oddities: Oddity
    source: Encoded | None = None
    cacheable: bool = True

    @property
    def origin(self) -> Origin:
        source = self.path if self.source is None else self.source
        return Origin(self.path, source, self.stamp, self.cacheable)

    @property
    def identity(self) -> Hashable:
        """Equal only for the same video, as names need not be."""
        source = id(self.source) if isinstance(self.source, np.ndarray) else self.source
        return self.path, self.stamp, source

    @property
    def timestamps(self) -> npt.NDArray[np.float64]:
        return seconds(self.ticks, *self.time_base)

    @functools.cached_property
    def coding(self) -> Coding:
        form, exact = self.format, bool(self.starts_exactly(self.entry_packets).all())
        is_420 = (form.shift_x, form.shift_y) == (1, 1)
        return Coding(self.codec, form.width, form.height, form.depth, is_420, exact, self.oddities)

    def starts_exactly(self, packets: Ints) -> npt.NDArray[np.bool_]:
        """For each keyframe, whether the standard fixes the frames from there on."""
        # Where the container changes the parameters midway, no packet is marked as a clean start.
        recovers = RECOVERY_POINT if self.flags[0] & CLEAN_START else 0
        return self.flags[packets] & (CLEAN_START | recovers) != 0

    def error_for(self, frames: Ints) -> DecodeError | None:
        """The error of a clip of these frames, if one of them is lost."""
        if not len(self.lost_frames) or not len(lost := np.intersect1d(frames, self.lost_frames)):
            return None
        cause = f"frame {lost[0]} is damaged, or is predicted from a damaged or missing picture"
        remedy = 'Replace the file, or pass on_error="skip" to the loader to use its other clips.'
        return DecodeError(self.path, cause, None, remedy)

    @functools.cached_property
    def packet_frames(self) -> Ints:
        """By packet, its last frame, or -1."""
        frames = np.full(len(self.sizes), -1)
        frames[self.frame_packets] = np.arange(len(self.frame_packets))
        return frames


# The fields of `Video` that are arrays, in the order in which they are stored.
ARRAYS = ["ticks", "frame_packets", "sizes", "flags", "offsets", "lost_frames"]
ARRAYS += ["entry_packets", "entry_frames", "entry_dts", "entry_pts", "entry_positions"]


def seconds(ticks: Ints, numerator: int, denominator: int) -> npt.NDArray[np.float64]:
    return ticks * float(numerator) / denominator


class Stretch(NamedTuple):
    """The packets that a decoder is fed from one keyframe on, after a reset."""

    entry: int
    packets: Ints


class Run(NamedTuple):
    """Some frames of a video and the stretches that give them, which are one task for a decoder."""

    video: Video
    frames: Ints  # ascending
    stretches: list[Stretch]
    request: tuple[int, int]  # the first and the last of all the frames that were planned with it

    @property
    def packet_count(self) -> int:
        return sum(len(stretch.packets) for stretch in self.stretches)

    @property
    def nbytes(self) -> int:
        """Of its decoded frames."""
        return len(self.frames) * self.video.format.nbytes


def plan(video: Video, frames: Ints) -> list[Run]:
    """Runs that give these frames, which ascend, in order and with no packet decoded twice."""
    if not len(frames):
        return []
    runs, first, stretches, count, request = [], 0, [], 0, (frames.item(0), frames.item(-1))
    for entry, start, stop in _fresh_starts(video, frames):
        stretches.append(stretch_for(video, entry, frames[start:stop]))
        count += len(stretches[-1].packets)
        if count >= _RUN_PACKETS or stop == len(frames):
            runs.append(Run(video, frames[first:stop], stretches, request))
            first, stretches, count = stop, [], 0
    return runs


def _fresh_starts(video: Video, frames: Ints) -> Iterator[tuple[int, int, int]]:
    """Each keyframe at which to start, and the range of `frames` that it leads to.

    This uses `bisect`, since NumPy's search lets go of the GIL, which costs more than the search.
    """
    numbers, packets = frames.tolist(), video.frame_packets[frames].tolist()
    firsts, reach, start, at = video.entry_frames, -1, 0, 0
    begun = entry = bisect_right(firsts, numbers[0]) - 1
    while entry + 1 < len(firsts):
        stop = bisect_left(numbers, firsts[entry + 1], at)
        if stop == len(numbers):
            break
        reach, at = max(reach, *packets[at:stop]), stop
        entry = bisect_right(firsts, numbers[at]) - 1
        # A frame of an open GOP comes after the next keyframe in the file. Decoding then goes on.
        if video.entry_packets[entry] > reach:
            yield begun, start, at
            begun, start = entry, at
    yield begun, start, len(numbers)


def stretch_for(video: Video, entry: int, frames: Ints) -> Stretch:
    first, wanted = video.entry_packets.item(entry), video.frame_packets[frames]
    flags = video.flags[first : max(wanted.tolist()) + 1]
    needed, after = flags & (UNREFERENCED | DAMAGED) == 0, 1
    while after < len(flags) and flags.item(after) & NEEDS_PAST:
        needed[after], after = False, after + 1
    needed[0] = needed[wanted - first] = True
    return Stretch(entry, first + needed.nonzero()[0])
