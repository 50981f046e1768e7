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
from torchdali.labels.parsing.frame_file import LabelSequence


def frame_table(
    source: str,
    names: list[str],
    sequences: list[LabelSequence],
    classes: Sequence[Label] | None = None,
    ignore: Any = None,
    tolerance: int = 0,
    rate: float | None = None,
    between: str | None = None,
) -> Table:
    """Make a table from the labels of each of the named videos."""
    dense = any(sequence.rows.ndim == 2 for sequence in sequences)
    if dense:
        classes = _align_columns(sequences, classes)
    firsts, starts, ends = zip(*(_runs(sequence, between) for sequence in sequences), strict=True)
    counts = np.array([len(sequence.rows) for sequence in sequences])
    video = np.repeat(np.arange(len(sequences)), list(map(len, firsts)))
    first, start, end = map(np.concatenate, (firsts, starts, ends))
    runs = [sequence.rows[own] for sequence, own in zip(sequences, firsts, strict=True)]

    def blame(row: int, cause: str, remedy: str) -> AnnotationError:
        sequence = sequences[video[row]]
        line = None if sequence.lines is None else int(sequence.lines[first[row]])
        return AnnotationError(sequence.source, cause, line, remedy)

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
    spare = np.array([sequence.spare for sequence in sequences])
    row_counts = RowCounts(
        [sequence.source for sequence in sequences], counts, tolerance, rate, spare
    )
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


def _runs(sequence: LabelSequence, between: str | None) -> tuple[Ints, Ints, Any]:
    """The first row of each run of equal labels, its first frame, and the frame after its last."""
    rows: Any = sequence.rows
    if between and sequence.frames is None:
        cause = "it has no column of frame numbers"
        raise AnnotationError(
            sequence.source, cause, remedy="Head it `Frame`, or leave `between` out."
        )
    frames = np.arange(len(rows)) if sequence.frames is None else sequence.frames
    steps, stops = np.diff(frames), frames + 1.0
    if between == "hold":
        # Rows at a steady rate are samples. Any others mark changes, and the last one stays.
        steady = len(steps) > 1 and np.ptp(steps) <= (steps[0] > 2)
        stops = np.append(frames[1:], frames[-1] + steps.max() if steady else np.inf)
    changes = (rows[1:] != rows[:-1]).reshape(len(rows) - 1, rows[:1].size).any(axis=1)
    first = np.flatnonzero(np.append(True, changes | (stops[:-1] != frames[1:])))
    return first, frames[first], stops[np.append(first[1:], len(rows)) - 1]


def _align_columns(
    sequences: list[LabelSequence], classes: Sequence[Label] | None
) -> Sequence[Label]:
    """Puts every file's columns in one order, and names them."""
    model = next(sequence for sequence in sequences if sequence.rows.ndim == 2)
    width = model.rows.shape[1]
    header = next((sequence.header for sequence in sequences if sequence.header), None)
    names = classes or header or range(width)
    wanted = [str(name).casefold() for name in names]
    remedy = "Give every file the same columns, or pick some with `columns`."
    columns = f"{counted(width, 'column')} of numbers"
    for sequence in sequences:
        if sequence.rows.ndim == 1 and sequence.rows.dtype.kind == "i":
            sequence.rows = np.where(sequence.rows == IGNORE, np.nan, sequence.rows)[:, None]
        if sequence.rows.shape[1:] != (width,):
            has = (
                "class names"
                if sequence.rows.ndim == 1
                else counted(sequence.rows.shape[1], "column")
            )
            cause = f"it has {has}, where {model.source} has {columns}"
            raise AnnotationError(sequence.source, cause, remedy=remedy)
    if len(names) != width:
        cause = f"it has {columns}, and `classes` has {counted(len(names), 'name')}"
        remedy = "Give a name for each column. Class ids must be whole numbers."
        raise AnnotationError(model.source, cause, remedy=remedy)
    for sequence in sequences:
        own = [name.casefold() for name in sequence.header or []]
        if own and own != wanted:
            if sorted(own) != sorted(set(wanted)):
                cause = f"its columns ({examples(own)}) are not those expected ({examples(names)})"
                raise AnnotationError(sequence.source, cause, remedy=remedy)
            sequence.rows = sequence.rows[:, [own.index(name) for name in wanted]]
    return names
