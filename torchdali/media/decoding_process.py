"""The program of a process that decodes images or video, into memory that its parent shares.

It imports only what its tasks need, and never torch or the user's script, so it starts quickly and
stays small. Tasks report no errors: the parent decodes again what fails here, and so gets its own.
"""

from __future__ import annotations

import contextlib
import importlib
import mmap
import os
import pickle
import select
import socket
import sys
import threading
from typing import Any, NamedTuple, Protocol

# It holds 1920 x 1080 pixels, ten of ImageNet's photos, or 18 video frames of 640 x 480.
BLOCK_BYTES = 8 << 20
_NICENESS = 5  # so that the training loop keeps a core to itself


class Task(Protocol):
    """Work that is pickled to a process. What `run` returns is pickled back."""

    @property
    def library(self) -> str:
        """The module that does the decoding, which has to be the very one that the parent has."""

    @property
    def fits_the_block(self) -> bool:
        """Whether it is known never to ask for more room than the block has."""

    def run(self, parent: Parent) -> Any: ...


class Import(NamedTuple):
    """It goes ahead of the first task of each kind. The reply is the file of their library."""

    module: str
    library: str

    def run(self, parent: Parent) -> str:
        try:
            importlib.import_module(self.module)
        except Exception as error:
            return repr(error)
        return file_of(self.library)


class PartialReply(NamedTuple):
    """Part of a reply. The task goes on once the parent has emptied the block, and says so."""

    value: Any


class Parent:
    """A process's connection to its parent, and the block of memory that they share."""

    def __init__(self, connection_number: int, memory_number: int) -> None:
        self.memory_number = memory_number
        self._block = memoryview(mmap.mmap(memory_number, BLOCK_BYTES))
        self._connection = socket.socket(fileno=connection_number)
        self._connection.setblocking(True)
        self._messages = self._connection.makefile("rb")

    def receive(self) -> Any:
        return pickle.load(self._messages)

    def send(self, reply: Any) -> None:
        self._connection.sendall(pickle.dumps(reply))

    def hand_over(self, value: Any) -> None:
        """Sends a `PartialReply`, and returns when the block may be written again."""
        self.send(PartialReply(value))
        self.receive()

    def room(self, offset: int, size: int) -> memoryview:
        """For more than the block holds the memory file grows, until the parent has taken that."""
        if offset + size <= BLOCK_BYTES:
            return self._block[offset:]
        os.ftruncate(self.memory_number, offset + size)
        return memoryview(mapped(self.memory_number, offset + size))[offset:]


def serve(connection_number: int, memory_number: int) -> None:
    """Answers tasks until the parent ends."""
    threading.Thread(target=_exit_on_hang_up, args=(connection_number,), daemon=True).start()
    with contextlib.suppress(OSError):
        os.nice(_NICENESS)
    parent = Parent(connection_number, memory_number)
    with contextlib.suppress(EOFError, ConnectionError, pickle.UnpicklingError):
        while True:
            parent.send(parent.receive().run(parent))


def _exit_on_hang_up(connection_number: int) -> None:
    """So it does not outlive a parent that is killed while it reads or decodes."""
    events = select.poll()
    events.register(connection_number, select.POLLHUP | select.POLLRDHUP)
    events.poll()
    os._exit(0)


def file_of(module: str) -> str:
    """Of one that has been imported."""
    return os.path.realpath(sys.modules[module].__file__ or "")


def mapped(memory_number: int, size: int) -> mmap.mmap:
    """With all its pages at once, which is quicker than a fault for each."""
    return mmap.mmap(memory_number, size, mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0))
