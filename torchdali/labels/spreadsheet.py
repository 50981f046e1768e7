"""Writes CSV files in which users' text stays text when a spreadsheet opens them.

A spreadsheet runs a cell such as `=1+1`, and rewrites `007`, `3-4` and `MARCH1`, quoted or not. An
apostrophe in front stops both, and `labels.table` takes it off again.
"""

from __future__ import annotations

import csv
import functools
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from torchdali.io.atomic_write import atomic_write

_FORMULA = re.compile(r"[=+\-@#\s]|(true|false)$")
# The only words in what a spreadsheet takes for a number, a date or a time.
_MONTHS = "january february march april may june july august september october november december"
_NUMERIC_WORDS = {
    *(month[:length] for month in _MONTHS.split() for length in (3, 4, 9)),
    *("a", "am", "p", "pm", "e", "t", "z"),
}


def _needs_guard(text: str) -> bool:
    """Apostrophes of its own are looked past, so that one can always be taken off again."""
    text = unicodedata.normalize("NFKC", text.lstrip("'")).lower()
    if _FORMULA.match(text):
        return True
    return bool(re.search(r"\d", text)) and _NUMERIC_WORDS.issuperset(re.findall(r"[^\W\d]+", text))


def guarded(text: str) -> str:
    return f"'{text}" if _needs_guard(text) else text


def unguarded(cells: Sequence[str]) -> Sequence[str]:
    """Undo `guarded` in a column of a text file."""
    marked = (cell for cell in set(cells) if cell[:1] == "'" and _needs_guard(cell))
    plain = {cell: cell[1:] for cell in marked}
    return [plain.get(cell, cell) for cell in cells] if plain else cells


def write_csv(
    path: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    """Write all of the file or none of it."""
    guard = functools.cache(guarded)
    safe = [tuple(guard(cell) if isinstance(cell, str) else cell for cell in row) for row in rows]
    is_ascii = all(cell.isascii() for row in safe for cell in row if isinstance(cell, str))
    # Without the mark, Excel takes UTF-8 for the local code page.
    encoding = "utf-8" if is_ascii else "utf-8-sig"
    with atomic_write(Path(path).expanduser().resolve()) as draft:
        with open(draft, "w", encoding=encoding, newline="") as file:
            csv.writer(file).writerow(header)
            csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(safe)
