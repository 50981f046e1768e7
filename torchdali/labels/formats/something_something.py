"""Reads the split files of Something-Something V1 and V2."""

from __future__ import annotations

import os
import re

from torchdali.labels.classes import ClassList
from torchdali.labels.formats.jester import read_ids_and_classes
from torchdali.labels.label_table import Table
from torchdali.labels.make_table import video_table
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.objects import from_json
from torchdali.labels.published import checked, own_classes, sibling_file


def something_something(path: text_file.Path, classes: ClassList = None) -> Table:
    """Read one split of Something-Something V1 or V2.

    Args:
        path: The split's JSON file, or a file of `id;class` lines such as `test-answers.csv`.
        classes: The classes in the order of their ids, as a list or a file. By default they are
            those of the data set's file of labels next to `path`, or else the sorted names.

    Returns:
        A `Table` with a label for each video, which is its template without the brackets.

    Raises:
        AnnotationError: If the file is missing or is not in that form, or if a label is not among
            `classes`.

    Example:
        >>> td.labels.something_something("ssv2/validation.json").rows()
        [('74225', 0.0, None, 'Spinning something')]
    """
    source = os.fsdecode(path)
    if text_file.is_json(text := text_file.read_text(source)) or source.lower().endswith(".json"):
        columns = from_json(source, text, {"video": ["id"], "label": ["template"]}, ["label"])
    else:
        columns = read_ids_and_classes(source)
    labels = columns.labels()
    if labels is not None:
        # The class list has the templates without their brackets.
        bare = {one: re.sub(r"[\[\]]", "", one) for one in labels if isinstance(one, str)}
        labels = [bare[one] if isinstance(one, str) else None for one in labels]
    lists = ["something-something-v2-labels.json", "labels.json"]
    lists = ["something-something-v1-labels.csv"] if "-v1-" in os.path.basename(source) else lists
    known = own_classes(classes, sibling_file(source, *lists), 174)
    table = video_table(columns, columns.names(), labels, classes=known, is_split=True)
    return checked(table, known, 174)
