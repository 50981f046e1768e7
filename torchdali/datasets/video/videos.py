"""Gives a dataset one view of its videos, files or folders, and converts times to their frames."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from torchdali.core.draws import Floats, Ints
from torchdali.core.errors import DecodeError
from torchdali.datasets.video.frame_source import FrameCatalog
from torchdali.labels.rounding import TICK
from torchdali.media.video.clip import EncodedClip
from torchdali.media.video.index import Coding, Video

# A time counts as a frame's own when the two are closer than the container can tell apart,
# which is a `TICK` or else this.
_COARSE = 0.999e-3  # the difference of two timestamps that were rounded to milliseconds


class VideoSource(Protocol):
    """What a dataset needs of some numbered videos: their lengths, timestamps and clips."""

    frame_counts: Ints
    durations: Floats
    steps: Floats  # seconds from frame to frame, or 0 where the rate varies
    errors: dict[int, DecodeError]
    has_times: bool  # else its seconds are frame numbers

    def timestamps(self, number: int, /) -> Floats: ...

    def clip(self, number: int, frames: Ints, layout: str, /) -> EncodedClip: ...


class VideoSet:
    """The videos of a source that a dataset keeps, numbered again from 0."""

    def __init__(self, source: VideoSource, numbers: Ints, paths: list[str]) -> None:
        self._source: Any = source
        self.are_folders = isinstance(source, FrameCatalog)
        self.has_times = source.has_times
        self._numbers = numbers
        self.paths = paths
        self.frame_counts = source.frame_counts[numbers]
        self.durations = source.durations[numbers]
        self.steps = source.steps[numbers]
        self._margins = np.zeros(len(numbers))
        self.gaps: dict[int, Ints] = {}
        self.flaws: dict[int, str] = {}
        if isinstance(source, FrameCatalog):
            kept = list(enumerate(numbers.tolist()))
            self.gaps = {video: source.gaps[at] for video, at in kept if at in source.gaps}
            self.flaws = {video: source.flaws[at] for video, at in kept if at in source.flaws}

    def frame_numbers(self, video: int) -> Ints:
        """Each frame's number, which is its place unless files are missing before it."""
        return self.gaps.get(video, np.arange(self.frame_counts[video]))

    def error(self, video: int) -> DecodeError | None:
        return self._source.errors.get(int(self._numbers[video]))

    def timestamps(self, video: int) -> Floats:
        return self._source.timestamps(int(self._numbers[video]))

    def clip(self, video: int, frames: Ints, layout: str) -> EncodedClip:
        return self._source.clip(int(self._numbers[video]), frames, layout)

    def index(self, video: int) -> Video:
        """For a video file."""
        return self._source.video(int(self._numbers[video]))

    def codings(self) -> list[tuple[Coding, int]]:
        """For video files: each way in which they are coded, and how many have it."""
        is_kept = np.zeros(len(self._source.frame_counts), bool)
        is_kept[self._numbers] = True
        counts = ((coding, int(is_kept[own].sum())) for coding, own in self._source.codings())
        return [(coding, count) for coding, count in counts if count]

    def frame_file(self, video: int, frame: int) -> str:
        """For a folder of frames."""
        return self._source.file(int(self._numbers[video]), frame)

    def frame_names(self, video: int) -> list[str]:
        """For a folder of frames."""
        return self._source.names(int(self._numbers[video]))

    def _margin(self, video: int, stamps: Floats) -> float:
        if not self._margins[video]:
            self._margins[video] = margin_of(stamps)
        return self._margins[video]

    def frames_from(self, video: int, times: Floats) -> Ints:
        """For each time, the first frame at or after it."""
        stamps = self.timestamps(video)
        return stamps.searchsorted(times - self._margin(video, stamps))

    def steady_frames_from(self, video: Ints, times: Floats) -> Ints:
        """The same for many videos of constant rate at once, without their timestamps."""
        frames = np.ceil((times - TICK) / self.steps[video])
        return np.clip(frames, 0, self.frame_counts[video]).astype(np.int64)

    def frames_on_screen(self, video: int, stamps: Floats, times: Floats) -> Ints:
        return stamps.searchsorted(times + self._margin(video, stamps), "right") - 1

    def grid_lengths(self, video: Ints, first: Ints, stop: Ints, fps: float) -> Ints:
        """How many points at `fps`, from frame `first` on, come before frame `stop` or the end."""
        seconds, steps, counts = self.durations[video], self.steps[video], self.frame_counts[video]
        # The end is rounded twice: in the last timestamp, and in that frame's duration.
        ends = np.where(stop < counts, stop * steps, seconds - TICK)
        lengths = np.ceil((ends - TICK - first * steps) * fps)
        # Timestamps are fetched only where the rate varies, and the margin or a border matters.
        doubtful = lengths != np.ceil((seconds - 2 * _COARSE) * fps)
        doubtful &= _whole_milliseconds(seconds)
        doubtful |= (first > 0) | (stop < counts)
        rows = np.flatnonzero(doubtful & (steps == 0) & (counts > 0))
        current = -1
        for row in rows.tolist():
            if video[row] != current:
                current = video[row]
                stamps = self.timestamps(current)
                margin = self._margin(current, stamps)
            end = stamps[stop[row]] if stop[row] < len(stamps) else seconds[row] - margin
            lengths[row] = np.ceil((end - margin - stamps[first[row]]) * fps)
        return np.maximum(lengths, 1).astype(np.int64)


def margin_of(stamps: Floats) -> float:
    """How far before one of a video's timestamps a time may be, and still count as that."""
    return _COARSE if _are_rounded(stamps) else TICK


def _whole_milliseconds(seconds: Any) -> Any:
    return (seconds * 1000 + 1e-5) % 1 < 2e-5


def _are_rounded(stamps: Floats) -> bool:
    """Whole milliseconds that lie on a grid, as at 25 fps even with gaps, are exact."""
    if len(stamps) < 3 or not _whole_milliseconds(stamps.item(1)):
        return False
    gaps = np.rint(np.diff(stamps) * 1000).astype(np.int64)
    return bool(np.gcd.reduce(gaps) == 1 < gaps.max() and _whole_milliseconds(stamps).all())
