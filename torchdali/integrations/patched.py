"""What becomes of a loader that is constructed through torch's class under `patch`."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import data

from torchdali.loader import options
from torchdali.loader.checkpoint.checkpointer import Checkpointer
from torchdali.loader.dataloader import DataLoader
from torchdali.loader.hooks import HOOKS
from torchdali.loader.iterator import Runtime
from torchdali.recording.recorder import current_recorder

_ADDED_METHODS = "explain", "stats", "set_epoch", "state_dict", "load_state_dict"


class PatchedLoader(DataLoader[Any]):
    """Our loader in the place of torch's.

    Its options are in `torchdali_arguments`, since the program was written for torch's loader and
    may use an attribute such as `device` or `cache` for something else.
    """

    torchdali_arguments: types.SimpleNamespace

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        data.DataLoader.__init__(self, *args, **kwargs)
        if "torchdali_arguments" not in vars(self):  # it is made anew after the patch was undone
            attach(self, {})

    def _get_iterator(self) -> Any:
        # A dataset's code may iterate over a loader of its own, and expects samples on the CPU.
        is_nested = data.get_worker_info() is not None or current_recorder() is not None
        if is_nested or torch.cuda._is_in_bad_fork():  # noqa: SLF001 (torch has no public name)
            return data.DataLoader._get_iterator(self)
        return super()._get_iterator()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle cannot find a class that `_ours` has made, so it gets the program's own."""
        kind = type(self)
        state = getattr(self, "__getstate__", lambda: vars(self))()
        return _blank, (vars(kind).get("_programs_class", kind),), state


def check_options(given: dict[str, Any]) -> None:
    if unknown := given.keys() - options.DEFAULTS.keys():
        raise TypeError(f"patch has no option {min(unknown)!r}. It takes {list(options.DEFAULTS)}.")
    DataLoader(range(1), **given)  # type: ignore[arg-type]


def construct(
    loader: Any,
    torchs_init: Callable[..., None],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    defaults: dict[str, Any],
) -> None:
    """Runs torch's `__init__`, and then turns the loader into one of ours if it can be."""
    if not _can_be_ours(loader):
        return torchs_init(loader, *args, **kwargs)
    given = {name: kwargs.pop(name) for name in options.DEFAULTS if name in kwargs}
    if given:
        check_options(given)
    torchs_init(loader, *args, **kwargs)
    kind: Any = type(loader)
    loader.__class__ = _ours(kind)
    attach(loader, defaults | given)


def _can_be_ours(loader: Any) -> bool:
    if isinstance(loader, DataLoader):
        return isinstance(loader, PatchedLoader)
    kind = type(loader)
    runs_our_workers = kind.__module__.startswith("torchdali.")
    return kind._get_iterator is data.DataLoader._get_iterator and not runs_our_workers


def attach(loader: DataLoader[Any], given: dict[str, Any]) -> None:
    """Gives a `PatchedLoader` those options, and what else our `__init__` sets."""
    # Not `setattr`, which Lightning notes down and repeats on the loader that it rebuilds.
    vars(loader).update(
        torchdali_arguments=types.SimpleNamespace(**options.DEFAULTS | given),
        torchdali_runtime=Runtime(Checkpointer(loader)),
        framework_hooks=tuple(HOOKS),
    )


@functools.cache
def _ours(kind: Any) -> Any:
    """That class with ours between it and torch's, so that its `super()` calls reach ours."""
    if issubclass(kind, PatchedLoader):
        return kind
    if kind is data.DataLoader:
        return PatchedLoader
    # A mixin that follows torch's class among the bases would now follow ours too.
    own = {
        name: inspect.getattr_static(kind, name) for name in _ADDED_METHODS if hasattr(kind, name)
    }
    own |= {
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        "_programs_class": kind,
    }
    return types.new_class(kind.__name__, (kind, PatchedLoader), {}, lambda body: body.update(own))


def _blank(kind: Any) -> Any:
    return object.__new__(_ours(kind))
