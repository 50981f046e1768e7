"""The table that every reader returns."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from torchdali.core.draws import Ints
from torchdali.labels._classes import IGNORE, Blame, ClassList, Label, number_classes
from torchdali.labels._report import one_of, report

Floats = npt.NDArray[np.float64]
Row = tuple[str, float, float, Any]  # video, start, end, label
UNITS = ("seconds", "frames")


@dataclass(frozen=True)
class RowCounts:
    """How long each video is according to its labels, for checking against the video."""

    sources: list[str]
    counts: Ints
    tolerance: int
    rate: float | None


class Cuts(NamedTuple):
    """Says that the labels are for parts cut out of longer videos, and would not fit those."""

    longest: float  # seconds
    remedy: str


@dataclass(frozen=True)
class ClassSets:
    """Several classes each. Indexing gives multi-hot rows, which would be too many to keep."""

    ids: Ints
    bounds: Ints  # set i is ids[bounds[i] : bounds[i + 1]]
    width: int

    def members(self, number: int) -> Ints:
        return self.ids[self.bounds[number] : self.bounds[number + 1]]

    def __getitem__(self, numbers: Any) -> npt.NDArray[np.float32]:
        flat = np.ravel(numbers)
        owners, places = ranges(self.bounds[flat], self.bounds[flat + 1])
        hot = np.zeros((len(flat), self.width), np.float32)
        hot[owners, self.ids[places]] = 1
        return hot.reshape(*np.shape(numbers), self.width)


def ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Every number of those ranges in turn, after the position of its range."""
    sizes = stops - starts
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return owners, np.arange(len(owners)) + (stops - np.cumsum(sizes))[owners]


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Labelled ranges of videos, a row each. A whole video's label is the range [0, inf)."""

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
    # For several sets of classes at once: a table each, of these rows. `classes` has their lists.
    spaces: tuple[Table, ...] = ()

    @property
    def is_timed(self) -> bool:
        """Whether finding a row's frames takes their timestamps."""
        return self.unit == "seconds" and bool(self.start.any() or (self.end != np.inf).any())

    def rows(self) -> list[tuple[str, float, float | None, Any]]:
        """`(video, start, end, label)`, with None for the video's end and for no label."""
        videos = map(self.names.__getitem__, self.video.tolist())
        ends = [None if end == np.inf else end for end in self.end.tolist()]
        return list(zip(videos, self.start.tolist(), ends, self._labels(), strict=True))

    def _labels(self) -> list[Any]:
        if self.spaces:
            return list(zip(*(space._labels() for space in self.spaces), strict=True))
        return [None if label < 0 else self._meaning(label) for label in self.label.tolist()]

    def _meaning(self, label: int) -> Any:
        if isinstance(self.values, ClassSets):
            return [self.classes[one] for one in self.values.members(label).tolist()]
        return self.classes[label] if self.values is None else self.values[label].tolist()

    def __repr__(self) -> str:
        counts = " and ".join(f"{len(one.classes):,}" for one in self.spaces or [self])
        return f"<labels of {len(self.names):,} videos in {counts} classes, from {self.source}>"


def table_of(
    source: str,
    videos: Sequence[str],
    start: npt.ArrayLike,
    end: npt.ArrayLike,
    labels: Sequence[Any] | None,
    blame: Blame,
    *,
    unit: str,
    classes: ClassList = None,
    background: Label | None = None,
    ignore: Any = None,
    names: Sequence[str] = (),
    **traits: Any,
) -> Table:
    """Numbers the classes, and drops rows that are empty whatever the video's length.

    A label may be a list of classes. `names` may add videos that have no row, and `traits` are
    fields of the table.
    """
    one_of("unit", unit, UNITS)
    count = len(videos)
    numbering = classes, background, ignore
    if labels is not None and {list, tuple} & set(map(type, labels)):
        ids, classes, base, traits["values"] = _number_sets(labels, numbering, blame)
    else:
        ids, classes, base = number_classes(labels or [IGNORE] * count, *numbering, blame)
    positions = dict(zip(dict.fromkeys(itertools.chain(names, videos)), itertools.count()))
    video = np.fromiter(map(positions.__getitem__, videos), np.int64, count)
    start, end = (np.zeros(count) + np.asarray(edge, np.float64) for edge in (start, end))
    for edge in (start, end):
        for row in np.flatnonzero(np.isnan(edge))[:1].tolist():
            raise blame(row, "its start or end is not a number", "Correct or remove the row.")
        if unit == "frames":
            for row in np.flatnonzero(edge != np.floor(edge))[:1].tolist():
                cause = f"{edge[row]:g} is not a frame number"
                raise blame(row, cause, 'For times, pass unit="seconds".')

    from_end = traits.get("from_end", False)
    first = start if from_end else np.maximum(start, 0)
    empty = (end <= first) & ((start < 0) == (end < 0) if from_end else True)
    dropped = [
        f"{videos[at]} [{start[at]:g}, {end[at]:g})" for at in np.flatnonzero(empty).tolist()
    ]
    what = f"segments of {source} are empty or reversed, and are dropped"
    report(what, dropped, count, topic="empty_segments")
    columns: list[Any] = [column[~empty] for column in (video, first, end, ids)]
    video, first, end, ids = columns
    traits |= {"unit": unit, "background": base}
    traits.setdefault("unlabelled", labels is None)
    return Table(source, list(positions), video, first, end, ids, classes, **traits)


def _number_sets(
    labels: Sequence[Any], numbering: tuple[ClassList, Any, Any], blame: Blame
) -> tuple[Ints, Sequence[Label], int, ClassSets]:
    """Each row is a set of its own, and one with an ignored class has no label."""
    if numbering[1] is not None:
        raise ValueError("`background` is for rows with one class each, and these have lists.")
    lists = [one if isinstance(one, (list, tuple)) else [one] for one in labels]
    owners = np.repeat(np.arange(len(lists)), list(map(len, lists)))
    flat = list(itertools.chain.from_iterable(lists))
    ids, classes, _ = number_classes(flat, *numbering, lambda at, *why: blame(owners[at], *why))
    numbers = np.arange(len(lists))
    numbers[owners[ids < 0]] = IGNORE
    bounds = np.searchsorted(owners[ids >= 0], np.arange(len(lists) + 1))
    return numbers, classes, IGNORE, ClassSets(ids[ids >= 0], bounds, len(classes))


def whole_videos(source: str, names: list[str], ids: Ints, classes: Sequence[Label]) -> Table:
    count = len(names)
    ends = np.full(count, np.inf)
    return Table(source, names, np.arange(count), np.zeros(count), ends, ids, classes)
