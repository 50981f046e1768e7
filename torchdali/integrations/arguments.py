"""Reading from a loader the arguments that make another like it."""

from __future__ import annotations

from typing import Any

from torch.utils import data

from torchdali.loader.dataloader import DataLoader
from torchdali.loader.options import DEFAULTS, arguments_of

TORCHS_SETTINGS = (
    "num_workers collate_fn pin_memory timeout worker_init_fn multiprocessing_context generator "
    "prefetch_factor persistent_workers pin_memory_device in_order"
).split()


def our_options(loader: Any) -> dict[str, Any]:
    """The arguments that our loader adds to torch's. A loader of torch's has none."""
    if not isinstance(loader, DataLoader):
        return {}
    return {name: getattr(arguments_of(loader), name) for name in DEFAULTS}


def arguments_like(loader: data.DataLoader[Any], changes: dict[str, Any]) -> dict[str, Any]:
    """All but the dataset. `changes` replace the loader's own, and any that would contradict."""
    arguments = {name: getattr(loader, name) for name in TORCHS_SETTINGS} | our_options(loader)
    if loader.batch_size is None and loader.batch_sampler is not None:
        arguments["batch_sampler"] = loader.batch_sampler
    elif "batch_sampler" not in changes:
        arguments.update(batch_size=loader.batch_size, drop_last=loader.drop_last)
        if not isinstance(loader.dataset, data.IterableDataset) and "shuffle" not in changes:
            arguments["sampler"] = loader.sampler
    if changes.get("num_workers") == 0:
        arguments.update(
            prefetch_factor=None, persistent_workers=False, multiprocessing_context=None
        )
    return arguments | changes
