"""Pending leaves, and the switch that says whether a loader is there to resolve them."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch.utils._pytree import register_pytree_node

from torchdali.core.draws import Units

_STILL_PENDING = (
    "this image is still pending. Return the result of defer(transform)(image) as it is, in a "
    "tuple, list, dict or dataclass, and move later steps into the transform."
)


@dataclass(slots=True, eq=False, repr=False)
class Pending:
    """An image or a clip on its way through a chain of transforms."""

    _value: Any  # encoded, or what the first `_done` links made of it, or a DecodeError
    _chain: tuple[Any, ...]
    _position: int  # these two key its draws
    _leaf: int
    _name: str
    _done: int = 0
    _layout: str | None = None  # a clip's; None for an image

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"there is no `{name}`: {_STILL_PENDING}")

    @classmethod
    def __torch_function__(cls, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(_STILL_PENDING)


# v2 transforms flatten their input, and would pass a type that they do not know through unchanged.
register_pytree_node(Pending, Pending.__torch_function__, Pending.__torch_function__)

_local = threading.local()


def current_fetch() -> Any:
    """What takes this thread's deferred images while our loader fetches a batch. Else None."""
    pid, fetch = getattr(_local, "fetch", (None, None))
    # A process forked inside a fetch inherits it, but not the loader.
    return fetch if pid == os.getpid() else None


def sample_units(count: int) -> Units:
    """Numbers in [0, 1) for the sample that a dataset is making, keyed like its augmentations."""
    if (fetch := current_fetch()) is not None:
        return fetch.sample_units(count)
    return torch.rand(count, dtype=torch.float64, device="cpu").numpy()


@contextlib.contextmanager
def deferring(fetch: Any) -> Iterator[None]:
    before = getattr(_local, "fetch", (None, None))
    _local.fetch = os.getpid(), fetch
    try:
        yield
    finally:
        _local.fetch = before
