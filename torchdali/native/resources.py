"""How many compilers this process can afford at once."""

from __future__ import annotations

from torchdali.core.cgroups import free_bytes, usable_cores

_JOB_BYTES = 1 << 30  # benchmarks/README.md has a job's measured peak
_MOST_JOBS = 8  # more gain nothing: the longest file sets the time


def jobs() -> int:
    free = free_bytes()
    by_memory = _MOST_JOBS if free is None else free // _JOB_BYTES
    return max(1, min(_MOST_JOBS, usable_cores(), by_memory))
