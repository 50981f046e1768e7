"""Holds an annotation file's cells by column, and converts them to names, numbers and times."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from torchdali.core.draws import Floats, Ints
from torchdali.core.errors import AnnotationError
from torchdali.core.reports import examples
from torchdali.labels.parsing import text_file
from torchdali.media.video.names import video_name

Wanted = Mapping[str, Sequence[str]]  # by a column's role, the headings that it may have

SAMPLE_ROWS = 10_000  # how many are looked at to tell what a column holds
CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d*)?)", re.ASCII)
_PLAIN_CLOCK = re.compile(r"^\d+:[0-5]\d:[0-5]\d(?:\.\d+)?$", re.ASCII | re.M)
_SHEET_ERROR = r"#(N/A|[A-Z/0]+[!?])"
# A spreadsheet takes a name that starts with "-" for a formula, and one of digits for a number.
_AS_A_NUMBER = r"\d+[.,]\d+(e[-+]\d+)?|\d{1,3}([.,]\d{3})+([.,]\d+)?"
_DAMAGED_NAME = re.compile(f"^({_SHEET_ERROR}|{_AS_A_NUMBER}|)$", re.M | re.I)
_DAMAGED_LABEL = re.compile(f"^{_SHEET_ERROR}$", re.M)
_WHOLE_WITH_POINT = re.compile(r"^(\d+)\.0$", re.M)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_TIME_FORM = "Write a number, or a time such as 01:02:03.45."


class Place(NamedTuple):
    """Where something stands: a file, and a line of it or else words for the spot."""

    path: str
    spot: int | str | None = None

    def error(self, cause: str, remedy: str) -> AnnotationError:
        if isinstance(self.spot, str):
            return AnnotationError(self.path, f"in {self.spot}, {cause}", None, remedy)
        return AnnotationError(self.path, cause, self.spot, remedy)


@dataclasses.dataclass
class Columns:
    """The raw cells of some columns, with enough context to name the line of a bad one."""

    source: str
    cells: dict[str, Sequence[Any]]  # by role
    place: Callable[[int], int | str]  # a row's line, or else words for where it is
    others: Callable[[], Mapping[Any, Sequence[Any]]] = dict  # the other columns' first rows
    title: Sequence[list[str]] = ()  # the cells of the lines above the header

    def error(self, row: int, cause: str, remedy: str) -> AnnotationError:
        return Place(self.source, self.place(row)).error(cause, remedy)

    def refuse(self, wrong: Any, cause: Callable[[int], str], remedy: str) -> None:
        """Raises for the first row of which `wrong` is true."""
        for row in np.flatnonzero(wrong)[:1].tolist():
            raise self.error(row, cause(row), remedy)

    def grouped(self, role: str) -> dict[Any, Columns]:
        """The rows of each value of a column."""
        rows: dict[Any, list[int]] = {}
        for row, cell in enumerate(self.cells[role]):
            rows.setdefault(cell, []).append(row)
        return {cell: self._take(own) for cell, own in rows.items()}

    def _take(self, rows: list[int]) -> Columns:
        cells: Any = {role: [own[row] for row in rows] for role, own in self.cells.items()}
        return dataclasses.replace(self, cells=cells, place=lambda row: self.place(rows[row]))

    def names(self, role: str = "video") -> list[str]:
        cells = self.cells[role]
        if set(map(type, cells)) != {str}:
            cells = [_name(cell) for cell in cells]
        text = _WHOLE_WITH_POINT.sub(r"\1", "\n".join(map(str.strip, cells)))
        remedy = "Give each row its video's name. A spreadsheet keeps names only in text cells."
        if text.count("\n") != len(cells) - 1:
            self.refuse(["\n" in cell for cell in cells], lambda _: "a name has two lines", remedy)
        if found := _DAMAGED_NAME.search(text):
            row = text.count("\n", 0, found.start())
            raise self.error(row, f"{self.cells[role][row]!r} is not a video's name", remedy)
        return text.split("\n")

    def labels(self, role: str = "label") -> Sequence[Any] | None:
        """None where the source has no such column."""
        if (cells := self.cells.get(role)) is None:
            return None
        kinds = set(map(type, cells))
        if kinds == {str} and (found := _DAMAGED_LABEL.search("\n".join({*cells}))):
            row = [found[0] in cell for cell in cells].index(True)
            raise self.error(row, f"the label is {found[0]}", "Give each row one class.")
        if np.ndarray not in kinds:
            return cells
        return [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells]

    def numbers(self, role: str, clocks: bool = False, endless: bool = False) -> Floats:
        """With `clocks`, seconds from times too. With `endless`, None and inf pass as inf."""
        cells = self.cells[role]
        values = _plain_numbers(cells)
        if values is None and clocks:
            values = _plain_clocks(cells)
        if values is None:
            if set(map(type, cells)) == {str}:
                self._check_marks(role)
            values = np.fromiter((_number(cell, clocks, endless) for cell in cells), np.float64)
        wrong = ~(np.isfinite(values) | (endless & (values > 0)))
        for row in np.flatnonzero(wrong)[:1].tolist():
            if text_file.GROUPED.fullmatch(str(cells[row]).strip()):
                cause = f"the {role} {cells[row]!r} has marks that divide thousands"
                raise self.error(row, cause, "Write the numbers without them.")
        kind, remedy = ("a time", _TIME_FORM) if clocks else ("a number", "Write a plain number.")
        remedy += " The video's end is inf." * endless
        self.refuse(wrong, lambda row: f"the {role} {cells[row]!r} is not {kind}", remedy)
        return values

    def wholes(self, role: str, least: int = 0, endless: bool = False) -> Floats:
        cells = self.cells[role]
        if (values := _plain_numbers(cells, int)) is None:
            values = self.numbers(role, endless=endless)
            marked = [isinstance(cell, str) and has_thousands(cell) for cell in cells]
            self.refuse(marked, lambda row: two_readings(cells[row]), "Write digits alone.")
        wrong = (values != np.floor(values)) | (values < least) | (np.abs(values) >= 2**53)
        cause = f"the {role} {{!r}} is not a whole number from {least} up"
        remedy = "Correct the row, or check the format and the unit."
        self.refuse(wrong & np.isfinite(values), lambda row: cause.format(cells[row]), remedy)
        return values

    def ints(self, role: str, least: int = 0) -> Ints:
        return self.wholes(role, least).astype(np.int64)

    def _check_marks(self, role: str) -> None:
        """Only the column's other numbers tell a decimal comma from one that marks thousands."""
        cells = self.cells[role]
        if not any("," in cell for cell in cells):
            return
        numbers = [(row, cell) for row, cell in enumerate(cells) if ":" not in cell]
        commas = [(row, cell) for row, cell in numbers if "," in cell]
        doubtful = len(commas) < len(numbers) and all(has_thousands(one) for _, one in commas)
        if commas and (doubtful or any("." in cell for _, cell in numbers)):
            row, cell = commas[0]
            remedy = "Write all numbers with a decimal point, and without marks for thousands."
            raise self.error(row, two_readings(cell), remedy)

    def edges(self) -> tuple[Floats, Floats]:
        """The columns "start" and "end", in seconds."""
        return self.numbers("start", clocks=True), self.numbers("end", clocks=True, endless=True)


def transposed(rows: Sequence[tuple[Any, ...]], width: int) -> list[list[Any]]:
    """Return the first `width` columns of the rows.

    Large files are read into tuples, which the garbage collector soon stops tracking. `zip(*rows)`
    would undo that gain, as it makes an iterator for each row.
    """
    return [list(map(operator.itemgetter(at), rows)) for at in range(width)]


def positions_of(headings: Sequence[Any], wanted: Wanted) -> dict[str, list[int]]:
    """For each role that some headings fit, theirs. An exact spelling comes first."""
    exact = [str(one).strip() for one in headings]
    loose = list(map(text_file.heading, exact))
    found = {}
    for role, spellings in wanted.items():
        for name in spellings:
            own, key = (exact, name) if name in exact else (loose, text_file.heading(name))
            if key and key in own:
                found[role] = [at for at, one in enumerate(own) if one == key]
                break
    return found


def chosen_columns(
    source: str, headings: Sequence[Any], wanted: Wanted, optional: Sequence[str], line: int | None
) -> dict[str, int]:
    found = positions_of(headings, wanted)
    for role, spellings in wanted.items():
        if len(places := found.get(role, [])) > 1:
            cause = f"{len(places)} columns are named {headings[places[0]]!r}"
            raise AnnotationError(source, cause, line, "Rename or remove all but one.")
        if not places and role not in optional:
            shown = ", ".join(map(str, headings[:20])) if len(headings) < 50 else examples(headings)
            cause = f"there is no column {spellings[0]!r} among its columns ({shown[:400]})"
            remedy = "Check that the file has a header, or name its columns to labels.table."
            raise AnnotationError(source, cause, line, remedy)
    return {role: places[0] for role, places in found.items()}


def _name(cell: Any) -> str:
    """Empty for what is none."""
    with contextlib.suppress(TypeError):
        return video_name(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    return ""


def has_thousands(cell: str) -> bool:
    return _THOUSANDS.fullmatch(cell.strip()) is not None


def two_readings(cell: str) -> str:
    return f"the mark in {cell!r} may be a decimal one, or may divide thousands"


def _plain_numbers(cells: Sequence[Any], kind: type = float) -> Floats | None:
    """The quick way, for a column that Python reads as it is meant."""
    types = set(map(type, cells))
    if types <= {int, kind} or (types == {str} and "_" not in "".join(cells)):
        with contextlib.suppress(ValueError, OverflowError):
            return np.fromiter(map(kind, cells), np.float64, len(cells))
    return None


def _plain_clocks(cells: Sequence[Any]) -> Floats | None:
    """The same for a column of HH:MM:SS.ss."""
    if set(map(type, cells)) != {str}:
        return None
    text = "\n".join(cells)
    if _PLAIN_CLOCK.subn("", text) != ("\n" * (len(cells) - 1), len(cells)):
        return None
    hours, minutes, seconds = np.fromstring(text.replace(":", " "), sep=" ").reshape(-1, 3).T
    return 60 * (60 * hours + minutes) + seconds


def _number(cell: Any, clocks: bool, endless: bool) -> float:
    """NaN for what is none."""
    if clocks and isinstance(cell, datetime.time):
        cell = cell.isoformat()
    if isinstance(cell, str):
        cell = cell.strip()
        if clocks and (clock := CLOCK.fullmatch(cell)):
            minutes = 60 * float(clock[1] or 0) + float(clock[2])
            return 60 * minutes + text_file.to_number(clock[3])
        return text_file.to_number(cell) if text_file.is_number(cell) else math.nan
    if clocks and isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if isinstance(cell, Real) and not isinstance(cell, (bool, np.timedelta64)):
        with contextlib.suppress(OverflowError):
            return float(cell)
    return math.inf if endless and cell is None else math.nan
