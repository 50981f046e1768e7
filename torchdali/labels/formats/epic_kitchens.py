"""Reads the CSV files of EPIC-KITCHENS, whose segments each have a verb and a noun."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from torchdali.core.arguments import one_of
from torchdali.core.reports import collected
from torchdali.labels.classes import ClassList, Label, class_names
from torchdali.labels.label_table import Table
from torchdali.labels.make_table import table_of
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.delimited import read_named
from torchdali.labels.published import sibling_file

_HEADINGS = {"video": ["video_id"], "start": ["start_timestamp"], "end": ["stop_timestamp"]}


def epic_kitchens(
    path: text_file.Path,
    label: str = "verb",
    *,
    verb_classes: ClassList = None,
    noun_classes: ClassList = None,
) -> Table:
    """Read the action segments of EPIC-KITCHENS.

    A dataset cuts its clips from each segment, unless it has `within_segments=False`.

    Args:
        path: The CSV file of a split.
        label: `"verb"`, `"noun"`, or `"both"` for a target with the verb and then the noun.
        verb_classes: The verbs in the order of their ids, as a list or a file. By default they are
            those of the data set's file of verbs next to `path`, or else the numbers as written.
        noun_classes: The same for the nouns.

    Returns:
        A `Table` in seconds. With `"both"`, its `classes` is a list of the verbs and one of the
        nouns.

    Raises:
        AnnotationError: If the file is missing or is not in that form.
        ValueError: If `label` is not known.

    Example:
        >>> td.labels.epic_kitchens("EPIC_100_train.csv", label="both").rows()
        [('P01_01', 0.14, 3.37, (3, 8))]
    """
    source, given = os.fsdecode(path), {"verb": verb_classes, "noun": noun_classes}
    kinds = list(given) if one_of("label", label, (*given, "both")) == "both" else [label]
    wanted = {**_HEADINGS, **{kind: [f"{kind}_class"] for kind in given}}
    columns = read_named(source, wanted, list(given))
    if given.keys() & columns.cells.keys() and not set(kinds) <= columns.cells.keys():
        read_named(source, wanted)  # which names the missing column

    segments = columns.names(), *columns.edges()

    def table_for(kind: str) -> Table:
        usual = sibling_file(source, f"EPIC_100_{kind}_classes.csv", f"EPIC_{kind}_classes.csv")
        classes = usual if given[kind] is None else given[kind]
        if isinstance(classes, text_file.PATHS):
            classes = _read_classes(os.fsdecode(classes), kind)
        labels = columns.ints(kind).tolist() if kind in columns.cells else None
        options: dict[str, Any] = {"classes": classes, "trimmed": True, "is_split": True}
        return table_of(source, *segments, labels, columns.error, unit="seconds", **options)

    first = table_for(kinds[0])
    if label != "both":
        return first
    with collected():  # its rows are the same, and have been reported on
        second = table_for("noun")
    classes = [list(first.classes), list(second.classes)]
    return dataclasses.replace(first, classes=classes, spaces=(first, second))


def _read_classes(path: str, kind: str) -> Sequence[Label] | None:
    top = [text_file.heading(text) for text in text_file.read_lines(path).texts[:20]]
    if not any("id" in text and "key" in text for text in top):
        return class_names(path)
    columns = read_named(path, {"id": ["id", f"{kind}_id"], "key": ["key", "class_key"]})
    ids, keys = columns.ints("id"), [key.strip() for key in columns.cells["key"]]
    order = np.argsort(ids, kind="stable")
    wrong = np.zeros(len(ids), bool)
    wrong[order] = ids[order] != np.arange(len(ids))
    cause = "the class id {} follows a gap, or is repeated"
    columns.refuse(wrong, lambda row: cause.format(ids[row]), "Number the classes from 0.")
    return [keys[row] for row in order]
