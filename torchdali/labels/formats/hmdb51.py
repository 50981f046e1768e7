"""Reads HMDB51's split files, of which there is one for each class and split."""

from __future__ import annotations

import os
import re

from torchdali.core.arguments import one_of
from torchdali.core.errors import AnnotationError
from torchdali.labels.classes import ClassList
from torchdali.labels.label_table import Table
from torchdali.labels.make_table import video_table
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.columns import Columns
from torchdali.labels.parsing.delimited import read_shaped
from torchdali.labels.published import files_in, own_classes

_FILE_NAME = re.compile(r"(.+)_test_split(\d+)\.txt", re.IGNORECASE)
_SUBSETS = "unused", "train", "test"


def hmdb51(
    folder: text_file.Path, split: int = 1, subset: str = "train", classes: ClassList = None
) -> Table:
    """Read one split of HMDB51.

    Args:
        folder: The folder of the `<class>_test_split<n>.txt` files.
        split: The number of the split: 1, 2 or 3.
        subset: `"train"`, `"test"` or `"unused"`.
        classes: The classes in the order of their ids, as a list or a file. By default they are the
            sorted names of all the files' classes.

    Returns:
        A `Table` with a label for each video.

    Raises:
        AnnotationError: If no file lists a video for that split and subset, or one is damaged.
        ValueError: If `subset` is not known.

    Example:
        >>> td.labels.hmdb51("testTrainMulti_7030_splits", split=1, subset="test").rows()
        [('wave/b.avi', 0.0, None, 'wave')]
    """
    source, flag = os.fsdecode(folder), _SUBSETS.index(one_of("subset", subset, _SUBSETS))
    files = [found for name in files_in(source) if (found := _FILE_NAME.fullmatch(name))]
    names, labels, form = [], [], "Write a video's name and 0, 1 or 2 on each line."
    for file in (one for one in files if int(one[2]) == split):
        columns = read_shaped(os.path.join(source, file[0]), "vn", form).columns(
            ["video", "set"], 2
        )
        flags = columns.ints("set")
        columns.refuse(flags > 2, lambda _: "its number is not 0, 1 or 2", form)
        own = [name for name, one in zip(columns.names(), flags, strict=True) if one == flag]
        names += [f"{file[1]}/{name}" for name in own]
        labels += [file[1]] * len(own)
    if not names:
        cause = f"no <class>_test_split{split!r}.txt in it lists a video for {subset!r}"
        raise AnnotationError(source, cause, remedy="Pass the folder of splits, and 1, 2 or 3.")
    known = (
        sorted({file[1] for file in files}) if classes is None else own_classes(classes, None, 51)
    )
    columns = Columns(source, {}, lambda row: f"the file that lists {names[row]}")
    return video_table(columns, names, labels, classes=known, is_split=True)
