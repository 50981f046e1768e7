"""Keeping a loader ours when Accelerate rebuilds it.

`prepare_data_loader` and `skip_first_batches` make a plain loader from torch's arguments alone, and
have no hook. So both are wrapped. For a loader of ours their result is only a draft, from which we
make the real one. For any other loader the wrappers change nothing.
"""

from __future__ import annotations

import contextvars
import functools
import inspect
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

from torch.utils import data

from torchdali.core.import_watcher import ImportWatcher
from torchdali.datasets.samplers.eval_sampler import EvalSampler
from torchdali.integrations import versions
from torchdali.integrations.accelerate.prepared import (
    ACCELERATE,
    BaseLoader,
    base_of,
    dispatches,
    is_prepared,
    over_ours,
)
from torchdali.integrations.arguments import arguments_like, our_options
from torchdali.loader.dataloader import DataLoader
from torchdali.loader.options import DEFAULTS, arguments_of

IS_DRAFTING = contextvars.ContextVar("is_drafting", default=False)  # `patch` leaves a draft alone
_STATEFUL = "use_stateful_dataloader"


def attach() -> None:
    """Wraps the two functions, now or once the program imports Accelerate."""
    if ACCELERATE not in sys.modules:
        return sys.meta_path.insert(0, ImportWatcher(ACCELERATE, attach))
    for name in ("prepare_data_loader", "skip_first_batches"):
        if function := getattr(sys.modules[ACCELERATE], name, None):
            _wrap_in_place(function)


def _wrap_in_place(function: Any) -> None:
    """The function stays the same object, since programs may have imported it by name already."""

    def forward(*args: Any, torchdali_wrapper: Callable[..., Any], **kwargs: Any) -> Any:
        return torchdali_wrapper(*args, **kwargs)

    plain = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    plain.__kwdefaults__, plain.__annotations__ = function.__kwdefaults__, function.__annotations__
    function.__code__, function.__wrapped__ = forward.__code__, plain
    function.__kwdefaults__ = {"torchdali_wrapper": functools.partial(_rebuilt, plain)}


def _rebuilt(rebuild: Callable[..., Any], dataloader: Any, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(original := base_of(dataloader), DataLoader):
        return rebuild(dataloader, *args, **kwargs)
    if refusal := versions.refusal("accelerate"):
        raise refusal
    call = inspect.signature(rebuild).bind(dataloader, *args, **kwargs)
    is_stateful = call.arguments.pop(_STATEFUL, False)  # our loader needs no torchdata for that
    token = IS_DRAFTING.set(True)
    try:
        draft = rebuild(*call.args, **call.kwargs)
    finally:
        IS_DRAFTING.reset(token)
    loader = _from_draft(draft, original, dataloader.iteration if is_prepared(dataloader) else 0)
    if loader is None or (is_stateful and _needs_torchdata(loader, original)):
        _warn_of_plain(original)
        return rebuild(dataloader, *args, **kwargs)
    if is_stateful:
        loader.use_stateful_dataloader = True
    return loader


def _from_draft(draft: Any, original: DataLoader[Any], epoch: int) -> Any:
    """None for a kind of loader that cannot be ours, such as XLA's."""
    if not isinstance(draft, data.DataLoader):
        return None
    _check(original, is_prepared(draft))
    options = our_options(original)
    if is_prepared(draft):
        return over_ours(draft, options, epoch)
    arguments = arguments_like(base_of(draft), options)
    if base_of(draft) is draft:
        return DataLoader(draft.dataset, **arguments)
    draft.base_dataloader = BaseLoader(draft.dataset, **arguments)
    return draft


def _is_patched(loader: DataLoader[Any]) -> bool:
    """Whether its program was written for torch's loader, and expects what Accelerate does."""
    return arguments_of(loader) is not loader


def _needs_torchdata(loader: Any, original: DataLoader[Any]) -> bool:
    """Whether torchdata's loader would save something that our state leaves out."""
    is_indexed = not isinstance(loader.dataset, data.IterableDataset)
    has_state = hasattr(loader.dataset, "state_dict")
    return dispatches(loader) or (_is_patched(original) and is_indexed and has_state)


def _check(original: DataLoader[Any], is_split: bool) -> None:
    sampler = getattr(original.batch_sampler, "sampler", original.sampler)
    if is_split and isinstance(sampler, EvalSampler) and sampler.num_replicas > 1:
        raise ValueError(
            "An EvalSampler is split by rank already, and Accelerate would split it again and "
            "lose samples. Leave it out and use `accelerator.gather_for_metrics`, or do not "
            "prepare this loader."
        )
    kind = type(original)
    has_our_iteration = kind.__iter__ in (DataLoader.__iter__, BaseLoader.__iter__)
    is_usual = has_our_iteration and kind._get_iterator is DataLoader._get_iterator
    if not is_usual and not _is_patched(original):
        warnings.warn(
            f"Accelerate leaves out what {kind.__name__}.__iter__ adds, such as moving or "
            "changing batches. Use move_all=True or batch_transform for that.",
            stacklevel=2,
        )


def _warn_of_plain(original: DataLoader[Any]) -> None:
    lost = [name for name, value in our_options(original).items() if value != DEFAULTS[name]]
    warnings.warn(
        "Accelerate has rebuilt this torchdali loader as a plain one, which decodes and augments "
        f"on the CPU{' and leaves out ' if lost else ''}{', '.join(lost)}. That happens on XLA, "
        f"and with {_STATEFUL} if an indexed dataset has a state of its own, "
        "or if process 0 loads for all, which dispatch_batches=False prevents.",
        stacklevel=2,
    )
