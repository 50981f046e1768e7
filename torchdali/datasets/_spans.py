"""The stretches of video that clips are cut from, and the clip that an index means."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from torchdali.core.draws import Ints, Units
from torchdali.datasets._sampling import Sampling
from torchdali.datasets._videos import Videos
from torchdali.labels._classes import IGNORE
from torchdali.labels._report import report
from torchdali.labels._table import Floats
from torchdali.labels._timeline import VARIES, Bools, Timeline


class Clip(NamedTuple):
    span: int
    video: int
    frames: Ints  # padding repeats real frames here, whatever the kind of `pad`
    valid: Bools
    stamps: Floats | None  # the whole video's, if they were needed


class Spans:
    """Whole videos, or segments. A video that cannot be read is one span of one clip."""

    def __init__(
        self,
        videos: Videos,
        timeline: Timeline | None,
        within_segments: bool,
        sampling: Sampling,
        fps: float | None,
    ) -> None:
        self._videos, self._sampling, self._fps = videos, sampling, fps
        count = len(videos.paths)
        self.video: Ints = np.arange(count)
        self.first, self.stop = np.zeros(count, np.int64), videos.frame_counts
        # The label of all of a span's clips, or VARIES.
        self.label = timeline.constant_labels() if timeline else np.full(count, VARIES)
        self.label[(self.stop == 0) & (self.label == VARIES)] = IGNORE
        if timeline and within_segments:
            self._cut(timeline)

        self._lengths = self.stop - self.first
        if fps is not None:
            self._lengths = videos.grid_lengths(self.video, self.first, self.stop, fps)
        self.counts = np.where(self.stop == 0, 1, sampling.counts(self._lengths))
        self._ends = np.cumsum(self.counts)
        self.total = int(self.counts.sum())
        self._report("segments" if timeline and within_segments else "videos")

    def _cut(self, timeline: Timeline) -> None:
        first, stop = timeline.frame_ranges()
        wanted = (timeline.label != IGNORE) & (self.stop[timeline.video] > 0)
        paths = self._videos.paths
        empty = [paths[video] for video in timeline.video[wanted & (stop <= first)].tolist()]
        report("segments hold no frame, and give no clip", empty, int(wanted.sum()))
        wanted &= stop > first
        bad = self.stop == 0
        bare = np.flatnonzero(~bad & ~np.isin(self.video, timeline.video[wanted])).tolist()
        report("videos have no segment, and give no clip", [paths[i] for i in bare], len(paths))
        video = np.concatenate((timeline.video[wanted], self.video[bad]))
        order = np.argsort(video, kind="stable")
        self.video = video[order]
        self.first = np.concatenate((first[wanted], self.first[bad]))[order]
        self.stop = np.concatenate((stop[wanted], self.stop[bad]))[order]
        self.label = np.concatenate((timeline.label[wanted], self.label[bad]))[order]

    def _report(self, kind: str) -> None:
        remedy = 'Pass pad="edge" to keep them, or ask for shorter clips.'
        if not len(self.video):
            raise ValueError("No segment holds a frame, so there are no clips. Check their unit.")
        if not self.total:
            raise ValueError(
                f"All {len(self.video):,} {kind} are too short for a clip: one spans "
                f"{self._sampling.extent} frames, and the longest has {self._lengths.max()}. "
                + remedy
            )
        short = [self._videos.paths[video] for video in self.video[self.counts == 0].tolist()]
        report(f"{kind} are too short for a whole clip", short, len(self.video), remedy)

    def first_clips(self) -> Ints:
        """The index of each video's first clip, and then the number of clips."""
        spans = np.searchsorted(self.video, np.arange(len(self._videos.paths) + 1))
        return np.append(0, self._ends)[spans]

    def span_of(self, index: int) -> int:
        return int(self._ends.searchsorted(index, "right"))

    def clip(self, span: int, index: int, units: Units | None) -> Clip:
        video, first = self.video.item(span), self.first.item(span)
        number = index - self._ends.item(span) + self.counts.item(span)
        positions, valid = self._sampling.clip(number, self._lengths.item(span), units)
        if self._fps is None:
            return Clip(span, video, positions + first, valid, None)
        stamps = self._videos.timestamps(video)
        frames = self._videos.frames_on_screen(video, stamps, stamps[first] + positions / self._fps)
        return Clip(span, video, np.minimum(frames, self.stop[span] - 1), valid, stamps)
