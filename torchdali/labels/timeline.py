"""Looks up the label of any frame of a dataset's videos in a `Table`."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import numpy.typing as npt

from torchdali.core.draws import Floats, Ints
from torchdali.core.errors import AnnotationError
from torchdali.core.reports import examples, is_collecting, note, report
from torchdali.labels import fit, intervals
from torchdali.labels.classes import IGNORE
from torchdali.labels.label_table import ClassSets, Table
from torchdali.labels.rounding import TICK, rounding_errors, snapped_to_stamps, snapped_to_steps

Bools = npt.NDArray[np.bool_]
_FEW_ROWS = 64
_BLOCK = 256  # rows


class Timeline:
    """A table's rows, assigned to the dataset's videos and converted to ranges of frames.

    Rows are sorted by video, then by start, then longest first, so the last that matches wins.
    """

    def __init__(self, table: Table, owners: Ints, clock: fit.Clock) -> None:
        self.classes, self.unit = table.classes, table.unit
        self.values = table.values
        self.unlabelled = table.unlabelled
        self.background = table.background
        self._clock = clock
        gaps, flaws, numbered = fit.frame_numbers(table, owners, clock)
        if table.row_counts:
            fit.check_row_counts(table.row_counts, owners, clock, numbered)
        if table.cuts and clock.has_times:
            fit.check_cuts(table, table.cuts, clock)
        rows, video = _rows_of(table, owners)
        start, end = table.start[rows], table.end[rows]
        fit.check_flaws(table.source, video[(start != 0) | (end != np.inf)], flaws, clock)
        lengths = (numbered if table.unit == "frames" else clock.durations)[video]
        if table.from_end:
            start = np.where(start < 0, np.maximum(start + lengths, 0), start)
            end = np.where(end < 0, end + lengths, end)
        if table.reaches_end:
            fit.check_ends(table.source, video, end, clock)
        readable = clock.frame_counts[video] > 0
        moments = table.moments()[rows]
        outside = readable & ((lengths <= start) | ((end <= start) & np.isnan(moments)))
        if not table.row_counts:
            overhang = readable & ~outside & (lengths < end) & (end < np.inf)
            # A row that only marks frames as not labelled loses nothing outside its video.
            own = (table.label[rows] != IGNORE) | table.unlabelled
            self._report(table, video[own], rows[own], outside[own], overhang[own])
        order = np.lexsort((-end, start, video))
        order = order[~outside[order]]

        self.video = video[order]
        self.table_rows = rows[order]
        self.label = table.label[self.table_rows]
        self.start, self._end = start[order], end[order]
        self._bounds = np.searchsorted(self.video, np.arange(len(owners) + 1))
        self._whole = (self.start == 0) & (self._end == np.inf)
        counts = numbered[self.video]
        self._first = np.minimum(self.start, counts).astype(np.int64)
        self._stop = np.clip(self._end, 0, counts).astype(np.int64)
        for one, numbers in gaps.items():
            own = slice(self._bounds[one], self._bounds[one + 1])
            for frames in (self._first, self._stop):
                frames[own] = numbers.searchsorted(frames[own])
        # The time of each point event, or else NaN, and the frame that is on screen then.
        self.moments, self._moment_frames = moments[order], np.full(len(order), -1)
        if timed := table.unit == "seconds":
            self._errors = rounding_errors(table)[:, self.table_rows]
            self._place_steady(np.flatnonzero((clock.steps[self.video] > 0) & (counts > 0)))
        # Where the rate varies, times become frames on first use, since that takes timestamps.
        self._needs_stamps = (clock.steps == 0) & timed
        self._reach = self._stop.copy()  # the furthest stop among a video's rows so far
        self._floor = self._first.copy()  # the earliest first frame among its rows from here on
        self._block_reach = np.zeros(len(order) // _BLOCK + 1, np.int64)  # the furthest stop
        self._ready = clock.frame_counts == 0
        self._ready |= self.sole_rows() >= 0

    def _times(self, rows: Any) -> Floats:
        return np.array((self.start[rows], self._end[rows], self.moments[rows]))

    def _place_steady(self, rows: Ints) -> None:
        """Converts the times of rows whose videos have a constant rate."""
        video = self.video[rows]
        steps = self._clock.steps[video]
        start, end, moments = snapped_to_steps(self._times(rows), self._errors[:, rows], steps)
        self._first[rows] = self._clock.steady_frames_from(video, start)
        self._stop[rows] = self._clock.steady_frames_from(video, end)
        points = ~np.isnan(moments)
        self._place_points(rows[points], np.floor((moments[points] + TICK) / steps[points]))

    def _place_varying(self, video: int, rows: slice) -> None:
        stamps = self._clock.timestamps(video)
        times = snapped_to_stamps(self._times(rows), self._errors[:, rows], stamps)
        self._first[rows], self._stop[rows] = self._clock.frames_from(video, times[:2])
        if len(points := np.flatnonzero(~np.isnan(times[2]))):
            shown = self._clock.frames_on_screen(video, stamps, times[2, points])
            self._place_points(rows.start + points, shown)

    def _place_points(self, rows: Ints, shown: Any) -> None:
        """A point event holds the frame on screen, however small its radius is."""
        shown = np.clip(shown, 0, self._clock.frame_counts[self.video[rows]] - 1).astype(np.int64)
        self._moment_frames[rows] = shown
        self._first[rows] = np.minimum(self._first[rows], shown)
        self._stop[rows] = np.maximum(self._stop[rows], shown + 1)

    def _report(self, table: Table, video: Ints, rows: Ints, outside: Bools, over: Bools) -> None:
        def described(chosen: Bools) -> list[str]:
            return [
                f"{self._clock.paths[one]} [{table.start[row]:g}, {table.end[row]:g})"
                for one, row in zip(video[chosen].tolist(), rows[chosen].tolist(), strict=True)
            ]

        remedy = f"Check that they are in {table.unit}."
        # Published sets have a few. Where most are, the others are in the wrong place too.
        readable = np.count_nonzero(self._clock.frame_counts[video])
        if 2 * outside.sum() > readable and not is_collecting():
            cause = (
                f"{outside.sum():,} of {readable:,} segments lie outside their video "
                f"({examples(described(outside))})"
            )
            remedy = (
                f"Check that they are in {table.unit}, and count from the start of these very "
                "files. `torchdali preview VIDEOS --labels FILE` shows where they lie."
            )
            raise AnnotationError(table.source, cause, remedy=remedy)
        what = f"segments of {table.source} lie outside their video, and are dropped"
        report(what, described(outside), len(rows), remedy, "segments_outside")
        what = f"segments of {table.source} end after their video, and are cut there"
        note("segments_cut", what, lambda: described(over), len(rows))

    def relabelled(self, table: Table) -> Timeline:
        """For a table of the same rows."""
        other = copy.copy(self)
        other.classes, other.label = table.classes, table.label[self.table_rows]
        return other

    def sole_rows(self) -> Ints:
        """The row of each video that has one for all of it. -1 for the others."""
        rows = np.full(len(self._bounds) - 1, -1)
        alone = self._whole & (np.diff(self._bounds)[self.video] == 1)
        rows[self.video[alone]] = np.flatnonzero(alone)
        return rows

    def _rows(self, video: int) -> slice:
        rows = slice(self._bounds[video], self._bounds[video + 1])
        if not self._ready[video]:
            if self._needs_stamps[video]:
                self._place_varying(video, rows)
            if rows.stop - rows.start > _FEW_ROWS:
                self._reach[rows] = np.maximum.accumulate(self._stop[rows])
                self._floor[rows] = np.minimum.accumulate(self._first[rows][::-1])[::-1]
                blocks = np.arange(rows.start, rows.stop) // _BLOCK
                np.maximum.at(self._block_reach, blocks, self._stop[rows])
            self._ready[video] = True
        return rows

    def frame_ranges(self) -> tuple[Ints, Ints]:
        """Every row's first frame, and the one after its last."""
        for video in np.flatnonzero(self._needs_stamps & ~self._ready).tolist():
            self._rows(video)
        return self._first, self._stop

    def centres(self) -> Ints:
        """Every row's middle frame, or that of its point event."""
        first, stop = self.frame_ranges()
        return np.where(self._moment_frames < 0, (first + stop) // 2, self._moment_frames)

    def last_of_same_range(self) -> Ints:
        """For each row, the last with just its range, which is the one that wins among those."""
        keys = self.video, self.start, self._end
        is_last = np.append(np.any([key[1:] != key[:-1] for key in keys], axis=0), True)
        lasts = np.flatnonzero(is_last)
        return lasts[lasts.searchsorted(np.arange(len(self.video)))]

    def _nearby(self, video: int, frames: Ints) -> slice | Ints:
        """Some rows, in order, among which are all that hold any of the frames."""
        rows = self._rows(video)
        if rows.stop - rows.start <= _FEW_ROWS:
            return rows
        least = frames.min()
        start = rows.start + self._reach[rows].searchsorted(least, "right")
        stop = rows.start + self._floor[rows].searchsorted(frames.max(), "right")
        if stop - start <= _FEW_ROWS:
            return slice(start, stop)
        # One long row would bring in all that start after it, so blocks of those are passed over.
        blocks = np.arange(start // _BLOCK, (stop - 1) // _BLOCK + 1)
        starts = blocks[self._block_reach[blocks] > least] * _BLOCK
        found = intervals.ranges(np.maximum(starts, start), np.minimum(starts + _BLOCK, stop))[1]
        return found[self._stop[found] > least]

    def _holders(self, video: int, frames: Ints) -> tuple[Bools, slice | Ints]:
        """Which of the rows nearby hold each frame, [T, rows], and those rows."""
        rows = self._nearby(video, frames)
        column = frames[:, None]
        return (self._first[rows] <= column) & (column < self._stop[rows]), rows

    def labels(self, video: int, frames: Ints, own: int = -1) -> Ints:
        """Each frame's class id, or its position in `values`, or IGNORE.

        The clip's `own` row stands for all rows of just the same range.
        """
        holds, rows = self._holders(video, frames)
        labels = self.label[rows]
        if own >= 0 and len(labels) > 1:
            same_range = (self.start[rows] == self.start[own]) & (self._end[rows] == self._end[own])
            labels = np.where(same_range & (labels >= 0), self.label[own], labels)
        last = (holds * np.arange(1, len(labels) + 1)).max(axis=1, initial=0)
        result = np.concatenate(((self.background,), labels))[last]
        if labels.min(initial=0) < 0:
            result[holds[:, labels < 0].any(axis=1)] = IGNORE
        return result

    def multihot(self, video: int, frames: Ints) -> npt.NDArray[np.float32]:
        """[T, C], with zeros for a frame that has no label."""
        if isinstance(self.values, np.ndarray):
            return self.columns(self.labels(video, frames))
        holds, nearby = self._holders(video, frames)
        labels = self.label[nearby]
        hot = np.zeros((len(frames), len(self.classes)), np.float32)
        if self.background >= 0:
            hot[~holds.any(axis=1), self.background] = 1
        if labels.min(initial=0) < 0:
            holds[holds[:, labels < 0].any(axis=1)] = False
        at, rows = np.nonzero(holds)
        if self.values is None:
            hot[at, labels[rows]] = 1
        else:
            np.maximum.at(hot, at, self.values[labels[rows]])
        return hot

    def columns(self, labels: Any) -> npt.NDArray[np.float32]:
        """The K numbers of each label, and zeros for IGNORE."""
        assert self.values is not None
        known = np.asarray(labels)[..., None] >= 0
        return np.where(known, self.values[np.maximum(labels, 0)], np.float32(0))

    def classes_of(self, labels: Ints) -> tuple[Ints, Ints]:
        """A pair for each class that any of the labels has: the label's place, and the class id."""
        places = np.flatnonzero(labels >= 0)
        labels = labels[places]
        if isinstance(sets := self.values, ClassSets):
            owners, members = intervals.ranges(sets.bounds[labels], sets.bounds[labels + 1])
            return places[owners], sets.ids[members]
        if sets is None:
            return places, labels
        owners, ids = np.nonzero(sets.astype(bool)[labels])
        return places[owners], ids

    def segments(self, video: int, frames: Ints) -> Ints:
        """Rows of `(start, end, class)`, in places among some rising frames, by their start.

        The background is left out, and so is a segment whose frames here are all unlabelled.
        """
        if isinstance(self.values, np.ndarray):
            return np.stack(intervals.runs_of_columns(self.multihot(video, frames) != 0), 1)
        holds, nearby = self._holders(video, frames)
        labels = self.label[nearby]
        is_shown = holds[~holds[:, labels < 0].any(axis=1)].any(axis=0)
        rows, ids = self.classes_of(
            np.where(is_shown & (labels != self.background), labels, IGNORE)
        )
        starts = holds.argmax(axis=0)[rows]
        return np.stack((starts, starts + holds.sum(axis=0)[rows], ids), 1)


def _rows_of(table: Table, owners: Ints) -> tuple[Ints, Ints]:
    """The rows of each video in turn, and their videos. Two videos may share an owner."""
    order = np.argsort(table.video, kind="stable")
    bounds = np.searchsorted(table.video[order], np.arange(len(table.names) + 1))
    video, places = intervals.ranges(bounds[owners], bounds[owners + 1])
    return order[places], video
