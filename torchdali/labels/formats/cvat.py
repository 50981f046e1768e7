"""Reads the XML that CVAT exports for a job, a task or a project: tracks, shapes and tags."""

from __future__ import annotations

import functools
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from torchdali.core.arguments import one_of
from torchdali.core.errors import AnnotationError
from torchdali.core.reports import report
from torchdali.labels.annotations import Annotations, Ignored, VideoOption
from torchdali.labels.box_tracks import BoxTrack, with_boxes
from torchdali.labels.classes import ClassList, Label
from torchdali.labels.keyframes import enclosing
from torchdali.labels.label_table import Table
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.columns import Place
from torchdali.labels.parsing.fields import expected_form, finite, whole
from torchdali.labels.parsing.xml_file import Element, elements

_FORM = 'Export the annotations as "CVAT for video 1.1" or "CVAT for images 1.1".'
_CORNERS = "xtl", "ytl", "xbr", "ybr"
_LAST_NUMBER = re.compile(r"(\d{1,15})\D*$")
_MAX_STEPS = 10_000_000


@dataclass
class _Task:
    """A video, and which of its frames were shown to the annotator."""

    video: str
    start: int = 0
    stop: float = math.inf  # after the last frame
    step: int = 1
    shift: int = 0  # what a project export adds to its frame numbers
    size: tuple[float, float] | None = None  # width and height
    has_images: bool = False  # whether it was made of image files, and not of a video


@dataclass
class _Track:
    """The frames on which an object has one class. Shapes and tags of a class count as one."""

    task: _Task
    place: Place
    label: str
    number: int
    frames: list[int] = field(default_factory=list)
    boxes: list[tuple[float, ...]] = field(default_factory=list)  # frame, corners and angle
    outlines: int = 0  # its shapes that are no boxes


def cvat(
    path: text_file.Path,
    *,
    attribute: str | None = None,
    frames_by: str | None = None,
    video: VideoOption = None,
    classes: ClassList = None,
    background: Label | None = None,
    ignore: Ignored = None,
) -> Table:
    """Read the tracks, shapes and tags that were annotated in CVAT.

    Each gives its class to the frames that it is on. With `target="boxes"`, a dataset has a clip
    for each frame that has boxes.

    Args:
        path: The XML of a job, a task or a project, the zip file that holds it, or a folder of
            those.
        attribute: The attribute whose value is the class, on the objects that have it.
        frames_by: For a task that was made of image files, whether an image's frame is its place in
            their `"order"`, or the number in its `"name"`. It is needed where those differ.
        video: The video's name, which a job's export lacks. It may also be a pattern such as
            `"{}_small"`, a dict or a function that renames the file's videos.
        classes: The classes in the order of their ids, as a list, a dict of names to ids, or a file
            of either. By default the names are sorted.
        background: The class of the frames that were looked at and not marked. By default they have
            no label.
        ignore: A label, or several, whose frames count as unlabelled.

    Returns:
        A `Table` in frames, which count from 0.

    Raises:
        AnnotationError: If the file is missing or is not such an export, if nothing has the
            `attribute`, or if `frames_by` is needed.

    Example:
        >>> td.labels.cvat("annotations.xml", video="clip0.mp4").rows()
        [('clip0.mp4', 1.0, 3.0, 'cat')]
    """
    one_of("frames_by", frames_by, (None, "order", "name"))
    found = Annotations(path, video, classes, background, ignore)
    tracks: list[_Track] = []
    attributes: set[str] = set()
    for name, file in found.files([".xml"], [".zip"]):
        # CVAT calls every export annotations.xml, so it is the folder that tells them apart.
        export = _Export(found, file, name.removesuffix("/annotations"), attribute, frames_by)
        tracks += export.read()
        attributes |= export.attributes
    found.refuse_double_coding("Pass one of them.")
    if attribute is not None and attribute not in attributes:
        cause = f"nothing has the attribute {attribute!r}"
        remedy = f"Pass one of its attributes ({', '.join(sorted(attributes))}), or none."
        raise AnnotationError(found.source, cause, remedy=remedy)
    for track in tracks:
        frames = set(track.frames)
        starts = sorted(frame for frame in frames if frame - 1 not in frames)
        ends = sorted(frame + 1 for frame in frames if frame + 1 not in frames)
        for start, end in zip(starts, ends, strict=True):
            found.add(track.task.video, start, end, track.label, track.place)
    boxes = functools.partial(_box_tracks, found.source, tracks)
    return with_boxes(found.table("frames"), boxes, found.names(), found.ignore)


class _Export:
    """Reads one XML file, element by element."""

    def __init__(
        self, found: Annotations, path: str, name: str, attribute: str | None, frames_by: str | None
    ) -> None:
        self._found, self._path, self._name = found, path, name
        self._attribute, self._frames_by = attribute, frames_by
        self.attributes: set[str] = set()
        self._described: list[dict[str, str]] = []  # the fields of each task or job
        self._tasks: dict[str | None, _Task] = {}
        self._tracks: dict[tuple[object, ...], _Track] = {}
        self._shown: dict[str, list[int]] = defaultdict(list)  # the frames listed as images
        self._deleted: dict[str, list[tuple[int, int]]] = defaultdict(list)  # gaps within tracks
        self._previous: tuple[Element, int] | None = None  # a track, and its last frame so far

    def read(self) -> list[_Track]:
        text = text_file.read_text(self._path, "annotations.xml")
        element = None
        try:
            with expected_form(self._path, "the element is damaged", _FORM):
                for element in elements(self._path, text, "annotations", _FORM):
                    self._take(element)
        except AnnotationError as error:
            line = error.line or (element.line if element else None)
            raise AnnotationError(error.path, error.cause, line, error.remedy) from None
        # A task without any object has not been annotated yet.
        tasks = {id(track.task): track.task for track in self._tracks.values()}
        for task in tasks.values():
            self._found.add_seen(task.video, self._seen(task))
            # Neighbouring jobs share a few frames, so only the very same frames count as twice.
            self._found.add_coding((task.video, task.start, task.stop), self._path, 0, math.inf)
        return list(self._tracks.values())

    def _take(self, element: Element) -> None:
        tag, fields, parent = element.tag, element.fields, element.parent
        if parent.tag in ("track", "image"):
            if tag not in ("attribute", "track"):
                self._take_shape(element)
        elif tag == "attribute" and parent.tag != "attributes":
            self.attributes.add(fields["name"])
            if fields["name"] == self._attribute:
                parent.fields["class"] = element.text
        elif parent.tag == "skeleton":
            if fields.get("outside") != "1" or "outside" not in parent.fields:
                parent.fields["outside"] = fields.get("outside", "0")
        elif tag == "image":
            task = self._task_of(element)
            self._shown[task.video].append(self._frame_of(element, task))
        elif tag == "label" and self._attribute is None and "parent" not in fields:
            self._found.declared.add(fields["name"])
        elif tag == "original_size":
            parent.fields |= fields
        elif tag in ("task", "job") and parent.tag in ("meta", "tasks"):
            self._described.append(fields | {"kind": tag})
        elif tag == "meta":
            self._make_tasks(fields)

    def _make_tasks(self, meta: dict[str, str]) -> None:
        shifts: dict[str | None, int] = defaultdict(int)
        alone = meta if len(self._described) == 1 else {}
        for own in sorted(self._described, key=lambda own: whole(own.get("id", 0))):
            fields = alone | own
            named = fields.get("source") or (fields.get("name") if own["kind"] == "task" else None)
            task = _Task(named or self._name, whole(fields.get("start_frame", 0)))
            task.has_images = fields.get("mode") == "annotation"
            if step := re.search(r"step\s*=\s*([1-9]\d*)", fields.get("frame_filter", "")):
                task.step = int(step[1])
            if "size" in fields:
                task.stop = task.start + task.step * (whole(fields["size"]) - 1) + 1
                task.stop = max(task.stop, whole(fields.get("stop_frame", -1)) + 1)
                task.shift = shifts[fields.get("subset")]
                shifts[fields.get("subset")] += task.start + task.step * whole(fields["size"])
            if "width" in fields:
                task.size = finite(fields["width"]), finite(fields["height"])
            self._tasks[fields.get("id")] = task
        videos = [task.video for task in self._tasks.values()]
        if len(set(videos)) < len(videos):
            for key, task in self._tasks.items():
                task.video = (
                    f"task {key}/{task.video}" if videos.count(task.video) > 1 else task.video
                )

    def _task_of(self, element: Element) -> _Task:
        if len(self._tasks) > 1:
            return self._tasks[element.fields["task_id"]]
        if not self._tasks:
            self._tasks[None] = _Task(self._name)
        return next(iter(self._tasks.values()))

    def _frame_of(self, image: Element, task: _Task) -> int:
        """An image's id is only its place in the task, which may hold any of a video's frames."""
        place, name = whole(image.fields["id"]) - task.shift, image.fields.get("name", "")
        if not (task.has_images and name) or self._frames_by == "order":
            return place
        number = _LAST_NUMBER.search(os.path.splitext(name)[0])
        if number and self._frames_by == "name":
            return int(number[1])
        if number and int(number[1]) - place in (0, 1):
            return place
        cause = f"it is not clear which frame {name!r} is, which is the task's image {place}"
        remedy = (
            'Pass frames_by="name" if the names have the frames\' numbers, counted from 0, or '
            'frames_by="order" if the images are all of the frames, in order.'
        )
        raise AnnotationError(self._path, cause, image.line, remedy)

    def _take_shape(self, shape: Element) -> None:
        fields, owner = shape.fields, shape.parent
        if owner.parent.tag == "track":  # older skeletons have a track for each point
            owner = owner.parent
        task, in_track = self._task_of(owner), owner.tag == "track"
        frame = whole(fields["frame"] if in_track else owner.fields["id"]) - task.shift
        is_outside = fields.get("outside", "0").lower() in ("1", "true")
        track_so_far, last = self._previous or (None, 0)
        if track_so_far is shape.parent and frame > last + task.step:
            self._deleted[task.video].append((last + 1, frame))
        self._previous = (shape.parent, frame) if in_track and not is_outside else None
        if is_outside:
            return
        if frame < 0 or (len(self._tasks) > 1 and not task.start <= frame < task.stop):
            cause = f"frame {frame + task.shift} is not one of {task.video}"
            raise AnnotationError(self._path, cause, shape.line, "Export each task by itself.")
        frame = frame if in_track else self._frame_of(owner, task)
        label = fields.get("class") or (owner.fields if in_track else fields)["label"]
        number = whole(owner.fields["id"]) if in_track else -1
        key = task.video, number, label
        if key not in self._tracks:
            self._tracks[key] = _Track(task, Place(self._path, shape.line), label, number)
        track = self._tracks[key]
        track.frames.append(frame)
        if shape.tag == "box":
            corners = [finite(fields[name]) for name in _CORNERS]
            track.boxes.append((frame, *corners, finite(fields.get("rotation", 0))))
            if not in_track and "width" in owner.fields:
                task.size = finite(owner.fields["width"]), finite(owner.fields["height"])
        elif shape.tag != "tag":
            track.outlines += 1

    def _seen(self, task: _Task) -> Iterator[tuple[float, float]]:
        """The ranges of frames that the annotator was shown."""
        if shown := self._shown[task.video]:
            yield from ((frame, frame + 1) for frame in shown)
            return
        if task.step > 1 and task.stop > task.step * _MAX_STEPS:
            cause = f"it has a frame step, and does not end within {_MAX_STEPS:,} steps"
            raise AnnotationError(self._path, cause, remedy="Export its jobs one by one.")
        first: Any = task.start
        for stop, following in [*sorted(self._deleted[task.video]), (task.stop, task.stop)]:
            if task.step > 1:
                yield from ((frame, frame + 1) for frame in range(first, int(stop), task.step))
            elif first < stop:
                yield first, stop
            first = max(first, following)


def _box_tracks(source: str, tracks: list[_Track]) -> Iterator[BoxTrack]:
    outlined = [f"{one.label} {one.number}".removesuffix(" -1") for one in tracks if one.outlines]
    report(
        f"objects in {source} have shapes other than boxes, which are left out",
        outlined,
        len(tracks),
    )
    for track in (one for one in tracks if one.boxes):
        if not track.task.size or min(track.task.size) <= 0:
            cause = "it does not state the size of the frames, to which its boxes refer"
            raise AnnotationError(track.place.path, cause, remedy="Export the task again.")
        boxes = np.array(track.boxes)
        frames, corners = boxes[:, 0].astype(np.int64), boxes[:, 1:5]
        corners = enclosing(corners, boxes[:, 5], (corners[:, :2] + corners[:, 2:]) / 2)
        shares = np.column_stack([corners / (track.task.size * 2), np.zeros(len(boxes))])
        yield BoxTrack(track.task.video, track.number, track.label, frames, frames + 1, shares)
