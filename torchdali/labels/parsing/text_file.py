"""Reads text files as people and spreadsheets save them, in any usual encoding and line ending."""

from __future__ import annotations

import csv
import gzip
import json
import os
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

from torchdali.core import json_text
from torchdali.core.errors import AnnotationError

Path = str | os.PathLike[str]
PATHS = str, os.PathLike

MAX_BYTES = 1 << 30
_EMPTY = ["".encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32")]
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")
FILLER = " \t,;|\"'"
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.I | re.ASCII)
GROUPED = re.compile(r"[1-9]\d{0,2}([ ,.'\u202f]\d{3})+([.,]\d+)?", re.ASCII)  # as in 1 250.5
WRAPPING = re.compile(r"sep=.|```\w*")  # Excel's note of its separator, or a Markdown fence
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's #REF! is a damaged cell
SEPARATORS = "\t;|,"
_LOAD = "If you trust it, pass pandas.read_pickle(path) to labels.table in place of the path."


class Line(NamedTuple):
    """A line of text and its number in the file, counted from 1."""

    number: int
    text: str


@dataclass
class Lines:
    """Some lines of a file, kept as two columns.

    An object for each of a million lines would double the time that reading takes, since the
    garbage collector visits them all again and again. It does not track strings and numbers.
    """

    numbers: list[int]
    texts: list[str]

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, at: int) -> Line:
        return Line(self.numbers[at], self.texts[at])

    def __iter__(self) -> Iterator[Line]:
        return map(Line, self.numbers, self.texts)

    def part(self, start: int | None, stop: int | None = None) -> Lines:
        return Lines(self.numbers[start:stop], self.texts[start:stop])

    def where(self, test: Callable[[str], object]) -> Lines:
        kept = list(map(test, self.texts))
        return Lines(list(compress(self.numbers, kept)), list(compress(self.texts, kept)))

    def without_comments(self) -> Lines:
        return self.where(lambda text: not is_comment(text))


def read_text(path: str, member: str | None = None) -> str:
    """Without invisible characters, and with "\\n" for any line end.

    The file may be gzipped, or be a zip archive that holds `member`.
    """
    if path.lower().endswith((".pkl", ".pickle", ".pt", ".pth")):
        raise AnnotationError(path, "pickles can run code, so they are never opened", None, _LOAD)
    data = _read_bytes(path, member)
    text = "" if data in _EMPTY else _decode(data)
    if text is None or "\0" in text:
        remedy = "Save it as text, such as CSV, in UTF-8."
        raise AnnotationError(
            path, "this is not a text file in Unicode or Windows-1252", remedy=remedy
        )
    if not text.isascii() or "\x1a" in text:
        text = _INVISIBLE.sub("", text).replace("\xa0", " ").replace("\u2212", "-")
    return re.sub(r"\r*\n|\r", "\n", text) if "\r" in text else text


def _read_bytes(path: str, member: str | None) -> bytes:
    try:
        with open(path, "rb") as file:
            stream: Any = file
            size, magic = os.fstat(file.fileno()).st_size, file.peek(2)[:2]
            if magic == b"\x1f\x8b":
                stream = gzip.open(file)
            elif magic == b"PK" and member:
                archive = zipfile.ZipFile(file)
                stream, size = archive.open(member), archive.getinfo(member).file_size
            chunks, total = [], 0
            while max(size, total) <= MAX_BYTES and (chunk := stream.read(1 << 22)):
                chunks.append(chunk)
                total += len(chunk)
    except (OSError, EOFError, KeyError, RuntimeError, zlib.error, zipfile.BadZipFile) as error:
        cause = f"the file cannot be read ({getattr(error, 'strerror', None) or error})"
        raise AnnotationError(path, cause, remedy="Check the path, and the file.") from error
    if max(size, total) > MAX_BYTES:
        cause = f"it holds over {MAX_BYTES:,} bytes, which is the limit for a label file"
        raise AnnotationError(path, cause, remedy="Check the path, or split the file.")
    return b"".join(chunks)


def _decode(data: bytes) -> str | None:
    from bs4 import UnicodeDammit

    # It tries a byte order mark, and then these. What it guesses after them is not taken, since
    # that depends on the detector that is installed, and detectors misread short files.
    listed = [json.detect_encoding(data), "cp1252"]
    decoded = UnicodeDammit(data, user_encodings=listed)
    is_listed = decoded.original_encoding in (decoded.detector.sniffed_encoding, *listed)
    is_exact = is_listed and not decoded.contains_replacement_characters
    return decoded.unicode_markup if is_exact else None


def read_lines(path: str) -> Lines:
    return lines_of(read_text(path))


def lines_of(content: str) -> Lines:
    """The lines that hold anything, with their numbers in the file."""
    texts = content.split("\n")
    lines = Lines(list(range(1, len(texts) + 1)), texts).where(lambda text: text.strip(FILLER))
    for end in (0, -1):
        if lines and WRAPPING.fullmatch(lines[end].text):
            del lines.numbers[end], lines.texts[end]
    return lines


def is_json(text: str) -> bool:
    return re.match(r'\s*(\{\s*["}]|\[\s*([-"{\[\]\d]|$))', text) is not None


def is_xml(text: str) -> bool:
    return re.match(r"\s*<(\?xml|!|[A-Za-z_][^<>]*>\s*<)", text) is not None


def refuse_markup(path: str, text: str) -> None:
    """Raise for XML and JSON, whose lines would pass for class names."""
    if is_xml(text) or is_json(text):
        cause = f"this is {'XML' if is_xml(text) else 'JSON'}, not text with a row a line"
        remedy = "Use the reader of the tool that wrote it, such as labels.cvat, or labels.table."
        raise AnnotationError(path, cause, remedy=remedy)


def parse_json(path: str, text: str | bytes, line: int = 1, object_hook: Any = None) -> Any:
    """`text` begins at that line of the file."""
    remedy = "Correct the file, or fetch it again if it is cut short."
    try:
        return json_text.loads(text, object_hook)
    except json.JSONDecodeError as error:
        cause = f"this is not valid JSON at column {error.colno} ({error.msg})"
        raise AnnotationError(path, cause, line - 1 + error.lineno, remedy) from None
    except UnicodeDecodeError:
        remedy = "Save it as JSON, in UTF-8."
        raise AnnotationError(path, "this is not Unicode text", None, remedy) from None
    except ValueError as error:
        raise AnnotationError(path, f"this JSON cannot be read ({error})", None, remedy) from None


def is_comment(text: str) -> bool:
    return "#" in text and _COMMENT.match(text) is not None


def cells_of(path: str, line: Line, separator: str | None) -> list[str]:
    text = line.text
    if '"' not in text:
        cells = [text] if separator is None else text.split(separator.strip(" ") or None)
    else:
        text = " ".join(text.split()) if separator == " " else text.strip(" ")
        try:
            cells = next(csv.reader([text], delimiter=separator or "\x1f", skipinitialspace=True))
        except csv.Error as error:
            raise AnnotationError(path, str(error), line.number, "Correct the line.") from None
    return [cell.strip() for cell in cells]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def to_number(cell: str) -> float:
    """A cell for which `is_number` holds. A comma that is left in a cell is a decimal comma."""
    return float(cell.replace(",", "."))


def check_decimal_marks(path: str, cells: list[tuple[int, str]]) -> None:
    """Refuse commas among decimal points, where 1,250 could as well be a thousand and more."""
    if any("." in cell for _, cell in cells):
        for number, cell in cells:
            if "," in cell:
                cause = f"{cell!r} has a comma, while other numbers have a decimal point"
                raise AnnotationError(path, cause, number, "Write all numbers in one way.")


def folded(word: str) -> str:
    """What is left of a word however it is typed."""
    return unicodedata.normalize("NFKC", word).casefold().strip(". ")


def heading(cell: str) -> str:
    """A header cell without its letter case and punctuation."""
    return re.sub(r"[\W_]", "", cell.casefold())
