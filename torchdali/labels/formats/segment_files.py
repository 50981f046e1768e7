"""Reads a folder with a text file for each video, and a line of `start end label` a segment."""

from __future__ import annotations

import math
import re

import numpy as np

from torchdali.core.arguments import one_of
from torchdali.core.errors import AnnotationError
from torchdali.core.reports import report
from torchdali.labels.annotations import Annotations, Ignored, VideoOption
from torchdali.labels.classes import ClassList, Label, class_names
from torchdali.labels.label_table import Table
from torchdali.labels.make_table import UNITS
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.columns import Columns, Place
from torchdali.labels.parsing.counting import Counting
from torchdali.labels.parsing.delimited import read_shaped
from torchdali.labels.published import is_class_list_or_note

_FORM = "Write `start end label` on each line. For other columns, use labels.table."
_LENGTH = re.compile(r"\b(dur|duration|len|length)\b", re.IGNORECASE)


def segment_files(
    folder: text_file.Path,
    unit: str,
    *,
    one_based: bool = False,
    inclusive: bool | None = None,
    rate: float | None = None,
    suffix: str | None = None,
    video: VideoOption = None,
    classes: ClassList = None,
    background: Label | None = None,
    ignore: Ignored = None,
) -> Table:
    r"""Read labels from a file for each video, whose lines are `start end label`, as in JIGSAWS.

    Args:
        folder: A folder of `.txt`, `.csv` or `.tsv` files that are named like their videos, or one
            such file.
        unit: What `start` and `end` count, `"seconds"` or `"frames"`.
        one_based: For frames, whether the first is number 1.
        inclusive: For frames, whether the frame `end` is within the segment. By default it is not.
        rate: For frames, how many there are in a second, if they are not the video's own.
        suffix: What follows the video's name in a file's name. Only such files are read.
        video: Other names for the videos: the name of the only one, a pattern such as `"{}_small"`,
            a dict, or a function of the old name.
        classes: The classes in the order of their ids, as a list, a dict of names to ids, or a file
            of either. By default the names are sorted.
        background: The class of the frames that are in no segment. By default they have no label.
        ignore: A label, or several, whose frames count as unlabelled.

    Returns:
        A `Table` with a row for each line.

    Raises:
        AnnotationError: If there are no such files or one is not in that form. Also if `inclusive`
            is left out, and most segments start one frame after the last one's end.
        ValueError: If `unit` is not known.

    Example:
        >>> _ = Path("clip0.txt").write_text("1 10 reach\n11 30 pull\n")
        >>> td.labels.segment_files("clip0.txt", "frames", one_based=True, inclusive=True).rows()
        [('clip0', 0.0, 10.0, 'reach'), ('clip0', 10.0, 30.0, 'pull')]
    """
    counting = Counting.checked(one_of("unit", unit, UNITS), one_based, bool(inclusive), rate)
    found = Annotations(folder, video, class_names(classes), background, ignore)
    files = found.files([suffix.lower()] if suffix else [".txt", ".csv", ".tsv"])
    empty, steps = [], []
    for name, path in files:
        if path != found.source and is_class_list_or_note(path, classes):
            continue
        if suffix and path.lower().endswith(suffix.lower()):
            name = (name + path[path.rindex(name) + len(name) :])[: -len(suffix)]
        if not text_file.read_lines(path):
            empty.append(path)
            continue
        columns = _read(path)
        found.add_coding((name,), path, 0, math.inf)
        start, end = counting.edges(columns)
        steps.append(np.round((np.sort(start)[1:] - np.sort(end)[:-1]) * (rate or 1)))
        rows = zip(start.tolist(), end.tolist(), columns.labels() or (), strict=True)
        for row, (first, last, label) in enumerate(rows):
            found.add(name, first, last, label, Place(path, columns.place(row)))
    found.refuse_double_coding("Remove one of them, or pick the files with `suffix`.")
    gaps = np.concatenate([[], *steps])
    if unit == "frames" and inclusive is None and 2 * np.count_nonzero(gaps == 1) > len(gaps):
        cause = "its segments start one frame after the last one's end, as if ends were included"
        remedy = "Pass inclusive=True or False, and one_based=True if the first frame is number 1."
        raise AnnotationError(found.source, cause, remedy=remedy)
    report(f"files in {found.source} are empty, and are left out", empty, len(files))
    return found.table(
        counting.table_unit, typed_freely=True, alias=_first_camera, rate=counting.rate
    )


def _first_camera(name: str) -> str:
    """JIGSAWS has one file for the videos of both its cameras."""
    return f"{name}_capture1"


def _has_another_column(cells: tuple[str, ...]) -> bool:
    """Whether a third number leads, as after a row's index, or a score ends the line."""
    is_score = "." in cells[-1] and text_file.is_number(cells[-1])
    return len(cells) > 3 and (text_file.is_number(cells[2]) or is_score)


def _read(path: str) -> Columns:
    text = text_file.read_text(path)
    text_file.refuse_markup(path, text)
    rows, lines = read_shaped(path, "nn.+", _FORM), text.split("\n")
    above = [line for line in lines[: rows.lines[0] - 1] if line.strip(text_file.FILLER)]
    header = text_file.cells_of(path, text_file.Line(1, above[-1]), rows.separator) if above else []
    if any(_LENGTH.search(cell.replace("_", " ")) for cell in header[1:2]):
        raise AnnotationError(path, f"its second column is {header[1]!r}, not an end", None, _FORM)
    if rows.separator == " " and all(map(_has_another_column, rows.cells)):
        cause = "every line has a number beside its label, which may be another column"
        raise AnnotationError(path, cause, rows.lines[0], f"{_FORM} Or else quote the labels.")
    for at, cells in enumerate(rows.cells):
        if len(cells) <= 3:
            continue
        # Spaces and commas may be part of a label. More cells of other kinds are more columns.
        has_numbers = any(map(text_file.is_number, cells[2:]))
        is_wider = len(list(filter(None, header))) > 3
        if rows.separator == " ":
            rows.cells[at] = (*cells[:2], " ".join(cells[2:]))
        elif rows.separator == "," and not has_numbers and not is_wider:
            label = lines[rows.lines[at] - 1].split(",", 2)[2]
            rows.cells[at] = (*cells[:2], label.strip(" ,"))
    return rows.columns(("start", "end", "label"), 3)
