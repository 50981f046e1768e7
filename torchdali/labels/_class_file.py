"""A file that lists classes: a name on each line, with or without its id, or JSON."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from torchdali.core.errors import AnnotationError
from torchdali.labels import _text
from torchdali.labels._report import report
from torchdali.labels._text import Line

_ID = r'"?(?P<id>\d+)(?:\.0+)?"?'
_ID_FIRST = re.compile(rf"{_ID} *(?P<mark>[\s,;|:])\s*(?P<name>\S.*)", re.ASCII)
_ID_LAST = re.compile(rf"(?P<name>.*?\S) *(?P<mark>[\s,;|:])\s*{_ID}", re.ASCII)
_HEADINGS = {"class", "classes", "classname", "label", "labels", "name"}
_FORM = "Write `name` or `id name` on each line, and quote a name that holds the separator."


def read_classes(path: str, published: Sequence[int] = ()) -> list[str]:
    """In the order of their ids, which count from 0.

    The list of a data set that is `published` with one of those numbers of classes may have any
    ids, and that number tells a title from a class.
    """
    if path.lower().endswith(".json"):
        return _from_json(path)
    lines = [
        Line(line.number, line.text.strip("\t ,;|"))
        for line in _text.read_lines(path)
        if not _text.is_comment(line)
    ]
    if lines and _text.heading(lines[0].text) in _HEADINGS:
        lines = lines[1:]
    if not lines:
        raise AnnotationError(path, "the file lists no class", remedy=_FORM)
    named = _by_id(path, lines, bool(published)) or [
        (line, _text.cells_of(path, line, None)) for line in _below_title(path, lines, published)
    ]
    names: dict[str, None] = {}
    for line, cells in named:
        if len(cells) > 1:
            raise AnnotationError(path, f"the line has {len(cells) + 1} cells", line.number, _FORM)
        if cells[0] in names:
            cause = f"{cells[0]!r} is not a new class name"
            raise AnnotationError(path, cause, line.number, "List each class once.")
        names[cells[0]] = None
    return list(names)


def _below_title(path: str, lines: list[Line], published: Sequence[int]) -> list[Line]:
    """Without ids, only a blank line below it sets a title apart. It would shift every id."""
    gaps = [at for at in range(1, len(lines)) if lines[at].number > lines[at - 1].number + 1]
    if not gaps or gaps[0] > 3 or len(lines) in published:
        return lines
    rest = lines[gaps[0] :]
    if (headed := _text.heading(rest[0].text) in _HEADINGS) or len(rest) in published:
        return rest[headed:]
    if gaps == [1]:
        what = f"classes in {path} stand apart, like a title"
        report(what, [lines[0].text], len(lines), "Remove the title, or else the blank line.")
    return lines


def _from_json(path: str) -> list[str]:
    """A list of names, or an object from names to ids or from ids to names."""
    content = _text.parse_json(path, _text.read_text(path))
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


def _by_id(path: str, lines: list[Line], gaps: bool) -> list[tuple[Line, list[str]]] | None:
    """The lines in the order of their ids, each with its other cells. None without ids."""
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
        separator = match["mark"] if match["mark"] in _text.SEPARATORS else None
        cells = _text.cells_of(path, Line(line.number, match["name"]), separator)
        by_id[int(match["id"])] = line, cells
    if max(by_id) != len(by_id) - 1 and not gaps:
        cause = f"{len(by_id)} classes have ids from {min(by_id)} to {max(by_id)}"
        remedy = "Number them from 0 without gaps, or pass `classes` as a list of names."
        raise AnnotationError(path, cause, by_id[max(by_id)][0].number, remedy)
    return [by_id[number] for number in sorted(by_id)]
