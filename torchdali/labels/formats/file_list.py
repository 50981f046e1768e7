"""Reads DALI's list of videos, with lines of `file label [start [end]]`."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable

from torchdali.core.errors import AnnotationError
from torchdali.core.plurals import counted
from torchdali.labels.classes import ClassList, Label
from torchdali.labels.label_table import Row, Table
from torchdali.labels.make_table import table_of
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.columns import transposed
from torchdali.media.video.names import VIDEO_EXTENSIONS

_FORM = "Write `file label [start [end]]` on each line, and quote a label that holds spaces."
# A file's name may hold spaces and commas, so its extension is the surest sign of its end.
_LINE = re.compile(
    rf"""(?:"([^"]+)"|(.+?\.(?:{"|".join(VIDEO_EXTENSIONS)}))|([^\s,;|]+))( *[,;|\t]| +|$)(.*)""",
    re.IGNORECASE,
)
_HEADINGS = (
    re.compile("(file|video|clip|path|name)(name|path|file|id)?"),
    re.compile("(label|class|target|category|action)(name|id)?"),
    re.compile("(time|frame)?(start|begin|from).*"),
    re.compile("(time|frame)?(end|stop|to).*"),
)

_Fields = tuple[int, tuple[str, ...]]  # a line's number and its cells


def file_list(
    path: text_file.Path,
    unit: str = "seconds",
    *,
    classes: ClassList = None,
    background: Label | None = None,
    ignore: Label | Iterable[Label] | None = None,
) -> Table:
    r"""Read a file list of DALI's video reader, whose lines are `file label [start [end]]`.

    As in DALI, a negative `start` or `end` counts back from the video's end, and an `end` of 0 is
    that end. A dataset cuts its clips from each line's range, unless it has
    `within_segments=False`.

    Args:
        path: The text file.
        unit: What `start` and `end` count, `"seconds"` or `"frames"`.
        classes: The classes in the order of their ids, as a list, a dict of names to ids, or a file
            of either. By default whole numbers are their own ids, and names are sorted.
        background: The class of the frames that are in no segment. By default they have no label.
        ignore: A label, or several, whose frames count as unlabelled.

    Returns:
        A `Table` in that unit.

    Raises:
        AnnotationError: If the file is missing or is not in that form, or if a label is not among
            `classes`.

    Example:
        >>> _ = Path("list.txt").write_text("clip0.mp4 0\nclip1.mp4 1 0.5 2\n")
        >>> td.labels.file_list("list.txt").rows()
        [('clip0.mp4', 0.0, None, 0), ('clip1.mp4', 0.5, 2.0, 1)]
    """
    source = os.fsdecode(path)
    rows, numbers = _read(source)
    videos, start, end, labels = transposed(rows, 4)
    return table_of(
        source,
        videos,
        start,
        end,
        labels,
        lambda row, cause, remedy: AnnotationError(source, cause, numbers[row], remedy),
        unit=unit,
        classes=classes,
        background=background,
        ignore=ignore,
        from_end=True,
        trimmed=True,
    )


def _read(path: str) -> tuple[list[Row], list[int]]:
    """The rows, and their lines' numbers."""
    lines = text_file.read_lines(path).without_comments()
    records = _below_header(path, [(line.number, tuple(_fields(path, line))) for line in lines])
    if not records:
        raise AnnotationError(path, "the file lists no video", remedy=_FORM)
    rows = [_row(path, *record) for record in records]
    times = [(number, cell) for number, cells in records for cell in cells[2:]]
    text_file.check_decimal_marks(path, times)
    return rows, [number for number, _ in records]


def _fields(path: str, line: text_file.Line) -> list[str]:
    match = _LINE.fullmatch(line.text.strip().strip(",;|"))
    if not match:
        return [line.text]
    separator = match[4].strip() or " "
    rest = match[5].strip()
    if match[4].endswith("\t") and not text_file.is_number(rest.split(" ")[0]):
        separator = "\t"
    cells = text_file.cells_of(path, text_file.Line(line.number, rest), separator)
    while cells and not cells[-1]:
        cells.pop()
    return [match[1] or match[2] or match[3], *cells]


def _below_header(path: str, records: list[_Fields]) -> list[_Fields]:
    """Leaves out a header, and any title above it."""
    for row, (number, cells) in enumerate(records[:10]):
        words = [text_file.heading(cell) for cell in cells]
        if all(any(pattern.fullmatch(word) for word in words) for pattern in _HEADINGS[:2]):
            if len(words) > 4 or not all(map(re.Pattern.fullmatch, _HEADINGS, words)):
                raise AnnotationError(path, f"the columns are {', '.join(cells)}", number, _FORM)
            return records[row + 1 :]
        if len(cells) > 1 and "." in cells[0] and text_file.is_number(cells[1]):
            break
    return records


def _row(path: str, number: int, cells: tuple[str, ...]) -> Row:
    if not 2 <= len(cells) <= 4:
        cause = f"{cells[0]!r} is followed by {counted(len(cells) - 1, 'field')}, not 1 to 3"
        raise AnnotationError(path, cause, number, _FORM)
    edges = [0.0, 0.0]
    for position, cell in enumerate(cells[2:]):
        if not text_file.is_number(cell):
            cause = f"the {('start', 'end')[position]} {cell!r} is not a number"
            raise AnnotationError(path, cause, number, _FORM)
        edges[position] = text_file.to_number(cell)
    return cells[0], edges[0], edges[1] or math.inf, cells[1]
