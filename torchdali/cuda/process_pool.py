"""The processes that decode on the CPU for all loaders, each into a block of pinned memory.

Threads would not do. PyAV takes the GIL for each packet. Pillow holds it for an eighth of a WebP's
time, half of a raw TIFF's, and before version 13 nearly all of an AVIF's. Each process is a fresh
Python: a fork would copy the locks of CUDA's threads, and multiprocessing's other ways run the
user's script again.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from torchdali.cuda.gpu import Gpu
from torchdali.io.memory_file import memory_file
from torchdali.media import decoding_process
from torchdali.media.decoding_process import BLOCK_BYTES, Import, PartialReply, Task

_PROGRAM = f"""import sys
sys.path[:] = sys.argv[3:]
from {decoding_process.__name__} import serve
serve(int(sys.argv[1]), int(sys.argv[2]))"""
# By default malloc gives each image's memory back to the kernel. The page faults of taking it
# again are a quarter of a WebP's time, and half of a BMP's.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}  # or NumPy starts one for each core, in each process
_PACKAGES = "PIL", "av", "numpy", "torchdali"
_START_SECONDS = 120  # for Python to start, from a slow network disk if need be
_FILES_WORTH_PROCESSES = 64  # fewer images or clips are decoded sooner than a process starts

_DESCRIPTORS = 3  # that we keep open for each process

# A fork in the middle of a start would take descriptors along that nothing closes there.
_starting = threading.RLock()


def size_for(cores: int) -> int:
    """How many processes keep those cores busy, within a quarter of the limit on open files.

    There are spare ones, since a process rests while its pixels are uploaded.
    """
    return max(min(cores + -(-cores // 4), os.sysconf("SC_OPEN_MAX") // 4 // _DESCRIPTORS), 1)


class CannotStart(Exception):
    """No decoding process can be started here."""


class Died(Exception):
    """A decoding process has ended in the middle of a task."""


class _Sender:
    """A file to pickle to, which is handed large buffers uncopied. It raises no SIGPIPE."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def write(self, data: bytes) -> None:
        self._connection.sendall(data, socket.MSG_NOSIGNAL)


class DecodingProcess:
    """The parent's side of one process. It starts at its first task, and again after it has died.

    The block stays mapped for good, since CUDA has pinned it.
    """

    def __init__(self) -> None:
        self._memory = memory_file()
        os.ftruncate(self._memory, BLOCK_BYTES)
        self._block = self._mapped(BLOCK_BYTES)
        self._is_pinned = False
        self._may_have_grown = False  # asking the system would pass the GIL
        self._known: set[type] = set()  # the kinds of task whose modules it has imported
        self._child: subprocess.Popen[bytes] | None = None
        self._connection: socket.socket | None = None

    def run(self, task: Task, take_part: Callable[[Any], None] | None = None) -> Any:
        """The task's reply. `take_part` empties the block whenever the task hands it over.

        Raises:
            Died: The task may have crashed the process, or that has been killed from outside.
            CannotStart: If there is no process, or one that lacks the task's library.
        """
        self.prepare(type(task), task.library)
        self._may_have_grown |= not task.fits_the_block
        try:
            reply = self._reply_to(task)
            while isinstance(reply, PartialReply):
                assert take_part is not None
                take_part(reply.value)
                reply = self._reply_to(None)
        except BaseException:  # its reply would be taken for that of the next task
            self.stop()
            raise
        return reply

    def pixels(self, gpu: Gpu, size: int) -> torch.Tensor:
        """At least so much of the memory. The next task overwrites it, so wait for any copy."""
        if not self._is_pinned:
            gpu.pin(self._block)
            self._is_pinned = True
        return self._block if size <= BLOCK_BYTES else self._mapped(size)

    def shrink(self) -> None:
        """Frees what a large image has added to the block, whatever has become of that image."""
        if self._may_have_grown and os.fstat(self._memory).st_size > BLOCK_BYTES:
            os.ftruncate(self._memory, BLOCK_BYTES)
        self._may_have_grown = False

    def stop(self) -> str:
        """Says how it has ended."""
        child, self._child = self._child, None
        if child is None:
            return ""
        self._known.clear()
        child.kill()
        status = child.wait()
        assert self._connection is not None
        self._replies.close()
        self._connection.close()
        return f"signal {-status}" if status < 0 else f"exit code {status}"

    def disown(self) -> None:
        """In a forked child, whose copy of the connection would keep the process alive."""
        if self._connection is not None and self._connection.fileno() >= 0:
            os.close(self._connection.detach())

    def _reply_to(self, message: Any) -> Any:
        assert self._connection is not None
        try:
            pickle.dump(message, _Sender(self._connection), protocol=5)
            return pickle.load(self._replies)
        except TimeoutError:
            self.stop()
            raise Died("it does not answer") from None
        except (EOFError, OSError, pickle.UnpicklingError):
            raise Died(self.stop()) from None

    def _mapped(self, size: int) -> torch.Tensor:
        memory = decoding_process.mapped(self._memory, size)
        return torch.frombuffer(memory, dtype=torch.uint8)

    def prepare(self, kind: type, library: str) -> None:
        """Starts the process if need be, and has it import what that kind of task needs."""
        if kind in self._known:
            return
        is_new = self._child is None
        try:
            if is_new:
                with _starting:
                    self._spawn()
            assert self._connection is not None
            self._connection.settimeout(_START_SECONDS)
            found = self._reply_to(Import(kind.__module__, library))
            self._connection.settimeout(None)
        except (Died, OSError) as error:
            self.stop()
            raise (CannotStart if is_new else Died)(str(error)) from None
        if found != decoding_process.file_of(library):
            self.stop()
            raise CannotStart(f"for {library} it finds {found}")
        self._known.add(kind)

    def _spawn(self) -> None:
        if not sys.executable or getattr(sys, "frozen", False):
            raise OSError("this program has no Python of its own to run")
        # These may have been found by an import hook, which the process will not have.
        packages = filter(None, map(sys.modules.get, _PACKAGES))
        homes = [Path(one.__file__).parents[1] for one in packages if one.__file__]
        path = [os.path.abspath(one) for one in (*sys.path, *homes) if isinstance(one, str | Path)]
        ours, theirs = socket.socketpair()
        numbers = theirs.fileno(), self._memory
        # It inherits this mask. Ctrl-C is for the script, which may well go on after it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self._child = subprocess.Popen(
                [sys.executable, "-S", "-c", _PROGRAM, *map(str, numbers), *path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=numbers,
                cwd="/",
                env=_KEEP_MEMORY | dict(os.environ) | _ONE_THREAD,
            )
        except BaseException:
            ours.close()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()
        self._connection, self._replies = ours, ours.makefile("rb")


class ProcessPool:
    """Lends processes to threads. It has only as many as have been in use at one time."""

    def __init__(self) -> None:
        self.problem = ""  # why none can be started, once that has been tried
        self._files = 0
        self._all: list[DecodingProcess] = []
        self._idle: list[DecodingProcess] = []
        self._returned = threading.Condition()

    def is_worth_it(self, files: int) -> bool:
        """For so many images or clips, after all those that it has been asked about before."""
        self._files += files
        return self._files >= _FILES_WORTH_PROCESSES and not self.problem

    @contextlib.contextmanager
    def borrowed(self, most: int) -> Iterator[DecodingProcess]:
        """It waits while `most` or more are in use."""
        with self._returned:
            self._returned.wait_for(lambda: self._idle or len(self._all) < most)
            if not self._idle:
                try:
                    self._all.append(DecodingProcess())
                except OSError as error:
                    raise CannotStart(str(error)) from None
                self._idle.append(self._all[-1])
            process = self._idle.pop()
        try:
            yield process
        finally:
            process.shrink()
            with self._returned:
                self._idle.append(process)
                self._returned.notify()

    def stop(self) -> None:
        """Ends the idle processes, and starts afresh."""
        with self._returned:
            for process in self._idle:
                process.stop()
            self.problem, self._files = "", 0

    def disown(self) -> None:
        for process in self._all:
            process.disown()


_pools: dict[int, ProcessPool] = {}  # by process, since a fork inherits this


def pool() -> ProcessPool:
    if own := _pools.get(os.getpid()):
        return own
    with _starting:
        if not _pools:
            os.register_at_fork(
                before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_forked
            )
            atexit.register(stop)
        return _pools.setdefault(os.getpid(), ProcessPool())


def note_problem(library: str, notes: dict[str, str]) -> None:
    """Adds the warning that no process can be started, if that is so."""
    if problem := pool().problem:
        text = f"No process can be started for {library} ({problem}), so it decodes on threads"
        notes.setdefault("processes", f"{text}, which is slower.")


def stop() -> None:
    if own := _pools.get(os.getpid()):
        own.stop()


def _forked() -> None:
    _starting.release()
    for inherited in _pools.values():
        inherited.disown()
