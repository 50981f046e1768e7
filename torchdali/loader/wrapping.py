"""Our loader, from one of torch's that other code made."""

from __future__ import annotations

import warnings
from typing import Any

from torch.utils import data

from torchdali.loader.data_loader import DataLoader

_TORCHS = (
    "num_workers collate_fn pin_memory timeout worker_init_fn multiprocessing_context generator "
    "prefetch_factor persistent_workers pin_memory_device in_order"
).split()
_OURS = (
    "device decoder on_error max_bad_share memory_format move_all batch_transform cache cache_bytes"
).split()


def wrap(loader: data.DataLoader[Any], **options: Any) -> DataLoader[Any]:
    """A `DataLoader` with the dataset, sampler and settings of `loader`, and `options` on top."""
    if not isinstance(loader, data.DataLoader):
        raise TypeError(
            f"wrap takes a torch DataLoader, not {type(loader).__name__}. If that object holds "
            "one, such as in `.loader`, wrap the one inside."
        )
    if type(loader).__iter__ not in (data.DataLoader.__iter__, DataLoader.__iter__):
        warnings.warn(
            f"wrap leaves out what {type(loader).__name__}.__iter__ adds, such as moving or "
            "changing batches. Use move_all=True or batch_transform for that.",
            stacklevel=2,
        )
    names = _TORCHS + (_OURS if isinstance(loader, DataLoader) else [])
    arguments = {name: getattr(loader, name) for name in names}
    if loader.batch_size is None and loader.batch_sampler is not None:
        arguments["batch_sampler"] = loader.batch_sampler
    elif "batch_sampler" not in options:
        arguments.update(batch_size=loader.batch_size, drop_last=loader.drop_last)
        if not isinstance(loader.dataset, data.IterableDataset) and "shuffle" not in options:
            arguments["sampler"] = loader.sampler
    if options.get("num_workers") == 0:
        arguments.update(
            prefetch_factor=None, persistent_workers=False, multiprocessing_context=None
        )
    return DataLoader(loader.dataset, **{**arguments, **options})
