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


def is_deferring() -> bool:
    # A process forked inside a fetch inherits the flag, but not the loader.
    return getattr(_local, "pid", None) == os.getpid()


@contextlib.contextmanager
def deferring() -> Iterator[None]:
    before = getattr(_local, "pid", None)
    _local.pid = os.getpid()
    try:
        yield
    finally:
        _local.pid = before
