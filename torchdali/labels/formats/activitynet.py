"""Reads ActivityNet's JSON file of labelled segments."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from torchdali.core.errors import AnnotationError
from torchdali.core.reports import report
from torchdali.labels.classes import IGNORE, ClassList, Label, as_label, class_names
from torchdali.labels.label_table import Table
from torchdali.labels.make_table import segment_columns, segment_table
from torchdali.labels.parsing import text_file
from torchdali.labels.published import choose_subset, with_background


def activitynet(
    path: text_file.Path,
    subset: str | None = None,
    classes: ClassList = None,
    *,
    background: Label | None = None,
) -> Table:
    """Read the labelled segments of ActivityNet.

    Videos may be named with or without `v_`.

    Args:
        path: The JSON file.
        subset: One of the file's subsets, such as `"training"` or `"val"`. By default all are read.
        classes: The classes in the order of their ids, as a list or a file. By default they are
            those of the whole file, so that all subsets have the same ids.
        background: A name for the frames that are in no segment. It becomes the last class.

    Returns:
        A `Table` in seconds.

    Raises:
        AnnotationError: If the file is missing or is not in that form, or if it lacks the subset.

    Example:
        >>> td.labels.activitynet("activity_net.json", subset="training").rows()
        [('5wOmHw6Boj8', 0.5, 2.0, 'Archery')]
    """
    source = os.fsdecode(path)
    content = text_file.parse_json(source, text_file.read_text(source), object_hook=_flattened)
    videos = content.get("database", content) if isinstance(content, dict) else None
    remedy = 'Give each video "annotations": [{"segment": [start, end], "label": name}, ...].'
    if not isinstance(videos, dict) or not videos:
        raise AnnotationError(source, 'it has no videos under "database"', remedy=remedy)
    rows, subsets = [], {}
    for name, video in videos.items():
        try:
            subsets[name] = text_file.folded(str(video.get("subset") or ""))
            withheld = subsets[name].startswith("test") and not video.get("annotations")
            entries = [] if withheld else video["annotations"]
            own = [(name, *(one if type(one) is tuple else _fields(one))) for one in entries]
        except (AttributeError, TypeError, LookupError) as error:
            cause = f"the entry of {name!r} is not in ActivityNet's form ({error})"
            raise AnnotationError(source, cause, remedy=remedy) from None
        # A test video's segments are withheld, so its frames are not background.
        rows += own or [(name, 0, None, IGNORE)]
    wanted = choose_subset(source, subset, sorted(set(subsets.values()) - {""}))
    known = class_names(classes, [100, 200]) or _all_classes(content, [row[3] for row in rows])
    loose = [name for name, own in subsets.items() if wanted and not own]
    report(f"videos in {source} have no subset, and are left out", loose, len(subsets))
    rows = [row for row in rows if wanted in (None, subsets[row[0]])]
    columns = segment_columns(source, rows, lambda row: f"the entry of {rows[row][0]!r}")
    labels = None if all(row[3] == IGNORE for row in rows) else columns.labels()
    known = with_background(known, background)
    return segment_table(
        columns, labels, classes=known, background=background, alias=_other_prefix, is_split=True
    )


def _fields(annotation: Any) -> tuple[Any, Any, Any]:
    segment = annotation["segment"]
    if not isinstance(segment, list) or len(segment) != 2:
        raise TypeError(f"{segment!r} is no segment")
    return segment[0], segment[1], annotation["label"]


def _flattened(entry: dict[str, Any]) -> Any:
    """Make a sound annotation a tuple while parsing, which the garbage collector does not track."""
    try:
        return entry if "annotations" in entry else _fields(entry)
    except (KeyError, TypeError):
        return entry


def _all_classes(content: dict[str, Any], labels: list[Any]) -> Sequence[Label]:
    """The leaves of the file's taxonomy, where its labels are among those."""
    used = {as_label(one) for one in set(filter(lambda one: isinstance(one, (str, int)), labels))}
    used -= {IGNORE, None}
    nodes = content.get("taxonomy")
    nodes = [node for node in nodes if isinstance(node, dict)] if isinstance(nodes, list) else []
    parents = {str(node.get("parentId")) for node in nodes}
    leaves = {
        as_label(one.get("nodeName")) for one in nodes if str(one.get("nodeId")) not in parents
    }
    names: Any = leaves - {None} if used <= leaves else used
    return sorted(names, key=lambda name: (isinstance(name, str), name))


def _other_prefix(name: str) -> str:
    """Files usually have "v_" before YouTube's 11 characters, and the annotations do not."""
    return name[2:] if name.startswith("v_") and len(name) != 11 else f"v_{name}"
