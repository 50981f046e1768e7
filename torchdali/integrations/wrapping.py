"""`wrap` makes our loader from one of torch's that other code has made."""

from __future__ import annotations

from typing import Any

from torch.utils import data
from torch.utils.data.dataloader import _BaseDataLoaderIter

from torchdali.integrations import versions
from torchdali.integrations.accelerate.prepared import is_accelerates, is_prepared, wrap_prepared
from torchdali.integrations.arguments import arguments_like
from torchdali.integrations.patched import PatchedLoader, attach, check_options
from torchdali.loader.dataloader import DataLoader
from torchdali.loader.iterator import LoaderIterator
from torchdali.loader.options import DEFAULTS

# All but `device`, which means the same in a subclass that moves its batches.
_OUR_ATTRIBUTES = [name for name in DEFAULTS if name != "device"]
_KNOWN_ITERATIONS = data.DataLoader.__iter__, DataLoader.__iter__
_KNOWN_ITERATORS = [kind._get_iterator for kind in (data.DataLoader, DataLoader, PatchedLoader)]


def wrap(loader: data.DataLoader[Any], **options: Any) -> DataLoader[Any]:
    """Make a torchdali loader from a torch loader that other code has made.

    A loader that Accelerate has prepared keeps what Accelerate adds. A subclass keeps its own
    `__iter__`, which then gets our batches.

    Args:
        loader: A `torch.utils.data.DataLoader`.
        **options: Arguments of `torchdali.DataLoader`, which replace those of `loader`.

    Returns:
        A new `torchdali.DataLoader` with the same dataset, sampler and settings.

    Raises:
        TypeError: If `loader` is not a torch loader. Also if it is of a subclass that makes or
            keeps an iterator of its own, or has an attribute named like one of our options other
            than `device`.

    Example:
        >>> theirs = torch.utils.data.DataLoader(dataset, batch_size=4)
        >>> loader = td.wrap(theirs, on_error="skip")
        >>> isinstance(loader, td.DataLoader), loader.batch_size
        (True, 4)
    """
    if not isinstance(loader, data.DataLoader):
        raise TypeError(
            f"wrap takes a torch DataLoader, not {type(loader).__name__}. If that object holds "
            "one, such as in `.loader`, wrap the one inside."
        )
    if is_prepared(loader):
        if refusal := versions.refusal("accelerate"):
            raise refusal
        return wrap_prepared(loader, options)
    if is_accelerates(loader, "SkipDataLoader"):
        raise TypeError(
            "wrap takes a result of `skip_first_batches` only if the loader was prepared. Call "
            "`accelerator.prepare` first."
        )
    arguments, kind = arguments_like(loader, options), type(loader)
    if kind.__iter__ not in _KNOWN_ITERATIONS or _makes_own_iterator(kind):
        return _beneath_subclass(loader, arguments)
    return DataLoader(loader.dataset, **arguments)


def _makes_own_iterator(kind: Any) -> bool:
    return kind._get_iterator not in _KNOWN_ITERATORS


def _beneath_subclass(loader: data.DataLoader[Any], arguments: dict[str, Any]) -> DataLoader[Any]:
    """A loader of a class that has ours between the subclass and torch's, so `super()` is ours."""
    kind, own = type(loader), dict(vars(loader))
    own.pop("_iterator", None)  # torch keeps that of persistent workers there
    is_ours = isinstance(loader, DataLoader)
    held = any(isinstance(value, (_BaseDataLoaderIter, LoaderIterator)) for value in own.values())
    if held or (_makes_own_iterator(kind) and not is_ours):
        raise TypeError(
            f"wrap cannot keep what {kind.__name__} adds, since that class makes or keeps an "
            "iterator of its own. Derive it from torchdali.DataLoader, and pass the options there."
        )
    if not is_ours:
        if clashes := [name for name in _OUR_ATTRIBUTES if hasattr(loader, name)]:
            raise TypeError(
                f"wrap cannot keep {kind.__name__}.{clashes[0]}, since torchdali.DataLoader has an "
                "attribute of that name. Rename yours."
            )
        arguments = {"device": getattr(loader, "device", None), **arguments}
    wrapped: DataLoader[Any] = object.__new__(
        kind if is_ours else type(kind.__name__, (kind, DataLoader), {})
    )
    if own.pop("torchdali_arguments", None) is not None:  # it was made under `patch`
        given = {name: arguments.pop(name) for name in DEFAULTS}
        check_options(given)
        data.DataLoader.__init__(wrapped, loader.dataset, **arguments)
        attach(wrapped, given)
    else:
        DataLoader.__init__(wrapped, loader.dataset, **arguments)
    vars(wrapped).update(own | vars(wrapped))
    return wrapped
