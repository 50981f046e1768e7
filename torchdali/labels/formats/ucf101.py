"""Reads UCF101's lists of training and test videos."""

from __future__ import annotations

import os

from torchdali.labels.classes import ClassList
from torchdali.labels.label_table import Table
from torchdali.labels.make_table import video_table
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.delimited import read_shaped
from torchdali.labels.published import check_complete, own_classes, sibling_file


def ucf101(path: text_file.Path, classes: ClassList = None) -> Table:
    """Read one split of UCF101.

    Args:
        path: A `trainlist` or `testlist` file.
        classes: The classes in the order of their ids, as a list or a file. By default they are
            those of the `classInd.txt` next to `path`, whose ids are 1 higher than ours, or else
            the names sorted without regard to case.

    Returns:
        A `Table` with a label for each video.

    Raises:
        AnnotationError: If the file is missing or is not in that form, or a line's id is not that
            of its class.

    Example:
        >>> td.labels.ucf101("ucfTrainTestlist/trainlist01.txt").rows()
        [('Archery/v_Archery_g08_c01.avi', 0.0, None, 'Archery')]
    """
    source, form = os.fsdecode(path), "Write `Class/video.avi` on each line, and any id after it."
    columns = read_shaped(source, "vn?", form).columns(["video", "class id"], 1)
    names = columns.names()
    folders = ["".join(name.replace("\\", "/").split("/")[-2:-1]) for name in names]
    columns.refuse([not one for one in folders], lambda row: f"{names[row]!r} has no folder", form)
    if (known := own_classes(classes, sibling_file(source, "classInd.txt"), 101)) is None:
        known = sorted(set(folders), key=lambda name: str(name).lower())  # as in classInd.txt
        check_complete(source, known, 101)
    table = video_table(columns, names, folders, classes=known, is_split=True)
    stated = columns.ints("class id", 1) if "class id" in columns.cells else table.label + 1
    # The user's own list of classes may have any order.
    if classes is None or isinstance(classes, text_file.PATHS):
        columns.refuse(
            stated != table.label + 1,
            lambda row: f"{folders[row]} has id {stated[row]}, not {table.label[row] + 1}",
            "Correct the line, or pass the classInd.txt that belongs to this list as `classes`.",
        )
    return table
