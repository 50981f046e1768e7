"""Lets the main process see what each worker is loading, to name it after a stall or a death."""

from __future__ import annotations

import torch

from torchdali.core.secrets import shown

_BYTES = 512
_own: memoryview | None = None


class Board:
    """A line of text for each worker, in shared memory."""

    def __init__(self, workers: int) -> None:
        self._rows = torch.zeros(workers, _BYTES, dtype=torch.uint8, device="cpu").share_memory_()

    def adopt(self, worker: int) -> None:
        """Make `now_loading` write to this worker's line. The worker itself calls it."""
        global _own
        _own = self._rows[worker].numpy().data

    def read(self, worker: int) -> str:
        return self._rows[worker].numpy().tobytes().partition(b"\0")[0].decode(errors="replace")


def now_loading(what: object, kind: str = "") -> None:
    """A sample's index, or a file's name. Outside our workers it does nothing."""
    if _own is not None:
        text = shown(f"{kind}{what}").encode(errors="replace")[1 - _BYTES :] + b"\0"
        _own[: len(text)] = text
