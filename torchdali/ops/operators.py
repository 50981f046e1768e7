"""The operators in `torch.ops.torchdali`. The functions of `torchdali.ops` call them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as F

from torchdali.core.draws import Ints
from torchdali.cuda.backend import run_here
from torchdali.cuda.gpu import Gpu, gpu_for
from torchdali.pipeline.form import DTYPES, Form
from torchdali.pipeline.ops import Code, Step, Style, rows_of
from torchdali.pipeline.request import OutputGroup, Outputs, Request

_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "box", "hamming", "lanczos")
_MAX_STRIDE = 1 << 31  # the kernel holds one in an int
_OPTIONS: dict[str, Any] = {
    "schema": "(Tensor[] images, SymInt[] size, Tensor? boxes, Tensor? flips, float[] mean, "
    "float[] std, str interpolation, ScalarType dtype, bool channels_last) -> Tensor"
}
if torch.__version__ >= "2.8":
    # It plans on the host, which a replayed CUDA graph would not repeat.
    _OPTIONS["tags"] = (torch.Tag.cudagraph_unsafe,)


def _memory_format(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format


def _empty(
    images: Sequence[torch.Tensor], size: Sequence[int], dtype: torch.dtype, channels_last: bool
) -> torch.Tensor:
    shape, memory_format = (len(images), 3, *size), _memory_format(channels_last)
    return torch.empty(shape, dtype=dtype, device=images[0].device, memory_format=memory_format)


@torch.library.custom_op("torchdali::crop_resize_normalize", mutates_args=(), **_OPTIONS)
def crop_resize_normalize(
    images: Sequence[torch.Tensor],
    size: Sequence[int],
    boxes: torch.Tensor | None,
    flips: torch.Tensor | None,
    mean: Sequence[float],
    std: Sequence[float],
    interpolation: str,
    dtype: torch.dtype,
    channels_last: bool,
) -> torch.Tensor:
    _check_images(images)
    _check_settings(size, mean, std, interpolation, dtype)
    if images[0].is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("a CUDA graph cannot hold crop_resize_normalize. Call it before that.")
    crops, flipped = _boxes_of(images, boxes), _flips_of(len(images), flips)
    if gpu := _gpu_of(images[0]):
        every = np.arange(len(images))
        sides = (np.full_like(every, side) for side in size)
        group = OutputGroup(Form("tensor", dtype, 3), every, 0, *sides)
        steps = _geometry(crops, size, interpolation, flipped) + _math(every, mean, std, dtype)
        request = Request(images, [""] * len(images), every, Outputs([group], rows_of(steps)))
        return run_here(gpu, request, _memory_format(channels_last))[0].pixels

    result = _empty(images, size, dtype, channels_last)
    for target, image, box, flip in zip(result, images, crops.tolist(), flipped, strict=True):
        picture = F.to_pil_image(F.crop(image, *box))
        pixels = F.pil_to_tensor(F.resize(picture, list(size), InterpolationMode(interpolation)))
        if dtype != torch.uint8:
            pixels = F.normalize(pixels.float() / 255, list(mean), list(std))
        target.copy_(pixels.flip(-1) if flip else pixels)
    return result


@crop_resize_normalize.register_fake
def _without_pixels(
    images: Sequence[torch.Tensor], size: Sequence[int], *rest: Any
) -> torch.Tensor:
    return _empty(images, size, *rest[-2:])


def _gpu_of(tensor: torch.Tensor) -> Gpu | None:
    return gpu_for(tensor.device) if tensor.is_cuda else None


def _geometry(crops: Ints, size: Sequence[int], interpolation: str, flipped: Any) -> list[Step]:
    every, style = np.arange(len(crops)), Style("pillow", torch.uint8, 3, interpolation)
    return [
        Step(Code.CROP, style, every, crops[:, :2], (crops[:, 2], crops[:, 3])),
        Step(Code.RESIZE, style, every, (True,), (size[0], size[1])),
        Step(Code.FLIP_X, style, every[flipped]),
    ]


def _math(every: Ints, mean: Sequence[float], std: Sequence[float], dtype: Any) -> list[Step]:
    if dtype == torch.uint8:
        return []
    floats = Style("v1", torch.float32)
    return [
        Step(Code.DIVIDE, floats, every, (255.0,) * 3),
        Step(Code.SUBTRACT, floats, every, tuple(np.resize(mean, 3))),
        Step(Code.DIVIDE, Style("v1", dtype), every, tuple(np.resize(std, 3))),
    ]


def _check_images(images: Sequence[torch.Tensor]) -> None:
    for number, image in enumerate(images):
        if image.dtype != torch.uint8 or image.ndim != 3 or len(image) != 3 or not image.numel():
            raise ValueError(
                f"image {number} is {image.dtype} {list(image.shape)}. Pass uint8 [3, H, W] "
                "tensors, as decode_image gives them."
            )
        if image.device != images[0].device or image.device.type not in ("cpu", "cuda"):
            raise ValueError(
                f"image {number} is on {image.device}, and image 0 on {images[0].device}. "
                "Move them all to one CUDA device, or to the CPU."
            )
        if max(image.stride()[1:]) >= _MAX_STRIDE:
            raise ValueError(
                f"image {number} has a stride of 2**31 or more. Pass a contiguous copy."
            )


def _check_settings(
    size: Sequence[int],
    mean: Sequence[float],
    std: Sequence[float],
    interpolation: str,
    dtype: torch.dtype,
) -> None:
    if len(size) != 2 or min(size) < 1:
        raise ValueError(f"size={list(size)} is no size. Pass a side or (height, width), above 0.")
    if interpolation not in _INTERPOLATIONS:
        raise ValueError(f"interpolation={interpolation!r} has no kernel. Use {_INTERPOLATIONS}.")
    if dtype not in DTYPES:
        raise ValueError(f"dtype={dtype} has no kernel. Use one of {DTYPES}.")
    if {len(mean), len(std)} - {1, 3} or not np.array(std, np.float32).all():
        raise ValueError(f"mean={mean} and std={std} need 1 or 3 values each, and no std of 0.")
    if dtype == torch.uint8 and (any(mean) or set(std) != {1}):
        raise ValueError("uint8 cannot hold normalised values. Leave out mean and std, or dtype.")


def _boxes_of(images: Sequence[torch.Tensor], boxes: torch.Tensor | None) -> Ints:
    sizes = np.array([image.shape[1:] for image in images])
    if boxes is None:
        return np.hstack([0 * sizes, sizes])
    if boxes.shape != (len(images), 4) or boxes.is_floating_point():
        raise ValueError(
            f"boxes are {boxes.dtype} {list(boxes.shape)}. Pass four whole numbers for each "
            f"image, in shape [{len(images)}, 4]: top, left, height and width."
        )
    values = boxes.numpy(force=True).astype(np.int64)
    corners, sides = values[:, :2], values[:, 2:]
    outside = ((corners < 0) | (sides < 1) | (sides > sizes - corners)).any(1)
    if outside.any():
        number = int(outside.argmax())
        raise ValueError(
            f"box {values[number].tolist()} is empty or leaves image {number}, whose height and "
            f"width are {sizes[number].tolist()}. A box is (top, left, height, width)."
        )
    return values


def _flips_of(count: int, flips: torch.Tensor | None) -> npt.NDArray[np.bool_]:
    if flips is None:
        return np.zeros(count, bool)
    if flips.shape != (count,) or flips.is_floating_point():
        raise ValueError(
            f"flips are {flips.dtype} {list(flips.shape)}. Pass a bool for each image, "
            f"in shape [{count}]."
        )
    return flips.bool().numpy(force=True)
