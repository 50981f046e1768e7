"""These ops take their parameters from the image's target, or change only the target."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms.v2.functional import convert_bounding_box_format

from torchdali.core.draws import Floats, Ints, Keys, Units, below, between, derive, uniform
from torchdali.core.errors import SizeError
from torchdali.pipeline.ops import Code, Step
from torchdali.transforms.lowering.arguments import Arguments
from torchdali.transforms.lowering.crop import Pad, padded, window
from torchdali.transforms.lowering.op import Images, Lowering, Op, Parameters, columns
from torchdali.transforms.lowering.warp import Projective, RandomRotation

Size = tuple[int, int]
MAX_COORDINATE = 1 << 15


def _numbers(op: Op, name: str, arguments: Arguments, what: str, count: int) -> list[float]:
    """What the transform's setting of that name, or its function, gives for this sample."""
    setting = getattr(op.source, name)
    given = setting(arguments.label) if callable(setting) else setting
    try:
        numbers = np.asarray(given, float).ravel().tolist()
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise SizeError(0, f"{op.name} got {given!r}, and needs {what}")
    return numbers


@dataclass(frozen=True)
class Rotate(RandomRotation):
    """It rotates by an angle from the target."""

    uses_target = True
    value_draws = 0

    def values(self, unit: Units, height: Ints, width: Ints) -> Floats:
        return columns(np.arange(len(unit)) % 2 * 45.0)

    def from_target(self, key: Keys, size: Size, arguments: Arguments) -> list[float]:
        return [1.0, *_numbers(self, "angle", arguments, "one finite angle in degrees", 1)]


@dataclass(frozen=True)
class Crop(Op):
    """It crops a box from the target. What lies outside the image is black."""

    uses_target = moves = True
    fields: ClassVar[tuple[str, ...]] = "top", "left", "height", "width"

    def draw(self, unit: Units, height: Ints, width: Ints) -> Parameters:
        more = np.arange(len(unit)) % 2
        return np.stack([0 * height, 0 * width, height + more, width + more], 1)

    def from_target(self, key: Keys, size: Size, arguments: Arguments) -> list[float]:
        what = "a box of left, top, right and bottom"
        left, top, right, bottom = box = list(map(round, _numbers(self, "box", arguments, what, 4)))
        if right <= left or bottom <= top or max(map(abs, box)) > MAX_COORDINATE:
            raise SizeError(
                0,
                f"{self.name} got {box}, and needs {what} that holds a pixel and lies within "
                f"{MAX_COORDINATE} of the corner",
            )
        return [top, left, bottom - top, right - left]

    def move(self, target: Any, *parameters: Any) -> Any:
        return self.functional.crop(target, *parameters)

    def steps(self, parameters: Parameters, images: Images) -> list[Step]:
        return window(self, images, parameters[:, :2], (parameters[:, 2], parameters[:, 3]))


@dataclass(frozen=True)
class WarpAffine(Projective):
    """It warps by a matrix from the target."""

    uses_target = True
    value_draws = 0

    def values(self, unit: Units, height: Ints, width: Ints) -> Floats:
        return np.tile([1.0, 0, 0, 0, 1, 0, 0, 0], (len(unit), 1))

    def from_target(self, key: Keys, size: Size, arguments: Arguments) -> list[float]:
        what = "a finite 2x3 matrix that can be inverted"
        a, b, x, c, d, y = _numbers(self, "matrix", arguments, what, 6)
        if abs(scale := a * d - b * c) < 1e-9:
            raise SizeError(0, f"{self.name} got {[[a, b, x], [c, d, y]]}, and needs {what}")
        inverse = d, -b, b * y - d * x, -c, a, c * x - a * y
        return [1.0, *(value / scale for value in inverse), 0.0, 0.0]


@dataclass(frozen=True)
class PadTo(Pad):
    """It pads at the right and the bottom, up to a size."""

    size: tuple[int, int]
    fields = "right", "bottom"

    def draw(self, unit: Units, height: Ints, width: Ints) -> Parameters:
        return np.maximum(self.size[::-1] - np.stack([width, height], 1), 0)

    def move(self, target: Any, *parameters: Any) -> Any:
        return self.pad(target, (0, 0, parameters[0], parameters[1]))

    def steps(self, parameters: Parameters, images: Images) -> list[Step]:
        margins = np.hstack([0 * parameters, parameters]).T
        return padded(self, images, margins)


def corners_of(boxes: tv_tensors.BoundingBoxes) -> Floats:
    """Each box's left, top, right and bottom."""
    plain = boxes.as_subclass(torch.Tensor)
    if boxes.format != tv_tensors.BoundingBoxFormat.XYXY:
        plain = convert_bounding_box_format(plain, boxes.format, tv_tensors.BoundingBoxFormat.XYXY)
    return plain.double().numpy()


def _inside(corners: Any, start: Any, end: Any) -> Any:
    """Whether each box's centre lies between those points, which have x and y last."""
    centres = (corners[:, :2] + corners[:, 2:]) / 2
    both = (start < centres) & (centres < end)
    return both[..., 0] & both[..., 1]


# torchvision goes on for ever where no option can be met and none of them means "no crop".
_ROUNDS, _ROUNDS_AT_ONCE = 1000, 4


@dataclass(frozen=True)
class RandomIoUCrop(Crop):
    """It is SSD's crop, which has to overlap a box by a drawn share."""

    scale: tuple[float, float]
    ratio: tuple[float, float]
    overlaps: tuple[float, ...]
    trials: int
    fields = *Crop.fields, "applied"
    is_random = True

    def draw(self, unit: Units, height: Ints, width: Ints) -> Parameters:
        return np.c_[super().draw(unit, height, width), 0 * height]

    def from_target(self, key: Keys, size: Size, arguments: Arguments) -> list[float]:
        boxes = [one for one in arguments.targets() if isinstance(one, tv_tensors.BoundingBoxes)]
        if not boxes:
            raise TypeError(f"{self.name} needs BoundingBoxes with the image, and got none.")
        corners, (height, width) = corners_of(boxes[0]), size
        for first in range(0, _ROUNDS, _ROUNDS_AT_ONCE):
            unit = uniform(
                derive(key, np.arange(first, first + _ROUNDS_AT_ONCE)), 1 + 4 * self.trials
            )
            wanted = [self.overlaps[at] for at in below(unit[:, 0], len(self.overlaps)).tolist()]
            rounds = next((at for at, one in enumerate(wanted) if one >= 1), _ROUNDS_AT_ONCE)
            least = np.repeat(wanted[:rounds], self.trials)
            trials = unit[:rounds, 1:].reshape(-1, 4)
            if rounds and (found := self._first_fit(trials, least, corners, (width, height))):
                return found
            if rounds < _ROUNDS_AT_ONCE:
                break
        return [0, 0, height, width, 0]

    def _first_fit(self, unit: Units, least: Any, corners: Any, size: Any) -> list[float] | None:
        sides = (between(unit[:, :2], self.scale) * size).astype(np.int64)
        start = below(unit[:, 2:], size - sides)[:, None]
        end, ratio = start + sides[:, None], sides[:, 0] / np.maximum(sides[:, 1], 1)
        common = np.maximum(np.minimum(end, corners[:, 2:]) - np.maximum(start, corners[:, :2]), 0)
        shared, own = common[..., 0] * common[..., 1], corners[:, 2:] - corners[:, :2]
        union = (sides[:, :1] * sides[:, 1:] + own[:, 0] * own[:, 1]) - shared
        good = (_inside(corners, start, end) & (shared >= least[:, None] * union)).any(1)
        good &= (self.ratio[0] <= ratio) & (ratio <= self.ratio[1])
        at = int(good.argmax())
        return [*start[at, 0, ::-1].tolist(), *sides[at, ::-1].tolist(), 1] if good[at] else None

    def move(self, target: Any, *parameters: Any) -> Any:
        top, left, height, width, applied = parameters
        if not applied:
            return target
        result = self.functional.crop(target, top, left, height, width)
        if isinstance(target, tv_tensors.BoundingBoxes):  # for SanitizeBoundingBoxes to drop
            outside = ~_inside(corners_of(target), (left, top), (left + width, top + height))
            result.as_subclass(torch.Tensor)[torch.from_numpy(outside)] = 0
        return result

    def steps(self, parameters: Parameters, images: Images) -> list[Step]:
        return [
            self.step(Code.CROP, images, parameters[:, :2], (parameters[:, 2], parameters[:, 3]))
        ]


@dataclass(frozen=True)
class OfTargets(Op):
    """It changes only targets, so torchvision's own object does the work."""

    def change_targets(self, arguments: Arguments, *parameters: Any) -> None:
        arguments.tree = arguments.call(self.source, arguments.tree)


@dataclass(frozen=True)
class Sanitize(OfTargets):
    """It drops targets, and refuses a sample that has none."""

    uses_target = True

    def from_target(self, key: Keys, size: Size, arguments: Arguments) -> list[float]:
        if not arguments.has_targets:
            self.change_targets(arguments)  # which raises
        return []


def _lower_iou_crop(t: Any, v2: bool) -> Op | None:
    scale, ratio = (t.min_scale, t.max_scale), (t.min_aspect_ratio, t.max_aspect_ratio)
    if not (0 <= min(scale) and max(scale) <= 1 and t.trials > 0):
        return None
    return RandomIoUCrop("RandomIoUCrop", v2, scale, ratio, tuple(t.options), t.trials)


_OF_TARGETS = "ClampBoundingBoxes ClampKeyPoints ConvertBoundingBoxFormat SetClampingMode".split()
_SANITIZERS = "SanitizeBoundingBoxes", "SanitizeKeyPoints"
LOWERINGS: dict[str, Lowering] = {
    "RandomIoUCrop": _lower_iou_crop,
    **dict.fromkeys(_OF_TARGETS, lambda t, v2: OfTargets(type(t).__name__, v2)),
    **dict.fromkeys(_SANITIZERS, lambda t, v2: Sanitize(type(t).__name__, v2)),
}
