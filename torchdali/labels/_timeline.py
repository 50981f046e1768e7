"""A table laid over the videos of a dataset, which gives the targets of any frames."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from torchdali.core.draws import Ints
from torchdali.core.errors import AnnotationError
from torchdali.labels._classes import IGNORE
from torchdali.labels._report import report
from torchdali.labels._table import Floats, RowCounts, Table

Bools = npt.NDArray[np.bool_]
VARIES = -1


class Clock(Protocol):
    paths: list[str]
    frame_counts: Ints  # 0 for a video that cannot be read
    durations: Floats
    steps: Floats  # 0 where the rate varies

    def frames_from(self, video: int, times: Floats) -> Ints:
        """For each time, the first frame at or after it."""

    def steady_frames_from(self, video: Ints, times: Floats) -> Ints:
        """The same for many videos of constant rate at once."""


class Timeline:
    """Rows are sorted by video, then start, then longest first, so the last match wins."""

    def __init__(self, table: Table, owners: Ints, clock: Clock) -> None:
        self.classes = table.classes
        self.values = table.values
        self._background = table.background
        self._clock = clock
        if table.row_counts:
            _check_row_counts(table.row_counts, owners, clock)
        rows, video = _rows_of(table, owners)
        start, end = table.start[rows], table.end[rows]
        lengths = (clock.frame_counts if table.unit == "frames" else clock.durations)[video]
        if table.from_end:
            start = np.where(start < 0, np.maximum(start + lengths, 0), start)
            end = np.where(end < 0, end + lengths, end)
        readable = clock.frame_counts[video] > 0
        outside = readable & (np.minimum(end, lengths) <= start)
        if not table.row_counts:
            self._report(table, video[outside], rows[outside], len(rows))
        order = np.lexsort((-end, start, video))
        order = order[~outside[order]]

        self.video = video[order]
        self.label = table.label[rows[order]]
        self._start, self._end = start[order], end[order]
        self._bounds = np.searchsorted(self.video, np.arange(len(owners) + 1))
        self._whole = (self._start == 0) & (self._end == np.inf)
        counts = clock.frame_counts[self.video]
        self._first = np.minimum(self._start, counts).astype(np.int64)
        self._stop = np.clip(self._end, 0, counts).astype(np.int64)
        timed = table.unit == "seconds"
        if timed:
            steady = clock.steps[self.video] > 0
            for frames, times in ((self._first, self._start), (self._stop, self._end)):
                frames[steady] = clock.steady_frames_from(self.video[steady], times[steady])
        # Where the rate varies, times become frames on first use, since that takes timestamps.
        self._needs_stamps = (clock.steps == 0) & timed
        self._reach = self._stop.copy()  # the furthest stop among a video's rows so far
        self._ready = clock.frame_counts == 0
        self._ready |= self.constant_labels() != VARIES

    def _report(self, table: Table, videos: Ints, rows: Ints, total: int) -> None:
        paths = self._clock.paths
        where = [
            f"{paths[video]} [{table.start[row]:g}, {table.end[row]:g})"
            for video, row in zip(videos.tolist(), rows.tolist(), strict=True)
        ]
        what = f"segments of {table.source} lie outside their video, and are dropped"
        report(what, where, total, f"Check that they are in {table.unit}.")

    def constant_labels(self) -> Ints:
        """The label of each video that has one row for all of it. VARIES for the others."""
        labels = np.full(len(self._bounds) - 1, VARIES)
        alone = self._whole & (np.diff(self._bounds)[self.video] == 1)
        labels[self.video[alone]] = self.label[alone]
        return labels

    def _rows(self, video: int) -> slice:
        rows = slice(self._bounds[video], self._bounds[video + 1])
        if not self._ready[video]:
            if self._needs_stamps[video]:
                edges = np.array((self._start[rows], self._end[rows]))
                self._first[rows], self._stop[rows] = self._clock.frames_from(video, edges)
            self._reach[rows] = np.maximum.accumulate(self._stop[rows])
            self._ready[video] = True
        return rows

    def frame_ranges(self) -> tuple[Ints, Ints]:
        """Every row's first frame, and the one after its last."""
        for video in np.flatnonzero(self._needs_stamps & ~self._ready).tolist():
            self._rows(video)
        return self._first, self._stop

    def _holders(self, video: int, frames: Ints) -> tuple[Bools, Ints]:
        """Which of the rows nearby hold each frame, [T, rows], and those rows' labels."""
        rows = self._rows(video)
        if rows.stop - rows.start > 64:
            rows = slice(
                rows.start + self._reach[rows].searchsorted(frames.min(), "right"),
                rows.start + self._first[rows].searchsorted(frames.max(), "right"),
            )
        column = frames[:, None]
        return (self._first[rows] <= column) & (column < self._stop[rows]), self.label[rows]

    def labels(self, video: int, frames: Ints) -> Ints:
        """Each frame's class id, or its position in `values`, or IGNORE."""
        holds, labels = self._holders(video, frames)
        last = (holds * np.arange(1, len(labels) + 1)).max(axis=1, initial=0)
        result = np.concatenate(((self._background,), labels))[last]
        if labels.min(initial=0) < 0:
            result[holds[:, labels < 0].any(axis=1)] = IGNORE
        return result

    def multihot(self, video: int, frames: Ints) -> npt.NDArray[np.float32]:
        """[T, C], with zeros for a frame that has no label."""
        if self.values is not None:
            return self.columns(self.labels(video, frames))
        holds, labels = self._holders(video, frames)
        hot = np.zeros((len(frames), len(self.classes)), np.float32)
        if self._background >= 0:
            hot[~holds.any(axis=1), self._background] = 1
        if labels.min(initial=0) < 0:
            holds[holds[:, labels < 0].any(axis=1)] = False
        at, rows = np.nonzero(holds)
        hot[at, labels[rows]] = 1
        return hot

    def columns(self, labels: Any) -> npt.NDArray[np.float32]:
        """The K numbers of each label, and zeros for IGNORE."""
        assert self.values is not None
        known = np.asarray(labels)[..., None] >= 0
        return np.where(known, self.values[np.maximum(labels, 0)], np.float32(0))

    def frame_counts(self, video: int, first: int, stop: int, multihot: bool) -> Ints:
        """How many of the frames from `first` to `stop` each class has."""
        rows = self._rows(video)
        edges = np.concatenate(((first, stop), self._first[rows], self._stop[rows]))
        edges = np.unique(np.clip(edges, first, stop))
        counts = np.zeros(len(self.classes), np.int64)
        for at in range(0, len(edges) - 1, 256):
            part = edges[at : at + 257]
            if multihot or self.values is not None:
                counts += np.diff(part) @ (self.multihot(video, part[:-1]) != 0)
            else:
                labels = self.labels(video, part[:-1])
                np.add.at(counts, labels[labels >= 0], np.diff(part)[labels >= 0])
        return counts


def _rows_of(table: Table, owners: Ints) -> tuple[Ints, Ints]:
    """The rows of each video in turn, and their videos. Two videos may share an owner."""
    order = np.argsort(table.video, kind="stable")
    bounds = np.searchsorted(table.video[order], np.arange(len(table.names) + 1))
    sizes = np.diff(bounds)[owners]
    video = np.repeat(np.arange(len(owners)), sizes)
    within = np.arange(len(video)) - (np.cumsum(sizes) - sizes)[video]
    return order[bounds[owners][video] + within], video


def _check_row_counts(claims: RowCounts, owners: Ints, clock: Clock) -> None:
    rows, frames = claims.counts[owners], clock.frame_counts
    if claims.rate is None:
        wrong = np.abs(rows - frames) > claims.tolerance
    else:
        # The last, partial period may or may not have a row.
        wrong = np.abs(rows - clock.durations * claims.rate) > claims.tolerance + 1 + 1e-6
    videos = np.flatnonzero(wrong & (frames > 0))
    if not len(videos):
        return
    video = videos[0]
    cause = f"it has {rows[video]} rows, and {clock.paths[video]} has {frames[video]} frames"
    if claims.rate is not None:
        seconds = clock.durations[video]
        cause += f" in {seconds:g} s, which at rate={claims.rate:g} take "
        cause += f"{seconds * claims.rate:g} rows"
    if len(videos) > 1:
        cause += f" ({len(videos):,} of {len(owners):,} videos differ from their labels)"
    remedy = (
        "Pass `tolerance` if the rows start at the first frame and only their ends differ, "
        "`rate` if they have a rate of their own, or header=True if the first is a header."
    )
    raise AnnotationError(claims.sources[owners[video]], cause, remedy=remedy)
