"""Makes the targets that go through the transform together with their clip, such as boxes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from torchdali.core.draws import Ints
from torchdali.core.fetch_context import current_fetch, goes_with_the_pixels
from torchdali.datasets.video.batched import People
from torchdali.datasets.video.spans import Clip, Kept, Spans
from torchdali.labels.keyframes import Keyframes
from torchdali.labels.timeline import Bools
from torchdali.media.video.clip import EncodedClip, laid_out
from torchdali.transforms.lost_boxes import WithDropping, without_lost


class SpatialTargets:
    """The base class of targets that depend on the transform, and so are made clip by clip."""

    description: str  # for the loader's plan

    def through(self, clip: Clip, video: EncodedClip, transform: Any) -> tuple[Any, Any]:
        raise NotImplementedError

    def changed(self, target: Any, function: Callable[[Any], Any]) -> Any:
        """By the dataset's `target_transform`."""
        return goes_with_the_pixels(function(target))

    def labelled(self, clip: Clip) -> Bools:
        return clip.valid.copy()

    def classes(self) -> list[Any]:
        return []

    def every(self, fixed_clips: bool, kept: Kept) -> list[Any] | None:
        raise AttributeError("This dataset has no `targets`: they follow each clip's transform.")

    def counts(self, fixed_clips: bool) -> Ints:
        raise ValueError("class_counts() does not decode, so it has no counts of pixels.")


def together(video: EncodedClip, target: Any, transform: Any) -> tuple[Any, Any]:
    """`transform(video, target)`. Under our loader the video stays pending."""
    if type(transform).__module__ == "torchvision.transforms.transforms":
        raise TypeError(
            "torchvision's v1 transforms do not move boxes and masks with the clip. Use those of "
            "torchvision.transforms.v2."
        )
    fetch = current_fetch()
    both = None if fetch is None else fetch.defer(transform, (video, target))
    layout = video.layout if both is None else "TCHW"  # the loader applies it itself
    if both is None:
        both = video.decode(), target
        both = both if transform is None else transform(*both)
    if not isinstance(both, (tuple, list)) or len(both) != 2:
        raise TypeError("With boxes or masks, `transform` takes (video, target) and gives both.")
    return laid_out(both[0], layout), both[1]


class BoxTargets(SpatialTargets):
    """Targets that are the boxes, actions and ids of the people at a clip's keyframe."""

    description = "boxes, which follow the clip"

    def __init__(self, table: Keyframes, spans: Spans, clip_len: int) -> None:
        self._table, self._spans, self._clip_len = table, spans, clip_len
        self._with_dropping = WithDropping()

    def through(self, clip: Clip, video: EncodedClip, transform: Any) -> tuple[Any, Any]:
        table, (height, width) = self._table, video.frame_size()
        numbers = table.boxes_of(self._spans.table_row.item(clip.span))
        corners = table.in_pixels(numbers, width, height).astype(np.float32)
        boxes = tv_tensors.BoundingBoxes(
            torch.from_numpy(corners), format="XYXY", canvas_size=(height, width)
        )
        # SanitizeBoundingBoxes filters "labels" alone, so that is what tells the boxes apart.
        target = {"boxes": boxes, "labels": torch.from_numpy(np.arange(len(numbers)))}
        pixels, target = together(video, target, self._with_dropping(transform))
        target = without_lost(target)
        rows = target["labels"].numpy().astype(np.int64)
        return pixels, People(
            boxes=goes_with_the_pixels(target["boxes"]),
            actions=torch.from_numpy(table.actions[numbers[rows]]),
            person_ids=torch.from_numpy(table.persons[numbers[rows]]),
        )

    def changed(self, target: Any, function: Callable[[Any], Any]) -> Any:
        target = function(target)
        if not isinstance(target, dict):
            return target
        goes_with_the_pixels(target.get("boxes"))
        return People(target) if type(target) is dict else target

    def labelled(self, clip: Clip) -> Bools:
        return np.arange(self._clip_len) == self._clip_len // 2

    def classes(self) -> list[Any]:
        return list(self._table.classes)

    def counts(self, fixed_clips: bool) -> Ints:
        """Of boxes."""
        table, spans = self._table, self._spans
        rows = spans.table_row[(spans.counts > 0) & (spans.table_row >= 0)]
        uses = np.bincount(rows, minlength=len(table.video))
        uses = np.repeat(np.repeat(uses, np.diff(table.bounds)), np.diff(table.actions.bounds))
        return np.bincount(table.actions.ids, uses, len(table.classes)).astype(np.int64)
