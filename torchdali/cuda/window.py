"""Which pixels of an image its passes read, so that a decoder can leave out the rest."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from torchdali.core.draws import Ints
from torchdali.cuda.passes import Pass


def read_by(passes: list[Pass]) -> Ints:
    """The source pixels that the result depends on: rows of left, top, right and bottom."""
    first = passes[0].items
    # An axis is filtered by the first pass, by the second, or not at all.
    second = passes[1].items if len(passes) > 1 and passes[1].continues else None
    spans = []
    for name, size, filtered in (
        ("x", "width", first["vertical"] == 0),
        ("y", "height", first["vertical"] != 0),
    ):
        low, high = _tapped(first, size)
        others = (0, first[size] - 1) if second is None else _tapped(second, size)
        low, high = np.where(filtered, low, others[0]), np.where(filtered, high, others[1])
        axis = first[name]
        ends = axis["offset"] + axis["step"] * np.stack([low, high])
        low, high = ends.min(0), ends.max(0) + 1
        padded = (low < 0) | (high > axis["extent"])  # a reflection may reach anywhere
        spans.append(axis["base"] + np.where(padded, [0 * low, axis["extent"]], [low, high]))
    return np.stack(spans, 1).reshape(4, -1)


def _tapped(items: npt.NDArray[Any], size: str) -> tuple[Ints, Ints]:
    """The first and last input position that any filter may read on the filtered axis."""
    ends = items["first"] + items["step"] * np.stack([0 * items[size], items[size] - 1])
    scale = items["in_size"] / items["out_size"]
    reach = 2 * np.maximum(scale, 1) + 1  # of the bicubic filter, which is the widest
    low, high = ends.min(0) * scale - reach, (ends.max(0) + 1) * scale + reach
    return np.maximum(low, 0).astype(int), np.minimum(high, items["in_size"] - 1).astype(int)
