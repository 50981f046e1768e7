"""What the executor is given, and what passes between its two stages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch

from torchdali.core.draws import Ints, Keys
from torchdali.native.abi import CONSTANTS, STRUCTS
from torchdali.transforms._trace import Recipe

# The most device memory that one batch's decoded images take at a time, and likewise the images
# between two passes. A batch that needs more goes in parts.
SCRATCH_BYTES = 224 << 20
# The same for clips. It is larger because parts cannot share their packets.
CLIP_SCRATCH_BYTES = 512 << 20


@dataclass
class Group:
    """The images or clips of a batch that share a recipe, and so a launch."""

    recipe: Recipe
    encoded: bool  # items are paths or file bytes; else [H, W, C] arrays of uint8 or float32
    exif_transpose: bool
    items: list[Any]
    names: list[str]
    slots: Ints
    keys: Keys
    # Clips have one. Their items are `EncodedClip`s or [T, H, W, C] arrays, all of one length.
    layout: str | None = None
    # Where it joins batches, each has so many slots, and gets tensors of its own.
    batch_stride: int | None = None

    @property
    def of_videos(self) -> bool:
        return bool(self.layout and self.encoded and self.items[0]._video)


@dataclass
class Images:
    """Images in device memory. `rows` are their places in their group."""

    rows: Ints
    sources: npt.NDArray[Any]  # TdSource
    height: Ints  # upright, after the orientation
    width: Ints
    orientation: Ints

    def __getitem__(self, index: Any) -> Images:
        return Images(*(values[index] for values in vars(self).values()))

    @staticmethod
    def join(parts: list[Images]) -> Images:
        """The images of all parts, in the order of their rows."""
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        joined = Images(*map(np.concatenate, columns))
        return joined[np.argsort(joined.rows)]


class Decoded(NamedTuple):
    """What a JPEG decoder has queued. It has to be kept until the stream has done that."""

    sources: npt.NDArray[Any]  # TdSource
    failed: npt.NDArray[Any]  # by file, not 0 if it has; final once the work is done
    staging: Any = None


def interleaved(addresses: Ints, row_bytes: Any, channels: int, value_bytes: int = 1) -> Any:
    """Sources for [H, W, C] images. One channel is read three times."""
    sources = np.zeros(len(addresses), STRUCTS["TdSource"])
    sources["format"] = CONSTANTS["FROM_BYTES" if value_bytes == 1 else "FROM_FLOATS"]
    sources["plane"] = addresses[:, None] + np.arange(3) % channels * value_bytes
    sources["row_stride"] = row_bytes
    sources["column_stride"] = channels * value_bytes
    return sources


def of_tensors(images: Sequence[torch.Tensor]) -> Any:
    """Sources for uint8 [3, H, W] tensors of any strides."""
    places = np.array([(image.data_ptr(), *image.stride()) for image in images])
    sources = np.zeros(len(images), STRUCTS["TdSource"])
    sources["format"] = CONSTANTS["FROM_BYTES"]
    sources["plane"] = places[:, :1] + places[:, 1:2] * np.arange(3)
    sources["row_stride"], sources["column_stride"] = places[:, 2], places[:, 3]
    return sources


def within_budget(rows: Ints, sizes: Ints, budget: int | None = None) -> Iterator[Ints]:
    """Runs of `rows` whose sizes fit the budget. A larger image goes alone."""
    ends, start, budget = sizes.cumsum(), 0, budget or SCRATCH_BYTES
    while start < len(rows):
        before = ends[start] - sizes[start]
        stop = max(start + 1, int(ends.searchsorted(before + budget, side="right")))
        yield rows[start:stop]
        start = stop
