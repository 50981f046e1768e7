"""Keeping forked processes from freeing the batches that they inherit.

Freeing a tensor that two streams have used records a CUDA event, which aborts a forked process. A
batch caught in a reference cycle, such as a traceback's, would be freed by the first collection in
any worker forked after that, torch's own included.
"""

from __future__ import annotations

import functools
import gc
import os
import threading

_state = threading.local()


def _pause() -> None:
    # Other modules' fork handlers run before ours in the child, and could start a collection.
    _state.collecting = gc.isenabled()
    gc.disable()


def _resume() -> None:
    if _state.collecting:
        gc.enable()


def _freeze_and_resume() -> None:
    gc.freeze()
    _resume()


@functools.cache
def protect_children() -> None:
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_freeze_and_resume)
