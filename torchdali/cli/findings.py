"""Collects what `torchdali check` finds, and prints it as text or as JSON."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from torchdali.core.plurals import counted
from torchdali.core.reports import CountedProblem
from torchdali.loader.stats import by_format

# By topic, whether it is a fault, and its heading.
_TOPICS = {
    "errors": (True, "errors"),
    "bad_files": (True, "bad files"),
    "unmatched_labels": (True, "names in the labels that fit no file"),
    "segments_outside": (True, "segments that lie outside their video"),
    "empty_segments": (False, "segments that are empty or reversed"),
    "segments_cut": (False, "segments that end after their video"),
    "unlabelled": (False, "files without a label"),
    "slow_files": (False, "files that take a slow path"),
    "warnings": (False, "warnings"),
}
_DECODERS = {"cuda": "that a GPU can decode", "cpu": "that Pillow has to decode"}
_FEW, _FEW_CLASSES = 5, 30


class Findings:
    """The faults, notes and class counts of one data set, by topic."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.kind: str | None = None  # "images", "videos" or "frames"
        self.files = 0
        self.formats: Counter[tuple[str, str]] = Counter()  # sound images, by format and decoder
        self.lists: dict[str, list[Any]] = {topic: [] for topic in _TOPICS}
        self.class_counts: dict[str, int] = {}
        self.counted = "images"

    @property
    def ok(self) -> bool:
        return not any(self.lists[topic] for topic, (fault, _) in _TOPICS.items() if fault)

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, OSError) as error:
            self.lists["errors"].append(str(error))

    def add(self, reports: list[CountedProblem]) -> None:
        for report in reports:
            topic, items = report.topic, report.items
            if topic == "warnings":
                self.lists[topic].append(report.summary())
            elif topic in _TOPICS:
                self.lists[topic] += items
            else:  # files that a dataset cannot open, as "path (cause)"
                known = {f"{path} ({cause})" for path, cause in self.lists["bad_files"]}
                self.lists["errors"] += [item for item in items if item not in known]

    def as_json(self) -> dict[str, Any]:
        lists: dict[str, Any] = dict(self.lists)
        for topic in ("bad_files", "slow_files"):
            lists[topic] = [{"path": path, "cause": cause} for path, cause in lists[topic]]
        head = {"ok": self.ok, "root": self.root, "kind": self.kind, "files": self.files}
        lists["formats"] = by_format(self.formats)
        return {**head, **lists, "counted": self.counted, "class_counts": self.class_counts}

    def as_text(self) -> str:
        """It has every bad file, and a few of anything else."""
        lines = [f"{self.root}: {counted(self.files, (self.kind or 'files').removesuffix('s'))}"]
        for name, own in by_format(self.formats).items():
            shares = (f"{count:,} {_DECODERS[decoder]}" for decoder, count in own.items())
            lines.append(f"  {name}: {', '.join(shares)}")
        for topic, (fault, heading) in _TOPICS.items():
            if items := self.lists[topic]:
                lines.append(f"\n{'FAULT' if fault else 'note'}: {heading} ({len(items):,})")
                lines += [f"  {line}".replace("\n", "\n  ") for line in _lines(topic, items)]
        if self.class_counts:
            classes = counted(len(self.class_counts), "class")
            lines.append(
                f"\n{self.counted} in {'each of ' * (len(self.class_counts) > 1)}{classes}"
            )
            lines += _class_lines(self.class_counts)
        text = "\n".join([*lines, "", "No faults." if self.ok else "There are faults."])
        # A file's name need not be valid Unicode.
        return text.encode(errors="backslashreplace").decode()


def _lines(topic: str, items: list[Any]) -> list[str]:
    if topic == "bad_files":
        return [f"{path}: {cause}" for path, cause in items]
    if topic == "slow_files":
        first = {cause: path for path, cause in reversed(items)}
        counts = Counter(cause for _, cause in items).most_common()
        return [f"{count:,}, such as {first[cause]}: {cause}" for cause, count in counts]
    if topic in ("errors", "warnings") or len(items) <= _FEW:
        return items
    return [*items[:_FEW], f"and {len(items) - _FEW:,} more, which --json lists"]


def _class_lines(counts: dict[str, int]) -> list[str]:
    if len(counts) <= _FEW_CLASSES:
        return [f"  {count:>9,}  {name}" for name, count in counts.items()]
    ranked = [f"  {count:>9,}  {name}" for name, count in Counter(counts).most_common()]
    empty = list(counts.values()).count(0)
    middle = f"  {'...':>9}  --json lists them all" + (f"; {empty:,} without any" if empty else "")
    return [*ranked[:_FEW], middle, *ranked[-_FEW:]]
