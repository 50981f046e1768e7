"""Running a build's commands side by side, with no shell."""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

HEARTBEAT_SECONDS = 10.0
STEP_SECONDS = 1800.0  # the longest file takes minutes for all architectures


@dataclass
class Step:
    name: str
    command: Sequence[str]
    output: bytes = b""
    status: int | None = None  # negative for a signal
    timed_out: bool = False

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")


def run(steps: Sequence[Step], folder: Path, jobs: int) -> Generator[Step, None, None]:
    """Gives each step as it ends, and one that still runs when it has been quiet for a while.

    Closing the generator kills what is left.
    """
    # The diagnosis reads English, and nvcc's temporary files go when the folder does.
    environment = {**os.environ, "LC_ALL": "C", "TMPDIR": "."}
    waiting, running = deque(steps), selectors.DefaultSelector()
    try:
        while waiting or running.get_map():
            while waiting and len(running.get_map()) < jobs:
                step = waiting.popleft()
                try:
                    process = _start(step, folder, environment)
                except OSError as error:
                    step.output, step.status = f"error: it does not start: {error}".encode(), 127
                    yield step
                    return
                assert process.stdout is not None
                deadline = time.monotonic() + STEP_SECONDS
                running.register(process.stdout, selectors.EVENT_READ, (step, process, deadline))
            ready = running.select(HEARTBEAT_SECONDS)
            for key, _ in ready:
                step, process, _ = key.data
                step.output += (chunk := os.read(key.fd, 1 << 16))
                if not chunk:
                    running.unregister(key.fileobj)
                    with process:
                        step.status = process.wait()
                    yield step
            for step, process, deadline in [key.data for key in running.get_map().values()]:
                if time.monotonic() > deadline:
                    step.timed_out = True
                    _kill(process)
            if not ready:
                yield next(iter(running.get_map().values())).data[0]
    finally:
        for key in running.get_map().values():
            with key.data[1] as process:
                _kill(process)
        running.close()


def _start(step: Step, folder: Path, environment: dict[str, str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        step.command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # so that nvcc's children can be killed with it
    )


def _kill(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
