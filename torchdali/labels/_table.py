"""The table that every reader returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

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


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Labelled ranges of videos, a row each. A whole video's label is the range [0, inf)."""

    source: str  # what errors name
    names: list[str]  # the videos as the source spells them; some may have no row
    video: Ints  # positions in `names`
    start: Floats
    end: Floats
    label: Ints  # a class id, a position in `values`, or IGNORE
    classes: Sequence[Label]
    unit: str = "frames"
    background: int = IGNORE
    values: npt.NDArray[np.float32] | None = None  # [labels, K], where the source has K columns
    from_end: bool = False  # whether a negative start or end counts back from the video's end
    trimmed: bool = False  # whether clips stay within rows unless the dataset says otherwise
    row_counts: RowCounts | None = None

    @property
    def is_timed(self) -> bool:
        """Whether finding a row's frames takes their timestamps."""
        return self.unit == "seconds" and bool(self.start.any() or (self.end != np.inf).any())

    def __repr__(self) -> str:
        return (
            f"<labels of {len(self.names):,} videos in {len(self.classes):,} classes, "
            f"from {self.source}>"
        )


def table_of(
    source: str,
    rows: Sequence[Row],
    blame: Blame,
    *,
    unit: str,
    classes: ClassList = None,
    background: Label | None = None,
    ignore: Any = None,
    from_end: bool = False,
    trimmed: bool = False,
) -> Table:
    """Numbers the classes, and drops rows that are empty whatever the video's length."""
    one_of("unit", unit, UNITS)
    numbering = number_classes([row[3] for row in rows], classes, background, ignore, blame)
    positions: dict[str, int] = {}
    video = np.array([positions.setdefault(row[0], len(positions)) for row in rows], np.int64)
    start = np.array([row[1] for row in rows], np.float64)
    end = np.array([row[2] for row in rows], np.float64)
    for edge in (start, end):
        for row in np.flatnonzero(np.isnan(edge))[:1].tolist():
            raise blame(row, "its start or end is not a number", "Correct or remove the row.")
        if unit == "frames":
            for row in np.flatnonzero(edge != np.floor(edge))[:1].tolist():
                cause = f"{edge[row]:g} is not a frame number"
                raise blame(row, cause, 'For times, pass unit="seconds".')

    if from_end:
        empty = (end <= start) & ((start < 0) == (end < 0))
    else:
        start = np.maximum(start, 0)
        empty = end <= start
    dropped = ["{} [{:g}, {:g})".format(*rows[row]) for row in np.flatnonzero(empty).tolist()]
    report(f"segments of {source} are empty or reversed, and are dropped", dropped, len(rows))
    return Table(
        source,
        list(positions),
        video[~empty],
        start[~empty],
        end[~empty],
        numbering.ids[~empty],
        numbering.classes,
        unit,
        numbering.background,
        from_end=from_end,
        trimmed=trimmed,
    )


def whole_videos(source: str, names: list[str], ids: Ints, classes: Sequence[Label]) -> Table:
    count = len(names)
    ends = np.full(count, np.inf)
    return Table(source, names, np.arange(count), np.zeros(count), ends, ids, classes)
