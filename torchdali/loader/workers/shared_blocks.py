"""The files in memory through which a worker sends the bytes of its batches.

The kernel takes several times as long to give a file new pages as to copy into those that it has.
So a worker keeps its files, and writes to one again once the main process has let go of it. The
files that recorded code opens are read straight into it.
"""

from __future__ import annotations

import mmap
import os
import weakref
from collections import defaultdict
from typing import Any

import numpy as np

from torchdali.core.draws import Ints
from torchdali.cuda.gpu import offsets_of
from torchdali.io.memory_file import memory_file
from torchdali.loader.workers.descriptors import Sender, Ticket, received
from torchdali.recording.arena import Arena

_HEADER = mmap.ALLOCATIONGRANULARITY  # whose first byte says whether the file is in use
_FREE, _IN_USE = b"\0", b"\1"
_MOST_KEPT = 8
_HEADROOM = 1.25  # of an arena, over the files of the batch before


class _Block:
    """A block is one such file, whose start may be mapped for an arena."""

    def __init__(self) -> None:
        self._file = open(memory_file(), "r+b")
        self._mapping: mmap.mmap | bytes = b""
        self.descriptor = self._file.fileno()
        self.mark(_FREE)

    def mark(self, state: bytes) -> None:
        os.pwrite(self.descriptor, state, 0)

    @property
    def is_free(self) -> bool:
        return os.pread(self.descriptor, 1, 0) == _FREE

    def fit(self, size: int) -> None:
        size = max(size, len(self._mapping))
        if not size <= os.fstat(self.descriptor).st_size - _HEADER <= 2 * size:
            os.ftruncate(self.descriptor, _HEADER + size)

    def arena(self, size: int) -> Arena:
        if not size <= len(self._mapping) <= 4 * size:
            self._mapping, size = b"", int(_HEADROOM * size)
            self.fit(size)
            flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
            self._mapping = mmap.mmap(self.descriptor, size, flags, offset=_HEADER)
        return Arena(self._mapping)

    def write(self, buffer: Any, offset: int) -> None:
        """This takes half the time of filling a new mapping, which faults on each page."""
        written = 0
        while written < buffer.nbytes:
            written += os.pwrite(self.descriptor, buffer[written:], _HEADER + offset + written)

    def close(self) -> None:
        self._file.close()


class Writer:
    """A writer has the blocks of one worker."""

    sender: Sender  # which the worker sets when it starts

    def __init__(self) -> None:
        self._kept: list[_Block] = []
        self._arena = Arena(b"")
        self._block: _Block | None = None  # in which the arena lies
        self._room = 0  # for the next arena

    def begin(self) -> Arena:
        """The arena for the next batch, which ends the one before.

        It has room for as many bytes of files as the latest batch has both read and sent.
        """
        if not self._arena.vacate() and self._block:
            self._drop(self._block)
        size, self._room = self._room, 0
        self._block = self._free_block() if size else None
        self._arena = self._block.arena(size) if self._block else Arena(b"")
        return self._arena

    def write(self, buffers: list[Any], sizes: Ints) -> tuple[tuple[Ticket, int], Ints]:
        """Gives what the main process is to pass to `mapped`, and where each buffer lies."""
        block, arena = self._block or self._free_block(), self._arena
        offsets = np.array([*map(arena.offset_of, buffers)])
        others = (offsets < 0).nonzero()[0]
        starts, size = offsets_of(sizes[others])
        offsets[others], size = arena.used + starts, arena.used + size
        block.mark(_IN_USE)
        block.fit(size)
        for number, offset in zip(others.tolist(), offsets[others].tolist(), strict=True):
            block.write(buffers[number], offset)
        self._room = min(arena.wanted, int(sizes.sum()))
        return (self.sender.send(block.descriptor), size), offsets

    def _free_block(self) -> _Block:
        if (block := next((one for one in self._kept if one.is_free), None)) is None:
            if len(self._kept) == _MOST_KEPT:  # torch has dropped batches, which never give back
                self._drop(self._kept[0])
            self._kept.append(block := _Block())
        return block

    def _drop(self, block: _Block) -> None:
        self._kept.remove(block)
        block.close()


_writers: defaultdict[int, Writer] = defaultdict(Writer)  # by process, since a fork inherits this


def writer() -> Writer:
    """That of this worker."""
    return _writers[os.getpid()]


def mapped(ticket: Ticket, size: int) -> mmap.mmap | None:
    """In the main process. The worker gets the file back when nothing refers to the result.

    None if the workers have been given up.
    """
    if (descriptor := received(ticket)) is None:
        return None
    memory = mmap.mmap(descriptor, size, access=mmap.ACCESS_READ, offset=_HEADER)
    weakref.finalize(memory, _give_back, descriptor, os.getpid()).atexit = False
    return memory


def _give_back(descriptor: int, pid: int) -> None:
    if pid == os.getpid():  # a forked child has only dropped its own copy
        os.pwrite(descriptor, _FREE, 0)
    os.close(descriptor)
