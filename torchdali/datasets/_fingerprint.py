"""Telling one dataset from another, without loading a sample and wherever its files are."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from torchdali.datasets._streams import Streams
from torchdali.datasets._tabular import Tabular

_ROWS = 1024  # so many are looked at, evenly spaced
# Where torchvision's datasets, ours and Hugging Face's keep what tells their samples apart.
_LISTS = "samples", "_samples", "paths", "_image_files", "ids"
_VALUES = ("_fingerprint",)


def length_of(sized: Any) -> int | None:
    try:
        return len(sized)
    except (TypeError, NotImplementedError):
        return None


def description(dataset: Any) -> str:
    length = None if isinstance(dataset, IterableDataset) else length_of(dataset)
    return type(dataset).__name__ + ("" if length is None else f" of {length:,} samples")


def fingerprint(dataset: Any) -> str:
    """Stored in loader states, so what goes into it has to stay as it is."""
    return hashlib.sha256(ascii(list(_traits(dataset))).encode()).hexdigest()[:16]


def _traits(dataset: Any) -> Iterator[Any]:
    yield description(dataset)
    if isinstance(dataset, Streams):
        yield dataset._identity()
    elif isinstance(dataset, Subset):
        yield _some_of(dataset.indices)
        yield from _traits(dataset.dataset)
    elif isinstance(dataset, ConcatDataset):
        yield from map(fingerprint, dataset.datasets)
    elif isinstance(dataset, Tabular) and dataset._is_tabular():
        if length := len(dataset):
            _, names, targets = dataset._rows(_spaced(length))
            yield [_plain(row) for row in zip(names, targets, strict=True)]
    elif not isinstance(dataset, IterableDataset):  # which may change its lists as it goes
        own = getattr(dataset, "__dict__", {})
        yield from (_some_of(own[name]) for name in _LISTS if isinstance(own.get(name), list))
        yield from (own[name] for name in _VALUES if isinstance(own.get(name), str))


def _spaced(length: int) -> Any:
    return np.arange(count := min(length, _ROWS)) * length // max(count, 1)


def _some_of(items: Any) -> list[Any]:
    return [_plain(items[at]) for at in _spaced(len(items)).tolist()]


def _plain(value: Any) -> Any:
    if isinstance(value, (str, os.PathLike)):
        return os.path.basename(os.fsdecode(value))
    if isinstance(value, tuple):
        return [_plain(part) for part in value[:2]]
    if getattr(value, "shape", None) == ():
        value = value.item()
    return int(value) if isinstance(value, Integral) else None
