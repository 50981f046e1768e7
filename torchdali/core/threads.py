"""Ending a pool of threads."""

from __future__ import annotations

import contextlib
from concurrent.futures import ThreadPoolExecutor


def shut_down(threads: ThreadPoolExecutor, wait: bool) -> None:
    # The garbage collector can run this on one of these threads, which cannot join itself.
    with contextlib.suppress(RuntimeError):
        threads.shutdown(wait, cancel_futures=True)
