"""Collects what an annotation tool's files say, and makes the common table of it.

It does what all tools need alike: naming videos, numbering classes, and keeping apart the frames
that nobody looked at from those in which nothing happened.
"""

from __future__ import annotations

import itertools
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torchdali.core.errors import AnnotationError
from torchdali.core.plurals import counted
from torchdali.core.reports import examples, report
from torchdali.io.walk import walk
from torchdali.labels.classes import (
    IGNORE,
    ClassList,
    Label,
    as_label,
    one_or_several,
    spelled_alike,
)
from torchdali.labels.label_table import Table
from torchdali.labels.make_table import table_of
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.columns import Place, transposed
from torchdali.media.video.names import video_name, without_extension

Names = text_file.Path | Sequence[text_file.Path]
VideoOption = Names | Mapping[str, Names] | Callable[[str], Names] | None
Ignored = Label | Iterable[Label] | None


class Annotations:
    """The rows that a reader has found so far, with the user's settings for their table."""

    def __init__(
        self,
        source: text_file.Path,
        video: VideoOption,
        classes: ClassList,
        background: Label | None,
        ignore: Ignored,
    ) -> None:
        self.source = os.fsdecode(source)
        self.videos: dict[str, None] = {}  # all that were annotated, even those without a row
        self.declared: set[str] = set()  # the tool's own list of classes
        self._video, self.classes, self._background = video, classes, background
        self.ignore = one_or_several(ignore)
        self._rows: list[tuple[Any, ...]] = []
        self._seen: dict[str, list[tuple[float, float]]] = defaultdict(list)
        self._codings: dict[Any, list[tuple[float, float, str]]] = defaultdict(list)

    def files(self, *choices: Sequence[str]) -> list[tuple[str, str]]:
        """The name and the path of the source, or of each file in it if it is a folder.

        A name is the path within the folder, without its extension. Of the `choices` of endings,
        the first that any file has is taken.
        """
        if not os.path.isdir(self.source):
            return [(os.path.splitext(os.path.basename(self.source))[0], self.source)]
        every = [below + name for below, names in walk(self.source) for name in names]
        for endings in choices:
            if found := [file for file in every if file.lower().endswith(tuple(endings))]:
                return [(os.path.splitext(one)[0], os.path.join(self.source, one)) for one in found]
        cause = f"no file in it ends in {', '.join(itertools.chain(*choices))}"
        raise AnnotationError(self.source, cause, remedy="Pass the tool's file, or its folder.")

    def add(self, video: str, start: float, end: float | None, label: Label, place: Place) -> None:
        """Add a row. An `end` of None makes it a point event."""
        self.videos[video] = None
        self._rows.append((video, start, start if end is None else end, label, end is None, *place))

    def add_seen(self, video: str, spans: Iterable[tuple[float, float]]) -> None:
        """Note the parts of a video that were looked at. The rest does not pass for background."""
        self.videos[video] = None
        if self._background is not None:
            self._seen[video] += spans

    def add_coding(self, what: tuple[Any, ...], coder: str, start: float, end: float) -> None:
        """Note that `coder` has labelled `what`, a video and a subject or tier, over this time."""
        self._codings[what].append((start, end, coder))

    def refuse_double_coding(self, remedy: str) -> None:
        """Raise where two codings of one thing overlap, since they would be merged into one."""
        for (video, *_), codings in self._codings.items():
            reach, last = -math.inf, ""
            for start, end, coder in sorted(codings):
                if start < reach and coder != last:
                    cause = f"both {last} and {coder} label the same part of {video}"
                    raise AnnotationError(self.source, cause, remedy=remedy)
                reach, last = max((reach, last), (end, coder))

    def report_lost(self, what: str, items: Sequence[Any], total: int, remedy: str) -> None:
        """Warn of labels that cannot be placed, or raise if their frames would be background."""
        if items and self._background is not None:
            cause = f"some {what} ({examples(items)}), and would pass for background"
            raise AnnotationError(self.source, cause, remedy=remedy)
        report(f"{what}, in {self.source}", items, total, remedy)

    def names(self) -> dict[str, list[str]]:
        """For each video as the files name it, the names that `video=` gives it."""
        given: Any = self._video
        found = list(self.videos)
        if given is None:
            return {name: [name] for name in found}
        if callable(given):
            return {name: _listed(given(name)) for name in found}
        if isinstance(given, Mapping):
            keys = {name: [one for one in _spellings(name) if one in given] for name in found}
            if strays := sorted(given.keys() - {own[0] for own in keys.values() if own}, key=str):
                cause = f"`video` renames {examples(strays)}, but its videos are {examples(found)}"
                raise AnnotationError(self.source, cause, remedy="Use those names as the keys.")
            return {name: _listed(given[own[0]] if own else name) for name, own in keys.items()}
        new = _listed(given)
        if len(found) == 1 or all("{}" in one for one in new):
            return {
                name: [one.replace("{}", _spellings(name)[-1]) for one in new] for name in found
            }
        # Among several videos, a name picks its own.
        stems = {name: _spellings(name)[-1] for name in found}
        picked = {
            name: [one for one in new if _spellings(one)[-1] == stems[name]] for name in found
        }
        if sorted(itertools.chain(*picked.values())) != sorted(new):
            cause = f"it labels {counted(len(found), 'video')} ({examples(found)})"
            remedy = "Pass one of them as `video`, or a dict from their names to the right ones."
            raise AnnotationError(self.source, cause, remedy=remedy)
        return picked

    def table(self, unit: str, typed_freely: bool = False, **traits: Any) -> Table:
        """Labels that were `typed_freely`, outside any tool, are checked as those of any table."""
        names = self.names() if self._rows else {}
        if not any(names[row[0]] for row in self._rows):
            remedy = "Check that it is the right file, and what the arguments select from it."
            raise AnnotationError(self.source, "it holds no labels of a video", remedy=remedy)
        rows = [(new, *row[1:]) for row in self._rows for new in names[row[0]]]
        rows += self._unseen(names)
        videos, start, end, labels, points, paths, spots = transposed(rows, 7)
        is_settled = typed_freely or self.classes is not None
        return table_of(
            self.source,
            videos,
            start,
            end,
            labels,
            lambda row, *why: Place(paths[row], spots[row]).error(*why),
            unit=unit,
            classes=self.classes if is_settled else self._own_classes(labels),
            background=self._background,
            ignore=self.ignore,
            names=list(itertools.chain(*names.values())),
            points=points,
            **traits,
        )

    def _unseen(self, names: dict[str, list[str]]) -> list[tuple[Any, ...]]:
        """Goes by the new names, since several files may each cover a part of one video."""
        seen: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for old, spans in self._seen.items():
            for new in names[old]:
                seen[new] += spans
        rows = []
        for video, spans in seen.items():
            reach = 0.0
            for start, end in [*sorted(spans), (math.inf, math.inf)]:
                if start > reach:
                    rows.append((video, reach, start, IGNORE, False, self.source, None))
                reach = max(reach, end)
        return rows

    def _own_classes(self, labels: list[Any]) -> list[Label] | None:
        """Sorted, with those that the tool declares, so that all of a project's files agree."""
        ignored = {IGNORE, None, *map(as_label, self.ignore)}
        every = {*labels, *self.declared}
        found: Any = {as_label(one) for one in every} - ignored
        if all(isinstance(label, int) for label in found):
            if not isinstance(as_label(self._background), str):
                return None  # whole numbers are their own ids
        alike = spelled_alike([label for label in found if isinstance(label, str)])
        remedy = "Spell each class in one way, or list them all in `classes`."
        report("classes differ only in letter case or a full stop", alike, len(found), remedy)
        first: Any = [] if self._background is None else [as_label(self._background)]
        return first + sorted(found - {*first}, key=lambda label: (isinstance(label, str), label))


def selection(what: str, given: str | Iterable[str] | None) -> set[str] | None:
    """The names that an argument such as `tiers` selects, or None for all."""
    if given is None:
        return None
    if not (names := one_or_several(given)):
        raise ValueError(f"`{what}` is empty. Name at least one, or leave it out.")
    return {str(name).strip() for name in names}


def check_selection(
    source: str, what: str, chosen: set[str] | None, present: Iterable[str]
) -> None:
    """Raise for a name that selects nothing, as a misspelt one would."""
    known = sorted(set(present))
    if missing := sorted((chosen or set()).difference(known)):
        shown = ", ".join(map(repr, known[:30])) + ", ..." * (len(known) > 30)
        cause = f"{missing[0]!r} is not among its {what} ({shown})"
        raise AnnotationError(source, cause, remedy=f"Pass some of those as `{what}`.")


def _listed(names: Any) -> list[str]:
    return list(map(video_name, names if isinstance(names, (list, tuple)) else [names]))


def _spellings(name: str) -> tuple[str, str, str]:
    """A video's path, its file's name and its stem."""
    file = name.replace("\\", "/").rpartition("/")[2]
    return name, file, without_extension(file)
