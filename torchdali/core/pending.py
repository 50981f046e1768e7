"""Pending leaves, and the switch that says whether a loader is there to resolve them."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any, NoReturn


class Pending:
    """A source and the chain of transforms still to apply to it."""

    __slots__ = ("chain", "source")

    def __init__(self, source: Any, chain: tuple[Any, ...]) -> None:
        self.source = source
        self.chain = chain

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"this image is still pending, so it has no `{name}`. Return the result of "
            "defer(transform)(image) as it is, in a tuple, list, dict or dataclass, and move "
            "later steps into the transform."
        )


_local = threading.local()


def batch_memo() -> dict[Any, Any] | None:
    """While our loader fetches on this thread, a place for what holds for that batch. Else None."""
    pid, memo = getattr(_local, "fetch", (None, None))
    # A process forked inside a fetch inherits it, but not the loader.
    return memo if pid == os.getpid() else None


@contextlib.contextmanager
def deferring() -> Iterator[None]:
    before = getattr(_local, "fetch", (None, None))
    _local.fetch = os.getpid(), {}
    try:
        yield
    finally:
        _local.fetch = before
