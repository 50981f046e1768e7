"""Reads the CSV files of Kinetics-400, 600 and 700."""

from __future__ import annotations

import os
from typing import Any

from torchdali.labels.classes import ClassList
from torchdali.labels.label_table import Cuts, Table
from torchdali.labels.make_table import segment_table, video_table
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.delimited import read_named
from torchdali.labels.published import checked, own_classes

_HEADINGS = {
    "video": ["youtube_id"],
    "start": ["time_start"],
    "end": ["time_end"],
    "label": ["label"],
}
_CLASS_COUNTS = 400, 600, 700


def kinetics(path: text_file.Path, classes: ClassList = None, *, trimmed: bool = True) -> Table:
    """Read one split of Kinetics-400, 600 or 700.

    Args:
        path: The split's CSV file.
        classes: The classes in the order of their ids, as a list or a file. By default the names
            are sorted.
        trimmed: Whether the videos are the short cuts, named `<id>_<start>_<end>` or `<id>`.
            Otherwise they are the whole uploads, named `<id>`, and clips are cut from each row's
            times.

    Returns:
        A `Table` with a label for each cut, or with a segment in seconds for each row.

    Raises:
        AnnotationError: If the file is missing or is not in that form, or if a label is not among
            `classes`.

    Example:
        >>> td.labels.kinetics("kinetics-400_val.csv", classes="label_map_k400.txt").rows()
        [('0wR5jVB-WPk_000417_000427', 0.0, None, 'abseiling')]
    """
    columns = read_named(os.fsdecode(path), _HEADINGS, ["label"])
    known = own_classes(classes, None, *_CLASS_COUNTS)
    options: dict[str, Any] = {"classes": known, "is_split": True}
    if trimmed:
        start, end = columns.ints("start"), columns.ints("end")
        names = list(map("{}_{:06}_{:06}".format, columns.names(), start.tolist(), end.tolist()))
        cuts = Cuts(3 * max(10, (end - start).max()), "For whole uploads, pass trimmed=False.")
        table = video_table(columns, names, columns.labels(), alias=_upload, cuts=cuts, **options)
    else:
        table = segment_table(columns, columns.labels(), trimmed=True, **options)
    return checked(table, known, *_CLASS_COUNTS)


def _upload(cut: str) -> str:
    return cut.rsplit("_", 2)[0]
