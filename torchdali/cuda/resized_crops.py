"""The augmentation kernel on tensors that are on the GPU already."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch

from torchdali.core.draws import Ints
from torchdali.cuda import work
from torchdali.cuda.chain import Chain
from torchdali.cuda.gpu import Gpu
from torchdali.transforms._op import Form
from torchdali.transforms._steps import Crop, Flip, Resample, Step


class Look(NamedTuple):
    """What all images share."""

    interpolation: str
    math: Sequence[Step]


def resized_crops(
    gpu: Gpu,
    images: Sequence[torch.Tensor],
    boxes: Ints,
    flips: npt.NDArray[np.bool_],
    look: Look,
    result: torch.Tensor,
) -> None:
    """Fills `result` from uint8 [3, H, W] images of any strides, on the current stream."""
    count = len(images)
    height, width = np.array([image.shape[1:] for image in images]).T
    new_height, new_width = (np.full(count, side) for side in result.shape[2:])
    resample = Resample(new_height, new_width, look.interpolation, True, "pillow", torch.uint8)
    steps = [Crop(*boxes.T), resample, Flip(False, flips), *look.math]
    form = Form("tensor", result.dtype, 3)
    chain = Chain(gpu, steps, (height, width), np.ones(count, np.int64), torch.uint8, form)
    if count > 1 and chain.scratch_size > work.SCRATCH_BYTES:
        for half in (slice(count // 2), slice(count // 2, None)):
            resized_crops(gpu, images[half], boxes[half], flips[half], look, result[half])
        return
    chain.launch(work.of_tensors(images), [result])
