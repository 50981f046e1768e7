"""Reads the .eaf documents of ELAN, which holds annotations on tiers, and its exported tables."""

from __future__ import annotations

import bisect
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from torchdali.core.arguments import one_of
from torchdali.core.errors import AnnotationError
from torchdali.labels.annotations import (
    Annotations,
    Ignored,
    VideoOption,
    check_selection,
    selection,
)
from torchdali.labels.classes import ClassList, Label, as_label
from torchdali.labels.label_table import Table
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.columns import Place
from torchdali.labels.parsing.fields import expected_form, finite
from torchdali.labels.parsing.time_columns import TimedRows, read_timed_rows
from torchdali.labels.parsing.xml_file import Element, elements
from torchdali.media.video.names import is_video_name

_FORM = "Pass an .eaf file as ELAN saves it, or its tab-delimited export."
_MEDIA_LINE = re.compile(r'"?#(.+?) -- offset: (-?\d+).*')
_FILE_LINE = re.compile(r'(?!.*[,;|]"?\d)"?#?([^\t"]+\.eaf)"?[\t,;]*', re.IGNORECASE)
_ID = re.compile(r"\s*\[a\d+\]$")  # which an export may add to each value

_Span = tuple[float, float]


class _Annotation(NamedTuple):
    """One value on a tier, with its span in milliseconds, or None if that is not known."""

    tier: str
    value: str
    span: _Span | None
    line: int


@dataclass
class _Document:
    """The annotations that were made together, and the videos that they were made on."""

    path: str
    name: str  # for errors, since an export may hold several
    origins: dict[str, float]  # each video's time at the annotations' time 0, in milliseconds
    tiers: list[str] = field(default_factory=list)
    annotations: list[_Annotation] = field(default_factory=list)


@dataclass
class _Heading:
    """The lines that an export may have above a document's rows."""

    line: int  # the last of them
    file: str = ""
    media: list[tuple[str, int]] = field(default_factory=list)  # each with its offset


def elan(
    path: text_file.Path,
    tiers: str | Iterable[str] | None = None,
    *,
    label: str = "value",
    unit: str | None = None,
    origin_added: bool | None = None,
    video: VideoOption = None,
    classes: ClassList = None,
    background: Label | None = None,
    ignore: Ignored = None,
) -> Table:
    """Read the annotations that were made in ELAN.

    Args:
        path: An `.eaf` document, a tab-delimited export, or a folder of either.
        tiers: The name of the tier to read, or several. By default all are read.
        label: Whether an annotation's class is its `"value"`, its `"tier"`, or `"both"` as
            `tier:value`. One without a value has its tier's name.
        unit: `"seconds"` or `"milliseconds"`, for an export whose plain numbers may be either.
        origin_added: Whether an export's times include the media offset in its first line. It is
            needed if that offset is not 0.
        video: Other names for the videos: the name of the only one, a pattern such as `"{}_small"`,
            a dict, or a function of the old name.
        classes: The classes in the order of their ids, as a list, a dict of names to ids, or a file
            of either. By default the names are sorted.
        background: The class of the frames that were looked at and not marked. By default they have
            no label.
        ignore: A label, or several, whose frames count as unlabelled.

    Returns:
        A `Table` in seconds of each video.

    Raises:
        AnnotationError: If the file cannot be read or lacks a chosen tier, or if `unit` or
            `origin_added` is needed.
        ValueError: If `label` or `unit` is not known.

    Example:
        >>> td.labels.elan("gestures.eaf", label="both").classes
        ['left hand:wave', 'right hand:wave']
    """
    one_of("label", label, ("value", "tier", "both"))
    one_of("unit", unit, (None, "seconds", "milliseconds"))
    found, chosen = Annotations(path, video, classes, background, ignore), selection("tiers", tiers)
    documents: list[_Document] = []
    for name, file in found.files([".eaf"], [".txt", ".tsv", ".csv"]):
        text = text_file.read_text(file)
        if text_file.is_xml(text) or file.lower().endswith(".eaf"):
            documents.append(_of_eaf(file, text, name))
        else:
            documents += _of_export(file, text, name, unit, origin_added)
    check_selection(found.source, "tiers", chosen, (t for one in documents for t in one.tiers))
    lost, wanted = [], {"", *(chosen or ())}  # a row without a tier may be on any
    for document in documents:
        own = [one for one in document.annotations if not chosen or one.tier in wanted]
        lost += [f"{document.path}, line {one.line}" for one in own if one.span is None]
        # A document without annotations, or without these tiers, has not been coded yet.
        if document.annotations and (chosen is None or not chosen.isdisjoint(document.tiers)):
            _add(found, document, own, label)
    total = sum(len(one.annotations) for one in documents)
    what = "annotations have no times or no name, and are left out"
    found.report_lost(what, lost, total, "Align or fill them in ELAN, or choose other `tiers`.")
    found.refuse_double_coding("Pass one of them, or correct the link to the video in ELAN.")
    return found.table("seconds")


def _add(found: Annotations, document: _Document, own: list[_Annotation], label: str) -> None:
    for name, origin in document.origins.items():
        found.add_seen(name, [(origin / 1000, math.inf)])
        for tier, value, span, line in own:
            if span is None or (origin < 0 and span[1] + origin <= 0):
                continue
            if label == "tier" or not value:
                value = tier
            elif (label == "both" and tier) or as_label(value) is None:  # 2.5 is no name
                value = f"{tier}:{value}"
            start, end = (round(time + origin, 6) / 1000 for time in span)
            found.add(name, start, end, value, Place(document.path, line))
            found.add_coding((name, tier), document.name, start, end)


def _file_of(url: str) -> str:
    path = unquote(re.sub(r"^file:/*(?=/)|^file:", "", url.strip())).replace("\\", "/")
    return re.sub(r"^/(?=[A-Za-z]:)", "", path)


def _of_eaf(path: str, text: str, stem: str) -> _Document:
    slots: dict[str, float] = {}
    media: list[dict[str, str]] = []
    parents: dict[str, str | None] = {}
    by_tier: dict[str, list[Element]] = defaultdict(list)
    with expected_form(path, "the document is damaged", _FORM):
        for element in elements(path, text, "ANNOTATION_DOCUMENT", _FORM):
            fields = element.fields
            if element.tag == "TIME_SLOT":
                time = fields.get("TIME_VALUE")
                slots[fields["TIME_SLOT_ID"]] = math.nan if time is None else finite(time)
            elif element.tag in ("ALIGNABLE_ANNOTATION", "REF_ANNOTATION"):
                by_tier[element.parent.parent.fields["TIER_ID"]].append(element)
            elif element.tag == "TIER":
                parents[fields["TIER_ID"]] = fields.get("PARENT_REF")
            elif element.tag == "MEDIA_DESCRIPTOR":
                media.append(fields)
            elif element.tag == "HEADER":
                if (unit := fields.get("TIME_UNITS", "milliseconds")) != "milliseconds":
                    remedy = "Open it in ELAN and save it again, in milliseconds."
                    raise AnnotationError(path, f"its times are in {unit}", element.line, remedy)
                if not media and fields.get("MEDIA_FILE"):  # as before format 2.2
                    media.append({"MEDIA_URL": fields["MEDIA_FILE"]})
        document = _Document(path, path, _origins(media, stem), [one.strip() for one in parents])
        spans: dict[str, _Span | None] = {}
        for tier in _parents_first(parents):
            _place(by_tier[tier], slots, spans)
        for tier in parents:
            for element in by_tier[tier]:
                value = " ".join(element.fields.get("ANNOTATION_VALUE", "").split())
                span = spans[element.fields["ANNOTATION_ID"]]
                document.annotations.append(_Annotation(tier.strip(), value, span, element.line))
    return document


def _origins(media: list[dict[str, str]], stem: str) -> dict[str, float]:
    """Without a link to a video, the video is named like the document and runs like its sound."""
    origins = {}
    for fields in media:
        name = _file_of(fields.get("MEDIA_URL") or fields.get("RELATIVE_MEDIA_URL", ""))
        kind = fields.get("MIME_TYPE", "")
        if name and (is_video_name(name) or kind.startswith("video")):
            origins[name] = finite(fields.get("TIME_ORIGIN") or 0)
    master = media[0] if media else {}
    name = _file_of(master.get("EXTRACTED_FROM", ""))
    return origins or {name or stem: finite(master.get("TIME_ORIGIN") or 0)}


def _parents_first(parents: dict[str, str | None]) -> list[str]:
    children = defaultdict(list)
    for tier, parent in parents.items():
        children[parent if parent in parents else None].append(tier)
    order = children[None]
    for tier in order:  # which grows on the way
        order += children[tier]
    if len(order) < len(parents):
        raise ValueError("its tiers depend on each other in a circle")
    return order


def _place(tier: list[Element], slots: dict[str, float], spans: dict[str, _Span | None]) -> None:
    """Add the spans of a tier's annotations to those of the tiers above it."""
    aligned = [one.fields for one in tier if one.tag == "ALIGNABLE_ANNOTATION"]
    following = {one["TIME_SLOT_REF1"]: one["TIME_SLOT_REF2"] for one in aligned}
    # Slots without a time divide the time between the nearest that have one equally.
    for first in [slot for slot in following if not math.isnan(slots[slot])]:
        chain = [first, following.pop(first)]
        while math.isnan(slots[chain[-1]]) and chain[-1] in following:
            chain.append(following.pop(chain[-1]))
        if len(chain) > 2:
            times = np.linspace(slots[first], slots[chain[-1]], len(chain)).tolist()
            slots.update(zip(chain[1:-1], times[1:-1], strict=True))
    for one in aligned:
        span = slots[one["TIME_SLOT_REF1"]], slots[one["TIME_SLOT_REF2"]]
        spans[one["ANNOTATION_ID"]] = None if math.isnan(sum(span)) else span

    siblings: dict[str, dict[str | None, str]] = defaultdict(dict)
    for one in (one.fields for one in tier if one.tag == "REF_ANNOTATION"):
        parent, previous = one["ANNOTATION_REF"], one.get("PREVIOUS_ANNOTATION")
        if siblings[parent].setdefault(previous, one["ANNOTATION_ID"]) != one["ANNOTATION_ID"]:
            raise ValueError(f"the parts of the annotation {parent} have no order")
    for parent, after in siblings.items():
        whole, count, part = spans[parent], len(after), None
        step = (whole[1] - whole[0]) / count if whole else 0
        for at in range(count):
            part = after[part]
            spans[part] = whole and (whole[0] + at * step, whole[0] + (at + 1) * step)


def _of_export(
    path: str, text: str, stem: str, unit: str | None, origin_added: bool | None
) -> Iterator[_Document]:
    """An export of several documents names each above its rows, or else at the end of each row."""
    text_file.refuse_markup(path, text)
    headings, text = _take_headings(text)
    rows = read_timed_rows(path, text, unit)
    files, tops = _take_files(rows), [one.line for one in headings]
    by_heading: dict[int, dict[str, list[_Annotation]]] = defaultdict(lambda: defaultdict(list))
    for row, annotation in _exported_annotations(path, rows):
        by_heading[bisect.bisect(tops, annotation.line) - 1][files[row]].append(annotation)
    for at, by_file in by_heading.items():
        heading = headings[at]
        for file, own in by_file.items():
            file = _file_of(file or heading.file)
            video = file.rpartition("/")[2][:-4] or stem
            origins = _exported_origins(path, heading.media, video, origin_added)
            tiers = list(dict.fromkeys(one.tier for one in own if one.tier))
            name = f"{path}, line {own[0].line}"
            yield _Document(path, name, origins, tiers, _joined(own))
            heading = _Heading(0)  # a further document under it has no media of its own


def _take_headings(text: str) -> tuple[list[_Heading], str]:
    """Return the headings, of which the first is empty, and the text with their lines blank."""
    headings, lines = [_Heading(-1)], text.split("\n")
    for number, line in enumerate(lines, 1):
        if found := _MEDIA_LINE.fullmatch(line) or _FILE_LINE.fullmatch(line):
            if headings[-1].line < number - 1:
                headings.append(_Heading(number))
            headings[-1].line, lines[number - 1] = number, ""
            if found.re is _MEDIA_LINE:
                headings[-1].media.append((_file_of(found[1]), int(found[2])))
            else:
                headings[-1].file = found[1]
    return headings, "\n".join(lines)


def _take_files(rows: TimedRows) -> list[str]:
    """Return each row's document, and take the cells that name it out of the rows.

    They are not always in one column, since only some values are followed by a description.
    """
    files, kept = [""] * len(rows.lines), []
    for column in rows.after:
        for row, cell in enumerate(column):
            if cell.lower().endswith(".eaf"):
                files[row], column[row] = cell, ""
        if any(column) or not any(files):
            kept.append(column)
    rows.after[:] = kept
    return files


def _exported_origins(
    path: str, media: list[tuple[str, int]], video: str, origin_added: bool | None
) -> dict[str, float]:
    master = media[0][1] if media else 0
    if master and origin_added is None:
        cause = f"its media start at {master} ms, and it does not say if its times include that"
        remedy = "Pass the .eaf file, or else origin_added=True or False."
        raise AnnotationError(path, cause, remedy=remedy)
    shift = master if origin_added else 0
    origins = {name: float(origin - shift) for name, origin in media if is_video_name(name)}
    return origins or {video: master - shift}


def _joined(annotations: list[_Annotation]) -> list[_Annotation]:
    """Make one annotation of the pieces that an export repeats or slices, and take off the ids."""
    has_ids = all(_ID.search(one.value) for one in annotations if one.value)
    joined: list[_Annotation] = []
    latest: dict[tuple[str, str], int] = {}
    for one in annotations:
        at = latest.get((one.tier, one.value))
        last = None if at is None else joined[at].span
        if at is not None and last and one.span and one.tier:
            touches = has_ids and one.value and one.span[0] == last[1]
            if last[0] <= one.span[0] < last[1] or touches:
                joined[at] = joined[at]._replace(span=(last[0], max(last[1], one.span[1])))
                continue
        latest[one.tier, one.value] = len(joined)
        joined.append(one)
    return [one._replace(value=_ID.sub("", one.value)) for one in joined] if has_ids else joined


def _exported_annotations(path: str, rows: TimedRows) -> Iterator[tuple[int, _Annotation]]:
    """A row has a tier and a value, or else there is a header and a column for each tier."""
    spans = list(zip((1000 * rows.start).tolist(), (1000 * rows.end).tolist(), strict=True))
    blank = [""] * len(spans)
    if rows.before[:1] == [list(map(str, range(len(spans))))]:
        del rows.before[0]  # the index that pandas adds
    if rows.before or rows.headings is None:
        tiers, values = (rows.before or [blank])[0], (rows.after or [blank])[0]
        for row, (tier, value, line) in enumerate(zip(tiers, values, rows.lines, strict=True)):
            yield row, _Annotation(tier, value, spans[row] if tier or value else None, line)
        return
    if not rows.after:
        raise AnnotationError(path, "it has times and no column of annotations", remedy=_FORM)
    for row, (line, *values) in enumerate(zip(rows.lines, *rows.after, strict=True)):
        own = [pair for pair in zip(rows.headings, values, strict=False) if pair[1]]
        if not own and len(values) > 1:  # an annotation without a value, on any of the tiers
            yield row, _Annotation("", "", None, line)
            continue
        for tier, value in own or [(rows.headings[0], "")]:
            yield row, _Annotation(tier, value, spans[row], line)
