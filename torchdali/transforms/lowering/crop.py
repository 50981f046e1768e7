"""These ops crop, pad and flip: they move pixels without changing them."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchdali.core.draws import Ints, Units, below, between
from torchdali.core.errors import SizeError
from torchdali.pipeline.cpu.images import as_tensor
from torchdali.pipeline.form import Form
from torchdali.pipeline.ops import BORDERS, Code, Step
from torchdali.transforms.lowering.op import Images, Lowering, Op, columns
from torchdali.transforms.lowering.settings import (
    Fills,
    bounds,
    fill_for,
    fills_of,
    label,
    pair,
    sides,
    three,
)

Margins = tuple[int, int, int, int]  # left, top, right, bottom


def padded(op: Op, images: Images, margins: Any) -> list[Step]:
    """For the images that have margins. Those are columns: left, top, right and bottom.

    An op that is no `Pad` pads with black.
    """
    if not len(own := margins.any(0).nonzero()[0]):
        return []
    if len(own) < len(images.outputs):
        images, margins = images.among(own), margins[:, own]
    left, top, right, bottom = margins
    size = images.height + top + bottom, images.width + left + right
    mode, style = "constant", op.style(images.form)
    if isinstance(op, Pad):
        mode, style = op.mode, style._replace(fill=_fill_of(op, images.form))
    return [Step(Code.PAD, style, images.outputs, columns(top, left, BORDERS.index(mode)), size)]


def window(op: Op, images: Images, corners: Ints, size: Any) -> list[Step]:
    """Crops a box that may reach past the image, which is then `padded`."""
    (top, left), (height, width) = corners.T, size
    beyond = -left, -top, left + width - images.width, top + height - images.height
    pads = padded(op, images, np.maximum(beyond, 0))
    return [*pads, op.step(Code.CROP, images, np.maximum(corners, 0), size)]


def centred(height: Ints, width: Ints, size: tuple[int, int]) -> Ints:
    """The corners of central windows, which are negative along a side that is too short."""
    spare = np.stack([height, width], 1) - size
    return np.where(spare < 0, -(-spare // 2), np.rint(spare / 2)).astype(np.int64)


@dataclass(frozen=True)
class Flip(Op):
    """It mirrors every image."""

    vertical: bool
    fields = ("applied",)
    moves = True

    def draw(self, unit: Units, height: Ints, width: Ints) -> Ints:
        return np.ones((len(unit), 1), np.int64)

    def move(self, target: Any, *parameters: int) -> Any:
        flip = self.functional.vflip if self.vertical else self.functional.hflip
        return flip(target) if parameters[0] else target

    def steps(self, parameters: Ints, images: Images) -> list[Step]:
        code = Code.FLIP_Y if self.vertical else Code.FLIP_X
        return [Step(code, self.style(images.form), images.outputs[parameters[:, 0] != 0])]


@dataclass(frozen=True)
class RandomFlip(Flip):
    """It mirrors an image with some probability."""

    probability: float
    draws = 1

    def draw(self, unit: Units, height: Ints, width: Ints) -> Ints:
        return (unit < self.probability).astype(np.int64)


@dataclass(frozen=True)
class CenterCrop(Op):
    """It crops the centre, and pads an image that is too small with black."""

    size: tuple[int, int]
    moves = True

    def move(self, target: Any, *parameters: int) -> Any:
        return self.functional.center_crop(target, list(self.size))

    def steps(self, parameters: Ints, images: Images) -> list[Step]:
        return window(self, images, centred(images.height, images.width, self.size), self.size)


@dataclass(frozen=True)
class Pad(Op):
    """It adds fixed margins, and is the base of the other ops that pad."""

    margins: Margins
    mode: str
    fills: Fills
    moves = True

    def pad(self, image: Any, margins: Margins) -> Any:
        """Even by nothing, since torchvision then clamps boxes."""
        fill = fill_for(self.fills, image)
        if self.v2 and isinstance(fill, tuple):
            fill = list(fill)
        return self.functional.pad(image, list(margins), fill, self.mode)

    def move(self, target: Any, *parameters: int) -> Any:
        return self.pad(target, self.margins)

    def steps(self, parameters: Ints, images: Images) -> list[Step]:
        margins = np.array(self.margins)[:, None].repeat(len(parameters), 1)
        return padded(self, images, margins)


@functools.lru_cache(maxsize=256)
def _fill_of(op: Pad, form: Form) -> tuple[float, ...]:
    """The value that torchvision makes of `fill` on this form, read from a padded example."""
    return three(as_tensor(op.pad(form.example(), (1, 1, 1, 1)))[:, 0, 0].tolist(), form.channels)


@dataclass(frozen=True)
class RandomCrop(Pad):
    """It pads, and then crops at a random place."""

    size: tuple[int, int]
    pad_if_needed: bool
    draws = 2
    fields = "added_rows", "added_columns", "top", "left"

    def draw(self, unit: Units, height: Ints, width: Ints) -> Ints:
        left, top, right, bottom = self.margins
        spare = np.stack([height + top + bottom, width + left + right], 1) - self.size
        short = (spare < 0).any(1)
        if short.any() and not self.pad_if_needed:
            row = int(short.argmax())
            raise SizeError(
                row,
                f"{self.name} does not fit its {width[row]}x{height[row]} pixels. "
                "Resize it first, or pass pad_if_needed=True",
            )
        # What a side lacks is added at both of its ends.
        return np.hstack([np.maximum(-spare, 0), below(unit, np.abs(spare) + 1)])

    def move(self, target: Any, *parameters: int) -> Any:
        for margins in self._paddings(np.array([parameters])):
            if margins.any():
                target = self.pad(target, tuple(margins[0].tolist()))
        if self.v2 and tuple(self.functional.get_size(target)) == self.size:
            return target  # whose boxes a crop would clamp
        return self.functional.crop(target, *parameters[2:], *self.size)

    def steps(self, parameters: Ints, images: Images) -> list[Step]:
        steps, (outputs, height, width, form, _) = [], images
        for margins in self._paddings(parameters):
            if margins.any():
                steps += padded(self, Images(outputs, height, width, form), margins.T)
                height, width = height + margins[:, 1::2].sum(1), width + margins[:, ::2].sum(1)
        return [*steps, self.step(Code.CROP, images, parameters[:, 2:], self.size)]

    def _paddings(self, parameters: Ints) -> list[Ints]:
        # v1 pads twice and v2 once, which shows when the padding mirrors.
        needed = parameters[:, [1, 0, 1, 0]]
        given = np.zeros_like(needed) + self.margins
        return [given + needed] if self.v2 else [given, needed]


@dataclass(frozen=True)
class RandomZoomOut(Pad):
    """It puts the image at a random place on a larger canvas."""

    scale: tuple[float, float]
    probability: float
    draws = 4
    fields = "left", "top", "right", "bottom"

    def draw(self, unit: Units, height: Ints, width: Ints) -> Ints:
        size = np.stack([width, height], 1)
        applies = unit[:, :1] < self.probability
        scale = np.where(applies, between(unit[:, 1:2], self.scale), 1)
        spare = (size * scale).astype(np.int64) - size
        before = below(unit[:, 2:], spare)
        return np.hstack([before, spare - before, applies])

    def move(self, target: Any, *parameters: Any) -> Any:
        return self.pad(target, parameters[:4]) if parameters[4] else target

    def steps(self, parameters: Ints, images: Images) -> list[Step]:
        return padded(self, images, parameters.T[:4])


def _pad_settings(transform: Any, padding: Any) -> tuple[Margins, str, Fills] | None:
    given = sides(padding)
    if len(given) not in (1, 2, 4) or min(given) < 0 or transform.padding_mode not in BORDERS:
        return None
    left, top, right, bottom = given * (4 // len(given))
    return (left, top, right, bottom), transform.padding_mode, fills_of(transform)


def _lower_pad(transform: Any, v2: bool) -> Op | None:
    settings = _pad_settings(transform, transform.padding)
    return Pad(f"Pad({transform.padding})", v2, *settings) if settings else None


def _lower_random_crop(transform: Any, v2: bool) -> Op | None:
    padding: Any = transform.padding or 0
    if v2 and padding:
        left, right, top, bottom = padding
        padding = left, top, right, bottom
    settings, size = _pad_settings(transform, padding), pair(transform.size)
    if settings is None:
        return None
    return RandomCrop(label("RandomCrop", size), v2, *settings, size, transform.pad_if_needed)


def _lower_center_crop(transform: Any, v2: bool) -> Op:
    size = pair(transform.size)
    return CenterCrop(label("CenterCrop", size), v2, size)


LOWERINGS: dict[str, Lowering] = {
    "CenterCrop": _lower_center_crop,
    "RandomCrop": _lower_random_crop,
    "Pad": _lower_pad,
    "RandomZoomOut": lambda t, v2: RandomZoomOut(
        "RandomZoomOut", v2, (0, 0, 0, 0), "constant", fills_of(t), bounds(t.side_range), t.p
    ),
    "RandomHorizontalFlip": lambda t, v2: RandomFlip("RandomHorizontalFlip", v2, False, t.p),
    "RandomVerticalFlip": lambda t, v2: RandomFlip("RandomVerticalFlip", v2, True, t.p),
}
