"""Reads a text file of unknown layout, working out its separator and whether it has a header."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass

from torchdali.core.errors import AnnotationError
from torchdali.core.plurals import counted
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.columns import transposed
from torchdali.labels.parsing.separators import guess_separator

LABEL_HEADINGS = set(
    "label labels labelid labelname class classes classid classname action actions activity "
    "phase step gesture behavior behaviour category target annotation groundtruth gt".split()
)
_TRUTH = {"true": "1", "false": "0"}
_MAX_TITLE_ROWS = 10
_EMPTY_ROW = re.compile(r'^[\t,;|"]+$', re.MULTILINE)


@dataclass
class Sheet:
    """A text file that has been split into columns of cells, and a header if it has one."""

    path: str
    header: list[str] | None
    columns: list[list[str]]
    lines: list[int]  # each row's line in the file
    blank_line: int | None  # the first blank line or comment between two rows
    empty_rows: list[int]  # the lines below the header that have cells, all of them empty

    def error(self, row: int, cause: str, remedy: str) -> AnnotationError:
        return AnnotationError(self.path, cause, self.lines[row], remedy)


def read_sheet(path: str, header: bool | None, classes: Container[object] = ()) -> Sheet:
    """`header=None` looks for one. A first row that is among `classes` is none."""
    content = text_file.read_text(path)
    text_file.refuse_markup(path, content)
    every = text_file.lines_of(content)
    lines = every.without_comments()
    if not lines:
        raise AnnotationError(path, "the file has no rows", remedy="Fill or remove it.")
    separator = _separator(path, lines)
    # Most rows repeat another, so each text is split once.
    first_lines = dict(zip(reversed(lines.texts), reversed(lines.numbers), strict=True))
    split = {
        text: tuple(text_file.cells_of(path, text_file.Line(number, text), separator))
        for text, number in first_lines.items()
    }
    rows, numbers = list(map(split.__getitem__, lines.texts)), lines.numbers
    width = _usual_width(rows)
    rows = [row if len(row) <= width else _without_empty_end(row, width) for row in rows]

    top = _header_row(rows, width, classes) if header is not False else None
    if header and top is None:
        top = 0
    names = None if top is None else list(rows[top])
    if top is None and header is None and every[0].number < numbers[0]:
        # numpy.savetxt writes its header as a comment.
        above = [line for line in every if line.number < numbers[0]][-1]
        cells = text_file.cells_of(path, above._replace(text=above.text.lstrip("# ")), separator)
        names = cells if len(cells) == width > 1 else None
    first = 0 if top is None else top + 1
    for row, number in zip(rows[top or 0 :], numbers[top or 0 :], strict=True):
        if len(row) != width:
            cause = f"the row has {counted(len(row), 'cell')}, where most have {width}"
            remedy = (
                "Give every row the same columns, and quote cells that hold the separator. "
                "Decimal commas need semicolons or tabs between cells."
            )
            raise AnnotationError(path, cause, number, remedy)
    rows, numbers = rows[first:], numbers[first:]
    if not rows:
        raise AnnotationError(path, "the file has only a header", remedy="Fill or remove it.")

    columns = transposed(rows, width)
    filled = [at for at in range(width) if any(columns[at]) or (names and names[at])]
    blank = next((at for at, number in enumerate(numbers, numbers[0]) if at != number), None)
    return Sheet(
        path,
        names and [names[at] for at in filled],
        [_with_truths(columns[at]) for at in filled],
        numbers,
        blank,
        _empty_rows(content, numbers[0] - 1 if top is None else lines.numbers[top]),
    )


def _separator(path: str, lines: text_file.Lines) -> str | None:
    """What most lines are divided by, or None for one cell a line."""

    def divides(cells: list[str], separator: str) -> bool:
        # Class names hold spaces too, so white space divides only where a number leads.
        return len(cells) > 1 and (separator != " " or text_file.is_number(cells[0]))

    sample = lines.part(-50)  # the end of a file is clear of titles
    separator = guess_separator(path, sample, divides)
    count = sum(divides(text_file.cells_of(path, line, separator), separator) for line in sample)
    return separator if 2 * count + (separator == " ") > len(sample) else None


def _empty_rows(content: str, top: int) -> list[int]:
    if not _EMPTY_ROW.search(content):
        return []
    below = enumerate(content.split("\n")[top:], top + 1)
    return [number for number, text in below if _EMPTY_ROW.match(text)]


def _usual_width(rows: list[tuple[str, ...]]) -> int:
    """Empty cells at the end of every row do not count."""
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    while width > 1 and not any(len(row) >= width and row[width - 1] for row in rows):
        width -= 1
    return width


def _without_empty_end(row: tuple[str, ...], width: int) -> tuple[str, ...]:
    while len(row) > width and not row[-1]:
        row = row[:-1]
    return row


def _is_value(cell: str) -> bool:
    return text_file.is_number(cell) or cell.lower() in _TRUTH


def _with_truths(cells: list[str]) -> list[str]:
    if all(cell.lower() in _TRUTH for cell in cells if cell):
        return [_TRUTH.get(cell.lower(), "") for cell in cells]
    return cells


def _header_row(rows: list[tuple[str, ...]], width: int, classes: Container[object]) -> int | None:
    """Rows above the header are titles. All below it are data, even if damaged."""
    ending = rows[len(rows) // 2 :][-50:]
    filled = [[row[at] for row in ending if len(row) > at and row[at]] for at in range(width)]
    numeric = [at for at, own in enumerate(filled) if 2 * sum(map(_is_value, own)) > len(own)]
    worded = []
    for number, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        if len(row) != width or not all(row[1:]):
            continue
        # pandas leaves the heading of its index empty, and numbers columns that have no names.
        counted = bool(row[0]) and any(_is_value(row[at]) for at in numeric)
        recurs = (
            row[at] in classes or any(row[at] in other[at : at + 1] for other in rows[number + 1 :])
            for at in range(width)
            if at not in numeric
        )
        if counted or any(recurs):
            break
        if any(text_file.heading(cell) in LABEL_HEADINGS for cell in row):
            return number
        if numeric and width > 1:
            return number
        worded.append(number)
    return worded[-1] if numeric and len(worded) in (1, 2) else None
