"""Reads THUMOS14's segments, which come in one file for each class and subset."""

from __future__ import annotations

import os
import re
from typing import Any

from torchdali.core.errors import AnnotationError
from torchdali.core.reports import examples, report
from torchdali.labels.classes import IGNORE, ClassList, Label
from torchdali.labels.label_table import Table
from torchdali.labels.make_table import segment_columns, segment_table
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.delimited import read_shaped
from torchdali.labels.published import (
    check_complete,
    choose_subset,
    files_in,
    own_classes,
    sibling_file,
    with_background,
)

_FILE_NAME = re.compile(r"(.+)_(val|test)\.txt", re.IGNORECASE)


def thumos(
    folder: text_file.Path,
    subset: str | None = None,
    classes: ClassList = None,
    *,
    background: Label | None = None,
) -> Table:
    """Read the labelled segments of THUMOS14.

    Frames in `Ambiguous` segments have no label.

    Args:
        folder: The folder of the `<class>_<subset>.txt` files.
        subset: `"val"` or `"test"`. It may be left out where the folder has only one.
        classes: The classes in the order of their ids, as a list or a file. By default they are
            those of the folder's `detclasslist.txt`, or else the sorted names of its files.
        background: A name for the frames that are in no segment. It becomes the last class.

    Returns:
        A `Table` in seconds.

    Raises:
        AnnotationError: If the folder has no files of that subset or one is damaged, or if `subset`
            is needed.

    Example:
        >>> td.labels.thumos("thumos", subset="val", classes=["Diving"]).rows()
        [('video_validation_0000162', 1.5, 4.0, 'Diving')]
    """
    source = os.fsdecode(folder)
    files = [found for name in files_in(source) if (found := _FILE_NAME.fullmatch(name))]
    present = sorted({file[2].lower() for file in files})
    if not present or (subset is None and len(present) > 1):
        cause = f"it has <class>_<subset>.txt files of {' and '.join(present) or 'no subset'}"
        raise AnnotationError(source, cause, remedy="Pass the annotations' folder and `subset`.")
    wanted = choose_subset(source, subset, present) or present[0]
    known = own_classes(classes, sibling_file(os.path.join(source, ""), "detclasslist.txt"), 20)
    if known is None:
        known = sorted({file[1] for file in files} - {"Ambiguous"})
        check_complete(source, known, 20)
    files = [file for file in files if file[2].lower() == wanted]
    empty = [file[0] for file in files if not text_file.read_lines(os.path.join(source, file[0]))]
    # The frames of a class whose file is empty would pass for background.
    if len(empty) == len(files) or (empty and background is not None):
        cause = f"there are no rows in {examples(empty)}"
        raise AnnotationError(source, cause, remedy="Fetch the annotations again.")
    report(f"files in {source} have no rows", empty, len(files))
    rows: list[tuple[Any, ...]] = []
    # Each CliffDiving segment is a Diving segment too, and the one given last wins.
    for file in sorted(files, key=lambda file: file[1] == "CliffDiving"):
        path = os.path.join(source, file[0])
        if file[0] not in empty:
            own = read_shaped(path, "[tnv]nn", "Write `video start end` on each line.")
            columns = own.columns(("video", "start", "end"), 3)
            edges = (columns.numbers(role, clocks=True).tolist() for role in ("start", "end"))
            label = IGNORE if file[1] == "Ambiguous" else file[1]
            rows += [(*row, label) for row in zip(columns.names(), *edges, strict=True)]
    columns = segment_columns(source, rows, lambda row: f"{rows[row][3]}_{wanted}.txt")
    known = with_background(known, background)
    return segment_table(
        columns, columns.labels(), classes=known, background=background, is_split=True
    )
