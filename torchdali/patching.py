"""`patch` makes each loader that a program constructs through torch's class one of ours.

The name `torch.utils.data.DataLoader` keeps its class, so `isinstance`, subclasses and modules that
have imported it all stay right. Only its `__init__` is wrapped.

This module imports neither torch nor our loader before the program does, since a script
may first set variables that they read.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from torchdali.core.import_watcher import ImportWatcher

_TORCHS_MODULE = "torch.utils.data.dataloader"


class Patch:
    """The handle that `patch` returns. As a context manager, it calls `undo` at the end.

    Example:
        >>> with td.patch():
        ...     loader = torch.utils.data.DataLoader(dataset)
    """

    def __init__(self, options: dict[str, Any], reports: bool) -> None:
        self.options = options
        self.reports = reports

    def undo(self) -> None:
        """End the patch, so that later loaders are torch's again. Earlier ones stay ours.

        Example:
            >>> patch = td.patch()
            >>> patch.undo()
            >>> isinstance(torch.utils.data.DataLoader(dataset), td.DataLoader)
            False
        """
        if self in _patches:
            _patches.remove(self)
            _update()

    def __enter__(self) -> Patch:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


_patches: list[Patch] = []  # those in force, of which the last gives the options
_wrappers: list[Any] = []  # ours, for as long as torch's class calls it


def patch(*, report: bool = False, **options: Any) -> Patch:
    """Make every torch `DataLoader` that is constructed from now on a torchdali loader.

    That includes subclasses, and the loaders that libraries make. `torchdali run train.py` does the
    same with no edit to the script.

    Args:
        report: Whether to print a line about each loader at exit, as `torchdali run` does.
        **options: The arguments that `torchdali.DataLoader` adds to torch's, such as
            `on_error="skip"`. They apply to all these loaders.

    Returns:
        A `Patch`. Call its `undo`, or use it in a `with` block, to end the patch.

    Raises:
        TypeError: If an option is not one of ours.
        ValueError: If an option has a value that is not allowed.

    Example:
        >>> with td.patch(on_error="skip"):
        ...     loader = torch.utils.data.DataLoader(dataset, batch_size=4)
        >>> isinstance(loader, td.DataLoader)
        True
    """
    if options:
        from torchdali.integrations.patched import check_options

        check_options(options)
    _patches.append(made := Patch(options, report))
    _update()
    return made


def _update() -> None:
    """Wraps or restores torch's `__init__`, now or once it is imported."""
    if _TORCHS_MODULE not in sys.modules:
        sys.meta_path[:] = [one for one in sys.meta_path if one is not _watcher]
        if _patches:
            sys.meta_path.insert(0, _watcher)
        return
    kind = sys.modules[_TORCHS_MODULE].DataLoader
    if _patches and not _wrappers:
        kind.__init__ = _adopting(kind.__init__)
        _wrappers.append(kind.__init__)
    # Where other code has wrapped ours in turn, ours stays beneath it and does nothing.
    elif not _patches and kind.__init__ in _wrappers:
        kind.__init__ = _wrappers.pop().__wrapped__


_watcher = ImportWatcher(_TORCHS_MODULE, _update)


def _adopting(init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if not _patches:
            return init(self, *args, **kwargs)
        from torchdali.integrations import patched, report
        from torchdali.integrations.accelerate.rebuilding import IS_DRAFTING

        if IS_DRAFTING.get():
            return init(self, *args, **kwargs)
        patched.construct(self, init, args, kwargs, _patches[-1].options)
        if any(one.reports for one in _patches):
            report.include(self)

    return __init__
