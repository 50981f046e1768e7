"""Reads Charades's CSV files, which list each video's overlapping actions."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from torchdali.core.errors import AnnotationError
from torchdali.labels.classes import ClassList, Label, class_names
from torchdali.labels.label_table import Table
from torchdali.labels.make_table import segment_columns, segment_table
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.delimited import read_named
from torchdali.labels.published import sibling_file

_CLASS_COUNT = 157


def charades(path: text_file.Path, classes: ClassList = None) -> Table:
    """Read the actions of Charades. They overlap, so use them with `target="multihot"`.

    Args:
        path: The CSV file of a split.
        classes: The classes in the order of their ids, as a list or a file. By default they are
            those of the `Charades_v1_classes.txt` next to `path`, or else `c000` to `c156`.

    Returns:
        A `Table` in seconds.

    Raises:
        AnnotationError: If the file is missing or is not in that form, or no video has an action.

    Example:
        >>> td.labels.charades("Charades_v1_train.csv").rows()
        [('46GP8', 11.9, 21.2, 'c092'), ('46GP8', 0.0, 12.6, 'c147')]
    """
    source = os.fsdecode(path)
    videos = read_named(source, {"video": ["id"], "actions": ["actions"]})
    names, rows, owners = videos.names(), [], []
    for row, actions in enumerate(videos.cells["actions"]):
        for action in filter(str.strip, actions.split(";")):
            code, *times = action.split()
            if len(times) != 2 or code[0] not in "cC" or not code[1:].isdecimal():
                remedy = "Write actions as `c092 11.90 21.20`, with semicolons between them."
                raise videos.error(row, f"{action!r} is not an action", remedy)
            rows.append((names[row], *times, int(code[1:])))
            owners.append(row)
    if not rows:
        raise AnnotationError(source, "no video has an action", remedy="Fetch the file again.")
    classes = sibling_file(source, "Charades_v1_classes.txt") if classes is None else classes
    known = class_names(classes, [_CLASS_COUNT]) or [
        f"c{number:03}" for number in range(_CLASS_COUNT)
    ]
    if isinstance(classes, text_file.PATHS):
        known = _without_codes(os.fsdecode(classes), known)
    columns = segment_columns(source, rows, lambda row: videos.place(owners[row]))
    return segment_table(columns, columns.labels(), classes=known, names=names, is_split=True)


def _without_codes(path: str, lines: Sequence[Label]) -> Sequence[Label]:
    """The class list has lines such as "c000 Holding some clothes"."""
    found = [re.fullmatch(r"c(\d+)[\s,;]+(.+)", str(line)) for line in lines]
    by_code = {int(one[1]): one[2] for one in found if one}
    if by_code and sorted(by_code) != list(range(len(lines))):
        cause = "its codes do not count from c000 without a gap"
        raise AnnotationError(path, cause, remedy="Write `c000 name` and so on, a class a line.")
    names = [by_code[code] for code in sorted(by_code)]
    return names if len(set(names)) == len(lines) else sorted(lines) if by_code else lines
