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
    vertical, along = first["vertical"] != 0, _tapped(first)
    # The other axis is filtered by the second pass, or not at all.
    if len(passes) > 1 and passes[1].continues:
        across = _tapped(passes[1].items)
    else:
        lines = np.where(vertical, first["width"], first["height"])
        across = np.stack([0 * lines, lines - 1])
    spans = []
    for name, filtered in (("x", ~vertical), ("y", vertical)):
        axis = first[name]
        ends = axis["offset"] + axis["step"] * np.where(filtered, along, across)
        low, high = ends.min(0), ends.max(0) + 1
        padded = (low < 0) | (high > axis["extent"])  # a reflection may reach anywhere
        spans.append(axis["base"] + np.where(padded, [0 * low, axis["extent"]], [low, high]))
    return np.stack(spans, 1).reshape(4, -1)


def _tapped(items: npt.NDArray[Any]) -> Ints:
    """The first and last input position that any filter may read on the filtered axis."""
    length = np.where(items["vertical"], items["height"], items["width"])
    ends = items["first"] + items["step"] * np.stack([0 * length, length - 1])
    scale = items["in_size"] / items["out_size"]
    reach = 2 * np.maximum(scale, 1) + 1  # of the bicubic filter, which is the widest
    low, high = ends.min(0) * scale - reach, (ends.max(0) + 1) * scale + reach
    return np.stack([np.maximum(low, 0), np.minimum(high, items["in_size"] - 1)]).astype(int)
