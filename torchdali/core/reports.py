"""Warnings that cover many files or rows at once, as in "2 of 9 videos cannot be read".

`torchdali check` collects them in full, in place of the warnings.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from torchdali.core.secrets import shown

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def examples(items: Sequence[Any]) -> str:
    """List the first three items, and count the rest."""
    more = f" and {len(items) - 3:,} more" if len(items) > 3 else ""
    return ", ".join(shown(str(item)) for item in items[:3]) + more


class CountedProblem(NamedTuple):
    """One problem, with all the items that have it and the number of items that were examined."""

    topic: str
    what: str
    items: list[str]
    total: int
    remedy: str

    def summary(self) -> str:
        counts = "" if self.total == 1 else f"{len(self.items):,} of {self.total:,} "
        return f"{counts}{self.what}: {examples(self.items)}. {self.remedy}".rstrip()


_reports: ContextVar[list[CountedProblem] | None] = ContextVar("reports", default=None)


@contextlib.contextmanager
def collected() -> Iterator[list[CountedProblem]]:
    """Gather the block's reports and notes in a list, instead of warning."""
    reports: list[CountedProblem] = []
    token = _reports.set(reports)
    try:
        yield reports
    finally:
        _reports.reset(token)


def is_collecting() -> bool:
    """Whether `collected` receives the reports, whose caller wants to see them all and go on."""
    return _reports.get() is not None


def note(topic: str, what: str, items: Callable[[], Sequence[Any]], total: int) -> None:
    """Report something too common for a warning, which only `collected` receives.

    `items` is called only then.
    """
    if is_collecting():
        report(what, items(), total, topic=topic)


def report(
    what: str, items: Sequence[Any], total: int, remedy: str = "", topic: str = "warnings"
) -> None:
    """Warn "2 of 9 <what>: a, b." at the user's own line, unless there are no items."""
    if not len(items):
        return
    found = CountedProblem(topic, what, [shown(str(item)) for item in items], total, remedy)
    if (reports := _reports.get()) is not None:
        reports.append(found)
        return
    frame: Any = inspect.currentframe()
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith((_PACKAGE, contextlib.__file__)):
        frame, level = frame.f_back, level + 1
    warnings.warn(found.summary(), stacklevel=level)
