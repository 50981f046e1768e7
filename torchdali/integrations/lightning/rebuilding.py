"""Keeping a loader's options and statistics when Lightning makes it again with another sampler.

No hook of Lightning's sees the first loader. But each loader may have a list of changes, which
Lightning repeats on the new one. Ours begins with an entry that copies what would be lost.
"""

from __future__ import annotations

from typing import Any

from torchdali.integrations.arguments import our_options
from torchdali.loader.dataloader import DataLoader
from torchdali.loader.options import arguments_of


def attach() -> None:
    setattr(DataLoader, "__pl_attrs_record", _Changes())


class _Changes:
    """Makes the list when it is read, so that a loader does not keep itself and its workers alive.

    Lightning stores a longer one on the loader if it sees the program set an attribute.
    """

    def __get__(self, loader: Any, owner: type | None = None) -> Any:
        return self if loader is None else [((loader,), _take_over)]


def _take_over(rebuilt: DataLoader[Any], original: DataLoader[Any]) -> None:
    """Lightning cannot see our options behind a subclass's `**kwargs`, or under `patch`."""
    for name, value in our_options(original).items():
        setattr(arguments_of(rebuilt), name, value)
    rebuilt.torchdali_runtime.stats = original.torchdali_runtime.stats
