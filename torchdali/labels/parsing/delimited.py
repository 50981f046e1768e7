"""Reads text with one row a line, either under a header or in a shape that the caller knows."""

from __future__ import annotations

import csv
import itertools
import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torchdali.core.errors import AnnotationError
from torchdali.core.plurals import counted
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.columns import (
    CLOCK,
    SAMPLE_ROWS,
    Columns,
    Wanted,
    chosen_columns,
    positions_of,
    transposed,
)
from torchdali.labels.parsing.separators import guess_separator
from torchdali.labels.parsing.text_file import Line, Lines
from torchdali.media.video.names import is_video_name

_TOP = 20  # the lines within which a header or the first row has to come
_SAMPLE = 50
_LIKE_A_NAME = re.compile(r"\w[/\\]\w*[^\W\d]|_\d|^[\d#]")  # a path, an id, or #REF!
_YEAR = re.compile(r"(19|20)\d\d")
_WORD = re.compile(r"^[^\W\d]|[/\\]")
_HASH_NAME = re.compile(r"#\w\S*[_.]")
_QUOTE = (
    "Give every row the same columns, and quote cells that hold the separator. Decimal commas "
    "need semicolons or tabs between cells."
)


def read_named(
    path: str,
    wanted: Wanted,
    optional: Sequence[str] = (),
    text: str | None = None,
    title_lines: int = _TOP,
) -> Columns:
    """Read the wanted columns by their headings.

    The header also shows which separator the file has. Lines above it are taken as a title.
    """
    lines = (text_file.read_text(path) if text is None else text).split("\n")
    top, separator, header = _find_header(path, lines, wanted, title_lines)
    chosen = chosen_columns(path, header, wanted, optional, top)
    pick, width = operator.itemgetter(*chosen.values(), 0), len(header)
    rows, numbers, hashed = [], [], []
    key, headings = min(chosen.values()), list(map(text_file.heading, header))
    repeat = header[key].lower()
    for number, cells in records(path, lines, top, separator):
        # An editor may strip the empty cells at the end of a row that tabs divide.
        if len(cells) < width and separator == "\t" and len(cells) > 1:
            cells += [""] * (width - len(cells))
        if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
            if text_file.is_comment(cells[0]) or text_file.WRAPPING.fullmatch(cells[0]):
                continue
            cause = f"the row has {counted(len(cells), 'cell')}, and the header has {width}"
            raise AnnotationError(path, cause, number, _QUOTE)
        # Files that were joined repeat their header.
        if cells[key].lower() == repeat and list(map(text_file.heading, cells[:width])) == headings:
            continue
        if cells[0][:1] == "#" and text_file.is_comment(lines[number - 1]):
            if cells[0].startswith("# "):
                continue
            hashed.append(number)
        rows.append(pick(cells))
        numbers.append(number)
    if not rows:
        raise AnnotationError(path, "the file has only a header", top, "Fetch or fill it.")
    if chosen.get("video") != 0:
        _refuse_some_hashes(path, hashed, len(rows))
    columns = zip(chosen, transposed(rows, len(chosen)), strict=True)

    def others() -> dict[str, list[Any]]:
        sample = itertools.islice(records(path, lines, top, separator), SAMPLE_ROWS)
        cells = transposed([(*row, *[""] * width) for _, row in sample], width)
        return {header[at]: cells[at] for at in range(width) if at not in chosen.values()}

    title = [
        text_file.cells_of(path, Line(*one), separator) for one in enumerate(lines[: top - 1], 1)
    ]
    return Columns(path, dict(columns), numbers.__getitem__, others, title)


def _refuse_some_hashes(path: str, hashed: list[int], rows: int) -> None:
    """A video's name that begins with "#" is held against the files. No other cell can be."""
    if 0 < len(hashed) < rows:
        cause = 'the line begins with "#", and may be a row or a comment'
        remedy = 'Quote its first cell if it is a row. Otherwise put a space after the "#".'
        raise AnnotationError(path, cause, hashed[0], remedy)


def _find_header(
    path: str, lines: list[str], wanted: Wanted, title_lines: int
) -> tuple[int, str, list[str]]:
    """The line, separator and cells that give the most of the wanted headings."""
    filled = (Line(at, text) for at, text in enumerate(lines, 1) if text.strip(text_file.FILLER))
    top = list(itertools.islice(filled, title_lines + _SAMPLE))
    if not top:
        raise AnnotationError(path, "the file is empty", remedy="Fetch or fill it.")

    def fit(cells: list[str], separator: str) -> float:
        """Without any of the headings, the error should still show the right cells."""
        return len(positions_of(cells, wanted)) ** 2 + (len(cells) > 1 and separator != " ") / 1e4

    sample = Lines(*map(list, zip(*top[:title_lines], strict=True)))
    separator = guess_separator(path, sample, fit)
    rows = [text_file.cells_of(path, line, separator) for line in top]

    def merit(at: int) -> tuple[int, ...]:
        """A title or a comment may name the columns too."""
        cells, below = _trimmed(rows[at][:]), rows[at + 1 :][-10:]
        found = len(positions_of(cells, wanted))
        fitting = sum(len(_trimmed(row[:])) <= len(cells) <= len(row) for row in below if found)
        plain = found > 0 and not text_file.is_comment(top[at].text)
        return found, 2 * fitting > len(below), plain, -at

    at = max(range(len(sample)), key=merit)
    return top[at].number, separator, _trimmed(rows[at])


def records(
    path: str, lines: list[str], top: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """The rows below line `top` that hold anything. A quoted cell may have several lines."""
    below: Any = lines[top:]
    if separator == " ":
        below = [line.replace("\t", " ") for line in below]
    below = map("{}\n".format, map(str.strip, below, itertools.repeat(" ")))
    reader = csv.reader(below, delimiter=separator, skipinitialspace=True, strict=True)
    number = top + 1
    try:
        for cells in reader:
            if cells and (
                cells[0].strip(text_file.FILLER) or "".join(cells).strip(text_file.FILLER)
            ):
                yield number, cells
            number = top + reader.line_num + 1
    except csv.Error as error:
        remedy = "Close each quote at its cell's end, and double the quotes within a cell."
        raise AnnotationError(path, f"the row cannot be read ({error})", number, remedy) from None


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


@dataclass
class TextRows:
    """The rows of a file without a header, each split into cells."""

    path: str
    cells: list[tuple[str, ...]]
    lines: list[int]
    separator: str
    form: str
    titled: bool  # whether any lines above them were passed over

    def columns(self, roles: Sequence[str], least: int, most: float | None = None) -> Columns:
        """Each row has `least` to `most` cells, by default one a role. Missing ones are empty."""
        most = len(roles) if most is None else most
        widths = set(map(len, self.cells))
        if not least <= min(widths) <= max(widths) <= most:
            row = next(at for at, one in enumerate(self.cells) if not least <= len(one) <= most)
            cause = f"the line has {counted(len(self.cells[row]), 'field')}"
            raise AnnotationError(self.path, cause, self.lines[row], self.form)
        width = min(max(widths), len(roles))
        rows = self.cells if min(widths) >= width else [row + ("",) * width for row in self.cells]
        columns = transposed(rows, width)
        cells: dict[str, Sequence[Any]] = dict(zip(roles, columns, strict=False))

        def others() -> dict[str, list[Any]]:
            sample, last = self.cells[:SAMPLE_ROWS], max(widths)
            rest = transposed([row + ("",) * last for row in sample], last)
            return {f"column {at}": rest[at] for at in range(width, last)}

        return Columns(self.path, cells, self.lines.__getitem__, others)


def read_shaped(
    path: str, shape: str, form: str, spaced_names: bool = False, names_first: bool = True
) -> TextRows:
    """Read a file whose format has no header, passing over any header or title that it was given.

    `shape` is a regular expression for a row, in which a cell is `n` for a number or a time, `v`
    for a video file, `e` if it is empty and `t` otherwise. It finds the separator and the first
    row. `form` is the remedy for a line that does not fit. With `spaced_names`, spaces do not
    divide what comes before a row's last word.
    """
    lines, pattern = text_file.read_lines(path), re.compile(shape)

    def tidied(cells: list[str], separator: str) -> list[str]:
        cells = _trimmed(cells)
        return _with_whole_name(cells, spaced_names) if separator == " " else cells

    def cells_fit(cells: list[str], separator: str) -> bool:
        cells = tidied(cells, separator)
        # Else a file with "1 250" in its cells would only fit when it is divided at its spaces.
        grouped = (len(cells) > 1 and text_file.GROUPED.fullmatch(cell) for cell in cells)
        kinds = ("n" if one else _kind(cell) for cell, one in zip(cells, grouped, strict=True))
        return pattern.fullmatch("".join(kinds)) is not None

    def split(line: Line, separator: str) -> list[str]:
        return tidied(text_file.cells_of(path, line, separator), separator)

    def fits(line: Line, separator: str) -> bool:
        return cells_fit(text_file.cells_of(path, line, separator), separator)

    # The end of a file is clear of titles.
    separator = guess_separator(path, lines.part(-_SAMPLE), cells_fit)
    # Some of HMDB51's names begin with "#".
    lines = lines.where(lambda text: not text_file.is_comment(text) or _HASH_NAME.match(text))
    if not lines:
        raise AnnotationError(path, "the file has no rows", remedy=form)
    first = next((at for at, line in enumerate(lines.part(0, _TOP)) if fits(line, separator)), None)
    width = len(split(lines[first or 0], separator))
    for line in lines.part(0, 1 if first is None else first):
        cells = _trimmed(text_file.cells_of(path, line, separator))
        if first is None or _is_damaged_row(cells, separator, width):
            cause = f"{line.text.strip()[:100]!r} is not a row of this format"
            raise AnnotationError(path, cause, line.number, form)
    lines = lines.part(first)
    if not names_first:
        _refuse_some_hashes(path, lines.where(text_file.is_comment).numbers, len(lines))
    # The quick way, for lines with nothing to unquote, strip or join.
    plain, escaped = separator.strip() or None, re.escape(separator)
    unusual = re.compile(rf'["\s]|{escaped}$' if plain else r'["\t]| [^ ]*[^\d. ]').search
    rows = [
        tuple(split(lines[at], separator) if unusual(text) else text.split(plain))
        for at, text in enumerate(lines.texts)
    ]
    return TextRows(path, rows, lines.numbers, separator, form, bool(first))


def _kind(cell: str) -> str:
    if text_file.is_number(cell) or CLOCK.fullmatch(cell):
        return "n"
    return "v" if is_video_name(cell) else "t" if cell else "e"


def _is_damaged_row(cells: list[str], separator: str, width: int) -> bool:
    """A title has words, and perhaps a year or a date. With any other number it is long."""
    kinds = "".join(map(_kind, cells))
    if "v" in kinds or kinds[:1] in "ne" or kinds.count("n") > 1:
        return True
    has_cells = len(cells) > 1 and separator != " "
    if "n" in kinds and not _YEAR.fullmatch(cells[kinds.index("n")]) and len(cells) <= width:
        return True
    return bool(_LIKE_A_NAME.search(cells[0]) or (has_cells and re.search(r"\d", cells[0])))


def _with_whole_name(cells: list[str], spaced: bool) -> list[str]:
    """Spaces do not divide a name that ends in a video's extension."""
    ends = [at for at, cell in enumerate(cells) if is_video_name(cell)]
    if spaced and not ends:
        ends = [at for at, cell in enumerate(cells) if _WORD.search(cell)][-1:]
    return [" ".join(cells[: ends[0] + 1]), *cells[ends[0] + 1 :]] if ends else cells
