"""These helpers read the settings of transform objects into plain, hashable values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode

from torchdali.core.plurals import counted
from torchdali.pipeline.form import KINDS, Form, kind_of
from torchdali.pipeline.ops import INTERPOLATIONS

Range = tuple[float, float]


def sides(size: Any) -> tuple[int, ...]:
    return tuple(map(int, size)) if np.iterable(size) else (int(size),)


def pair(size: Any) -> tuple[int, int]:
    both = sides(size)
    return both[0], both[-1]


def label(name: str, size: tuple[int, ...]) -> str:
    return f"{name}({size[0] if len(set(size)) == 1 else ', '.join(map(str, size))})"


def bounds(values: Any) -> Range:
    return float(values[0]), float(values[1])


# torchvision takes its own names, and Pillow's numbers for them.
_NAMES = [mode.value for mode in InterpolationMode if mode.value in INTERPOLATIONS]
_INTERPOLATIONS: dict[Any, str] = {
    **{name: name for name in _NAMES},
    **{mode: mode.name.lower() for mode in Image.Resampling if mode.name.lower() in _NAMES},
}


def interpolation_of(mode: Any) -> str | None:
    """None for one that has no kernel."""
    return _INTERPOLATIONS.get(mode.value if isinstance(mode, InterpolationMode) else mode)


Fills = tuple[Any, ...]  # one for each of `_FILLED`, since v2 takes a fill for each type
_FILLED = *KINDS.values(), tv_tensors.Mask


def fills_of(transform: Any) -> Fills:
    return fills_from(getattr(transform, "_fill", transform.fill))


def fills_from(fill: Any) -> Fills:
    """From one fill, or a dict of them by type."""
    by_type = fill if isinstance(fill, dict) else {"others": fill}
    fills = (by_type.get(kind, by_type.get("others")) for kind in _FILLED)
    return tuple(tuple(fill) if isinstance(fill, (list, np.ndarray)) else fill for fill in fills)


def fill_for(fills: Fills, image: Any) -> Any:
    """`image` may also be a form."""
    if isinstance(image, tv_tensors.Mask):
        return fills[-1]
    return fills[list(KINDS).index(image.kind if isinstance(image, Form) else kind_of(image))]


def three(values: Sequence[float], channels: int) -> tuple[float, ...]:
    """A value for each of a row's three channels, from one for all or one for each."""
    if len(values) not in (1, channels):
        raise ValueError(f"{list(values)} does not fit an image of {counted(channels, 'channel')}.")
    return tuple(values) * (3 // len(values))
