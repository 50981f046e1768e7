"""Datasets of images that answer a whole batch of indices from columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torchdali.core.draws import Ints


class Tabular:
    """Its `__getitem__` gives `(transform(image), target_transform(target))` of a row."""

    transform: Callable[[Any], Any] | None
    target_transform: Callable[[Any], Any] | None
    _exif_transpose = False
    _slow_targets = False  # whether `_rows` is worth workers

    def __len__(self) -> int:
        raise NotImplementedError

    def _is_tabular(self) -> bool:
        """Whether that holds now. A subclass with its own `__getitem__` may do anything."""
        raise NotImplementedError

    def _rows(self, indices: Ints) -> tuple[list[Any], list[str], Sequence[Any]]:
        """For indices within the dataset: paths or `Member`s, their names, and the targets."""
        raise NotImplementedError
