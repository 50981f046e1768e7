"""Divides videos into the spans that clips are cut from, and maps an index to its clip."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from torchdali.core.draws import Floats, Ints, Units
from torchdali.core.reports import report
from torchdali.datasets.video.sampling import ClipSampling
from torchdali.datasets.video.videos import VideoSet
from torchdali.labels.classes import IGNORE
from torchdali.labels.timeline import Bools, Timeline

# For a clip's length, the places of the frames that the transform keeps, or None if it keeps all.
Kept = Callable[[int], Ints | None]


class Clip(NamedTuple):
    """The frames that one sample takes from a video, before anything is decoded."""

    span: int
    video: int
    frames: Ints  # padding repeats real frames here, whatever the kind of `pad`
    valid: Bools
    stamps: Floats | None  # the whole video's, if they were needed
    times: Floats | None = None  # of its points on an `fps` grid
    kept: Ints | None = None  # the places of the frames that the transform keeps, unless all

    def shown(self) -> Clip:
        """The clip as it comes out of the transform."""
        if (kept := self.kept) is None:
            return self
        return Clip(self.span, self.video, self.frames[kept], self.valid[kept], self.stamps)


class Spans:
    """The stretches of video that a dataset cuts clips from: whole videos, or labelled segments.

    A video that cannot be read counts as one span with one clip, which raises its error.
    """

    def __init__(
        self,
        videos: VideoSet,
        timeline: Timeline | None,
        within_segments: bool,
        sampling: ClipSampling,
        fps: float | None,
    ) -> None:
        self.videos, self._sampling, self._fps = videos, sampling, fps
        count = len(videos.paths)
        self.video: Ints = np.arange(count)
        self.first, self.stop = np.zeros(count, np.int64), videos.frame_counts
        # The timeline's row that labels all of a span's clips, or -1.
        self.row = timeline.sole_rows() if timeline else np.full(count, -1)
        self.of_rows = bool(timeline and within_segments)
        if timeline and within_segments:
            self._cut(timeline)
        self.table_row = np.append(timeline.table_rows, -1)[self.row] if timeline else self.row

        self.counts = np.where(self.stop == 0, 1, self._measure())
        self._ends = np.cumsum(self.counts)
        self.total = int(self.counts.sum())
        self._report("segments" if self.of_rows else "videos")

    def _measure(self) -> Ints:
        """Finds each span's positions, and gives its number of clips."""
        self._lengths = self.stop - self.first
        if self._fps is not None:
            self._lengths = self.videos.grid_lengths(self.video, self.first, self.stop, self._fps)
        return self._sampling.counts(self._lengths)

    def _cut(self, timeline: Timeline) -> None:
        first, stop = timeline.frame_ranges()
        wanted = (timeline.label != IGNORE) | timeline.unlabelled
        wanted &= self.stop[timeline.video] > 0
        paths = self.videos.paths
        empty = [paths[video] for video in timeline.video[wanted & (stop <= first)].tolist()]
        report("segments hold no frame, and give no clip", empty, int(wanted.sum()))
        self._take(timeline, np.flatnonzero(wanted & (stop > first)), first, stop)

    def _take(self, timeline: Timeline, rows: Ints, first: Ints, stop: Ints) -> None:
        """Makes a span of each of those rows. `first` and `stop` are by row."""
        paths, bad = self.videos.paths, self.stop == 0
        bare = np.flatnonzero(~bad & ~np.isin(self.video, timeline.video[rows])).tolist()
        report("videos have no segment, and give no clip", [paths[i] for i in bare], len(paths))
        video = np.concatenate((timeline.video[rows], self.video[bad]))
        order = np.argsort(video, kind="stable")
        self.video = video[order]
        self.first = np.concatenate((first[rows], self.first[bad]))[order]
        self.stop = np.concatenate((stop[rows], self.stop[bad]))[order]
        self.row = np.concatenate((rows, self.row[bad]))[order]

    def _report(self, kind: str) -> None:
        remedy = 'Pass pad="edge" to keep them, or ask for shorter clips.'
        if not len(self.video):
            raise ValueError("No segment holds a frame, so there are no clips. Check their unit.")
        if not self.total:
            raise ValueError(
                f"All {kind} are too short for a clip: one spans "
                f"{self._sampling.extent} frames, and the longest has {self._lengths.max()}. "
                + remedy
            )
        short = [self.videos.paths[video] for video in self.video[self.counts == 0].tolist()]
        report(f"{kind} are too short for a whole clip", short, len(self.video), remedy)

    def first_clips(self) -> Ints:
        """The index of each video's first clip, and then the number of clips."""
        spans = np.searchsorted(self.video, np.arange(len(self.videos.paths) + 1))
        return np.append(0, self._ends)[spans]

    def clip_lengths(self) -> Ints:
        """The number of frames in a clip of each span."""
        return self._sampling.clip_lengths(self._lengths)

    def span_of(self, index: int) -> int:
        return bisect.bisect_right(self._ends, index)  # NumPy's would let go of the GIL

    def clip(self, span: int, index: int, units: Units | None) -> Clip:
        video, first = self.video.item(span), self.first.item(span)
        number = index - self._ends.item(span) + self.counts.item(span)
        positions, valid = self._sampling.clip(number, self._lengths.item(span), units)
        if self._fps is None:
            return Clip(span, video, positions + first, valid, None)
        stamps = self.videos.timestamps(video)
        times = stamps[first] + positions / self._fps
        frames = self.videos.frames_on_screen(video, stamps, times)
        return Clip(span, video, np.minimum(frames, self.stop[span] - 1), valid, stamps, times)

    def times_of(self, clip: Clip) -> tuple[float, float, float, float]:
        """In seconds: its padding in front, its first real frame, its length and its span's end."""
        videos, sampling = self.videos, self._sampling
        stamps = videos.timestamps(clip.video) if clip.stamps is None else clip.stamps
        duration, real = videos.durations.item(clip.video), np.flatnonzero(clip.valid).tolist()

        def time_of(frame: int) -> float:
            return stamps.item(frame) if frame < len(stamps) else duration

        first, last = clip.frames[real[0]], clip.frames[real[-1]]
        start, limit = time_of(first), time_of(self.stop.item(clip.span))
        # A frame that stood still for long belongs to its grid point, as the later frames do.
        if clip.times is not None and self._fps and not videos.steps[clip.video]:
            usual = np.median(np.diff(stamps[:1000], append=time_of(1000))) + 2e-3
            point = clip.times.item(real[0])
            start = point if point - start > max(1 / self._fps, usual) else start
        if sampling.kind == "segments":
            return 0, start, time_of(last + 1) - start, limit
        step = 1 / self._fps if self._fps else videos.steps.item(clip.video)
        period = sampling.stride * (step or duration / len(stamps))
        if step:
            return real[0] * period, start, len(clip.frames) * period, limit
        after = last + sampling.stride
        end = stamps.item(after) if after < len(stamps) else time_of(last) + period
        return (
            real[0] * period,
            start,
            end - start + (len(clip.frames) - len(real)) * period,
            limit,
        )


class KeyframeSpans(Spans):
    """Spans that each give one clip, centred on the frame that is on screen at a keyframe.

    Any `fps` grid runs through the keyframe's time.
    """

    def _cut(self, timeline: Timeline) -> None:
        self._times, (self._frames, after) = timeline.start, timeline.frame_ranges()
        self._is_timed, stop = timeline.unit == "seconds", self.stop[timeline.video]
        self._take(timeline, np.flatnonzero((stop > 0) & (after > self._frames)), 0 * stop, stop)

    def _measure(self) -> Ints:
        videos, fps = self.videos, self._fps
        self._centres, self._lengths = np.append(self._frames, 0)[self.row], self.stop
        if fps is not None:
            self._times = times = np.append(self._times, 0)[self.row]
            borders = np.searchsorted(self.video, np.arange(len(videos.paths) + 1)).tolist()
            for video, own in enumerate(map(slice, borders, borders[1:])):
                if videos.frame_counts[video] and not self._is_timed:
                    times[own] = videos.timestamps(video)[self._centres[own]]
            self._centres = np.floor(times * fps + 1e-6).astype(np.int64)
            after = np.ceil((videos.durations[self.video] - times) * fps - 1e-3).astype(np.int64)
            self._lengths = self._centres + np.maximum(after, 1)
        return self._sampling.fits_around(self._centres, self._lengths).astype(np.int64)

    def clip(self, span: int, index: int, units: Units | None) -> Clip:
        video, centre = self.video.item(span), self._centres.item(span)
        positions, valid = self._sampling.around(centre, self._lengths.item(span))
        if self._fps is None:
            return Clip(span, video, positions, valid, None)
        stamps = self.videos.timestamps(video)
        times = self._times[span] + (positions - centre) / self._fps
        frames = self.videos.frames_on_screen(video, stamps, times)
        return Clip(span, video, frames, valid, stamps, times)
