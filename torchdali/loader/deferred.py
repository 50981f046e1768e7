"""`defer`: a transform that waits for the loader."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from torchdali.core.pending import Pending, batch_memo
from torchdali.core.tree import map_leaves
from torchdali.media.encoded import EncodedImage
from torchdali.transforms._lower import Chain, Lowered, Wrapper


class Deferred(Wrapper):
    def __call__(self, *inputs: Any) -> Any:
        if (memo := batch_memo()) is not None:
            # A dataset may change its transform from one sample to the next.
            if self not in memo or not memo[self].is_current():
                memo[self] = Lowered(self)
            if len(inputs) == 1 and (pending := _pending(inputs[0], memo[self].chain)):
                return pending
            warnings.warn(
                "defer(transform) was called on something other than one image, so the whole "
                "transform runs on the CPU, at the speed of torch's loader.",
                stacklevel=2,
            )
        decoded = map_leaves(inputs, EncodedImage, EncodedImage._decode)
        return self.transform(*decoded) if self.transform else decoded[0]

    def __repr__(self) -> str:
        return f"defer({self.transform!r})"


def _pending(image: Any, chain: Chain) -> Pending | None:
    if isinstance(image, Pending):
        return Pending(image.source, image.chain + chain)
    if isinstance(image, EncodedImage):
        return Pending(image, chain)
    # The dataset may close or overwrite its image before the batch is complete.
    if isinstance(image, (Image.Image, np.ndarray)):
        return Pending(image.copy(), chain)
    return Pending(image.clone(), chain) if isinstance(image, torch.Tensor) else None


def defer(transform: Callable[..., Any] | None) -> Callable[..., Any]:
    """`transform` for use in a dataset's `__getitem__`, on an `EncodedImage`, PIL image or tensor.

    Under torchdali's loader the call returns at once, and the work is done for the whole batch on
    the GPU. Anywhere else it returns the finished result.
    """
    if transform is not None and not callable(transform):
        raise TypeError(f"defer takes a transform, not {type(transform).__name__}.")
    return Deferred(transform)
