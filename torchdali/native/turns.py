"""Letting one of many processes build, while the others wait for its library or its error.

No clock and no file's age is read, so machines whose clocks differ can share a cache.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from torchdali.core.errors import BuildError
from torchdali.native.build import remove_leftovers, say

# A holder that is stopped, or whose machine has lost the disk, never lets go.
_PATIENCE_SECONDS = 600.0
_REMINDER_SECONDS = 30.0


def build_once(target: Path, is_built: Callable[[], bool], build: Callable[[], None]) -> None:
    record = target.with_suffix(".failed")
    earlier = _failure_in(record)
    with _turn(target) as alone:
        if is_built():
            return
        if (latest := _failure_in(record)) and latest != earlier:
            raise BuildError(latest.partition("\n")[2])
        if alone:
            remove_leftovers(target)
        try:
            build()
        except BuildError as error:
            # Its first line tells this failure from an equal one that the user has mended since.
            token = os.urandom(8).hex()
            with contextlib.suppress(OSError):
                draft = record.with_suffix(f".{token}.scratch")
                try:
                    draft.write_text(f"{token}\n{error}", "utf-8", "replace")
                    os.replace(draft, record)
                finally:
                    draft.unlink(missing_ok=True)
            raise
        with contextlib.suppress(OSError):
            record.unlink()


def _failure_in(record: Path) -> str | None:
    try:
        return record.read_text("utf-8", "replace")
    except OSError:
        return None


@contextlib.contextmanager
def _turn(target: Path) -> Iterator[bool]:
    """Says whether it got the lock. A build is safe without it, and only wasteful."""
    try:
        lock = os.open(target.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o666)
    except OSError:  # it is another user's
        yield False
        return
    try:
        yield _acquire(lock, target)
    finally:
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough while a forked child lives
        os.close(lock)


def _acquire(lock: int, target: Path) -> bool:
    """The kernel drops the lock with its process, so a killed build leaves none behind."""
    start, reminders = time.monotonic(), 0
    while (waited := time.monotonic() - start) < _PATIENCE_SECONDS:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if waited >= reminders * _REMINDER_SECONDS:
                say(f"waiting for another process's build; the log is {target.with_suffix('.log')}")
                reminders += 1
            time.sleep(0.1)
        except OSError:  # some network disks have no locks
            return False
    say("that build does not end, so this process builds for itself")
    return False
