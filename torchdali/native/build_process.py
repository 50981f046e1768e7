"""Starting a build's child process, showing its progress, keeping its log and stopping it."""

from __future__ import annotations

import contextlib
import json
import os
import re
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from torchdali.native.build_folder import END_OF_STEP
from torchdali.native.extension import Compilation

HEARTBEAT_SECONDS = 10.0
QUIET_SECONDS = 1800.0  # the longest file takes minutes for all architectures
_STOP_SECONDS = 5.0
_CHILD = (
    "import json, sys; sys.path[:], compilation = json.loads(sys.argv[1]); "
    "from torchdali.native.extension import Compilation, compile_here; "
    "compile_here(Compilation(*compilation))"
)
_END = re.compile(rf"\n{END_OF_STEP} (\d+): (.*)\n".encode())


class BuildStep(NamedTuple):
    """One run of a compiler that has ended, or else the end of the child process."""

    name: str | None  # a path below csrc, "library" for the link, or None for the process
    status: int | None  # as a shell gives it, or None if it was stopped for taking too long
    text: str


def say(text: str) -> None:
    print(f"torchdali: {text}", file=sys.stderr, flush=True)


class Log:
    """A build's output. It is kept in memory too, since the disk may be full until the end."""

    def __init__(self, path: Path) -> None:
        self.path, self.data = path, b""

    def save(self) -> bool:
        try:
            self.path.write_bytes(self.data)
        except OSError:
            return False
        return True


def run(compilation: Compilation, folder: Path, units: dict[str, str], log: Log) -> BuildStep:
    """Build in that folder, and give the last step: the link, or what has failed before it."""
    start, done, seen = time.monotonic(), 0, 0

    def show(text: str) -> None:
        say(f"[{done:2}/{len(units) + 1}] {time.monotonic() - start:3.0f} s  {text}")

    with _started(compilation, folder) as child:
        try:
            for chunk in _output_of(child):
                if not chunk:
                    show("still compiling")
                log.data += chunk
                for end in _END.finditer(log.data, seen):
                    words = map(os.path.basename, os.fsdecode(end[2]).split())
                    name = next((units[word] for word in words if word in units), "library")
                    step = BuildStep(name, int(end[1]), _printed(log.data[seen : end.start()]))
                    done, seen = done + 1, end.end()
                    log.save()
                    show(f"failed: {name}" if step.status else name)
                    if step.status or name == "library":
                        return step
        except TimeoutError:
            return BuildStep(None, None, "")
        status = child.wait()
    return BuildStep(None, 128 - status if status < 0 else status, _printed(log.data[seen:]))


@contextlib.contextmanager
def _started(compilation: Compilation, folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    arguments = json.dumps([list(map(os.path.abspath, sys.path)), compilation])
    with subprocess.Popen(
        [sys.executable, "-c", _CHILD, arguments],
        cwd=folder,
        # Temporary files go when the folder does.
        env={**os.environ, "TMPDIR": "."},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # so that ninja can be stopped with it
    ) as child:
        try:
            yield child
        finally:
            _stop(child)


def _stop(child: subprocess.Popen[bytes]) -> None:
    """ninja passes SIGTERM on to its compilers, and closes its output once they have ended."""
    if child.returncode is not None:
        return
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGTERM)
        try:
            child.communicate(timeout=_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)


def _output_of(child: subprocess.Popen[bytes]) -> Iterator[bytes]:
    """Give what it prints, and no bytes for each heartbeat of silence."""
    assert child.stdout is not None
    with selectors.DefaultSelector() as selector:
        selector.register(child.stdout, selectors.EVENT_READ)
        deadline = time.monotonic() + QUIET_SECONDS
        while time.monotonic() < deadline:
            if not selector.select(HEARTBEAT_SECONDS):
                yield b""
            elif chunk := os.read(child.stdout.fileno(), 1 << 16):
                deadline = time.monotonic() + QUIET_SECONDS
                yield chunk
            else:
                return
    raise TimeoutError


def _printed(output: bytes) -> str:
    """Give a step's own output, which follows ninja's echo of its command."""
    return re.split(r"(?m)^(?:\$ )?bin/\w+-compiler .*$", output.decode(errors="replace"))[-1]
