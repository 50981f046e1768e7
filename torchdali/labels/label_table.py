"""The `Table` of labelled time ranges, which every annotation format is read into."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from torchdali.core.draws import Floats, Ints
from torchdali.core.plurals import counted
from torchdali.labels.classes import IGNORE
from torchdali.labels.intervals import ranges
from torchdali.labels.spreadsheet import write_csv

Row = tuple[str, float, float, Any]  # video, start, end, label


@dataclass(frozen=True)
class RowCounts:
    """The number of rows in each video's label file, to be checked against the video's length."""

    sources: list[str]
    counts: Ints
    tolerance: int
    rate: float | None
    spare: Ints  # empty rows at each file's end, which count only where the video has their frames


class Cuts(NamedTuple):
    """A note that a table labels short cuts of longer videos, and would not fit the originals."""

    longest: float  # seconds
    remedy: str


@dataclass(frozen=True)
class ClassSets:
    """A list of sets of class ids, for labels that have several classes at once.

    Indexing gives multi-hot rows, which would take too much memory to keep.
    """

    ids: Ints
    bounds: Ints  # set i is ids[bounds[i] : bounds[i + 1]]
    width: int

    def members(self, number: int) -> Ints:
        """Return the class ids in one set."""
        return self.ids[self.bounds[number] : self.bounds[number + 1]]

    def __getitem__(self, numbers: Any) -> npt.NDArray[np.float32]:
        flat = np.ravel(numbers)
        owners, places = ranges(self.bounds[flat], self.bounds[flat + 1])
        hot = np.zeros((len(flat), self.width), np.float32)
        hot[owners, self.ids[places]] = 1
        return hot.reshape(*np.shape(numbers), self.width)


def point_end(times: Any) -> Any:
    """The smallest `end` after these times, with which a point is not taken for an empty row."""
    return np.nextafter(times, np.inf)


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """The labels that a reader returns, in which each row gives a label to a range of one video.

    Pass it to `VideoFolder` or `FrameFolder` as `labels`. Do not construct one: the functions of
    `torchdali.labels` do that.

    Attributes:
        classes: The classes in the order of their ids.
        unit: What the rows count in, `"seconds"` or `"frames"`.

    Example:
        >>> labels = td.labels.table("events.csv")
        >>> labels.classes, labels.unit
        (['rest', 'walk'], 'seconds')
    """

    source: str  # what errors name
    names: list[str]  # the videos as the source spells them; some may have no row
    video: Ints  # positions in `names`
    start: Floats
    end: Floats
    label: Ints  # a class id, a position in `values`, or IGNORE
    classes: Sequence[Any]
    unit: str = "frames"
    background: int = IGNORE
    values: npt.NDArray[np.float32] | ClassSets | None = None  # [labels, K], for K columns
    from_end: bool = False  # whether a negative start or end counts back from the video's end
    trimmed: bool = False  # whether clips stay within rows unless the dataset says otherwise
    row_counts: RowCounts | None = None
    unlabelled: bool = False  # whether rows without a class give clips too, as in a test set
    is_split: bool = False  # its videos usually share their folder with those of other splits
    alias: Callable[[str], str] | None = None  # gives the other name that a video may go by
    cuts: Cuts | None = None
    reaches_end: bool = False  # whether a video's rows, in seconds, should end where it does
    rate: float | None = None  # frames a second, where the times were worked out from frames
    boxes: Callable[[], Table] | None = None  # makes the table for target="boxes"
    # For several sets of classes at once: a table each, of these rows. `classes` has their lists.
    spaces: tuple[Table, ...] = ()
    moment: Floats | None = None  # the time of each point event that a radius has widened, else NaN
    summed_ends: bool = False  # whether an end is a start plus a duration, and so rounded twice

    def moments(self) -> Floats:
        """The time of each row that is a point event in seconds, and NaN for the others."""
        is_point = (self.start <= self.end) & (self.end <= point_end(self.start))
        is_point &= self.unit == "seconds"
        return np.where(is_point, self.start, np.nan if self.moment is None else self.moment)

    @property
    def is_timed(self) -> bool:
        """Whether finding a row's frames takes their timestamps."""
        return self.unit == "seconds" and bool(self.start.any() or (self.end != np.inf).any())

    def rows(self) -> list[tuple[str, float, float | None, Any]]:
        """List the labelled ranges, in the order and the unit of their source.

        Returns:
            A list of `(video, start, end, label)`. An `end` of None is the video's end. `label` is
            the class itself, a list where a row has several, or None where it has none.

        Example:
            >>> td.labels.segments([("clip0", 1.5, None, "walk")]).rows()
            [('clip0', 1.5, None, 'walk')]
        """
        videos = map(self.names.__getitem__, self.video.tolist())
        shown = np.where(self.end == point_end(self.start), self.start, self.end)
        ends = [None if end == np.inf else end for end in shown.tolist()]
        return list(zip(videos, self.start.tolist(), ends, self.row_labels(), strict=True))

    def without_folder(self, folder: str) -> Table:
        """Take a folder off the videos' names, so that the labels fit copies in another folder.

        Args:
            folder: The folder to remove from each name, with all that comes before it.

        Returns:
            A new table. Names that lack the folder are unchanged.

        Example:
            >>> labels = td.labels.segments([("D:/raw/day1/a.mp4", 0, 2, "walk")])
            >>> labels.without_folder("raw").rows()
            [('day1/a.mp4', 0.0, 2.0, 'walk')]
        """
        mark = "/" + folder.replace("\\", "/").strip("/") + "/"
        parts = (("/" + name.replace("\\", "/")).rpartition(mark) for name in self.names)
        names = [
            rest if found else name
            for (_, found, rest), name in zip(parts, self.names, strict=True)
        ]
        boxes = self.boxes and functools.partial(_without_folder, self.boxes, folder)
        return replace(self, names=names, boxes=boxes)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Save the rows as a CSV file, which `labels.table` reads back.

        Its columns are `video`, `start`, `end` and `label`, with `start_frame` and `end_frame` for
        a table in frames. A row with several classes becomes a row for each. Text that a
        spreadsheet would run or convert gets an apostrophe in front. The file does not say which
        class is the background.

        Args:
            path: The file to write.

        Raises:
            ValueError: If the rows hold something other than classes, or count from the video's
                end.

        Example:
            >>> td.labels.segments([("clip0", 0.5, 2, "walk")]).to_csv("saved.csv")
            >>> td.labels.table("saved.csv").rows()
            [('clip0', 0.5, 2.0, 'walk')]
        """
        has_classes = type(self) is Table and not isinstance(self.values, np.ndarray)
        if self.spaces or not has_classes:
            raise ValueError(
                f"The rows of {self.source} hold boxes, numbers or pairs of classes, and this CSV "
                "has one class a row. Write rows() in a form of your own."
            )
        if self.from_end and min(self.start.min(), self.end.min()) < 0:
            raise ValueError(
                f"Rows of {self.source} count back from their video's end, which this CSV cannot "
                "say. Write rows() in a form of your own."
            )
        edges = ("start", "end") if self.unit == "seconds" else ("start_frame", "end_frame")
        write_csv(path, ("video", *edges, "label"), self._csv_rows())

    def _csv_rows(self) -> Iterator[Row]:
        ends = np.where(self.end == self.start, point_end(self.start), self.end)
        times = self.start.tolist(), ends.tolist()
        for video, *edges, label in zip(
            self.video.tolist(), *times, self.row_labels(), strict=True
        ):
            start, end = (int(edge) if edge.is_integer() else edge for edge in edges)
            for one in label if isinstance(label, list) else [label]:
                yield self.names[video], start, end, IGNORE if one is None else one

    def row_labels(self) -> list[Any]:
        """Each row's label as the user knows it, or None."""
        if self.spaces:
            return list(zip(*(space.row_labels() for space in self.spaces), strict=True))
        return [None if label < 0 else self._meaning(label) for label in self.label.tolist()]

    def _meaning(self, label: int) -> Any:
        if isinstance(self.values, ClassSets):
            return [self.classes[one] for one in self.values.members(label).tolist()]
        return self.classes[label] if self.values is None else self.values[label].tolist()

    def __repr__(self) -> str:
        classes = " and ".join(counted(len(one.classes), "class") for one in self.spaces or [self])
        return f"<labels of {counted(len(self.names), 'video')} in {classes}, from {self.source}>"


def _without_folder(make: Callable[[], Table], folder: str) -> Table:
    return make().without_folder(folder)
