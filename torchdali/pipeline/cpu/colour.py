"""These functions run the rows that change values and leave pixels in their places."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from PIL import Image

from torchdali.core.draws import normal_noise
from torchdali.pipeline.cpu.images import (
    as_pil,
    as_tensor,
    functional,
    in_style,
    operand_tensor,
    per_channel,
    with_mode,
)
from torchdali.pipeline.ops import COLOUR_SPACES, Code, Row

Function = Callable[[Any, Row], Any]


def _arithmetic(operation: Callable[[Any, Any], torch.Tensor]) -> Function:
    def function(image: Any, row: Row) -> torch.Tensor:
        pixels, style = as_tensor(image), row.style
        if style.arithmetic == "pillow":  # `to_tensor` makes planes, and v2 keeps Pillow's order
            pixels = pixels.contiguous()
        exact = torch.float64 if torch.float64 in (pixels.dtype, style.dtype) else torch.float32
        if row.operand:
            result = operation(pixels, operand_tensor(row, pixels.device).to(exact))
        else:
            result = operation(pixels, per_channel(row.values[:3], exact, pixels.device))
        return result if style.dtype == exact else result.to(style.dtype)

    return function


def clamp(image: Any, row: Row) -> torch.Tensor:
    return as_tensor(image).float().clamp(*row.values[:2]).to(row.style.dtype)


def torchvisions(name: str, *arguments: type) -> Function:
    """Calls the function of that name, with the row's first values as those types."""

    def function(image: Any, row: Row) -> Any:
        values = (kind(value) for kind, value in zip(arguments, row.values, strict=False))
        return getattr(functional(row.style), name)(in_style(image, row.style), *values)

    return function


def posterize(image: Any, row: Row) -> Any:
    if row.style.arithmetic == "pillow" and not row.values[0]:  # which Pillow 13 refuses
        return as_pil(image).point(lambda _: 0)
    return functional(row.style).posterize(in_style(image, row.style), int(row.values[0]))


def solarize_add(image: Any, row: Row) -> Any:
    added, threshold = map(int, row.values[:2])
    return as_pil(image).point(
        lambda level: min(level + added, 255) if level < threshold else level
    )


def from_rgb(image: Any, row: Row) -> Any:
    return with_mode(as_pil(image).convert(COLOUR_SPACES[int(row.values[0])]), "RGB")


def to_rgb(image: Any, row: Row) -> Any:
    return with_mode(as_pil(image), COLOUR_SPACES[int(row.values[0])]).convert("RGB")


def lookup(image: Any, row: Row) -> Any:
    assert row.operand
    style, (tables, _, _) = row.style, row.operand.shape
    if isinstance(image, Image.Image) and style.dtype == torch.uint8 and not row.operand.of_floats:
        return image.point(list(row.operand.data) * (style.channels // tables))
    pixels = as_tensor(image)
    table = operand_tensor(row, pixels.device).to(style.dtype)
    return table.take(pixels + 256 * torch.arange(tables, device=pixels.device).view(-1, 1, 1))


def channel(image: Any, row: Row) -> Any:
    number = int(row.values[0])
    if isinstance(image, Image.Image):
        return image.getchannel(number)
    return as_tensor(image)[..., number : number + 1, :, :]


def permute(image: Any, row: Row) -> Any:
    order = list(map(int, row.values[:3]))
    return (
        image
        if row.style.channels == 1 or order == [0, 1, 2]
        else as_tensor(image)[..., order, :, :]
    )


def matrix(image: Any, row: Row) -> torch.Tensor:
    pixels = as_tensor(image)
    values = torch.tensor(row.values[:10], dtype=torch.float32, device=pixels.device)
    result = torch.einsum("ij,...jhw->...ihw", values[:9].view(3, 3), pixels.float()) + values[9]
    return (result.clamp(0, 255).round() if pixels.dtype == torch.uint8 else result).to(
        pixels.dtype
    )


def noise_of(seed: float, shape: tuple[int, ...]) -> torch.Tensor:
    """Normal noise. It is a hash of the seed, so that the kernels can make the same."""
    return torch.from_numpy(normal_noise(seed, math.prod(shape))).view(shape)


def erase(image: Any, row: Row) -> torch.Tensor:
    fill_box(result := as_tensor(image).clone(), row)
    if row.code == Code.ERASE and any(row.values[4:7]):
        spared = [number for number in range(result.shape[-3]) if row.values[4 + number]]
        result[..., spared, :, :] = as_tensor(image)[..., spared, :, :]
    return result


def fill_box(result: torch.Tensor, row: Row) -> None:
    top, left, height, width = map(int, row.values[:4])
    if row.values[7]:
        result = result.select(-4, int(row.values[7]) - 1)
    if row.operand:
        fill = operand_tensor(row, result.device)
    elif row.code == Code.ERASE:
        fill = per_channel(row.style.fill[: result.shape[-3]], torch.float32, result.device)
    else:
        seed, by_pixel, by_frame = row.values[4:7]
        shape = result.shape[-3], *((height, width) if by_pixel else (1, 1))
        if by_frame and result.ndim > 3:
            fill = torch.stack([noise_of(seed + at, shape) for at in range(result.shape[-4])])
        else:
            fill = noise_of(seed, shape)
    result[..., top : top + height, left : left + width] = fill.to(result.device)


def noise(image: Any, row: Row) -> torch.Tensor:
    """torchvision's function draws its own noise, so this repeats its arithmetic."""
    pixels, (seed, mean, sigma, clip) = as_tensor(image), row.values[:4]
    white = 1 if pixels.is_floating_point() else 255
    added = mean * white + noise_of(seed, pixels.shape) * (sigma * white)
    result = pixels + added.to(pixels.device, pixels.dtype if white == 1 else torch.int16)
    return (result.clamp(0, white) if clip else result).to(pixels.dtype)


FUNCTIONS: dict[Code, Function] = {
    Code.ADD: _arithmetic(torch.add),
    Code.SUBTRACT: _arithmetic(torch.sub),
    Code.DIVIDE: _arithmetic(torch.div),
    Code.MULTIPLY: _arithmetic(torch.mul),
    Code.CLAMP: clamp,
    Code.BRIGHTNESS: torchvisions("adjust_brightness", float),
    Code.SATURATION: torchvisions("adjust_saturation", float),
    Code.HUE: torchvisions("adjust_hue", float),
    Code.GREYSCALE: torchvisions("rgb_to_grayscale"),
    Code.FROM_RGB: from_rgb,
    Code.TO_RGB: to_rgb,
    Code.INVERT: torchvisions("invert"),
    Code.POSTERIZE: posterize,
    Code.SOLARIZE: torchvisions("solarize", float),
    Code.SOLARIZE_ADD: solarize_add,
    Code.LOOKUP: lookup,
    Code.PERMUTE: permute,
    Code.CHANNEL: channel,
    Code.MATRIX: matrix,
    Code.ERASE: erase,
    Code.ERASE_NOISE: erase,
    Code.NOISE: noise,
    Code.CONTRAST: torchvisions("adjust_contrast", float),
    Code.AUTOCONTRAST: torchvisions("autocontrast"),
    Code.EQUALIZE: torchvisions("equalize"),
}
