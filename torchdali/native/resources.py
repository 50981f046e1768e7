"""How many compilers this process can afford at once."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

_JOB_BYTES = 1 << 30  # docs/benchmarks.md has a job's measured peak
_MOST_JOBS = 8  # more gain nothing: the longest file sets the time
_ROOT = Path("/")
# Below /sys/fs/cgroup: the folder, the limit, the use, and the part of it that is spare page cache.
_V2 = "", "memory.max", "memory.current", "inactive_file"
_V1 = "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _number(path: Path, label: str = "") -> int | None:
    found = re.search(rf"^{label}\s*(\d+)", _text(path), re.MULTILINE)
    return int(found[1]) if found else None


def _rooms() -> Iterator[int]:
    """The bytes left on the machine, and under each limit of a container or a scheduler."""
    if (kilobytes := _number(_ROOT / "proc/meminfo", "MemAvailable:")) is not None:
        yield kilobytes << 10
    for controllers, group in re.findall(r"\d+:(.*?):/(.*)", _text(_ROOT / "proc/self/cgroup")):
        if controllers and "memory" not in controllers.split(","):
            continue
        top, limit_file, use_file, spare = _V1 if controllers else _V2
        for level in (Path(group), *Path(group).parents):
            folder = _ROOT / "sys/fs/cgroup" / top / level
            if (limit := _number(folder / limit_file)) is not None:
                used = _number(folder / use_file) or 0
                yield limit - used + (_number(folder / "memory.stat", spare) or 0)


def jobs() -> int:
    by_memory = (room // _JOB_BYTES for room in _rooms())
    return max(1, min(_MOST_JOBS, len(os.sched_getaffinity(0)), *by_memory))
