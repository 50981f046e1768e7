"""Builds a `Table` from per-frame labels, by merging runs of equal labels into ranges."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from torchdali.core.draws import Floats, Ints
from torchdali.core.errors import AnnotationError
from torchdali.core.plurals import counted
from torchdali.core.reports import examples
from torchdali.labels.classes import IGNORE, Blame, Label, as_label, number_classes
from torchdali.labels.label_table import RowCounts, Table
from torchdali.labels.parsing.frame_file import Track


def table_of_tracks(
    source: str,
    names: list[str],
    tracks: list[Track],
    classes: Sequence[Label] | None = None,
    ignore: Any = None,
    tolerance: int = 0,
    rate: float | None = None,
    between: str | None = None,
) -> Table:
    """Make a table from a track for each of the named videos."""
    dense = any(track.rows.ndim == 2 for track in tracks)
    if dense:
        classes = _align_columns(tracks, classes)
    firsts, starts, ends = zip(*(_runs(track, between) for track in tracks), strict=True)
    counts = np.array([len(track.rows) for track in tracks])
    video = np.repeat(np.arange(len(tracks)), list(map(len, firsts)))
    first, start, end = map(np.concatenate, (firsts, starts, ends))
    runs = [track.rows[own] for track, own in zip(tracks, firsts, strict=True)]

    def blame(row: int, cause: str, remedy: str) -> AnnotationError:
        track = tracks[video[row]]
        line = None if track.lines is None else int(track.lines[first[row]])
        return AnnotationError(track.source, cause, line, remedy)

    values = None
    if dense:
        numbers = np.concatenate(runs)
        for row in np.flatnonzero((np.abs(numbers) > 3e38).any(axis=1))[:1].tolist():
            raise blame(row, "a value is too large for float32", "Write nan for no label.")
        values = numbers.astype(np.float32)
        ids = np.where(_unlabelled(numbers, ignore, blame), IGNORE, np.arange(len(values)))
    else:
        labels = [label for run in runs for label in run.tolist()]
        # Beside 1 alone, -1 may as well be the negative class.
        found = set(map(as_label, set(labels))) - {IGNORE}
        if ignore is None and -1 not in (classes or ()) and found != {-1, 1}:
            ignore = -1
        ids, classes, _ = number_classes(labels, classes, None, ignore, blame)
    spare = np.array([track.spare for track in tracks])
    row_counts = RowCounts([track.source for track in tracks], counts, tolerance, rate, spare)
    return Table(
        source,
        names,
        video,
        start / (rate or 1),
        end / (rate or 1),
        ids,
        classes or [],
        "seconds" if rate else "frames",
        values=values,
        rate=rate,
        row_counts=None if between else row_counts,
    )


def _unlabelled(numbers: Floats, ignore: Any, blame: Blame) -> Any:
    """Which rows of K numbers have a nan or a value in `ignore`, or by default are all -1."""
    missing = np.isnan(numbers).any(axis=1)
    if ignore is not None:
        given: Any = ignore if isinstance(ignore, (str, Real)) else list(ignore)
        marks = np.ravel(given)
        if marks.dtype.kind not in "iuf":
            raise ValueError(f"For columns of numbers, `ignore` takes numbers, not {ignore!r}.")
        return missing | np.isin(numbers, marks).any(axis=1)
    marked, ticks = numbers == -1, np.isin(numbers[~missing], (-1, 0, 1)).all()
    whole = marked.all(axis=1)
    # Beside 1 alone, -1 may as well be the negative class.
    doubtful = ~whole | (numbers.shape[1] == 1 and 0 not in numbers)
    for row in np.flatnonzero(ticks & marked.any(axis=1) & doubtful & ~missing)[:1].tolist():
        cause = "the row has a -1, which may be a value or may mean no label"
        raise blame(row, cause, "Pass ignore=-1 for no label, or ignore=[] to keep -1 as a value.")
    return missing | (whole & (ticks or numbers.shape[1] > 1))


def _runs(track: Track, between: str | None) -> tuple[Ints, Ints, Any]:
    """The first row of each run of equal labels, its first frame, and the frame after its last."""
    rows: Any = track.rows
    if between and track.frames is None:
        cause = "it has no column of frame numbers"
        raise AnnotationError(
            track.source, cause, remedy="Head it `Frame`, or leave `between` out."
        )
    frames = np.arange(len(rows)) if track.frames is None else track.frames
    steps, stops = np.diff(frames), frames + 1.0
    if between == "hold":
        # Rows at a steady rate are samples. Any others mark changes, and the last one stays.
        steady = len(steps) > 1 and np.ptp(steps) <= (steps[0] > 2)
        stops = np.append(frames[1:], frames[-1] + steps.max() if steady else np.inf)
    changes = (rows[1:] != rows[:-1]).reshape(len(rows) - 1, rows[:1].size).any(axis=1)
    first = np.flatnonzero(np.append(True, changes | (stops[:-1] != frames[1:])))
    return first, frames[first], stops[np.append(first[1:], len(rows)) - 1]


def _align_columns(tracks: list[Track], classes: Sequence[Label] | None) -> Sequence[Label]:
    """Puts every file's columns in one order, and names them."""
    model = next(track for track in tracks if track.rows.ndim == 2)
    width = model.rows.shape[1]
    header = next((track.header for track in tracks if track.header), None)
    names = classes or header or range(width)
    wanted = [str(name).casefold() for name in names]
    remedy = "Give every file the same columns, or pick some with `columns`."
    columns = f"{counted(width, 'column')} of numbers"
    for track in tracks:
        if track.rows.ndim == 1 and track.rows.dtype.kind == "i":
            track.rows = np.where(track.rows == IGNORE, np.nan, track.rows)[:, None]
        if track.rows.shape[1:] != (width,):
            has = "class names" if track.rows.ndim == 1 else counted(track.rows.shape[1], "column")
            cause = f"it has {has}, where {model.source} has {columns}"
            raise AnnotationError(track.source, cause, remedy=remedy)
    if len(names) != width:
        cause = f"it has {columns}, and `classes` has {counted(len(names), 'name')}"
        remedy = "Give a name for each column. Class ids must be whole numbers."
        raise AnnotationError(model.source, cause, remedy=remedy)
    for track in tracks:
        own = [name.casefold() for name in track.header or []]
        if own and own != wanted:
            if sorted(own) != sorted(set(wanted)):
                cause = f"its columns ({examples(own)}) are not those expected ({examples(names)})"
                raise AnnotationError(track.source, cause, remedy=remedy)
            track.rows = track.rows[:, [own.index(name) for name in wanted]]
    return names
