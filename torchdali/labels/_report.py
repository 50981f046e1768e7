"""Counted warnings, and checks of arguments."""

from __future__ import annotations

import contextlib
import operator
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from numbers import Real
from typing import Any, NamedTuple

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def examples(items: Sequence[Any]) -> str:
    more = f" and {len(items) - 3:,} more" if len(items) > 3 else ""
    return ", ".join(map(str, items[:3])) + more


class Finding(NamedTuple):
    topic: str
    what: str
    items: list[str]
    total: int
    remedy: str


_findings: ContextVar[list[Finding] | None] = ContextVar("findings", default=None)


@contextlib.contextmanager
def collected() -> Iterator[list[Finding]]:
    """Within it, reports and notes go to this list, whole, and nothing warns."""
    findings: list[Finding] = []
    token = _findings.set(findings)
    try:
        yield findings
    finally:
        _findings.reset(token)


def note(topic: str, what: str, items: Callable[[], Sequence[Any]], total: int) -> None:
    """For what is too usual for a warning. `items` is called only while findings are collected."""
    if _findings.get() is not None:
        report(what, items(), total, topic=topic)


def report(
    what: str, items: Sequence[Any], total: int, remedy: str = "", topic: str = "warnings"
) -> None:
    """Warns "2 of 9 <what>: a, b." at the user's own line, unless there are no items."""
    if not len(items):
        return
    if (findings := _findings.get()) is not None:
        findings.append(Finding(topic, what, list(map(str, items)), total, remedy))
        return
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith((_PACKAGE, contextlib.__file__)):
        frame, level = frame.f_back, level + 1
    text = f"{len(items):,} of {total:,} {what}: {examples(items)}. {remedy}"
    warnings.warn(text.rstrip(), stacklevel=level)


def one_of(name: str, value: Any, allowed: Sequence[Any]) -> Any:
    if not any(isinstance(value, type(choice)) and value == choice for choice in allowed):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
    return value


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return operator.index(value)


def rate_or_none(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < 1e9:
        raise ValueError(f"{name} must be a positive number, or None, not {value!r}.")
    return float(value)
