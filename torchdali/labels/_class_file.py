"""A file that lists classes: a name on each line, with or without its id."""

from __future__ import annotations

import re

from torchdali.core.errors import AnnotationError
from torchdali.labels import _text
from torchdali.labels._text import Line

_ID = r'"?(?P<id>\d+)(?:\.0+)?"?'
_ID_FIRST = re.compile(rf"{_ID} *(?P<mark>[\s,;|:])\s*(?P<name>\S.*)", re.ASCII)
_ID_LAST = re.compile(rf"(?P<name>.*?\S) *(?P<mark>[\s,;|:])\s*{_ID}", re.ASCII)
_HEADINGS = {"class", "classes", "classname", "label", "labels", "name"}
_FORM = "Write `name` or `id name` on each line, and quote a name that holds the separator."


def read_classes(path: str) -> list[str]:
    lines = [
        Line(line.number, line.text.strip("\t ,;|"))
        for line in _text.read_lines(path)
        if not _text.is_comment(line)
    ]
    if lines and _text.heading(lines[0].text) in _HEADINGS:
        lines = lines[1:]
    if not lines:
        raise AnnotationError(path, "the file lists no class", remedy=_FORM)
    named = _by_id(path, lines) or [(line, _text.cells_of(path, line, None)) for line in lines]
    names: dict[str, None] = {}
    for line, cells in named:
        if len(cells) > 1:
            raise AnnotationError(path, f"the line has {len(cells) + 1} cells", line.number, _FORM)
        if cells[0] in names:
            cause = f"{cells[0]!r} is not a new class name"
            raise AnnotationError(path, cause, line.number, "List each class once.")
        names[cells[0]] = None
    return list(names)


def _by_id(path: str, lines: list[Line]) -> list[tuple[Line, list[str]]] | None:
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
    if max(by_id) != len(by_id) - 1:
        cause = f"{len(by_id)} classes have ids from {min(by_id)} to {max(by_id)}"
        remedy = "Number them from 0 without gaps, or pass `classes` as a list of names."
        raise AnnotationError(path, cause, by_id[max(by_id)][0].number, remedy)
    return [by_id[number] for number in range(len(by_id))]
