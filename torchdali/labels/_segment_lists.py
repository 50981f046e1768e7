"""Published data sets with labelled segments."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from torchdali.core.errors import AnnotationError
from torchdali.labels import _text
from torchdali.labels._classes import IGNORE, ClassList, Label, as_label, class_names
from torchdali.labels._columns import Columns
from torchdali.labels._delimited import read_named, read_shaped
from torchdali.labels._published import (
    beside,
    check_complete,
    files_in,
    own_classes,
    with_background,
)
from torchdali.labels._report import collected, examples, one_of, report
from torchdali.labels._table import Table, table_of

_ROLES = "video", "start", "end", "label"
_EPIC = {"video": ["video_id"], "start": ["start_timestamp"], "end": ["stop_timestamp"]}
_THUMOS_FILE = re.compile(r"(.+)_(val|test)\.txt", re.IGNORECASE)
_CHARADES_CLASSES = 157


def _of_rows(source: str, rows: list[tuple[Any, ...]], place: Any) -> Columns:
    return Columns(source, dict(zip(_ROLES, zip(*rows, strict=True), strict=False)), place)


@_text.collector_paused()
def activitynet(
    path: _text.Path,
    subset: str | None = None,
    classes: ClassList = None,
    *,
    background: Label | None = None,
) -> Table:
    """Segments from ActivityNet's JSON file: of all its videos, or of those in `subset`.

    The classes are those of the whole file, so that all subsets have the same ids.
    """
    source = os.fsdecode(path)
    content = _text.parse_json(source, _text.read_text(source))
    videos = content.get("database", content) if isinstance(content, dict) else None
    remedy = 'Give each video "annotations": [{"segment": [start, end], "label": name}, ...].'
    if not isinstance(videos, dict) or not videos:
        raise AnnotationError(source, 'it has no videos under "database"', remedy=remedy)
    rows, subsets = [], {}
    for name, video in videos.items():
        try:
            subsets[name] = _text.folded(str(video.get("subset") or ""))
            withheld = subsets[name].startswith("test") and not video.get("annotations")
            entries = [] if withheld else video["annotations"]
            own = [(name, *_pair(one["segment"]), one["label"]) for one in entries]
        except (AttributeError, TypeError, LookupError) as error:
            cause = f"the entry of {name!r} is not in ActivityNet's form ({error})"
            raise AnnotationError(source, cause, remedy=remedy) from None
        # A test video's segments are withheld, so its frames are not background.
        rows += own or [(name, 0, None, IGNORE)]
    wanted = _subset(source, subset, sorted(set(subsets.values()) - {""}))
    known = class_names(classes, [100, 200]) or _activitynet_classes(
        content, [row[3] for row in rows]
    )
    loose = [name for name, own in subsets.items() if wanted and not own]
    report(f"videos in {source} have no subset, and are left out", loose, len(subsets))
    rows = [row for row in rows if wanted in (None, subsets[row[0]])]
    columns = _of_rows(source, rows, lambda row: f"the entry of {rows[row][0]!r}")
    labels = None if all(row[3] == IGNORE for row in rows) else columns.labels()
    known = with_background(known, background)
    return columns.of_segments(
        labels, classes=known, background=background, alias=_other_prefix, is_split=True
    )


def _pair(segment: Any) -> Sequence[Any]:
    if not isinstance(segment, list) or len(segment) != 2:
        raise TypeError(f"{segment!r} is no segment")
    return segment


def _subset(source: str, subset: str | None, present: list[str]) -> str | None:
    """A name may be short for the file's own, or the other way round, as "val" is."""
    if not isinstance(subset, str | None):
        raise ValueError(f'subset must be a name, such as "test", or None, not {subset!r}.')
    if subset is None or subset.lower() in present:
        return subset and subset.lower()
    found = [one for one in present if subset[2:] and one[:3] == subset[:3].lower()]
    if len(found) != 1 or not (found[0] in subset.lower() or subset.lower() in found[0]):
        cause = f"it has no subset {subset!r}, but {examples(present) or 'states none'}"
        raise AnnotationError(source, cause, remedy="Pass one of its subsets, or None for all.")
    return found[0]


def _activitynet_classes(content: dict[str, Any], labels: list[Any]) -> Sequence[Label]:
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


@_text.collector_paused()
def epic_kitchens(
    path: _text.Path,
    label: str = "verb",
    *,
    verb_classes: ClassList = None,
    noun_classes: ClassList = None,
) -> Table:
    """Segments from an EPIC-KITCHENS CSV file, with the "verb", the "noun" or "both".

    Clips are cut from each segment. Its timestamps are used, since its frame numbers count
    extracted frames at another rate than the video's.
    """
    source, given = os.fsdecode(path), {"verb": verb_classes, "noun": noun_classes}
    kinds = list(given) if one_of("label", label, (*given, "both")) == "both" else [label]
    wanted = {**_EPIC, **{kind: [f"{kind}_class"] for kind in given}}
    columns = read_named(source, wanted, list(given))
    if given.keys() & columns.cells.keys() and not set(kinds) <= columns.cells.keys():
        read_named(source, wanted)  # which names the missing column

    segments = columns.names(), *columns.edges()

    def table_for(kind: str) -> Table:
        usual = beside(source, f"EPIC_100_{kind}_classes.csv", f"EPIC_{kind}_classes.csv")
        classes = usual if given[kind] is None else given[kind]
        if isinstance(classes, _text.PATHS):
            classes = _epic_classes(os.fsdecode(classes), kind)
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


def _epic_classes(path: str, kind: str) -> Sequence[Label] | None:
    top = [_text.heading(line.text) for line in _text.read_lines(path)[:20]]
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


@_text.collector_paused()
def thumos(
    folder: _text.Path,
    subset: str | None = None,
    classes: ClassList = None,
    *,
    background: Label | None = None,
) -> Table:
    """Segments from THUMOS14's `<class>_<subset>.txt` files. `subset` is "val" or "test".

    It may be left out where the folder has only one. Frames in `Ambiguous` segments have no label.
    """
    source = os.fsdecode(folder)
    files = [found for name in files_in(source) if (found := _THUMOS_FILE.fullmatch(name))]
    present = sorted({file[2].lower() for file in files})
    if not present or (subset is None and len(present) > 1):
        cause = f"it has <class>_<subset>.txt files of {' and '.join(present) or 'no subset'}"
        raise AnnotationError(source, cause, remedy="Pass the annotations' folder and `subset`.")
    wanted = _subset(source, subset, present) or present[0]
    known = own_classes(classes, beside(os.path.join(source, ""), "detclasslist.txt"), 20)
    if known is None:
        known = sorted({file[1] for file in files} - {"Ambiguous"})
        check_complete(source, known, 20)
    files = [file for file in files if file[2].lower() == wanted]
    empty = [file[0] for file in files if not _text.read_lines(os.path.join(source, file[0]))]
    if len(empty) == len(files):
        raise AnnotationError(source, f"{examples(empty)} has no rows", remedy="Fetch it again.")
    report(f"files in {source} have no rows", empty, len(files))
    rows: list[tuple[Any, ...]] = []
    # Each CliffDiving segment is a Diving segment too, and the one given last wins.
    for file in sorted(files, key=lambda file: file[1] == "CliffDiving"):
        path = os.path.join(source, file[0])
        if file[0] not in empty:
            own = read_shaped(path, "[tnv]nn", "Write `video start end` on each line.")
            columns = own.columns(_ROLES[:3], 3)
            edges = (columns.numbers(role, clocks=True).tolist() for role in _ROLES[1:3])
            label = IGNORE if file[1] == "Ambiguous" else file[1]
            rows += [(*row, label) for row in zip(columns.names(), *edges, strict=True)]
    columns = _of_rows(source, rows, lambda row: f"{rows[row][3]}_{wanted}.txt")
    known = with_background(known, background)
    return columns.of_segments(
        columns.labels(), classes=known, background=background, is_split=True
    )


@_text.collector_paused()
def charades(path: _text.Path, classes: ClassList = None) -> Table:
    """Segments from a CSV file of Charades. They overlap, so use `target="multihot"`."""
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
    classes = beside(source, "Charades_v1_classes.txt") if classes is None else classes
    known = class_names(classes, [_CHARADES_CLASSES]) or [
        f"c{number:03}" for number in range(_CHARADES_CLASSES)
    ]
    if isinstance(classes, _text.PATHS):
        known = _without_codes(os.fsdecode(classes), known)
    columns = _of_rows(source, rows, lambda row: videos.place(owners[row]))
    return columns.of_segments(columns.labels(), classes=known, names=names, is_split=True)


def _without_codes(path: str, lines: Sequence[Label]) -> Sequence[Label]:
    """The class list has lines such as "c000 Holding some clothes"."""
    found = [re.fullmatch(r"c(\d+)[\s,;]+(.+)", str(line)) for line in lines]
    by_code = {int(one[1]): one[2] for one in found if one}
    if by_code and sorted(by_code) != list(range(len(lines))):
        cause = "its codes do not count from c000 without a gap"
        raise AnnotationError(path, cause, remedy="Write `c000 name` and so on, a class a line.")
    names = [by_code[code] for code in sorted(by_code)]
    return names if len(set(names)) == len(lines) else sorted(lines) if by_code else lines
