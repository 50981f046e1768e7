"""Boxes are dropped here as soon as they leave the picture.

A crop leaves such a box as a line on its edge, and a later rotation would give that an area again.
"""

from __future__ import annotations

from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from torchdali.transforms.lowering.containers import every_op
from torchdali.transforms.lowering.lower import Chain, Link, Lowerer, is_altered, lowers_itself
from torchdali.transforms.lowering.target_ops import OfTargets, corners_of
from torchdali.transforms.structure import WithParams


def without_lost(target: dict[str, Any]) -> dict[str, Any]:
    """It has "boxes", and "labels" with a row for each."""
    boxes, labels = target["boxes"], target["labels"]
    if len(boxes) != len(labels):
        raise ValueError('A transform has dropped boxes, but not their "labels". Drop both.')
    if not isinstance(boxes, tv_tensors.BoundingBoxes):
        return target
    height, width = boxes.canvas_size
    left, top, right, bottom = corners_of(boxes).clip(0, (width, height, width, height)).T
    if (seen := (left < right) & (top < bottom)).all():
        return target
    rows = torch.from_numpy(seen)
    return {**target, "boxes": tv_tensors.wrap(boxes[rows], like=boxes), "labels": labels[rows]}


@lowers_itself
class _DropLost(torch.nn.Module):
    """This transform drops the boxes that have left the picture."""

    def forward(self, image: Any, target: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return image, without_lost(target)

    def to_chain(self, lowerer: Lowerer) -> Chain:
        return (Link(self, OfTargets("dropping lost boxes", True, source=self)),)


def _steps_of(transform: Any) -> list[Any]:
    if type(transform) is not v2.Compose or is_altered(transform):
        return [transform]
    return [step for inner in transform.transforms for step in _steps_of(inner)]


def _may_move(transform: Any) -> bool:
    ops = [link.op for link in Lowerer(2, False, True)(transform)]
    return any(op is None or any(one.moves for one in every_op((op,))) for op in ops)


class WithDropping:
    """Gives a transform that also drops lost boxes between its steps, and reuses it if it can."""

    def __init__(self) -> None:
        self._known: tuple[list[Any], Any] = [], None

    def __call__(self, transform: Any) -> Any:
        reports = type(transform) is WithParams
        steps = _steps_of(transform.wrapped if reports else transform)
        if len(steps) < 2:
            return transform
        if self._known[0] != (key := [reports, *steps]):
            parts = [[step, _DropLost()] if _may_move(step) else [step] for step in steps[:-1]]
            whole = v2.Compose([*(one for own in parts for one in own), steps[-1]])
            self._known = key, WithParams(whole) if reports else whole
        return self._known[1]
