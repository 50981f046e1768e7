"""Reads a file that lists classes: a name on each line, with or without its id, or JSON."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from torchdali.core.errors import AnnotationError
from torchdali.core.plurals import counted
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.sheet import LABEL_HEADINGS
from torchdali.labels.parsing.text_file import Line

_ID = r'"?(?P<id>\d+)(?:\.0+)?"?'
_ID_FIRST = re.compile(rf"{_ID} *(?P<mark>[\s,;|:])\s*(?P<name>\S.*)", re.ASCII)
_ID_LAST = re.compile(rf"(?P<name>.*?\S) *(?P<mark>[\s,;|:])\s*{_ID}", re.ASCII)
_HEADINGS = {"class", "classes", "classname", "label", "labels", "name"}
_FORM = "Write `name` or `id name` on each line, and quote a name that holds the separator."


def read_classes(path: str, published: Sequence[int] = ()) -> list[str]:
    """In the order of their ids, which count from 0.

    A data set may be `published` with one of some numbers of classes. Its list may then count from
    1, and with that number of classes have any ids. That number also tells a title from a class.
    """
    by_id = read_numbered(path, published)
    ids = [number for number, _ in by_id.values()]
    # A list from 0 that has lost its first line counts from 1 too.
    from_one = published and ids[0] == 1 and len(ids) + 1 not in published
    if ids[-1] != len(ids) - (not from_one) and len(ids) not in published:
        cause = f"it has {counted(len(ids), 'class')}, with ids from {ids[0]} to {ids[-1]}"
        remedy = "Number them from 0 without gaps, or pass `classes` as a list of names."
        raise AnnotationError(path, cause, max(by_id.values())[1], remedy)
    return list(by_id)


def read_numbered(path: str, published: Sequence[int]) -> dict[str, tuple[int, int | None]]:
    """Each name's id and line, in the order of the ids. Names alone are numbered from 0."""
    text = text_file.read_text(path)
    if path.lower().endswith(".json") or text_file.is_json(text):
        return {name: (number, None) for number, name in enumerate(_from_json(path, text))}
    text_file.refuse_markup(path, text)
    lines = [
        Line(line.number, line.text.strip("\t ,;|"))
        for line in text_file.lines_of(text).without_comments()
    ]
    if lines and text_file.heading(lines[0].text) in _HEADINGS:
        lines = lines[1:]
    if not lines:
        raise AnnotationError(path, "the file lists no class", remedy=_FORM)
    by_id = _by_id(path, lines) or {
        number: (line, text_file.cells_of(path, line, None))
        for number, line in enumerate(_below_title(path, lines, published))
    }
    names: dict[str, tuple[int, int | None]] = {}
    for number, (line, cells) in sorted(by_id.items()):
        if len(cells) > 1:
            raise AnnotationError(path, f"the line has {len(cells) + 1} cells", line.number, _FORM)
        if cells[0] in names:
            cause = f"{cells[0]!r} is not a new class name"
            raise AnnotationError(path, cause, line.number, "List each class once.")
        names[cells[0]] = number, line.number
    return names


def _below_title(path: str, lines: list[Line], published: Sequence[int]) -> list[Line]:
    """Without ids, a title or a header looks like a class. It would shift every id."""
    if len(lines) in published or len(lines) < 2:
        return lines
    gaps = [at for at in range(1, len(lines)) if lines[at].number > lines[at - 1].number + 1]
    top = gaps[0] if gaps and gaps[0] <= 3 else 0
    if published and len(lines) - top in published:
        return lines[top:]
    headed = len(lines) > top + 1 and _may_be_a_heading(lines[top].text, lines[top + 1].text)
    sure = top and published and text_file.heading(lines[top].text) in _HEADINGS
    if headed and (sure or len(lines) - top - 1 in published):
        return lines[top + 1 :]
    if gaps == [1] or headed or len(lines) - 1 in published:
        cause = f"{lines[0].text[:100]!r} may be a class, or a title that would shift every id"
        remedy = "Remove a title. If it is a class, pass a list of names, or give each line an id."
        raise AnnotationError(path, cause, lines[0].number, remedy)
    return lines


def _may_be_a_heading(text: str, below: str) -> bool:
    """pandas heads a column that has no name with 0."""
    return text_file.heading(text) in _HEADINGS | LABEL_HEADINGS or (
        text == "0" and not text_file.is_number(below)
    )


def _from_json(path: str, text: str) -> list[str]:
    """A list of names, or an object from names to ids or from ids to names."""
    content = text_file.parse_json(path, text)
    pairs: list[tuple[Any, Any]] = list(enumerate(content)) if isinstance(content, list) else []
    if isinstance(content, dict):
        ids_first = all(key.isdecimal() for key in content)
        pairs = [pair if ids_first else pair[::-1] for pair in content.items()]
    by_id = {str(number).strip(): name for number, name in pairs if isinstance(name, str)}
    names = [by_id.get(str(number), "") for number in range(len(pairs))]
    if not names or not all(names) or len(set(names)) < len(names):
        cause = "it does not give distinct class names the ids 0, 1, 2 and so on"
        raise AnnotationError(path, cause, remedy='Write {"name": id, ...} or ["name", ...].')
    return names


def _by_id(path: str, lines: list[Line]) -> dict[int, tuple[Line, list[str]]] | None:
    """Each id's line, and the other cells of that. None without ids."""
    for form in (_ID_FIRST, _ID_LAST):
        matches = [form.fullmatch(line.text) for line in lines]
        found = [match for match in matches if match]
        # "level 0" and "level 1" are two names, not one name with two ids.
        distinct = form is _ID_FIRST or len({match["name"] for match in found}) == len(found)
        if 2 * len(found) > len(lines) and distinct:
            break
    else:
        return None
    below_header = matches.index(found[0])
    by_id = {}
    for line, match in zip(lines[below_header:], matches[below_header:], strict=True):
        if not match or int(match["id"]) in by_id:
            raise AnnotationError(path, "the line has no new class id", line.number, _FORM)
        separator = match["mark"] if match["mark"] in text_file.SEPARATORS else None
        cells = text_file.cells_of(path, Line(line.number, match["name"]), separator)
        by_id[int(match["id"])] = line, cells
    return by_id
