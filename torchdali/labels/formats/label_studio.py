"""Reads the timelines and the video rectangles in Label Studio's JSON and JSON-MIN exports."""

from __future__ import annotations

import functools
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np

from torchdali.core.arguments import rate_or_none
from torchdali.core.errors import AnnotationError
from torchdali.labels.annotations import (
    Annotations,
    Ignored,
    VideoOption,
    check_selection,
    selection,
)
from torchdali.labels.box_tracks import BoxTrack, with_boxes
from torchdali.labels.classes import ClassList, Label
from torchdali.labels.label_table import Table
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.columns import Place
from torchdali.labels.parsing.fields import expected_form, finite, whole
from torchdali.media.video.names import is_video_name

_FORM = "Export the project as JSON or JSON-MIN."
_UPLOAD = re.compile(r"(?:^|/)upload/(?:\d+/)?([0-9a-f]{8}-(.+))$")
# A control with perRegion="true" stores one of these, or its "choices", in a copy of the region.
_DETAILS = {"taxonomy", "number", "rating", "text", "datetime"}
_ENDLESS = 2**53  # stands for the video's end, where the file does not say how long that is
_RATE = (
    "That is the `frameRate` of the <Video> tag in the project's labelling config, and 24 if it "
    "has none, whatever the video's own rate is."
)


@dataclass
class _Annotation:
    """What one person has marked in one video."""

    place: Place
    video: str
    upload: str | None  # the name that the server gave to an uploaded file
    annotator: set[str]  # their id and their address
    regions: list[tuple[str, Any]]  # the control's name, and its value
    rate: float | None = None


def label_studio(
    path: text_file.Path,
    rate: float | None = None,
    *,
    controls: str | Iterable[str] | None = None,
    annotator: int | str | None = None,
    video: VideoOption = None,
    classes: ClassList = None,
    background: Label | None = None,
    ignore: Ignored = None,
) -> Table:
    """Read the timelines and the video rectangles that were annotated in Label Studio.

    Each gives its classes to the frames that it is on. With `target="boxes"`, a dataset has a clip
    for each of Label Studio's frames that has rectangles.

    Args:
        path: A JSON or JSON-MIN export, or a folder of those.
        rate: The `frameRate` of the `<Video>` tag in the labelling config. That is 24 unless you
            set it there, whatever the video's own rate is. Only a file with rectangles gives it
            away.
        controls: The name of the config's tag to read, such as `"videoLabels"`, or several. By
            default all are read but the choices that describe a region further.
        annotator: The id or e-mail address of the person whose annotations to read.
        video: Other names for the videos: the name of the only one, a pattern such as `"{}_small"`,
            a dict, or a function of the old name.
        classes: The classes in the order of their ids, as a list, a dict of names to ids, or a file
            of either. By default the names are sorted.
        background: The class of an annotated video's frames that are in no region. By default they
            have no label.
        ignore: A label, or several, whose frames count as unlabelled.

    Returns:
        A `Table` in seconds.

    Raises:
        AnnotationError: If the file cannot be read, if `rate` is needed or is not that of the
            rectangles, or if a video has several annotations and none is chosen or marked as the
            ground truth.

    Example:
        >>> td.labels.label_studio("export.json", rate=24).rows()
        [('clip0.mp4', 0.5, 2.0, 'walk')]
    """
    rate, chosen = rate_or_none("rate", rate), selection("controls", controls)
    found = Annotations(path, video, classes, background, ignore)
    every = [one for name, file in found.files([".json"]) for one in _read(file, name)]
    if annotator is not None:
        people = (name for one in every for name in one.annotator)
        check_selection(found.source, "annotator", {str(annotator)}, people)
        every = [one for one in every if str(annotator) in one.annotator]
    check_selection(found.source, "controls", chosen, (n for one in every for n, _ in one.regions))
    _set_rates(every, rate)
    # Uploads of one name differ only in their prefix.
    uploads = Counter(name for name, _ in {(one.video, one.upload) for one in every if one.upload})
    tracks: list[BoxTrack] = []
    nameless: list[str] = []
    for one in every:
        one.video = one.upload if one.upload and uploads[one.video] > 1 else one.video
        found.videos[one.video] = None
        coder = f"{one.place.spot} by {'/'.join(sorted(one.annotator)) or 'someone'}"
        with expected_form(one.place.path, f"{one.place.spot} is damaged", _FORM):
            regions = list(_labelled_regions(one, chosen))
            tracks += _add(found, one, regions)
        nameless += [str(one.place.spot) for labels, _ in regions if not labels]
        if regions:
            found.add_coding((one.video,), f"{coder} in {one.place.path}", 0, math.inf)
    what, total = "ranges have no label, and are left out", sum(len(one.regions) for one in every)
    found.report_lost(what, nameless, total, "Label or delete them in Label Studio.")
    found.refuse_double_coding("Choose one with `annotator`, or remove the other.")
    prefixed = {one.video: one.upload for one in every if one.upload}
    # Only a rate with a fraction can have been rounded.
    rate = max((one.rate for one in every if one.rate and one.rate % 1), default=None)
    table = found.table("seconds", alias=functools.partial(_other_name, prefixed), rate=rate)
    boxes = functools.partial(_with_ends, found.source, tracks)
    return with_boxes(table, boxes, found.names(), found.ignore)


def _other_name(uploads: dict[str, str], name: str) -> str:
    return uploads.get(name, name)


def _read(path: str, stem: str) -> Iterator[_Annotation]:
    content = text_file.parse_json(path, text_file.read_text(path))
    for number, task in enumerate(content if isinstance(content, list) else [content], 1):
        with expected_form(path, f"entry {number} is not a task of Label Studio", _FORM):
            if "result" in task:  # a storage has a file for each annotation, with its task inside
                outer = task.get("task")
                task = (outer if isinstance(outer, dict) else {}) | {"annotations": [task]}
            is_full = isinstance(task.get("data"), dict) or "annotations" in task
            name, upload = _video_of(task.get("data", {}) if is_full else task, task, stem)
            own = list(_of_full(task) if is_full else _of_min(task))
        for at, (annotator, regions) in enumerate(own, 1):
            spot = f"entry {number}" + f", annotation {at}" * (len(own) > 1)
            yield _Annotation(Place(path, spot), name, upload, annotator, regions)


def _of_full(task: Any) -> Iterator[tuple[set[str], list[tuple[str, Any]]]]:
    done = task.get("annotations", task.get("completions")) or []
    done = [one for one in done if not one.get("was_cancelled")]
    for annotation in [one for one in done if one.get("ground_truth")] or done:
        regions: dict[Any, tuple[str, Any]] = {}
        for at, result in enumerate(annotation["result"]):
            value = result.get("value", {})
            # Older versions store a rectangle's labels in a second result with the same id.
            key = result.get("id", at)
            if key in regions and "sequence" in regions[key][1] and result.get("type") == "labels":
                regions[key][1]["labels"] = value["labels"]
            elif _is_region(value):
                regions[(key, at) if key in regions else key] = (
                    str(result.get("from_name") or ""),
                    value,
                )
        yield _person(annotation.get("completed_by")), list(regions.values())


def _of_min(task: Any) -> Iterator[tuple[set[str], list[tuple[str, Any]]]]:
    """A task that nobody has annotated, or that was skipped, has nothing but its data."""
    values = (
        (name, one)
        for name, own in task.items()
        for one in (own if isinstance(own, list) else [own])
    )
    if regions := [(name, one) for name, one in values if _is_region(one)]:
        yield _person(task.get("annotator")), regions


def _is_region(value: Any) -> bool:
    """A timeline's ranges, a rectangle, or seconds that were marked on the sound track."""
    if not isinstance(value, dict) or not _DETAILS.isdisjoint(value):
        return False
    return "ranges" in value or "sequence" in value or {"start", "end", "labels"} <= value.keys()


def _person(value: Any) -> set[str]:
    names = (value.get("id"), value.get("email")) if isinstance(value, dict) else (value,)
    return {str(name) for name in names if name is not None}


def _video_of(data: Any, task: Any, stem: str) -> tuple[str, str | None]:
    """The video's name, and the one that it has on the server if it was uploaded."""
    paths = {key: _path_in(value) for key, value in data.items() if isinstance(value, str)}
    videos = {key: name for key, name in paths.items() if is_video_name(name)}
    usual = next((key for key in ("video", "video_url") if key in paths), None)
    if usual is None and len({name.rpartition("/")[2] for name in videos.values()}) > 1:
        raise ValueError(f"any of {', '.join(videos)} may be its video")
    name = paths[usual] if usual else next(iter(videos.values()), None)
    name = name or (f"upload/{task['file_upload']}" if task.get("file_upload") else stem)
    upload = _UPLOAD.search(name)
    return (upload[2], upload[1]) if upload else (name, None)


def _path_in(address: str) -> str:
    if local := re.search(r"/local-files/?\?d=(.*)", address):
        address = unquote(local[1])
    elif re.match(r"(https?|file)://|/data/", address):
        address = unquote(urlsplit(address).path)
    return address.replace("\\", "/")


def _set_rates(every: list[_Annotation], given: float | None) -> None:
    """An annotation without rectangles has the rate of the others in its file, if they agree."""
    by_file: dict[str, set[float]] = {one.place.path: set() for one in every}
    for one in every:
        with expected_form(one.place.path, f"{one.place.spot} is damaged", _FORM):
            rectangles = [value for _, value in one.regions if value.get("sequence")]
            one.rate = _exact_rate(rectangles) or given or _rough_rate(rectangles)
        if one.rate and given and not math.isclose(one.rate, given, rel_tol=2e-3):
            cause = f"its rectangles were drawn at {one.rate:g} frames a second, not {given:g}"
            raise one.place.error(cause, f"Leave `rate` out. {_RATE}")
        by_file[one.place.path] |= {one.rate} if one.rate else set()
    for one in every:
        others = by_file[one.place.path]
        one.rate = one.rate or (min(others) if len(others) == 1 else None)
        if not one.rate and any("start" not in value for _, value in one.regions):
            cause = "the file does not say how many of its frames make a second"
            raise AnnotationError(one.place.path, cause, remedy=f"Pass `rate`. {_RATE}")


def _exact_rate(rectangles: list[Any]) -> float | None:
    """The editor stores `time` as frame / rate. Programs that import boxes do as they like."""
    keys = [key for one in rectangles for key in one["sequence"] if key.get("time") is not None]
    if keys:
        frames, times = (
            np.array([finite(key[name]) for key in keys]) for name in ("frame", "time")
        )
        last = frames.argmax()
        rate = round(frames[last] / times[last], 6) if times[last] > 0 else 0
        if rate > 0 and np.allclose(frames, times * rate, rtol=0, atol=0.01):
            return float(rate)
    return None


def _rough_rate(rectangles: list[Any]) -> float | None:
    """The number of frames gives the rate only if that is a whole number."""
    for one in rectangles:
        if one.get("framesCount") and one.get("duration"):
            count, seconds = finite(one["framesCount"]), finite(one["duration"])
            if seconds > 2 and abs(round(count / seconds) * seconds - count) <= 1:
                return round(count / seconds) or None
    return None


def _labelled_regions(
    annotation: _Annotation, chosen: set[str] | None
) -> Iterator[tuple[list[Label], Any]]:
    """Yield the classes and the value of each region of the chosen controls."""
    regions: dict[Any, tuple[str, list[Label], Any]] = {}
    counts: Counter[tuple[str, str]] = Counter()
    for at, (control, value) in enumerate(annotation.regions):
        if "choices" in value if chosen is None else control not in chosen:
            continue
        labels = value.get("choices") or value.get("timelinelabels") or value.get("labels") or []
        labels = labels if isinstance(labels, list) else [labels]
        if not all(isinstance(label, (str, int)) for label in labels):
            raise ValueError(f"{labels} are not names of classes")
        key: Any = at
        if "sequence" in value:
            # Several controls may each store a copy of one rectangle, with or without labels.
            boxes = json.dumps(value["sequence"], sort_keys=True)
            counts[control, boxes] += 1
            key = boxes, counts[control, boxes]
        regions.setdefault(key, (control, [], value))[1].extend(labels)
    for control, labels, value in regions.values():
        # A config may have rectangles and no labels at all.
        yield list(dict.fromkeys(labels)) or [control] * ("sequence" in value), value


def _add(
    found: Annotations, annotation: _Annotation, regions: list[tuple[list[Label], Any]]
) -> list[BoxTrack]:
    """Add the regions' rows, and return their rectangles. Frames count from 1, ends included."""
    video, rate, place = annotation.video, annotation.rate or 1, annotation.place
    tracks: list[BoxTrack] = []
    rectangles = 0
    for labels, value in regions:
        if "start" in value:
            for label in labels:
                found.add(video, finite(value["start"]), finite(value["end"]), label, place)
        spans = [(whole(one["start"]) - 1, whole(one["end"])) for one in value.get("ranges", ())]
        if value.get("sequence"):
            frames, stops, corners = _keyframes(value, rate)
            gaps = np.flatnonzero(frames[1:] > stops[:-1])
            spans += zip(frames[np.append(0, gaps + 1)], stops[np.append(gaps, -1)], strict=True)
            keys = frames, stops, corners, rate
            tracks += [BoxTrack(video, rectangles, one, *keys) for one in labels]
            rectangles += 1
        for start, stop in spans:
            end = math.inf if stop == _ENDLESS else stop / rate
            for label in labels:
                found.add(video, start / rate, end, label, place)
    return tracks


def _keyframes(value: Any, rate: float) -> tuple[Any, Any, Any]:
    """A rectangle's keyframes from 0, the frame after the last that each shows on, and its box."""
    by_frame = {max(whole(key["frame"]) - 1, 0): key for key in value["sequence"]}
    frames = np.array(sorted(by_frame))
    keys = [by_frame[frame] for frame in frames.tolist()]
    count = value.get("framesCount") or round(finite(value.get("duration") or 0) * rate)
    following = np.append(frames[1:], max(whole(count) or _ENDLESS, frames[-1] + 1))
    stops = np.where([bool(key.get("enabled", True)) for key in keys], following, frames + 1)
    x, y, width, height = (
        np.array([finite(key[name]) for key in keys]) / 100
        for name in ("x", "y", "width", "height")
    )
    angles = [finite(key.get("rotation") or 0) for key in keys]
    return frames, stops, np.column_stack([x, y, x + width, y + height, angles])


def _with_ends(source: str, tracks: list[BoxTrack]) -> list[BoxTrack]:
    for track in tracks:
        if track.stops[-1] == _ENDLESS:
            cause = f"a rectangle lasts to the end of {track.video}, whose length it does not state"
            raise AnnotationError(source, cause, remedy="Give it a `framesCount`.")
    return tracks
