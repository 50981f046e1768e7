"""Making a job of samples: each pending leaf becomes a slot, in a group for the GPU or finished.

This runs in the workers where there are any, so it never touches CUDA.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from torchdali.core.draws import image_keys
from torchdali.core.errors import DecodeError
from torchdali.core.pending import Pending
from torchdali.core.tree import map_leaves
from torchdali.cuda.work import Group
from torchdali.loader.blocks import Blocks
from torchdali.loader.cpu_share import ENCODED, CpuShare, Route
from torchdali.loader.job import Job, Plain, Slot, Task
from torchdali.media.clip import EncodedClip, laid_out
from torchdali.media.encoded import EncodedImage
from torchdali.transforms._lower import TO_TENSOR
from torchdali.transforms._op import form_of


class Preparation:
    """Collects one batch. Call `begin_sample` and `add` for each sample, then `finish`."""

    def __init__(self, task: Task, route: Route, reseeded: bool = False) -> None:
        self.share = CpuShare(task, route, reseeded)
        self._job = Job(task, [], [], outcome=self.share.outcome)
        self._column = 0  # counts the leaves of a sample
        self._groups: defaultdict[Any, list[Any]] = defaultdict(list)
        self._finished = Blocks(route.stacks)
        self.samples = self._job.samples
        self.has_leaves = False

    def begin_sample(self) -> None:
        self.share.begin_sample(len(self.samples))

    def add(self, sample: Any) -> None:
        self._column = 0
        self.samples.append(map_leaves(sample, (Pending, *ENCODED), self._resolve))

    def add_failure(self, error: DecodeError) -> None:
        self.has_leaves = True
        self.samples.append(self._fail(error))

    def finish(self) -> Job:
        job, recipes = self._job, list(self.share.recipes)
        for (number, encoded, exif_transpose, layout, *_), members in self._groups.items():
            slots, items, names, positions, leaves = map(list, zip(*members, strict=True))
            rows = items, names, np.array(slots), image_keys(job.task.key, positions, leaves)
            job.groups.append(Group(recipes[number], encoded, exif_transpose, *rows, layout))
        job.outcome.pieces = self._finished.pieces()
        return job

    def finish_or_collate(self, collate_fn: Callable[[Any], Any], batched: bool) -> Job | Plain:
        if self.has_leaves:
            return self.finish()
        return Plain(collate_fn(self.samples if batched else self.samples[0]), len(self.samples))

    def _resolve(self, leaf: Pending | EncodedImage | EncodedClip) -> Any:
        self.has_leaves = True
        self._column += 1
        pending = leaf if isinstance(leaf, Pending) else self.share.start(leaf, TO_TENSOR)
        value, number = pending._value, self.share.recipe_number(pending)
        if isinstance(value, DecodeError):
            return self._fail(value)
        if number is None:
            return self._keep_all(laid_out(value, pending._layout) if pending._layout else value)
        item: Any
        kind: tuple[bool, bool, str | None, Any]  # the last is what else a group has in common
        if isinstance(value, EncodedImage):
            item = value._data
            kind = True, value._exif_transpose, None, type(item)
        elif isinstance(value, EncodedClip):
            item = value
            kind = True, False, pending._layout, (len(item), item._video is None)
        else:
            item = _pixels_of(value)
            kind = False, False, pending._layout, pending._layout and len(item)
        slot = self._new_slot()
        member = slot, item, pending._name, pending._position, pending._leaf
        self._groups[(number, *kind, self._column)].append(member)
        return slot

    def _new_slot(self) -> Slot:
        self._job.owners.append(len(self.samples))
        return Slot(len(self._job.owners) - 1)

    def _fail(self, error: DecodeError) -> Slot:
        slot = self._new_slot()
        self._job.outcome.failures[slot] = error._detached()
        return slot

    def _keep_all(self, value: Any) -> Any:
        self._job.outcome.augmented["cpu"] += 1
        if self.share.route.stacks and (form := form_of(value)) and form.kind == "pil":
            value = TO_TENSOR[0].transform(value)
        views = itertools.count()
        return map_leaves(value, torch.Tensor, lambda tensor: self._keep(tensor, next(views)))

    def _keep(self, tensor: torch.Tensor, view: int) -> Any:
        if type(tensor) not in (torch.Tensor, tv_tensors.Image) or not tensor.numel():
            return tensor
        slot, remaining = self._new_slot(), len(self._job.task.indices) - len(self.samples)
        self._finished.add(slot, tensor, (self._column, view), remaining)
        return slot


def _pixels_of(image: Any) -> Any:
    if isinstance(image, torch.Tensor):
        return image.detach().movedim(-3, -1).contiguous().numpy(force=True)
    return np.asarray(image).reshape(image.height, image.width, -1)
