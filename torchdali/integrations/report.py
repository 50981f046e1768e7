"""The report at exit: for each loader, the share of images that the GPU made, and why not more."""

from __future__ import annotations

import os
import sys
from collections import Counter
from multiprocessing import util
from typing import Any, NamedTuple

import torch

from torchdali.core.plurals import counted
from torchdali.core.ranks import rank_and_count
from torchdali.datasets.fingerprint import length_of
from torchdali.datasets.image.files import inner_datasets
from torchdali.loader.dataloader import DataLoader
from torchdali.loader.options import arguments_of
from torchdali.loader.stats import Stats

_MOST_PLACES = 3


class _Entry(NamedTuple):
    """What is kept of a loader, which may be long gone at exit."""

    name: str
    stats: Stats | None  # None for a loader that has stayed torch's
    device: Any = None


_entries: dict[int, dict[int, _Entry]] = {}  # by process, since a forked one has a copy


class _Hook:
    """Enters a loader in the report when it is used. It takes no part in the loader's work."""

    def driver_of(self, loader: Any) -> None:
        stats = loader.torchdali_runtime.stats
        _enter(id(stats), _Entry(_name(loader.dataset), stats, arguments_of(loader).device))


def include(loader: Any) -> None:
    """For a loader that torch's `__init__` has just run on."""
    kind = type(loader)
    if isinstance(loader, DataLoader):
        vars(loader)["framework_hooks"] = _Hook(), *loader.framework_hooks
    elif not kind.__module__.startswith("torchdali."):
        _enter(id(kind), _Entry(kind.__name__, None))


def _name(dataset: Any) -> str:
    kinds = " + ".join(dict.fromkeys(type(one).__name__ for one in inner_datasets(dataset)))
    count = None if isinstance(dataset, torch.utils.data.IterableDataset) else length_of(dataset)
    rank, ranks = rank_and_count()
    length = "" if count is None else f" of {counted(count, 'sample')}"
    return f"rank {rank}: " * (ranks > 1) + kinds + length


def _enter(key: int, entry: _Entry) -> None:
    if torch.utils.data.get_worker_info() is not None:
        return
    if (pid := os.getpid()) not in _entries:
        _entries[pid] = {}
        # Unlike `atexit`, this also runs in a forked child.
        util.Finalize(None, _print, exitpriority=0)
    _entries[pid][key] = entry


def _print() -> None:
    lines = Counter(map(_line, _entries[os.getpid()].values()))
    for line, count in lines.items():  # a script may make the same loader for each epoch
        sys.stderr.write(f"torchdali: {line}{f' ({count} such loaders)' * (count > 1)}\n")


def _line(entry: _Entry) -> str:
    if entry.stats is None:
        return f"{entry.name} has stayed torch's loader, so the GPU made none of its images"
    counts = entry.stats.as_dict()
    places = counts["recorded"]["turned_real"][:_MOST_PLACES] if "recorded" in counts else []
    on_gpu, total = counts["augmented"]["gpu"], sum(counts["augmented"].values())
    if not on_gpu and not places and (reason := _why_no_gpu(entry.device)):
        return f"{entry.name}: the GPU made no images, since {reason}"
    if not total:
        return f"{entry.name}: no images in {counted(counts['batches'], 'batch')}"
    reasons = [
        f"{place['images'] / total:.0%} needed pixels for {place['call']} at "
        f"{place['file']}:{place['line']}"
        for place in places
    ]
    explained = sum(place["images"] for place in places)
    if (rest := total - on_gpu - explained) > 0:
        reasons.append(f"{rest / total:.0%} had other steps that need the CPU")
    made = f"{entry.name}: the GPU made {100 * on_gpu // total}% of {counted(total, 'image')}"
    return "; ".join([made, *reasons])


def _why_no_gpu(device: Any) -> str | None:
    if device is None and not torch.cuda.is_available():
        return "torch finds no GPU"
    return 'device="cpu"' if str(device) == "cpu" else None
