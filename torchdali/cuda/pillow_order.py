"""Which axis the installed Pillow resizes first. The order moves bicubic values by up to 23."""

from __future__ import annotations

import functools

import numpy as np
import numpy.typing as npt
from PIL import Image

from torchdali.core.draws import Ints


@functools.cache
def _goes_vertical_first(width: int, height: int, new_width: int, new_height: int) -> bool:
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    image = Image.fromarray(noise)
    in_turn = image.resize((width, new_height)).resize((new_width, new_height))
    return image.resize((new_width, new_height)).tobytes() == in_turn.tobytes()


def vertical_first(
    height: Ints, width: Ints, new_height: Ints, new_width: Ints
) -> npt.NDArray[np.bool_]:
    """The rule differs between releases, so one resize for each known rule tells which holds."""
    shrinks = new_height < height
    if _goes_vertical_first(16, 64, 12, 16):  # Pillow 13
        return shrinks & (height - new_height > 2 * (width - new_width))
    if _goes_vertical_first(4, 500, 9, 100):  # late Pillow 12
        return shrinks & (height > 100 * width)
    return np.zeros_like(shrinks)
