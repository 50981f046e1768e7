"""These ops rotate, and apply affine and perspective warps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as v2_functional

from torchdali.core.draws import Floats, Ints, Units, below, between
from torchdali.pipeline.form import Form
from torchdali.pipeline.ops import PILLOW_FILTERS, Code, Step
from torchdali.transforms.lowering import matrices
from torchdali.transforms.lowering.op import Effect, Images, Lowering, Op, columns
from torchdali.transforms.lowering.settings import (
    Fills,
    Range,
    bounds,
    fill_for,
    fills_of,
    interpolation_of,
    three,
)


def _single(values: Floats) -> Floats:
    """torchvision draws in float32. For a range of one value, that decides the nearest pixels."""
    return values.astype(np.float32).astype(float)


@dataclass(frozen=True)
class Sampling(Effect):
    """This is the base of the ops that read between pixels, and outside the image."""

    interpolation: str
    fills: Fills
    moves = True

    def options(self, target: Any) -> dict[str, Any]:
        fill = fill_for(self.fills, target)
        if isinstance(fill, tuple):
            fill = list(map(float, fill))
        return {"interpolation": InterpolationMode(self.interpolation), "fill": fill}

    def move(self, target: Any, *parameters: Any) -> Any:
        return self.warp(target, *parameters[1:]) if parameters[0] else target

    def warp(self, target: Any, *values: float) -> Any:
        """torchvision's function, for a target whose image the op is applied to."""
        raise NotImplementedError

    def fill(self, form: Form) -> tuple[float, ...]:
        given = fill_for(self.fills, form)
        return three(given if isinstance(given, tuple) else (given or 0,), form.channels)

    def has_kernel(self, form: Form) -> bool:
        fits = form.dtype != torch.uint8 or all(0 <= value <= 255 for value in self.fill(form))
        return fits and super().has_kernel(form)

    def sampled(self, code: Code, values: Floats, images: Images, size: Any = None) -> Step:
        form = images.form
        warps = code in (Code.AFFINE, Code.PERSPECTIVE)
        style, fill = self.style(form) if warps else self.tensor_style(form), self.fill(form)
        interpolation = self.interpolation
        if style.arithmetic == "pillow":  # for which the two nearest are one
            fill, interpolation = tuple(map(int, fill)), interpolation.removesuffix("-exact")
        elif interpolation == "nearest-exact" or (warps and interpolation == "bicubic"):
            raise ValueError(f"{self.name} cannot interpolate a tensor in mode {interpolation!r}.")
        row = np.zeros((len(values), 9))
        row[:, : values.shape[1]], row[:, 8] = values, fill_for(self.fills, form) is not None
        style = style._replace(interpolation=interpolation, fill=fill)
        return Step(code, style, images.outputs, row, size)


@dataclass(frozen=True)
class RandomRotation(Sampling):
    """It rotates by a drawn angle."""

    degrees: Range
    expand: bool
    center: Range | None
    value_names = ("angle",)

    def values(self, unit: Units, height: Ints, width: Ints) -> Floats:
        return _single(between(unit, self.degrees))

    def warp(self, target: Any, *values: float) -> Any:
        options = self.options(target) | {"center": self.center and list(self.center)}
        return self.functional.rotate(target, values[0], expand=self.expand, **options)

    def applied(self, values: Floats, images: Images) -> list[Step]:
        (_, height, width, form, _), angle = images, values[:, 0]
        pillow, size = form.kind == "pil", None
        matrix = matrices.rotation(angle, matrices.pivot(self.center, height, width, pillow))
        if self.expand:
            new_height, new_width = matrices.covering_size(matrix, height, width, pillow)
            if self.center is None and (pillow or self.v2):  # they transpose for a right angle
                upright, across = angle % 180 == 0, angle % 180 == 90
                new_height = np.select([upright, across], [height, width], new_height)
                new_width = np.select([upright, across], [width, height], new_width)
            if pillow:
                matrix = matrices.shifted(
                    matrix, (width - new_width) / 2, (height - new_height) / 2
                )
            size = new_height, new_width
        row = columns(*matrix.T, self.center is None, angle)
        return [self.sampled(Code.AFFINE, row, images, size)]


@dataclass(frozen=True)
class RandomAffine(Sampling):
    """It rotates, shifts, scales and shears by drawn amounts."""

    degrees: Range
    translate: Range
    scale: Range
    shear: tuple[Range, Range]
    center: Range | None
    value_names = "angle", "translate_x", "translate_y", "scale", "shear_x", "shear_y"

    def values(self, unit: Units, height: Ints, width: Ints) -> Floats:
        reach = columns(width, height) * self.translate
        x, y = np.rint(between(unit[:, 1:3], (-reach, reach))).T
        shear = map(between, unit[:, 4:].T, self.shear)
        angle, scale = between(unit[:, 0], self.degrees), between(unit[:, 3], self.scale)
        return _single(columns(angle, x, y, scale, *shear))

    def warp(self, target: Any, *values: float) -> Any:
        angle, x, y, scale, *shear = values
        options = self.options(target) | {"center": self.center and list(self.center)}
        return self.functional.affine(target, angle, [int(x), int(y)], scale, shear, **options)

    def applied(self, values: Floats, images: Images) -> list[Step]:
        angle, x, y, scale, shear_x, shear_y = values.T
        pivot = matrices.pivot(self.center, images.height, images.width, images.form.kind == "pil")
        matrix = matrices.affine(angle, (x, y), scale, (shear_x, shear_y), pivot)
        return [self.sampled(Code.AFFINE, matrix, images)]


@dataclass(frozen=True)
class Projective(Sampling):
    """Its values are the coefficients of torchvision's `perspective`."""

    value_names = tuple("abcdefgh")

    def warp(self, target: Any, *values: float) -> Any:
        options = self.options(target) | {"coefficients": list(values)}
        return v2_functional.perspective(target, None, None, **options)

    def applied(self, values: Floats, images: Images) -> list[Step]:
        return [self.sampled(Code.PERSPECTIVE, values, images)]


@dataclass(frozen=True)
class RandomPerspective(Projective):
    """It moves the four corners inwards by drawn amounts."""

    distortion: float

    def values(self, unit: Units, height: Ints, width: Ints) -> Floats:
        size = np.tile(np.stack([width, height], 1), 4)
        inwards = below(unit, (self.distortion * (size // 2)).astype(np.int64) + 1)
        far = np.array([0, 0, 1, 0, 1, 1, 0, 1], bool)
        corners = np.where(far, size - 1 - inwards, inwards).astype(float)
        return matrices.perspective(corners, height, width)


def sampling(op: Any, settings: Callable[[Any], tuple[Any, ...]]) -> Lowering:
    """The lowering of a transform that has an interpolation and a fill."""

    def lowering(transform: Any, v2: bool) -> Op | None:
        interpolation = interpolation_of(transform.interpolation)
        if interpolation is None or interpolation in PILLOW_FILTERS:
            return None
        common = type(transform).__name__, v2, interpolation, fills_of(transform)
        probability = getattr(transform, "p", 1.0)
        return op(*common, *settings(transform), probability=probability)

    return lowering


def _center(transform: Any) -> Range | None:
    return None if transform.center is None else bounds(transform.center)


def _affine_settings(transform: Any) -> tuple[Any, ...]:
    shear = [*(transform.shear or (0, 0)), 0, 0]
    ranges = transform.degrees, transform.translate or (0, 0), transform.scale or (1, 1)
    return *map(bounds, ranges), (bounds(shear), bounds(shear[2:])), _center(transform)


LOWERINGS: dict[str, Lowering] = {
    "RandomRotation": sampling(RandomRotation, lambda t: (bounds(t.degrees), t.expand, _center(t))),
    "RandomAffine": sampling(RandomAffine, _affine_settings),
    "RandomPerspective": sampling(RandomPerspective, lambda t: (t.distortion_scale,)),
}
