"""The RAM cache of this job, and which cache a thread reads through."""

from __future__ import annotations

import contextlib
import numbers
import threading
from collections.abc import Iterator
from typing import Any

from torchdali.core import cgroups
from torchdali.media import ram_sharing
from torchdali.media.ram_store import RamCache

__all__ = ["RamCache", "active_cache", "shared_cache", "using"]

# The model, the workers and pinned buffers take their memory later.
_DEFAULT_SHARE = 1 / 4
_DEFAULT_WHERE_UNKNOWN = 1 << 30

_latest: RamCache | None = None  # it outlives its loaders, which a script may make for each epoch


class _Active(threading.local):
    cache: RamCache | None = None


_active = _Active()


def active_cache() -> RamCache | None:
    return _active.cache


@contextlib.contextmanager
def using(cache: RamCache | None) -> Iterator[None]:
    before, _active.cache = _active.cache, cache
    try:
        yield
    finally:
        _active.cache = before


def shared_cache(budget: int | None) -> RamCache:
    """The one that this job has on this node. Stating another budget starts another.

    None stands for the latest budget, or at first for a quarter of the free memory.
    """
    global _latest
    budget = None if budget is None else _checked(budget)
    if _latest is None or budget not in (None, _latest.budget):
        prefixes = [f"torchdali-{job}-{budget or 'default'}" for job in ram_sharing.job_names()]
        with ram_sharing.turn(prefixes[0]):
            _latest = _found(prefixes) or RamCache.created(prefixes[0], _affordable(budget))
    return _latest


def _found(prefixes: list[str]) -> RamCache | None:
    for prefix in prefixes:
        for name, _ in ram_sharing.holders(f"{prefix}-"):
            if cache := RamCache.attached(name.rpartition("-")[0]):
                return cache
    return None


def _checked(budget: Any) -> int:
    is_number = isinstance(budget, numbers.Real) and not isinstance(budget, bool)
    if not (is_number and 1 <= budget < 1 << 63):
        raise ValueError(
            f"cache_bytes must be a number of bytes above 0, such as 8 * 2**30, not {budget!r}."
        )
    return int(budget)


def _affordable(budget: int | None) -> int:
    free = cgroups.free_bytes()
    if budget is None:
        return _DEFAULT_WHERE_UNKNOWN if free is None else max(int(free * _DEFAULT_SHARE), 1)
    if free is not None and budget > free:
        raise ValueError(
            f"cache_bytes={budget:,} is more than the {free:,} bytes of memory that are free for "
            "this job. Pass less, or leave it out for a quarter of those."
        )
    return budget
