"""Noticing that a script has changed a dataset's transforms between two batches."""

from __future__ import annotations

import operator
from typing import Any

from torchdali.datasets.deferred import deferred_in
from torchdali.datasets.image.files import inner_datasets
from torchdali.transforms.lowering.lower import Lowered


class Transforms:
    """This holds a dataset's transforms as they are now: its own, and those that it defers."""

    def __init__(self, dataset: Any) -> None:
        self._datasets = list(inner_datasets(dataset))
        self._seen = self._held()
        distinct = {id(one): one for one in self._seen if callable(one)}
        self._lowered = list(map(Lowered, distinct.values()))

    def _held(self) -> list[Any]:
        found: list[Any] = []
        for dataset in self._datasets:
            own = getattr(dataset, "__dict__", {})
            found += own.get("transform"), own.get("target_transform"), *deferred_in(dataset)
        return found

    def are_current(self) -> bool:
        now = self._held()
        is_same = len(now) == len(self._seen) and all(map(operator.is_, now, self._seen))
        return is_same and all(map(Lowered.is_current, self._lowered))
