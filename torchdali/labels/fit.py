"""Checks that a table of labels fits the lengths and the frames of the videos that it names."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from torchdali.core.draws import Floats, Ints
from torchdali.core.errors import AnnotationError
from torchdali.core.plurals import counted
from torchdali.core.reports import examples
from torchdali.labels.label_table import Cuts, RowCounts, Table

_END_MARGIN = 3  # seconds


class Clock(Protocol):
    """What a timeline needs to know of the videos: their lengths, and how times map to frames."""

    paths: list[str]
    frame_counts: Ints  # 0 for a video that cannot be read
    durations: Floats
    steps: Floats  # 0 where the rate varies
    has_times: bool  # else its seconds are frame numbers
    gaps: dict[int, Ints]  # for a folder with missing files, the frame number of each that is there
    flaws: dict[int, str]  # for a folder whose files' frame numbers are unknown, the reason

    def timestamps(self, video: int) -> Floats:
        """The time of each frame."""

    def frames_on_screen(self, video: int, stamps: Floats, times: Floats) -> Ints:
        """For each time, the last frame at or before it."""

    def frames_from(self, video: int, times: Floats) -> Ints:
        """For each time, the first frame at or after it."""

    def steady_frames_from(self, video: Ints, times: Floats) -> Ints:
        """The same for many videos of constant rate at once."""


def frame_numbers(
    table: Table, owners: Ints, clock: Clock
) -> tuple[dict[int, Ints], dict[int, str], Ints]:
    """The clock's gaps and flaws that matter here, and each video's length with its missing frames.

    A label file with just as many rows as a folder has files was made for those files.
    """
    claims, numbered = table.row_counts, clock.frame_counts.copy()
    by_order = np.zeros(len(owners), bool)
    if claims and claims.rate is None:
        by_order = claims.counts[owners] == numbered
    gaps = {video: numbers for video, numbers in clock.gaps.items() if not by_order[video]}
    numbered[list(gaps)] = [numbers[-1] + 1 for numbers in gaps.values()]
    return gaps, {video: why for video, why in clock.flaws.items() if not by_order[video]}, numbered


def check_flaws(source: str, timed: Ints, flaws: dict[int, str], clock: Clock) -> None:
    if flaws and (videos := np.intersect1d(timed, list(flaws)).tolist()):
        folders = examples([f"{clock.paths[video]}: {flaws[video]}" for video in videos])
        files = f"the files of {counted(len(videos), 'folder')}"
        cause = f"it is not clear which frames {files} are ({folders})"
        remedy = (
            "Extract the missing frames, number the files in a row, pick one series with "
            "`pattern`, or leave those folders out."
        )
        raise AnnotationError(source, cause, remedy=remedy)


def check_cuts(table: Table, cuts: Cuts, clock: Clock) -> None:
    long = [clock.paths[at] for at in np.flatnonzero(clock.durations > cuts.longest).tolist()]
    what = f"videos are longer than {cuts.longest:g} s, so they are not the cuts that it labels"
    if long:
        cause = f"{len(long):,} of {len(clock.paths):,} {what} ({examples(long)})"
        remedy = f"{cuts.remedy} Otherwise leave those videos out."
        raise AnnotationError(table.source, cause, remedy=remedy)


def check_ends(source: str, video: Ints, end: Floats, clock: Clock) -> None:
    last = np.zeros(len(clock.paths))
    np.maximum.at(last, video, end)
    apart = (np.abs(last - clock.durations) > _END_MARGIN) & (last < np.inf)
    items = [
        f"{clock.paths[at]} ({clock.durations[at]:g} s, labelled up to {last[at]:g} s)"
        for at in np.flatnonzero(apart & (clock.frame_counts > 0)).tolist()
    ]
    if items:
        cause = f"{len(items):,} of {len(last):,} videos do not end where their labels do"
        remedy = "Use the whole videos, at their original speed, or leave those out."
        raise AnnotationError(source, f"{cause}: {examples(items)}", remedy=remedy)


def check_row_counts(claims: RowCounts, owners: Ints, clock: Clock, frames: Ints) -> None:
    rows = claims.counts[owners]
    if claims.rate is None:
        rows = np.clip(frames, rows, rows + claims.spare[owners])
        wrong = np.abs(rows - frames) > claims.tolerance
    else:
        # The last, partial period may or may not have a row.
        wrong = np.abs(rows - clock.durations * claims.rate) > claims.tolerance + 1 + 1e-6
    videos = np.flatnonzero(wrong & (frames > 0))
    if not len(videos):
        return
    video = videos[0]
    cause = f"it has {counted(rows[video], 'row')}, and {clock.paths[video]} has "
    cause += counted(frames[video], "frame")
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
