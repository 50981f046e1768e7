"""Reads the projects and the exported tables of BORIS, a tool for coding animals' behaviour.

Each kind of file is first read into observations: events on one clock, and the videos that play on
that clock. The events are then cut at the borders of the videos.
"""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from torchdali.core.errors import AnnotationError
from torchdali.core.reports import examples, report
from torchdali.labels.annotations import (
    Annotations,
    Ignored,
    VideoOption,
    check_selection,
    selection,
)
from torchdali.labels.classes import ClassList, Label, spelled_alike
from torchdali.labels.label_table import Table
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.columns import Columns, Place
from torchdali.labels.parsing.delimited import read_named
from torchdali.labels.parsing.fields import expected_form, finite

_NO_SUBJECT = "No focal subject"
_MODIFIERS = {f"modifier {n}": [f"Modifier #{n}"] for n in range(1, 21)}
_HEADINGS = {
    "behavior": ["Behavior", "Behaviour"],
    "observation": ["Observation id"],
    "observation type": ["Observation type"],
    "subject": ["Subject"],
    "status": ["Behavior type", "Behaviour type", "Status", "Event type"],
    "time": ["Time", "Time (s)"],
    "start": ["Start (s)", "Start (seconds)", "Start (sec)", "Start"],
    "stop": ["Stop (s)", "Stop (seconds)", "Stop (sec)", "Stop"],
    "source": ["Source"],
    "file": ["Media file name", "Media file path", "Media file"],
    "length": ["Media duration (s)"],
    "offset": ["Time offset (s)"],
    "rate": ["FPS (frame/s)", "FPS"],
    "frame": ["Image index start", "Image index"],
    "modifier": ["Modifiers", "Modifier"],
    **_MODIFIERS,
}
_PREAMBLE_LINES = 200  # old tabular exports list the user's variables above the header
_PLAYER = re.compile(r"[| ]*player #(\d+): *", re.IGNORECASE)
_BLANK = "", "NA", "LIVE", "Not found"
_USE_PROJECT = "Pass the .boris project in place of its export."


class _Event(NamedTuple):
    """A state or a point event, on its observation's clock."""

    start: float
    stop: float | None  # None for a point, and inf for a state that was left open
    subject: str
    behavior: str
    modifiers: str
    place: Place


class _Media(NamedTuple):
    """A file that an observation plays."""

    name: str | None  # None for sound
    begin: float  # on the observation's clock
    length: float  # inf where it is not known


@dataclass
class _Observation:
    """One session of coding. Its players run side by side, and each plays its files in turn."""

    name: str
    path: str
    players: list[list[_Media]]
    events: list[_Event]
    watched: tuple[float, float] = -math.inf, math.inf
    untyped: set[str] = field(default_factory=set)  # behaviours that the ethogram lacks
    unplaced: Sequence[str] = ()  # videos whose offset is not known


@dataclass
class _Listed:
    """The names that the files have, including those of observations that are not read."""

    observations: set[str] = field(default_factory=set)
    subjects: set[str] = field(default_factory=set)
    behaviors: set[str] = field(default_factory=set)


def boris(
    path: text_file.Path,
    observations: str | Iterable[str] | None = None,
    subjects: str | Iterable[str] | None = None,
    *,
    modifiers: bool = False,
    offset: float | None = None,
    video: VideoOption = None,
    classes: ClassList = None,
    background: Label | None = None,
    ignore: Ignored = None,
) -> Table:
    """Read the behaviours that were coded in BORIS.

    Args:
        path: A project, an export of aggregated or tabular events, or a folder of those.
        observations: The id of the observation to read, or several. By default all that have a
            video and events are read.
        subjects: The subject whose events to read, or several. `""` is "No focal subject". By
            default all are read.
        modifiers: Whether an event with modifiers has a class of its own, such as
            `"contact:sniff"`.
        offset: The observations' time offset in seconds, for an export that does not state it.
        video: Other names for the videos: the name of the only one, a pattern such as `"{}_small"`,
            a dict, or a function of the old name.
        classes: The classes in the order of their ids, as a list, a dict of names to ids, or a file
            of either. By default the names are sorted.
        background: The class of the frames that were looked at and not marked. By default they have
            no label.
        ignore: A label, or several, whose frames count as unlabelled.

    Returns:
        A `Table` in seconds of each video. A point event has `start == end`.

    Raises:
        AnnotationError: If the file cannot be read or lacks what you chose, if events cannot be
            placed in their videos, or if two observations code the same thing and `observations`
            does not name both.

    Example:
        >>> td.labels.boris("mice.boris", subjects="resident").rows()
        [('clip0.mp4', 0.5, 2.0, 'walk')]
    """
    found = Annotations(path, video, classes, background, ignore)
    chosen, animals = selection("observations", observations), selection("subjects", subjects)
    animals = animals and {name or _NO_SUBJECT for name in animals}
    offset = offset if offset is None else finite(offset)
    every: list[_Observation] = []
    listed = _Listed(behaviors=found.declared)
    for name, file in found.files([".boris", ".boris.gz"], [".csv", ".tsv"], [".txt"]):
        text = text_file.read_text(file)
        if text_file.is_json(text) or file.lower().endswith(".boris"):
            every += _of_project(file, text, chosen, listed)
        else:
            every += _of_export(file, text, name, chosen, listed, offset)
    check_selection(found.source, "observations", chosen, listed.observations)
    present = (event.subject for one in every for event in one.events)
    check_selection(found.source, "subjects", animals, [*present, *listed.subjects])
    every = [one for one in every if one.events]  # one without any has not been coded yet
    live = [one.name for one in every if not one.players]
    report(f"observations in {found.source} have no video, and are left out", live, len(every))
    for one in every:
        one.events = [event for event in one.events if not animals or event.subject in animals]
    # One without these subjects is of other animals, whose behaviour is no background.
    every = [one for one in every if one.players and one.events]
    for one in every:
        _add(found, one, modifiers)
    if chosen is None:
        found.refuse_double_coding("Choose with `observations`, or name both to merge them.")
    _report_doubts(found, every)
    return found.table("seconds")


def _add(found: Annotations, observation: _Observation, modifiers: bool) -> None:
    for name, begin, _ in itertools.chain(*observation.players):
        if name:
            first, last = (round(time - begin, 6) for time in observation.watched)
            found.add_seen(name, [(first, last)])
    coder = f"{observation.name!r}"
    coder += "" if observation.path == found.source else f" of {observation.path}"
    spans: dict[tuple[str, str, str], tuple[float, float]] = {}
    for event in observation.events:
        label = event.behavior
        if modifiers and (own := [one for one in event.modifiers.split("|") if one != "None"]):
            label = f"{label}:{'|'.join(filter(None, own))}".removesuffix(":")
        for name, start, stop in _pieces(event, observation.players):
            if name:
                found.add(name, start, stop, label, event.place)
                key = name, event.subject, event.behavior
                first, last = spans.get(key, (start, start))
                spans[key] = min(first, start), max(last, stop or start)
    for key, span in spans.items():
        found.add_coding(key, coder, *span)


def _pieces(event: _Event, players: list[list[_Media]]) -> list[tuple[str | None, float, Any]]:
    """The parts of an event in each file, in that file's own time."""

    def part(media: _Media, limit: float) -> tuple[str | None, float, Any]:
        # Rounding keeps a difference of milliseconds a number of milliseconds.
        start = round(event.start - media.begin, 6)
        if event.stop is None:
            return media.name, start, None
        limit = media.length if event.stop == math.inf else limit
        return media.name, start, min(round(event.stop - media.begin, 6), limit)

    pieces = []
    for player in players:
        for media in player:
            # A file's stated length is often a little short, so the last cuts nothing off.
            name, start, stop = part(media, math.inf if media is player[-1] else media.length)
            if start < media.length and (start >= 0 if stop is None else stop > 0):
                pieces.append((name, max(start, 0), stop))
    # What lies in no file goes to the nearest, where it is counted among the rows outside.
    before = [media for media in players[0] if media.begin <= event.start]
    return pieces or [part(before[-1] if before else players[0][0], math.inf)]


def _report_doubts(found: Annotations, every: list[_Observation]) -> None:
    events = [(one.name, event) for one in every for event in one.events]
    unpaired = [
        f"{event.behavior!r} from {event.start:g} s in {name}"
        for name, event in events
        if event.stop == math.inf
    ]
    what = f"events in {found.source} start a state that never stops, and so last to the end"
    report(what, unpaired, len(events), "If a stop was forgotten, add it in BORIS.")
    untyped = sorted({name for one in every for name in one.untyped})
    what = "behaviours are not in the ethogram, so only the moments of their events are labelled"
    found.report_lost(what, untyped, len(found.declared), "Add them to the ethogram in BORIS.")
    unplaced = [name for one in every for name in one.unplaced]
    what = f"videos are left out, as {found.source} does not state their player's offset"
    report(what, unplaced, len(unplaced) + len(found.videos), _USE_PROJECT)


def _in_turn(place: Place, names: list[str], lengths: list[float], begin: float) -> list[_Media]:
    """The files of one player."""
    lengths = [length if length > 0 else math.inf for length in lengths]
    if math.inf in lengths[:-1]:
        cause = f"{examples(names)} play in turn, and it does not say how long each is"
        raise place.error(cause, f"{_USE_PROJECT} Open an old project in BORIS, and save it.")
    begins = itertools.accumulate(lengths, initial=begin)
    return list(map(_Media, (name.replace("\\", "/") for name in names), begins, lengths))


def _of_project(
    path: str, text: str, chosen: set[str] | None, listed: _Listed
) -> Iterator[_Observation]:
    project, remedy = text_file.parse_json(path, text), "Pass a .boris file as BORIS saves it."
    with expected_form(path, "it is not a BORIS project", remedy):
        ethogram = project["behaviors_conf"].values()
        is_state = {one["code"].strip(): "state" in one["type"].lower() for one in ethogram}
        observations = {name.strip(): one for name, one in project["observations"].items()}
        listed.subjects |= {
            one["name"].strip() for one in project.get("subjects_conf", {}).values()
        }
    listed.observations.update(observations)
    listed.behaviors.update(is_state)
    for name, content in observations.items():
        if chosen is None or name in chosen:
            place = Place(path, f"the observation {name!r}")
            with expected_form(path, f"the observation {name!r} is damaged", remedy):
                observation = _observation(place, name, content, is_state)
            yield observation


def _observation(place: Place, name: str, content: Any, is_state: dict[str, bool]) -> _Observation:
    has_video = content["type"] == "MEDIA"
    marks = defaultdict(list)
    for time, subject, behavior, modifiers, *_ in content["events"]:
        key = subject.strip() or _NO_SUBJECT, behavior.strip(), modifiers
        marks[key].append(finite(time) if has_video else 0)
    odd = [key for key, times in marks.items() if is_state.get(key[1]) and len(times) % 2]
    if has_video and (alike := spelled_alike([" ".join(key).strip() for key in odd])):
        cause = f"a state starts and stops under two spellings ({examples(alike)})"
        raise place.error(cause, "Spell its subject and modifiers in one way.")
    events = []
    for key, times in marks.items():
        times.sort()
        if is_state.get(key[1]):
            edges: Any = itertools.zip_longest(times[::2], times[1::2], fillvalue=math.inf)
        else:
            edges = zip(times, itertools.repeat(None))
        events += [_Event(start, stop, *key, place) for start, stop in edges]
    events.sort(key=lambda event: event.start)
    players = list(_players(place, content)) if has_video and events else []
    observation = _Observation(name, place.path, players, events)
    observation.untyped = {key[1] for key in marks} - is_state.keys()
    first, last = map(finite, content.get("observation time interval") or (0, 0))
    if (first or last) and players:
        begin = players[0][0].begin  # the interval is in the first player's time
        observation.watched = begin + first, begin + (last or math.inf)
    return observation


def _players(place: Place, content: Any) -> Iterator[list[_Media]]:
    info = content.get("media_info", {})
    offsets = info.get("offset") or {"2": content.get("time offset second player", 0)}
    for number, names in sorted(content["file"].items()):
        begin = finite(content.get("time offset", 0)) + finite(offsets.get(number, 0))
        lengths = [finite(info.get("length", {}).get(name, 0)) for name in names]
        player = _in_turn(place, names, lengths, begin)
        for at, name in enumerate(names):
            if content.get("media_creation_date_as_offset"):
                # BORIS adds that of the file which the first player shows.
                first = content["file"]["1"]
                if number != "1" and len(first) > 1:
                    cause = "the creation times of several files are the offset of a second player"
                    raise place.error(cause, "Remove that player from the observation.")
                created = info["media_creation_time"][name if number == "1" else first[0]]
                player[at] = player[at]._replace(begin=player[at].begin + finite(created))
            if not info.get("hasVideo", {}).get(name, True):
                player[at] = player[at]._replace(name=None)
        if player:
            yield player


def _of_export(
    path: str,
    text: str,
    stem: str,
    chosen: set[str] | None,
    listed: _Listed,
    offset: float | None,
) -> Iterator[_Observation]:
    text_file.refuse_markup(path, text)
    columns = read_named(path, _HEADINGS, list(_HEADINGS)[1:], text, _PREAMBLE_LINES)
    columns.cells = {role: list(map(str.strip, own)) for role, own in columns.cells.items()}
    preamble: dict[str, list[str]] = defaultdict(list)
    for heading, *cells in columns.title:
        preamble[text_file.heading(heading)] += cells[:1] or [""]
    count = len(columns.cells["behavior"])
    columns.cells.setdefault("observation", [(preamble["observationid"] or [stem])[0]] * count)
    if preamble["timeoffsets"]:
        columns.cells.setdefault("offset", preamble["timeoffsets"][:1] * count)
    columns.labels("behavior")
    listed.behaviors.update(columns.cells["behavior"])
    listed.subjects.update(columns.cells.get("subject", ()))
    for name, own in columns.grouped("observation").items():
        listed.observations.add(name)
        if chosen is None or name in chosen:
            kind = own.cells.get("observation type", [""])[0].lower()
            files = [one for one in own.cells.get("file", [name]) if one not in _BLANK]
            is_live = "liveobservation" in preamble or not (files or "source" in own.cells)
            if is_live or kind.startswith(("live", "from ")):  # "From pictures", for one
                yield _Observation(name, path, [], [_Event(0, None, "", "", "", Place(path))])
                continue
            events = _exported_events(own)
            player, others = _exported_player(own, files, preamble, name, offset)
            observation = _Observation(name, path, [player], events, unplaced=others)
            if "offset" not in own.cells and offset is None:
                _refuse_a_hidden_offset(own, observation)
            yield observation


def _exported_events(columns: Columns) -> list[_Event]:
    cells, count = columns.cells, len(columns.cells["behavior"])
    status = [one.upper() for one in cells.get("status", [""] * count)]
    subjects = [one or _NO_SUBJECT for one in cells.get("subject", [""] * count)]
    sets = [own for role, own in cells.items() if role.startswith("modifier")] or [[""] * count]
    modifiers = map("|".join, zip(*sets, strict=True))
    keys = list(zip(subjects, cells["behavior"], modifiers, strict=True))
    places = [Place(columns.source, columns.place(row)) for row in range(count)]
    is_aggregated = {"start", "stop"} <= cells.keys() and "START" not in status
    if not is_aggregated and not {"time", "status"} <= cells.keys():
        cause = "it has neither `Start (s)` and `Stop (s)`, nor `Time` and `Behavior type`"
        remedy = "Export aggregated or tabular events, or name the columns to labels.table."
        raise AnnotationError(columns.source, cause, remedy=remedy)
    allowed = ("STATE", "POINT", "") if is_aggregated else ("START", "STOP", "POINT")
    columns.refuse(
        [one not in allowed for one in status],
        lambda row: f"{cells['status'][row]!r} is not a type of event",
        f"Write one of {', '.join(filter(None, allowed))}.",
    )
    times = columns.numbers("start" if is_aggregated else "time", clocks=True).tolist()
    if not is_aggregated:
        return _paired(times, status, keys, places)
    cells["stop"] = [
        start if kind == "POINT" or (not kind and stop in _BLANK) else stop
        for start, stop, kind in zip(cells["start"], cells["stop"], status, strict=True)
    ]
    stops = columns.numbers("stop", clocks=True)
    columns.refuse(stops < times, lambda _: "the state stops before it starts", "Correct the row.")
    return [
        _Event(start, None if stop == start and kind != "STATE" else stop, *key, place)
        for start, stop, kind, key, place in zip(
            times, stops.tolist(), status, keys, places, strict=True
        )
    ]


def _paired(
    times: list[float], status: list[str], keys: list[Any], places: list[Place]
) -> list[_Event]:
    """Join each START to its STOP, in whatever order the rows are."""
    rows: dict[tuple[Any, str], list[int]] = defaultdict(list)
    for row in np.argsort(times, kind="stable").tolist():
        rows[keys[row], status[row]].append(row)
    stops: dict[int, float] = {}
    for key in dict.fromkeys(keys):
        pairs = itertools.zip_longest(rows[key, "START"], rows[key, "STOP"])
        last = -math.inf
        for start, stop in pairs:
            if start is None or (stop is not None and times[stop] < times[start]):
                raise places[stop].error(f"{key[1]!r} stops without having started", _USE_PROJECT)
            if times[start] < last:
                raise places[start].error(f"{key[1]!r} starts again before it stops", _USE_PROJECT)
            stops[start] = last = math.inf if stop is None else times[stop]
    return [
        _Event._make((times[row], stops.get(row), *keys[row], places[row]))
        for row, kind in enumerate(status)
        if kind != "STOP"
    ]


def _exported_player(
    columns: Columns,
    files: list[str],
    preamble: dict[str, list[str]],
    name: str,
    offset: float | None,
) -> tuple[list[_Media], list[str]]:
    """The first player's files, and the names of the other players' files."""
    cells, place = columns.cells, Place(columns.source, columns.place(0))
    source = cells["source"][0] if "source" in cells else ""
    if _PLAYER.match(source):
        cause = f"the observation {name!r} has other media than on its first row"
        remedy = "Give each observation an id of its own."
        columns.refuse([one != source for one in cells["source"]], lambda _: cause, remedy)
    else:  # a column of the user's own may have that heading
        source = files[0] if files else name
    first, *others = _PLAYER.split(source)[2::2] or [source]
    others += [
        one for key, own in preamble.items() if re.fullmatch("player[2-9]", key) for one in own
    ]
    stated = cells["length"][0].split("|")[0].split(";") if "length" in cells else []
    names = (
        [first] if len(stated) == 1 else [one.strip() for one in first.split(";") if one.strip()]
    )
    if not stated and len(names) == 1:
        # Old exports name the file of each event. Those in the first file need no lengths.
        # Where one file played, the rows' name for it is the one that users correct.
        in_turn = preamble["player1"][:1] if len(preamble["player1"]) > 1 or not files else []
        names = list(dict.fromkeys([*in_turn, *files])) or names
    lengths = list(map(_number, stated))
    if len(lengths) != len(names):
        lengths = [0] * len(names)
    if "offset" in cells:
        offset = columns.numbers("offset").item(0)
    return _in_turn(place, names, lengths, offset or 0), [one for one in others if one]


def _refuse_a_hidden_offset(columns: Columns, observation: _Observation) -> None:
    """An export without the offset gives it away by times that are far from their frames' own."""
    rates = {*columns.cells.get("rate", [""])[0].split("|")[0].split(";")}
    rate = _number(rates.pop()) if len(rates) == 1 else 0
    frames = {columns.place(row): one for row, one in enumerate(columns.cells.get("frame", ()))}
    gaps = [
        _pieces(event._replace(stop=None), observation.players)[0][1] - int(frame) / rate
        for event in observation.events
        if rate > 0 and (frame := frames.get(event.place.spot or 0, "")).isdecimal()
    ]
    gap = float(np.median(gaps or 0))
    # The frames are the player's estimate, which drifts where the rate varies.
    is_steady = np.median(np.abs(np.array(gaps or 0) - gap)) < abs(gap) / 10
    if is_steady and abs(gap) > max(0.25, 2 / rate):
        cause = f"the times of {observation.name!r} are {gap:.1f} s from those of its frames"
        remedy = "Pass its time offset as `offset`, or 0 if it has none."
        raise AnnotationError(columns.source, cause, remedy=remedy)


def _number(cell: str) -> float:
    """0 for a cell such as NA."""
    return text_file.to_number(cell) if text_file.is_number(cell) else 0
