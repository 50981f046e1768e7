"""A table of the user's own, in any of the usual forms."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

from torchdali.core.errors import AnnotationError
from torchdali.labels import _text
from torchdali.labels._classes import ClassList, Label
from torchdali.labels._columns import Columns, Wanted
from torchdali.labels._delimited import read_named, read_shaped
from torchdali.labels._records import from_json, from_objects
from torchdali.labels._report import one_of, rate_or_none
from torchdali.labels._sheet import LABEL_HEADINGS
from torchdali.labels._table import UNITS, Table, table_of

Column = str | int


@_text.collector_paused()
def table(
    source: Any,
    video: Column = "video",
    label: Column | None = "label",
    start: Column | None = "start",
    end: Column | None = "end",
    unit: str = "seconds",
    *,
    one_based: bool = False,
    inclusive: bool = False,
    rate: float | None = None,
    classes: ClassList = None,
    background: Label | None = None,
    ignore: Label | Iterable[Label] | None = None,
) -> Table:
    """Labels from a CSV, TSV, JSON or JSON Lines file, a DataFrame, or a list of dicts.

    Columns are given by their headings, or all by position. A row labels a whole video if `start`
    and `end` are None, or if there are no columns of those names. "seconds" may be written as
    HH:MM:SS.ss. For "frames", `one_based` says that the first is 1, `inclusive` that `end` is
    within the segment, and `rate` how many a second they are, if they are not the video's own.
    """
    one_of("unit", unit, UNITS)
    rate = rate_or_none("rate", rate)
    if unit != "frames" and (one_based or inclusive or rate):
        raise ValueError('`one_based`, `inclusive` and `rate` are for unit="frames".')
    given = {"video": video, "label": label, "start": start, "end": end}
    optional = ["start", "end"] if (start, end) == ("start", "end") else []
    left_out = [None] if isinstance(video, str) else [None, "start", "end"]
    chosen: Any = {role: column for role, column in given.items() if column not in left_out}
    if len({isinstance(column, str) for column in chosen.values()}) > 1:
        raise ValueError(f"Give the columns all by heading or all by position, not as {chosen}.")
    columns = _read(source, chosen, optional)
    if len(missing := set(optional) - columns.cells.keys()) == 1:
        cause, remedy = f"there is no column {min(missing)!r}", "Name that column, or pass None."
        raise AnnotationError(columns.source, cause, remedy=remedy)
    options: dict[str, Any] = {"classes": classes, "background": background, "ignore": ignore}
    names, labels = columns.names(), columns.labels()
    if not {"start", "end"} & columns.cells.keys():
        return columns.of_videos(names, labels, **options)

    def edge(role: str, default: float, shift: int) -> Any:
        if role not in columns.cells:
            return default
        if unit == "seconds":
            return columns.numbers(role, clocks=True, endless=role == "end")
        return (columns.wholes(role, int(one_based), role == "end") + shift) / (rate or 1)

    edges = edge("start", 0, -one_based), edge("end", math.inf, inclusive - one_based)
    options["unit"] = "seconds" if rate else unit
    return table_of(columns.source, names, *edges, labels, columns.error, **options)


def _read(source: Any, chosen: dict[str, Column], optional: list[str]) -> Columns:
    wanted: Wanted = {role: [str(column)] for role, column in chosen.items()}
    if not isinstance(source, (str, bytes, os.PathLike)):
        whole = hasattr(source, "columns") or isinstance(source, Mapping)
        return from_objects("labels.table", source if whole else list(source), wanted, optional)
    path = os.fsdecode(source)
    text = _text.read_text(path)
    if _text.is_json(text) or path.lower().endswith((".json", ".jsonl", ".ndjson")):
        return from_json(path, text, wanted, optional)
    if isinstance(chosen["video"], str):
        return read_named(path, wanted, optional, text)
    return _by_position(path, {role: int(column) for role, column in chosen.items()})


def _by_position(path: str, places: dict[str, int]) -> Columns:
    if min(places.values()) < 0:
        raise ValueError(f"Positions of columns count from 0, and these are {places}.")
    roles = [f"column {at}" for at in range(max(places.values()) + 1)]
    for role, at in places.items():
        roles[at] = role
    shape = "".join("n" if role in ("start", "end") else "." for role in roles)
    rows = read_shaped(path, f"{shape}.*", f"Give every row the same {len(roles)} or more fields.")
    if "label" in places and len(rows.cells) > 1:
        first, *others = (row[places["label"] :][:1] or [""] for row in rows.cells[:100])
        above_numbers = all(_text.is_number(cell) for (cell,) in others)
        word = not _text.is_number(first[0]) and first not in others
        if word and (above_numbers or _text.heading(first[0]) in LABEL_HEADINGS):
            if not any("." in cell for cell in rows.cells[0]):  # which no header has
                del rows.cells[0], rows.lines[0]
    return rows.columns(roles, len(roles), math.inf)
