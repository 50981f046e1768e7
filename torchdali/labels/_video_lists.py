"""Published data sets with a label for each video."""

from __future__ import annotations

import itertools
import math
import os
import re
from typing import Any

import numpy as np

from torchdali.core.errors import AnnotationError
from torchdali.labels import _text
from torchdali.labels._classes import IGNORE, ClassList, class_names
from torchdali.labels._columns import Columns
from torchdali.labels._delimited import read_named, read_shaped
from torchdali.labels._published import beside, check_complete, checked, files_in, own_classes
from torchdali.labels._records import from_json
from torchdali.labels._report import one_of
from torchdali.labels._table import Cuts, Table, table_of

_KINETICS = {
    "video": ["youtube_id"],
    "start": ["time_start"],
    "end": ["time_end"],
    "label": ["label"],
}
_KINETICS_CLASSES = 400, 600, 700
_HMDB_FILE = re.compile(r"(.+)_test_split(\d+)\.txt", re.IGNORECASE)
_HMDB_SUBSETS = "unused", "train", "test"
_MMACTION = {
    "video": [],
    "rawframe": ["total_frames"],
    "rawframe_offset": ["offset", "total_frames"],
}


@_text.collector_paused()
def kinetics(path: _text.Path, classes: ClassList = None, *, trimmed: bool = True) -> Table:
    """Labels from a CSV file of Kinetics-400, 600 or 700.

    The videos are its cuts, named `<id>_<start>_<end>` or `<id>`. With `trimmed=False` they are the
    whole uploads, named `<id>`, and each row is a segment.
    """
    columns = read_named(os.fsdecode(path), _KINETICS, ["label"])
    known = own_classes(classes, None, *_KINETICS_CLASSES)
    options: dict[str, Any] = {"classes": known, "is_split": True}
    if trimmed:
        start, end = columns.ints("start"), columns.ints("end")
        names = list(map("{}_{:06}_{:06}".format, columns.names(), start.tolist(), end.tolist()))
        cuts = Cuts(3 * max(10, (end - start).max()), "For whole uploads, pass trimmed=False.")
        table = columns.of_videos(names, columns.labels(), alias=_upload, cuts=cuts, **options)
    else:
        table = columns.of_segments(columns.labels(), trimmed=True, **options)
    return checked(table, known, *_KINETICS_CLASSES)


def _upload(cut: str) -> str:
    return cut.rsplit("_", 2)[0]


@_text.collector_paused()
def ucf101(path: _text.Path, classes: ClassList = None) -> Table:
    """Labels from a `trainlist` or `testlist` file. Class ids are those of classInd.txt less 1."""
    source, form = os.fsdecode(path), "Write `Class/video.avi` on each line, and any id after it."
    columns = read_shaped(source, "vn?", form).columns(["video", "class id"], 1)
    names = columns.names()
    folders = ["".join(name.replace("\\", "/").split("/")[-2:-1]) for name in names]
    columns.refuse([not one for one in folders], lambda row: f"{names[row]!r} has no folder", form)
    if (known := own_classes(classes, beside(source, "classInd.txt"), 101)) is None:
        known = sorted(set(folders), key=lambda name: str(name).lower())  # as in classInd.txt
        check_complete(source, known, 101)
    table = columns.of_videos(names, folders, classes=known, is_split=True)
    stated = columns.ints("class id", 1) if "class id" in columns.cells else table.label + 1
    # The user's own list of classes may have any order.
    if classes is None or isinstance(classes, _text.PATHS):
        columns.refuse(
            stated != table.label + 1,
            lambda row: f"{folders[row]} has id {stated[row]}, not {table.label[row] + 1}",
            "Correct the line, or pass the classInd.txt that belongs to this list as `classes`.",
        )
    return table


@_text.collector_paused()
def hmdb51(
    folder: _text.Path, split: int = 1, subset: str = "train", classes: ClassList = None
) -> Table:
    """Labels of the "train", "test" or "unused" videos in the `<class>_test_split<n>.txt` files."""
    source, flag = os.fsdecode(folder), _HMDB_SUBSETS.index(one_of("subset", subset, _HMDB_SUBSETS))
    files = [found for name in files_in(source) if (found := _HMDB_FILE.fullmatch(name))]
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
    return columns.of_videos(names, labels, classes=known, is_split=True)


@_text.collector_paused()
def something_something(path: _text.Path, classes: ClassList = None) -> Table:
    """Labels from a split's JSON file, or from `id;class` lines such as test-answers.csv."""
    source = os.fsdecode(path)
    if _text.is_json(text := _text.read_text(source)) or source.lower().endswith(".json"):
        columns = from_json(source, text, {"video": ["id"], "label": ["template"]}, ["label"])
    else:
        columns = _ids_and_classes(source)
    labels = columns.labels()
    if labels is not None:
        # The class list has the templates without their brackets.
        bare = {one: re.sub(r"[\[\]]", "", one) for one in labels if isinstance(one, str)}
        labels = [bare[one] if isinstance(one, str) else None for one in labels]
    lists = ["something-something-v2-labels.json", "labels.json"]
    lists = ["something-something-v1-labels.csv"] if "-v1-" in os.path.basename(source) else lists
    known = own_classes(classes, beside(source, *lists), 174)
    table = columns.of_videos(columns.names(), labels, classes=known, is_split=True)
    return checked(table, known, 174)


@_text.collector_paused()
def jester(path: _text.Path, classes: ClassList = None) -> Table:
    """Labels from a split's `id;class` lines, for a `FrameFolder`."""
    columns = _ids_and_classes(source := os.fsdecode(path))
    known = own_classes(classes, beside(source, "jester-v1-labels.csv", "labels.csv"), 27)
    table = columns.of_videos(columns.names(), columns.labels(), classes=known, is_split=True)
    return checked(table, known, 27)


def _ids_and_classes(path: str) -> Columns:
    rows = read_shaped(path, "n(t[tn]*)?", "Write `id;class` on each line, or the id alone.")
    # Class names have spaces and commas of their own.
    if joint := {" ": " ", ",": ", "}.get(rows.separator):
        rows.cells = [[row[0], joint.join(row[1:])] if row[2:] else row for row in rows.cells]
    columns = rows.columns(["video", "label"], 1)
    columns.ints("video")  # which refuses any other id
    return columns


@_text.collector_paused()
def mmaction(
    path: _text.Path, variant: str, classes: ClassList = None, *, multi_label: bool = False
) -> Table:
    """Labels from one of MMAction2's lists, whose lines look alike. So `variant` says which.

    "video" is `file label`, "rawframe" is `folder total_frames label`, and "rawframe_offset" is
    `folder offset total_frames label`. With `multi_label`, a line may have several labels.
    """
    roles = ["video", *_MMACTION[one_of("variant", variant, tuple(_MMACTION))]]
    form = (
        f"With variant={variant!r}, a line is `{' '.join(roles)} label`. Check `variant`, and pass "
        "multi_label=True if lines have several labels."
    )
    shape = ("v" if variant == "video" else "[tnv]") + "n" * len(roles) + "n*"
    rows = read_shaped(os.fsdecode(path), shape, form, spaced_names=variant != "video")
    columns = rows.columns(roles, len(roles) + 1, math.inf if multi_label else len(roles) + 1)
    labels = _numbered_labels(columns, [row[len(roles) :] for row in rows.cells], multi_label)
    # UCF101's lists go with its classInd.txt, whose ids are 1 higher.
    of_ucf = isinstance(classes, _text.PATHS) and "classind" in os.path.basename(classes).lower()
    known = class_names(classes, [101] if of_ucf else ())
    options: dict[str, Any] = {"classes": known, "is_split": True}
    if variant == "video":
        return columns.of_videos(columns.names(), labels, **options)
    start = columns.ints("offset") if "offset" in roles else 0
    edges = start, start + columns.ints("total_frames")
    options |= {"unit": "frames", "trimmed": True, "unlabelled": True}
    return table_of(columns.source, columns.names(), *edges, labels, columns.error, **options)


def _numbered_labels(columns: Columns, lists: list[list[str]], several: bool) -> list[Any] | None:
    """The lists of test sets have -1 for a label."""
    owners = np.repeat(np.arange(len(lists)), list(map(len, lists)))
    cells = [cell for own in lists for cell in own]
    spread = Columns(columns.source, {"label": cells}, lambda at: columns.place(owners[at]))
    ids = spread.ints("label", -1)
    flat = iter(np.where(ids < 0, IGNORE, ids).tolist())
    if ids.max() < 0:
        return None
    return [list(itertools.islice(flat, len(own))) for own in lists] if several else list(flat)
