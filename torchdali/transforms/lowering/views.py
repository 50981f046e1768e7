"""These ops give several views of an image. A batch draws each view as a plain chain."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from torchdali.core.draws import Ints, Units
from torchdali.core.errors import SizeError
from torchdali.pipeline.ops import Code, Step
from torchdali.transforms.lowering.containers import Branching
from torchdali.transforms.lowering.crop import Flip
from torchdali.transforms.lowering.op import Branch, Images, Lowering, Op
from torchdali.transforms.lowering.settings import label, pair


@dataclass(frozen=True)
class Split(Branching):
    """A split gives a view of the image for each of its branches."""

    holder: Any = tuple  # the type that holds the views, or the keys of a dict
    takes_targets = nests = False
    needs_key = True

    @property
    def is_random(self) -> bool:
        return any(op.is_random for branch in self.branches for op in branch)


def held(views: list[Any], holder: Any) -> Any:
    return holder(views) if isinstance(holder, type) else dict(zip(holder, views, strict=True))


@dataclass(frozen=True)
class View(Op):
    """In a variant, this stands for those branches of a split that have equal ops."""

    ops: Branch
    numbers: tuple[int, ...]
    needs_key = True


class Variant(NamedTuple):
    """A variant is a chain without splits, which makes some of an image's views."""

    ops: Branch
    views: tuple[int, ...]  # their places among all views of an image


def _split_at(ops: Branch) -> int | None:
    return next((at for at, op in enumerate(ops) if isinstance(op, Split)), None)


def has_views(ops: Branch) -> bool:
    return _split_at(ops) is not None


def shaped(ops: Branch, values: Iterator[Any]) -> Any:
    """The structure that the ops give, with the next value in the place of each view."""
    if (at := _split_at(ops)) is None:
        return next(values)
    split: Any = ops[at]
    return held([shaped(branch, values) for branch in split.branches], split.holder)


def variants(ops: Branch) -> tuple[Variant, ...]:
    """Views with equal ops share a variant, and so one pass through NumPy."""
    if (at := _split_at(ops)) is None:
        return (Variant(ops, (0,)),)
    split: Any = ops[at]
    alike: dict[Any, list[tuple[int, int]]] = {}
    first = 0
    for number, branch in enumerate(split.branches):
        inner = variants(branch)
        for variant in inner:
            key = variant.ops, number if has_views(branch) else None
            alike.setdefault(key, []).extend((number, first + place) for place in variant.views)
        first += sum(len(variant.views) for variant in inner)
    found = []
    for (branch, _), members in alike.items():
        numbers, views = zip(*members, strict=True)
        view = View(split.name, True, branch, numbers, counter=split.counter)
        found.append(Variant((*ops[:at], view, *ops[at + 1 :]), views))
    return tuple(found)


def view_count(ops: Branch) -> int:
    if (at := _split_at(ops)) is None:
        return 1
    split: Any = ops[at]
    return sum(map(view_count, split.branches))


@dataclass(frozen=True)
class CropAt(Op):
    """It crops at a fixed place, such as a corner."""

    size: tuple[int, int]
    place: tuple[float, float] | int  # shares of the spare rows and columns, or one of three
    fields = "top", "left"
    moves = True

    def draw(self, unit: Units, height: Ints, width: Ints) -> Ints:
        spare = np.stack([height, width], 1) - self.size
        if (short := (spare < 0).any(1)).any():
            row = int(short.argmax())
            problem = f"{self.name} does not fit its {width[row]}x{height[row]} pixels"
            raise SizeError(row, f"{problem}. Resize it first")
        place: Any = self.place
        if isinstance(place, int):  # along the axis with more to spare
            wide = spare[:, 1:] >= spare[:, :1]
            place = np.where(wide, (0.5, place / 2), (place / 2, 0.5))
        return np.rint(spare * place).astype(np.int64)

    def move(self, target: Any, *parameters: int) -> Any:
        return self.functional.crop(target, *parameters, *self.size)

    def steps(self, parameters: Ints, images: Images) -> list[Step]:
        return [self.step(Code.CROP, images, parameters, self.size)]


_FIVE = *itertools.product((0.0, 1.0), repeat=2), (0.5, 0.5)


def crops(transform: Any, v2: bool, places: Any = _FIVE) -> Split:
    size = pair(transform.size)
    name = label(type(transform).__name__, size)
    return Split(name, v2, tuple((CropAt(name, v2, size, place),) for place in places))


def _lower_ten_crop(transform: Any, v2: bool) -> Op:
    # `WithParams` tells ops apart by identity, so the flipped views need crops of their own.
    five, again = crops(transform, v2), crops(transform, v2)
    flipped = ((Flip("flip", v2, transform.vertical_flip), *crop) for crop in again.branches)
    return Split(five.name, v2, (*five.branches, *flipped))


LOWERINGS: dict[str, Lowering] = {"FiveCrop": crops, "TenCrop": _lower_ten_crop}
