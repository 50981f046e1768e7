"""Reads DeepEthogram's label files, with a row a frame and a column of 0 and 1 a behaviour."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from torchdali.core.arguments import whole_number
from torchdali.core.errors import AnnotationError
from torchdali.core.reports import examples
from torchdali.labels.annotations import Annotations, Ignored, VideoOption
from torchdali.labels.classes import IGNORE, ClassList, Label, as_label, class_names
from torchdali.labels.label_table import RowCounts, Table
from torchdali.labels.parsing import frame_file, text_file
from torchdali.labels.parsing.columns import Place
from torchdali.labels.parsing.frame_file import LabelSequence, ReadOptions
from torchdali.labels.parsing.sheet import read_sheet

_BACKGROUND = "background"
_NOT_ITS_FORM = "it does not have a header of behaviours above columns of 0 and 1"
_OTHER_TABLES = "For other tables, use labels.per_frame."


def deepethogram(
    folder: text_file.Path,
    *,
    tolerance: int = 0,
    video: VideoOption = None,
    classes: ClassList = None,
    background: Label | None = None,
    ignore: Ignored = None,
) -> Table:
    """Read the behaviours that were labelled in DeepEthogram.

    Frames that are marked -1 have no label. Files of predictions are left out.

    Args:
        folder: The project's `DATA` folder with its `<video>_labels.csv` files, or one such file.
        tolerance: How many rows more or fewer than its video's frames a file may have.
        video: Other names for the videos: the name of the only one, a pattern such as `"{}_small"`,
            a dict, or a function of the old name.
        classes: The classes in the order of their ids, as a list or a file. By default they are the
            files' columns, with the background first.
        background: Another name for the class in the column `background`.
        ignore: A label, or several, whose frames count as unlabelled.

    Returns:
        A `Table` in frames, which count from 0.

    Raises:
        AnnotationError: If there are no label files, or they have different columns.

    Example:
        >>> td.labels.deepethogram("project/DATA").classes
        ['background', 'groom']
    """
    tolerance = whole_number("tolerance", tolerance, least=0)
    known, rest = class_names(classes), _BACKGROUND if background is None else background
    # A list of the behaviours alone leaves the frames between them unlabelled.
    is_class = background is not None or not known or rest in known
    found = Annotations(folder, video, known, None, ignore)
    files = found.files(["_labels.csv"], [".csv"])
    if len(files) > 1 or files[0][1] != found.source:
        files = [file for file in files if not file[0].endswith("_predictions")]
    sequences = {name.removesuffix("_labels"): _read(path) for name, path in files}
    if not sequences:
        cause = "it has predictions, but no labels"
        raise AnnotationError(found.source, cause, remedy="Pass the project's DATA folder.")
    first = next(iter(sequences.values()))
    for name, sequence in sequences.items():
        if sorted(sequence.header or ()) != sorted(first.header or ()):
            cause = (
                f"its columns ({examples(sequence.header or ())}) are not those of {first.source}"
            )
            raise AnnotationError(sequence.source, cause, remedy="Give all files the same columns.")
        _add(found, name, sequence, rest if is_class else None)
        if tolerance:
            found.add(name, len(sequence.rows), math.inf, IGNORE, Place(sequence.source))
    if known is None:
        columns = [rest, *(name for name in first.header or () if name not in (_BACKGROUND, rest))]
        ignored = set(map(as_label, found.ignore))
        found.classes = [name for name in columns if as_label(name) not in ignored]
    table = found.table("frames")
    by_name = {new: sequences[old] for old, names in found.names().items() for new in names}
    own = [by_name[name] for name in table.names]
    counts, spare = np.array([(len(one.rows), one.spare) for one in own]).T
    claims = RowCounts([one.source for one in own], counts, tolerance, None, spare)
    base = list(table.classes).index(rest) if rest in table.classes and is_class else IGNORE
    return dataclasses.replace(table, row_counts=claims, background=base)


def _read(path: str) -> LabelSequence:
    sheet = read_sheet(path, header=True)
    # A column of words holds the user's notes.
    numeric = [
        at
        for at, cells in enumerate(sheet.columns)
        if not any(cells) or any(map(text_file.is_number, cells))
    ]
    header = [(sheet.header or [])[at] for at in numeric]
    if all(map(text_file.is_number, filter(None, header))):
        raise AnnotationError(path, _NOT_ITS_FORM, remedy=_OTHER_TABLES)
    sheet.header, sheet.columns = header, [sheet.columns[at] for at in numeric]
    sequence = frame_file.of_sheet(sheet, ReadOptions(True, None, (), None, loose=False))
    header, rows = sequence.header or [], sequence.rows.reshape(len(sequence.rows), -1)
    if rows.dtype == object or not any(header):
        raise AnnotationError(path, _NOT_ITS_FORM, remedy=_OTHER_TABLES)
    kept = [at for at, name in enumerate(header) if text_file.heading(name) not in ("", "unnamed0")]
    names = [_BACKGROUND if header[at].lower() == _BACKGROUND else header[at] for at in kept]
    rows = np.where(np.isnan(rows) | (rows == IGNORE), -1, rows)
    counted = [at for at in range(len(header)) if at not in kept]
    if len(set(names)) < len(names) or (rows[:, counted].T != np.arange(len(rows))).any():
        cause = (
            "a column's name is missing or repeated, or the first column does not count the rows"
        )
        raise AnnotationError(path, cause, remedy="Restore the file as DeepEthogram saved it.")
    rows = rows[:, kept]
    for row, column in np.argwhere(~np.isin(rows, (-1, 0, 1)))[:1].tolist():
        cause = f"{names[column]!r} is {rows[row, column]:g}"
        raise _place(sequence, row).error(cause, "Write 1, 0, or -1 for a frame without labels.")
    return dataclasses.replace(sequence, rows=rows.astype(np.int8), header=names)


def _place(sequence: LabelSequence, row: int) -> Place:
    return Place(sequence.source, None if sequence.lines is None else int(sequence.lines[row]))


def _add(found: Annotations, video: str, sequence: LabelSequence, rest: Label | None) -> None:
    """`rest` is the class of the frames without a behaviour."""
    unlabelled = (sequence.rows == -1).any(axis=1)
    columns: dict[Any, Any] = dict(zip(sequence.header or (), (sequence.rows == 1).T, strict=True))
    marked = columns.pop(_BACKGROUND, True)
    idle = ~np.any([np.zeros_like(unlabelled), *columns.values()], axis=0)
    unlabelled |= idle & ~np.asarray(marked)  # not even the background is marked
    if rest is not None:
        columns[rest] = columns.get(rest, False) | idle
    columns = {name: column & ~unlabelled for name, column in columns.items()}
    runs = [
        (start, end, label)
        for label, column in (columns | {IGNORE: unlabelled}).items()
        for start, end in np.flatnonzero(np.diff(column, prepend=False, append=False))
        .reshape(-1, 2)
        .tolist()
    ]
    found.videos[video] = None
    for start, end, label in sorted(runs, key=lambda run: (run[0], str(run[2]))):
        found.add(video, start, end, label, _place(sequence, start))
