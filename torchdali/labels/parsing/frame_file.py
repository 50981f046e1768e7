"""Reads one video's per-frame labels from a text file, a `.npy` file or an array."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from torchdali.core.draws import Ints
from torchdali.core.errors import AnnotationError
from torchdali.core.reports import examples
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.columns import Columns
from torchdali.labels.parsing.sheet import LABEL_HEADINGS, Sheet, read_sheet

UNLABELLED = -100  # in place of a class, as in targets
_NO_LABEL = {"", "nan", "NaN"}
_FRAME_HEADING = re.compile(r"(frames?|image)?(id|idx|index|n|no|nr|num|number)?|unnamed0")
_TIME_HEADING = re.compile(r"(frame)?(time|timestamps?|pts|seconds?|secs?|ms)(s|sec|seconds|ms)?")
_NOTES_HEADING = re.compile(r"notes|comments?|remarks?")
_CHOOSE = (
    "Keep only the columns that hold frame numbers and labels, or call `labels.per_frame` with "
    "`columns`, the names or positions of those that hold labels."
)


@dataclass(frozen=True)
class ReadOptions:
    """The user's settings for reading per-frame label files."""

    header: bool | None
    columns: Sequence[str | int] | None
    classes: Sequence[str | int]
    rate: float | None
    loose: bool  # whether a row too many or too few would pass the check against the video
    first_frame: int | None = None  # its number, where rows are placed by their frame numbers


@dataclass
class LabelSequence:
    """The labels of one video, with a row for each frame that has one."""

    source: str
    rows: npt.NDArray[Any]  # [N] classes, or [N, K] floats
    header: list[str] | None = None
    lines: npt.NDArray[np.int32] | None = None
    frames: Ints | None = None  # where rows are placed by their frame numbers
    spare: int = 0  # empty rows after the last, which may or may not stand for frames


def read_npy(path: str, options: ReadOptions) -> LabelSequence:
    try:
        with open(path, "rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError, MemoryError) as error:
        cause = f"the file cannot be read as an array ({error})"
        remedy = "Save an array of numbers or strings with numpy.save. Objects are not unpickled."
        raise AnnotationError(path, cause, remedy=remedy) from error
    return of_array(path, array, options)


def of_array(source: str, value: Any, options: ReadOptions) -> LabelSequence:
    remedy = "Give one class a frame, [N], or K numbers a frame, [N, K]."
    try:
        array = np.asarray(value)
    except ValueError:
        raise AnnotationError(source, "its rows differ in length", remedy=remedy) from None
    if array.dtype.kind == "O" and all(isinstance(item, str) for item in array.flat):
        array = array.astype(str)
    if array.ndim in (1, 2) and array.size and array.dtype.kind in "biufUS":
        array = array.reshape(len(array), -1)
        if options.columns is not None:
            array = array[:, _chosen(source, None, array.shape[1], options.columns)]
        # A single column cannot have several names, so those name the ids in it.
        ids = array.dtype.kind != "f" or (len(options.classes) > 1 and _are_whole(array))
        if array.shape[1] == 1 and ids:
            return LabelSequence(
                source, array[:, 0].astype(str if array.dtype.kind in "US" else np.int64)
            )
        if array.dtype.kind not in "US":
            return LabelSequence(source, array.astype(np.float64))
    cause = f"the labels have shape {list(array.shape)} and type {array.dtype}"
    raise AnnotationError(source, cause, remedy=remedy)


def _are_whole(numbers: npt.NDArray[Any]) -> bool:
    return bool((np.abs(numbers) < np.float64(2**53)).all() and (numbers % 1 == 0).all())


def read_text(path: str, options: ReadOptions) -> LabelSequence:
    return of_sheet(read_sheet(path, options.header, options.classes), options)


def of_sheet(sheet: Sheet, options: ReadOptions) -> LabelSequence:
    path, width = sheet.path, len(sheet.columns)
    numbered = [at for at in range(width) if width > 1 and _is_frame_column(sheet, at)]
    if options.columns is not None:
        chosen = _chosen(path, sheet.header, width, options.columns)
    else:
        chosen = [at for at in range(width) if at not in numbered]
        if not chosen:
            raise AnnotationError(path, "every column holds frame numbers", remedy=_CHOOSE)
        chosen = [at for at in chosen if not _holds_notes(sheet, at, options.classes)] or chosen
        for at in chosen if width > 1 or sheet.header else ():
            _refuse_a_clock(sheet, at)
    numbered = [at for at in numbered if at not in chosen]
    frames = None
    if options.first_frame is not None and numbered:
        frames = _frames(sheet, _own_numbers(sheet, numbered), options.first_frame)
    for at in numbered if frames is None else ():
        _check_frame_numbers(sheet, at, options.rate)
    if options.loose and not numbered and sheet.blank_line:
        cause = "this blank row or comment may stand for a frame, and the row count cannot tell"
        raise AnnotationError(path, cause, sheet.blank_line, "Remove the row, or fill it.")
    if options.loose and options.header is None and not sheet.header and not numbered:
        _refuse_a_doubtful_header(sheet, options.classes)

    spare = 0 if numbered else _keep_empty_rows(sheet)
    header = sheet.header and [sheet.header[at] for at in chosen]
    cells, lines = sheet.columns[chosen[0]], np.array(sheet.lines, np.int32)
    empty = _empty(sheet, chosen)
    if len(chosen) > 1 or all(map(text_file.is_number, set(cells) - _NO_LABEL)):
        rows: Any = np.stack([_numbers(sheet, at, empty) for at in chosen], axis=1)
        if len(chosen) == 1 and _are_whole(rows[~empty]):
            rows = np.where(empty, UNLABELLED, rows[:, 0]).astype(np.int64)
    else:
        rows = np.array(cells, object)
        rows[empty] = UNLABELLED
    return LabelSequence(path, rows, header, lines, frames, spare)


def _holds_notes(sheet: Sheet, at: int, classes: Sequence[str | int]) -> bool:
    """Any other column of words may as well hold the labels, beside columns of measurements."""
    if not sheet.header:
        return False
    cells = set(sheet.columns[at]) - {""}
    if cells and all(map(text_file.is_number, cells)):
        return False
    if _NOTES_HEADING.fullmatch(text_file.heading(sheet.header[at])):
        return True
    known = {*classes, ""}
    has_classes = (any(own) and known.issuperset(own) for own in sheet.columns)
    return cells.isdisjoint(known) and any(has_classes)


def _keep_empty_rows(sheet: Sheet) -> int:
    """Put back the rows of empty cells, as pandas saves NaN. Returns how many end the file."""
    inner = [line for line in sheet.empty_rows if line < sheet.lines[-1]]
    if inner:
        order = np.argsort(lines := sheet.lines + inner).tolist()
        padded = (column + [""] * len(inner) for column in sheet.columns)
        sheet.columns = [list(map(column.__getitem__, order)) for column in padded]
        sheet.lines = sorted(lines)
    return len(sheet.empty_rows) - len(inner)


def _empty(sheet: Sheet, chosen: list[int]) -> Any:
    """Which rows have nothing in any of the chosen columns."""
    if _NO_LABEL.isdisjoint(sheet.columns[chosen[0]]):
        return np.zeros(len(sheet.lines), bool)
    return np.all([[cell in _NO_LABEL for cell in sheet.columns[at]] for at in chosen], axis=0)


def _refuse_a_doubtful_header(sheet: Sheet, classes: Sequence[str | int]) -> None:
    first = [column[0] for column in sheet.columns]
    lone_word = any(
        not text_file.is_number(cell) and column.count(cell) == 1 and cell not in classes
        for cell, column in zip(first, sheet.columns, strict=True)
    )
    # pandas numbers the columns that have no names.
    if lone_word or (len(first) > 2 and first == list(map(str, range(len(first))))):
        cause = f"{', '.join(first)!r} may be a header or a label, and the row count cannot tell"
        raise sheet.error(0, cause, "Pass header=True or header=False.")


def _chosen(
    source: str, header: list[str] | None, width: int, columns: Sequence[str | int]
) -> list[int]:
    names = [name.casefold() for name in header or []]
    positions = []
    for column in columns:
        if isinstance(column, str) and names.count(column.casefold()) == 1:
            positions.append(names.index(column.casefold()))
        elif not isinstance(column, str) and -width <= column < width:
            positions.append(column % width)
        else:
            has = examples(header) if header else f"{width} without names"
            cause = f"there is no single column {column!r} among its columns ({has})"
            raise AnnotationError(source, cause, remedy=_CHOOSE)
    return positions


def _numbers(sheet: Sheet, at: int, empty: Any = None) -> npt.NDArray[np.float64]:
    """A column's numbers, with NaN in the `empty` rows."""
    cells = sheet.columns[at]
    if empty is not None and empty.any():
        cells = ["nan" if one else cell for cell, one in zip(cells, empty.tolist(), strict=True)]
    distinct = dict.fromkeys(cells)
    for cell in distinct:
        if not text_file.is_number(cell):
            column = repr(sheet.header[at]) if sheet.header else at
            damaged = any(map(text_file.is_number, distinct))
            remedy = "Write a plain number, or nan for no label." if damaged else _CHOOSE
            cause = f"{cell!r} in column {column} is not a number"
            raise sheet.error(cells.index(cell), cause, remedy)
    if any("," in cell for cell in distinct):
        text_file.check_decimal_marks(sheet.path, list(zip(sheet.lines, cells, strict=True)))
    values = {cell: text_file.to_number(cell) for cell in distinct}
    return np.fromiter(map(values.__getitem__, cells), np.float64, len(cells))


def _counts_up(cells: list[str]) -> bool:
    """Whether these are rising whole numbers, which a column of 0 and 1 cannot pass for."""
    if len(cells) < 3 or cells[0] == cells[1] or not all(map(text_file.is_number, cells)):
        return False
    values = np.array([text_file.to_number(cell) for cell in cells])
    return bool(
        np.isfinite(values).all() and (values % 1 == 0).all() and (np.diff(values) > 0).all()
    )


def _is_frame_column(sheet: Sheet, at: int) -> bool:
    if sheet.header:
        name = text_file.heading(sheet.header[at])
        named = _FRAME_HEADING.fullmatch(name) is not None
        return named and (name.startswith("frame") or _counts_up(sheet.columns[at]))
    next_to_names = len(sheet.columns) == 2 and not text_file.is_number(sheet.columns[1 - at][0])
    return next_to_names and _counts_up(sheet.columns[at])


def _refuse_a_clock(sheet: Sheet, at: int) -> None:
    name = sheet.header[at] if sheet.header else at
    word = text_file.heading(name) if isinstance(name, str) else ""
    timed = _TIME_HEADING.fullmatch(word) or (
        word and _FRAME_HEADING.fullmatch(word) and "frame" in word
    )
    lone_label = len(sheet.columns) == 1 and word in LABEL_HEADINGS
    if timed or (_counts_up(sheet.columns[at]) and not lone_label):
        cause = f"column {name!r} looks like frame numbers or times, not like labels"
        raise sheet.error(0, cause, _CHOOSE)


def _own_numbers(sheet: Sheet, numbered: list[int]) -> int:
    """Pick the column of frame numbers from among those that may only count the rows."""
    names = [text_file.heading(name) for name in sheet.header or []]
    named = [at for at in numbered if names and names[at].startswith(("frame", "image"))]
    first, *others = named or numbered
    for at in others:
        if not np.array_equal(_numbers(sheet, at), _numbers(sheet, first)):
            cause = f"columns {first} and {at} differ, and either may hold the frame numbers"
            raise sheet.error(0, cause, "Head one of them `Frame`, and remove the other.")
    return first


def _frames(sheet: Sheet, at: int, first: int) -> Ints:
    columns = Columns(sheet.path, {"frame": sheet.columns[at]}, sheet.lines.__getitem__)
    numbers = columns.ints("frame", first)
    columns.refuse(
        np.diff(numbers, prepend=-1) <= 0,
        lambda row: f"frame {numbers[row]} follows frame {numbers[row - 1]}",
        "Sort the rows, and give a frame one row at most.",
    )
    return numbers - first


def _check_frame_numbers(sheet: Sheet, at: int, rate: float | None) -> None:
    """Rows are taken by position, so the numbers must say the same."""
    numbers = _numbers(sheet, at)
    remedy = "Give the frames a row each, in order, or pass `between` to go by these numbers."
    for row in np.flatnonzero(~np.isfinite(numbers))[:1].tolist():
        raise sheet.error(row, f"{numbers[row]} is not a frame number", remedy)
    steps = np.diff(numbers)
    if numbers[0] not in (0, 1):
        raise sheet.error(0, f"the rows begin at frame {numbers[0]:g}, not 0 or 1", remedy)
    usual = np.median(steps) if len(steps) else 1
    # A row a second of a 29.97 fps video is 29 or 30 frames after the last.
    uneven = (steps <= 0) | (np.abs(steps - usual) > (usual > 2))
    for row in np.flatnonzero(uneven)[:1].tolist():
        cause = f"frame {numbers[row + 1]:g} follows frame {numbers[row]:g}"
        raise sheet.error(row + 1, cause, remedy)
    if usual != 1 and rate is None:
        cause = f"there is a row for one frame in {usual:g}"
        remedy = "Pass `rate`, the number of rows a second, or `between` to go by these numbers."
        raise sheet.error(1, cause, remedy)
