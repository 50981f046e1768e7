"""`EncodedMask`, which carries a segmentation mask's file or bytes from a dataset to the loader."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from PIL import ImageOps
from torch.utils._pytree import register_pytree_node
from torchvision import tv_tensors

from torchdali.media.image import pillow
from torchdali.media.image.encoded import data_and_name


class EncodedMask:
    """A segmentation mask's file, for which the loader's `on_error` holds as for an image.

    It stands in for `tv_tensors.Mask(Image.open(source))`. Pass it with its image to a transform
    from `defer`. A palette image gives its indices, and the mask is uint8, or int32 from a 16-bit
    file. A bad file raises `DecodeError` only when the mask is used.

    Args:
        source: A path, bytes, or any other source that `EncodedImage` takes.

    Raises:
        TypeError: If `source` is none of those.

    Example:
        >>> transform = td.defer(v2.RandomCrop(32))
        >>> image, mask = transform(td.EncodedImage("photo.jpg"), td.EncodedMask("mask.png"))
        >>> mask.shape
        torch.Size([1, 32, 32])
    """

    def __init__(self, source: str | os.PathLike[str] | bytes | IO[bytes] | Any) -> None:
        self.data, self.name = data_and_name(source, "EncodedMask")
        self._is_cell = isinstance(source, Mapping)  # of Hugging Face's, which turns it upright

    def decode(self, notes: dict[str, str] | None = None) -> tv_tensors.Mask:
        """It has nothing for `notes`, which it takes as the other encoded sources do."""
        with pillow.opened(self.data, self.name) as image:
            image.load()
            if self._is_cell:
                ImageOps.exif_transpose(image, in_place=True)
            values = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
        # A bool cannot hold an ignored class, and torch has few functions of uint16.
        dtype = {"b1": "u1", "u2": "i4"}.get(values.dtype.str[1:], values.dtype.str[1:])
        return tv_tensors.Mask(values.astype(dtype, order="C"), device="cpu")

    def __repr__(self) -> str:
        return f"EncodedMask({self.name})"


# As for EncodedImage: a v2 transform that is called without `defer` gets the decoded mask.
register_pytree_node(
    EncodedMask, lambda mask: ([mask.decode()], None), lambda leaves, _: next(iter(leaves))
)
