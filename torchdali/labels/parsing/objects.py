"""Reads columns from JSON, JSON Lines, a DataFrame, or Python's lists and dicts."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torchdali.core.errors import AnnotationError
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.columns import (
    SAMPLE_ROWS,
    Columns,
    Wanted,
    chosen_columns,
    positions_of,
)

_FORM = "Give a list of objects with the same keys, or an object of columns."


def from_json(path: str, text: str, wanted: Wanted, optional: Sequence[str] = ()) -> Columns:
    first, _, rest = text.strip().partition("\n")
    whole_lines = first.rstrip().endswith(("}", "]")) and rest.lstrip()[:1] in ("{", "[")
    if not (whole_lines or (path.lower().endswith((".jsonl", ".ndjson")) and first[:1] != "[")):
        return from_objects(path, text_file.parse_json(path, text), wanted, optional)
    lines = [(at, line) for at, line in enumerate(text.split("\n"), 1) if line.strip()]
    records = [text_file.parse_json(path, line, number) for number, line in lines]
    return _of_records(path, records, wanted, optional, [number for number, _ in lines].__getitem__)


def from_objects(
    source: str, content: Any, wanted: Wanted, optional: Sequence[str] = ()
) -> Columns:
    if hasattr(content, "columns"):
        headings = list(content.columns)
        chosen = _chosen(source, headings, wanted, optional)
        cells: Any = {role: _listed(content[headings[at]]) for role, at in chosen.items()}
        others = functools.partial(_others, headings, chosen, content.__getitem__)
        return _checked(Columns(source, cells, "row {} (counted from 0)".format, others))
    if not isinstance(content, Mapping):
        return _of_records(source, content, wanted, optional, _entry)
    lists = [one for one in content.values() if isinstance(one, list) and one]
    inner = [
        one for one in lists if isinstance(one[0], Mapping) and positions_of([*one[0]], wanted)
    ]
    if len(inner) == 1:
        return _of_records(source, inner[0], wanted, optional, _entry)
    headings = list(content)
    chosen = _chosen(source, headings, wanted, optional)
    columns = {role: content[headings[at]] for role, at in chosen.items()}
    # pandas writes a column as an object from the index to the values.
    index = next((list(one) for one in columns.values() if isinstance(one, Mapping)), [])
    for role, column in columns.items():
        if isinstance(column, Mapping):
            columns[role] = [column.get(key, float("nan")) for key in index]
        elif isinstance(column, str) or not hasattr(column, "__len__"):
            columns[role] = [column]
    cells = {role: _listed(one) for role, one in columns.items()}
    others = functools.partial(_others, headings, chosen, content.__getitem__)
    return _checked(Columns(source, cells, _entry, others))


def _others(
    headings: list[Any], chosen: dict[str, int], column: Callable[[Any], Any]
) -> dict[Any, list[Any]]:
    """The first rows of the columns that were not chosen."""

    def sample(cells: Any) -> list[Any]:
        if isinstance(cells, str) or not isinstance(cells, Iterable):
            return [cells]
        cells = cells.values() if isinstance(cells, Mapping) else cells
        return list(itertools.islice(cells, SAMPLE_ROWS))

    rest = (name for at, name in enumerate(headings) if at not in chosen.values())
    return {name: sample(column(name)) for name in rest}


def _entry(row: int) -> str:
    return f"entry {row + 1}"


def _listed(column: Any) -> list[Any]:
    return column.to_list() if hasattr(column, "to_list") else list(column)


def _chosen(
    source: str, headings: list[Any], wanted: Wanted, optional: Sequence[str]
) -> dict[str, int]:
    """Columns may also be wanted by position, which is written as digits."""
    if all(str(at).isdecimal() for role in wanted.keys() - optional for at in wanted[role]):
        headings = list(range(len(headings)))
    return chosen_columns(source, headings, wanted, optional, None)


def _checked(columns: Columns) -> Columns:
    if len(lengths := set(map(len, columns.cells.values()))) > 1:
        cause = f"its columns have {min(lengths)} and {max(lengths)} values"
        raise AnnotationError(columns.source, cause, remedy=_FORM)
    if not min(lengths):
        raise AnnotationError(columns.source, "there are no rows", remedy=_FORM)
    return columns


def _of_records(
    source: str,
    records: Any,
    wanted: Wanted,
    optional: Sequence[str],
    place: Callable[[int], int | str],
) -> Columns:
    if not isinstance(records, Sequence) or isinstance(records, str) or not records:
        raise AnnotationError(source, "there are no rows", remedy=_FORM)
    columns = Columns(source, {}, place)
    kinds: Any = Mapping if isinstance(records[0], Mapping) else (list, tuple)
    odd = {kind for kind in set(map(type, records)) if not issubclass(kind, kinds)}
    wrong = [type(record) in odd for record in records] if odd else ()
    columns.refuse(wrong, lambda row: f"{str(records[row])[:60]!r} is not a row", _FORM)
    if kinds is Mapping:
        keys = list(dict.fromkeys(itertools.chain.from_iterable(records)))
    else:
        keys = list(range(len(records[0])))
    chosen = _chosen(source, keys, wanted, optional)

    def column(key: Any) -> Iterable[Any]:
        return (
            one[key] for one in records if key in (one if kinds is Mapping else range(len(one)))
        )

    columns.others = functools.partial(_others, keys, chosen, column)
    for role, at in chosen.items():
        cells: list[Any] = []
        try:
            cells.extend(record[keys[at]] for record in records)
        except LookupError:
            raise columns.error(len(cells), f"there is no {keys[at]!r}", _FORM) from None
        columns.cells[role] = cells
    return columns
