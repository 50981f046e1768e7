"""Reads Jester's lists, with lines of `id;class`."""

from __future__ import annotations

import os

from torchdali.labels.classes import ClassList
from torchdali.labels.label_table import Table
from torchdali.labels.make_table import video_table
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.columns import Columns
from torchdali.labels.parsing.delimited import read_shaped
from torchdali.labels.published import checked, own_classes, sibling_file


def jester(path: text_file.Path, classes: ClassList = None) -> Table:
    """Read one split of Jester, for a `FrameFolder`.

    Args:
        path: The split's file of `id;class` lines.
        classes: The classes in the order of their ids, as a list or a file. By default they are
            those of the `jester-v1-labels.csv` or `labels.csv` next to `path`, or else the sorted
            names.

    Returns:
        A `Table` with a label for each video.

    Raises:
        AnnotationError: If the file is missing or is not in that form, or if a label is not among
            `classes`.

    Example:
        >>> td.labels.jester("jester/jester-v1-validation.csv").rows()
        [('9223', 0.0, None, 'Thumb Up')]
    """
    columns = read_ids_and_classes(source := os.fsdecode(path))
    known = own_classes(classes, sibling_file(source, "jester-v1-labels.csv", "labels.csv"), 27)
    table = video_table(columns, columns.names(), columns.labels(), classes=known, is_split=True)
    return checked(table, known, 27)


def read_ids_and_classes(path: str) -> Columns:
    """Read lines of `id;class`, or of ids alone, as the columns "video" and "label"."""
    rows = read_shaped(path, "n(t[tn]*)?", "Write `id;class` on each line, or the id alone.")
    # Class names have spaces and commas of their own.
    if joint := {" ": " ", ",": ", "}.get(rows.separator):
        rows.cells = [(row[0], joint.join(row[1:])) if row[2:] else row for row in rows.cells]
    columns = rows.columns(["video", "label"], 1)
    columns.ints("video")  # which refuses any other id
    return columns
