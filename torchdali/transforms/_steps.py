"""What an op asks of the kernels, for a whole batch: an array holds one value an image."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
import numpy.typing as npt
import torch

from torchdali.core.draws import Ints


@dataclass
class Crop:
    top: Ints
    left: Ints
    height: Ints
    width: Ints


@dataclass
class Pad:
    left: Ints
    top: Ints
    right: Ints
    bottom: Ints
    mode: str
    fill: tuple[float, ...]


@dataclass
class Flip:
    vertical: bool
    chosen: npt.NDArray[np.bool_]


@dataclass
class Resample:
    height: Ints
    width: Ints
    interpolation: str
    antialias: bool
    # "pillow" and "bytes" round to uint8 between the two axes, and "float" does not.
    arithmetic: Literal["pillow", "bytes", "float"]
    dtype: torch.dtype


@dataclass(frozen=True)
class Math:
    """One operation on every value, with the result rounded to `dtype`."""

    operation: Literal["subtract", "divide", "multiply"]
    operand: tuple[float, ...]  # one value, or one a channel
    dtype: torch.dtype


Step = Crop | Pad | Flip | Resample | Math


def size_after(step: Step, height: Ints, width: Ints) -> tuple[Ints, Ints]:
    if isinstance(step, (Crop, Resample)):
        return step.height, step.width
    if isinstance(step, Pad):
        return height + step.top + step.bottom, width + step.left + step.right
    return height, width
