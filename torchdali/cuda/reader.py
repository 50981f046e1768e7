"""Reading a group's files into pinned memory, on native threads."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from torchdali.core.draws import Ints
from torchdali.core.errors import DecodeError
from torchdali.core.outcome import Outcome
from torchdali.cuda.gpu import Gpu
from torchdali.cuda.work import Group, within_budget
from torchdali.media import pillow
from torchdali.native.abi import CONSTANTS, STRUCTS, address, take

Files = npt.NDArray[Any]  # TdFile

# From the page cache more threads only cost CPU time, but slow storage needs many reads in flight.
_MAX_READ_THREADS, _SLOW_READ_THREADS = 5, 16
_SLOW_READ_SECONDS = 400e-6
_MAX_READ_BUFFER = 256 << 20
_USUAL_FILE_BYTES = 256 << 10


def read_threads() -> int:
    """On few cores, more of them would push out the thread that holds the GIL."""
    return min(max(len(os.sched_getaffinity(0)) // 2, 2), _MAX_READ_THREADS)


class Reader:
    """Used by one thread at a time."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._buffer = torch.empty(0, device="cpu")
        self._threads = self._usual_threads = read_threads()

    def parts(self, group: Group, layouts: Any, outcome: Outcome) -> Iterator[tuple[Ints, Files]]:
        """Rows whose pixels fit the budget, and their files. The next part may overwrite those.

        `layouts` says which go to the GPU's decoder. Pillow's pixels take 4 bytes in place of 3.
        """
        files = np.zeros(len(group.items), STRUCTS["TdFile"])
        _paths = _point_at(group.items, files)
        rows = np.arange(len(files))
        while len(rows):
            with outcome.timed("read"):
                self._read(files)
            unread = rows[:0], files
            if files["layout"].max() >= CONSTANTS["OTHER"]:
                full = files["layout"] == CONSTANTS["NO_ROOM"]
                unread = rows[full], take(files, full)
                rows, files = rows[~full], take(files, ~full)
                _measure_others(group, rows, files)
            start = 0
            for part in within_budget(rows, files["room"] * (4 - layouts[files["layout"]]) // 3):
                yield part, files[start : start + len(part)]
                start += len(part)
            rows, files = unread

    def _read(self, files: Files) -> None:
        count = len(files)
        wanted = max(min(count * _USUAL_FILE_BYTES, _MAX_READ_BUFFER), CONSTANTS["MAX_FILE_BYTES"])
        if len(self._buffer) < wanted:
            self._buffer = self._gpu.pinned(wanted)
        start, buffer = time.perf_counter(), self._buffer
        self._gpu.library.read(address(files), count, buffer.data_ptr(), len(buffer), self._threads)
        each = (time.perf_counter() - start) * min(self._threads, count) / count
        self._threads = _SLOW_READ_THREADS if each > _SLOW_READ_SECONDS else self._usual_threads


def _measure_others(group: Group, rows: Ints, files: Files) -> None:
    """Finds the room of files whose headers the library does not know."""
    for at in np.flatnonzero(files["width"] == 0).tolist():
        with contextlib.suppress(DecodeError):  # the decoding reports it
            width, height, _ = pillow.header(group.items[rows[at]], group.names[rows[at]], False)
            files["room"][at] = min(3 * width * height, 1 << 40)


def _point_at(items: list[Any], files: Files) -> Any:
    """Sets each file's source. The result holds the paths, and must outlive the read."""
    if isinstance(items[0], str):
        paths = np.frombuffer(os.fsencode("\0" + "\0".join(items) + "\0"), np.uint8)
        ends = (paths == 0).nonzero()[0]
        if len(ends) != len(items) + 1:  # A path with a NUL in it names no file.
            return _point_at(["" if "\0" in item else item for item in items], files)
        files["source"], files["source_size"] = ends[:-1] + (paths.ctypes.data + 1), -1
        return paths
    files["source"] = [item.ctypes.data for item in items]
    files["source_size"] = [item.size for item in items]
    return None
