"""Lists what a picture shows of one video's labels: a band for each class, and some borders."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from torchdali.core.draws import Floats, Ints
from torchdali.core.errors import AnnotationError
from torchdali.core.reports import collected
from torchdali.datasets.video.videos import VideoSet
from torchdali.labels import intervals
from torchdali.labels.classes import IGNORE
from torchdali.labels.keyframes import Keyframes
from torchdali.labels.label_table import Table
from torchdali.labels.runs import Coverage
from torchdali.labels.timeline import Timeline

IGNORED = "(ignored)"


class Band(NamedTuple):
    """The runs of frames that one class has in one video, and how many segments they are."""

    first: Ints
    stop: Ints
    segments: int
    is_background: bool = False

    def holds(self, frame: int) -> bool:
        return bool(((self.first <= frame) & (frame < self.stop)).any())


Bands = dict[str, Band]  # by the class's name


class Layer:
    """One table laid over the pictured videos, just as a dataset would lay it.

    `owners` has each video's position among the table's names.
    """

    def __init__(self, table: Table, owners: Ints, videos: VideoSet) -> None:
        table = _actions_of(table) if isinstance(table, Keyframes) else table
        timeline = Timeline(table, owners, videos)
        timelines = [timeline.relabelled(space) for space in table.spaces] or [timeline]
        self._parts = [(one, Coverage(one, videos.frame_counts)) for one in timelines]

    def bands(self, video: int, names: Sequence[Any] = ()) -> Bands:
        """In the order of the class ids. `names` are those of classes that are only numbers."""
        found: Bands = {}
        for number, (timeline, coverage) in enumerate(self._parts):
            prefix = ("verb ", "noun ")[number] if len(self._parts) > 1 else ""
            runs, offset = coverage.runs(overlapping=True), coverage.offsets[video]
            first, stop, ids = (one[coverage.video_of(runs.first) == video] for one in runs)
            rows = timeline.classes_of(timeline.label[timeline.video == video])[1]
            for one in np.unique(ids).tolist():
                name, own = timeline.classes[one], ids == one
                if isinstance(name, int) and 0 <= name < len(names):
                    name = names[name]
                is_background = one == timeline.background and timeline.values is None
                by_runs = is_background or isinstance(timeline.values, np.ndarray)
                count = np.count_nonzero(own if by_runs else rows == one)
                band = Band(first[own] - offset, stop[own] - offset, int(count), is_background)
                found[f"{prefix}{name}"] = band
        first, stop = coverage.ignored()
        if (own := coverage.video_of(first) == video).any():
            found[IGNORED] = Band(first[own] - offset, stop[own] - offset, int(own.sum()), True)
        return found


class Boxes:
    """The boxes that a table has on the frames of the pictured videos, if any."""

    def __init__(self, table: Table, owners: Ints, videos: VideoSet) -> None:
        self._found: tuple[Keyframes, Timeline] | None = None
        # The table's classes have been reported on, and are drawn even if it gives no boxes.
        with collected(), contextlib.suppress(AnnotationError):
            if isinstance(boxes := table.boxes() if table.boxes else table, Keyframes):
                places = {name: at for at, name in enumerate(boxes.names)}
                own = [places.get(table.names[owner], len(places)) for owner in owners.tolist()]
                boxes = dataclasses.replace(boxes, names=[*places, "a video without boxes"])
                self._found = boxes, Timeline(boxes, np.array(own), videos)

    def corners(self, video: int, frame: int, size: tuple[int, int]) -> Floats:
        """In pixels of a picture of that width and height."""
        if self._found is None:
            return np.zeros((0, 4))
        table, timeline = self._found
        first, stop = timeline.frame_ranges()
        rows = timeline.table_rows[(timeline.video == video) & (first <= frame) & (frame < stop)]
        return table.in_pixels(
            intervals.ranges(table.bounds[rows], table.bounds[rows + 1])[1], *size
        )


def _actions_of(table: Keyframes) -> Table:
    """A table with a row for each action of each box."""
    rows = np.repeat(np.arange(len(table.video)), np.diff(table.bounds))
    rows = np.repeat(rows, np.diff(table.actions.bounds))
    fields = {field.name: getattr(table, field.name) for field in dataclasses.fields(Table)}
    fields |= {name: fields[name][rows] for name in ("video", "start", "end")}
    fields |= {"label": table.actions.ids, "values": None, "background": IGNORE, "moment": None}
    return Table(**fields)


def some_borders(bands: Bands, frame_count: int, most: int) -> list[int]:
    """Frames whose classes differ from the last frame's, from the first such to the last.

    A wrong rate shows most at the last border, and a wrong offset at any.
    """
    edges = [edge for band in bands.values() for edge in (band.first, band.stop)]
    borders = intervals.distinct(np.array([0, frame_count]), *edges)[1:-1]
    places = np.linspace(0, len(borders) - 1, min(most, len(borders))).round().astype(np.int64)
    return borders[places].tolist()
