"""Sorting a batch's pending leaves into groups for the GPU, and doing the CPU's share of them.

This runs in the workers where there are any, so it never touches CUDA.
"""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from torchdali.core.draws import Keys, Units, image_keys
from torchdali.core.errors import DecodeError
from torchdali.core.pending import Pending
from torchdali.core.tree import map_leaves
from torchdali.cuda.work import Group
from torchdali.loader.blocks import Blocks
from torchdali.loader.job import Job, Slot, Task
from torchdali.media.encoded import EncodedImage
from torchdali.transforms._lower import TO_TENSOR, Chain, Link, first_lowered, ops_of
from torchdali.transforms._op import DECODED, Form, SizeError, form_of, size_of
from torchdali.transforms._trace import Recipe, result_form, run_twin, units

# Sending more decoded bytes than this costs more than shrinking the image in the worker, and
# a few batches of such images would fill /dev/shm.
MAX_SENT_BYTES = 4 << 20


@dataclass(frozen=True)
class Route:
    """The loader's settings that decide where a chain runs."""

    on_gpu: bool
    stacks: bool  # the default collation is in use, and has no use for PIL images

    def recipe(self, chain: Chain, first: int, form: Form) -> Recipe | None:
        """The chain from `first` on, if the kernels can run it on this form."""
        if not self.on_gpu or first < first_lowered(chain):
            return None
        recipe = Recipe(ops_of(chain[first:]), first, form)
        result = result_form(recipe)
        return recipe if result and (result.kind != "pil" or self.stacks) else None


def fallback_note(chain: Chain) -> tuple[str, str]:
    unknown = ", ".join(dict.fromkeys(link.name for link in chain if link.op is None))
    return unknown, (
        f"torchdali has no kernel for {unknown}, so decoding and the first "
        f"{first_lowered(chain)} of {len(chain)} transforms run on the CPU, at about the speed of "
        "torch's loader. Use enough workers, or move that step to batch_transform. "
        "loader.explain() shows the plan."
    )


class Preparation:
    """Collects one batch. Call `add` for each sample, then `finish`."""

    def __init__(self, task: Task, route: Route) -> None:
        self._job = Job(task, [], [])
        self._route = route
        self._leaf = 0  # counts within a sample
        self._groups: defaultdict[Any, list[Any]] = defaultdict(list)
        # Hashing a recipe costs as much as the rest of a sample, so each gets a number.
        self._recipes: dict[Recipe, int] = {}
        self._numbers: dict[tuple[int, int, Form], tuple[Chain, int | None]] = {}
        self._finished = Blocks(route.stacks)
        self._units: dict[tuple[int, int, int], Units] = {}
        self.has_leaves = False

    def add(self, sample: Any) -> None:
        self._leaf = 0
        self._job.samples.append(map_leaves(sample, (Pending, EncodedImage), self._resolve))

    def add_failure(self, error: DecodeError) -> None:
        self.has_leaves = True
        self._job.samples.append(self._fail(error))

    def finish(self) -> Job:
        job = self._job
        recipes = list(self._recipes)
        for (number, exif_transpose, item_type, leaf), members in self._groups.items():
            slots, items, names = map(list, zip(*members, strict=True))
            keys = self._keys([job.owners[slot] for slot in slots], leaf)
            encoded = item_type is not None
            job.groups.append(
                Group(recipes[number], encoded, exif_transpose, items, names, np.array(slots), keys)
            )
        job.outcome.pieces = self._finished.pieces()
        return job

    def _keys(self, rows: list[int], leaf: int) -> Keys:
        return image_keys(self._job.task.key, self._job.task.position + np.array(rows), leaf)

    def _recipe_number(self, chain: Chain, first: int, form: Form) -> int | None:
        key = id(chain), first, form
        if (known := self._numbers.get(key)) is None:
            recipe = self._route.recipe(chain, first, form)
            number = self._recipes.setdefault(recipe, len(self._recipes)) if recipe else None
            known = self._numbers[key] = chain, number  # holding the chain keeps its id unique
        return known[1]

    def _new_slot(self) -> Slot:
        self._job.owners.append(len(self._job.samples))
        return Slot(len(self._job.owners) - 1)

    def _fail(self, error: DecodeError) -> Slot:
        slot = self._new_slot()
        self._job.outcome.failures[slot] = error._detached()
        return slot

    def _send(self, key: tuple[Any, ...], item: Any, name: str) -> Slot:
        slot = self._new_slot()
        self._groups[(*key, self._leaf)].append((slot, item, name))
        return slot

    def _resolve(self, leaf: Pending | EncodedImage) -> Any:
        self.has_leaves = True
        source, chain = (
            (leaf.source, leaf.chain) if isinstance(leaf, Pending) else (leaf, TO_TENSOR)
        )
        result: Any
        encoded = isinstance(source, EncodedImage)
        if encoded and (number := self._recipe_number(chain, 0, DECODED)) is not None:
            key = number, source._exif_transpose, type(source._data)
            result = self._send(key, source._data, source._name)
        else:
            start = time.perf_counter()
            result = self._run_on_cpu(source, chain)
            self._job.outcome.seconds["cpu"] += time.perf_counter() - start
        self._leaf += 1
        return result

    def _run_on_cpu(self, value: Any, chain: Chain) -> Any:
        """Runs the chain until the kernels can take over, or to its end."""
        outcome, row = self._job.outcome, len(self._job.samples)
        name = f"sample {self._job.task.indices[row]}"
        if isinstance(value, EncodedImage):
            try:
                name, value = value._name, value._decode(outcome.notes)
            except DecodeError as error:
                return self._fail(error)
            outcome.decoded["cpu"] += 1
        handover = first_lowered(chain)
        if handover:
            outcome.notes.setdefault(*fallback_note(chain))

        for place, link in enumerate(chain):
            if self._route.on_gpu and place >= handover and (form := form_of(value)):
                number = self._recipe_number(chain, place, form)
                if number is not None and _can_send(value, form):
                    return self._send((number, False, None), _pixels_of(value), name)
            value = self._run_link(link, place, value, name)

        outcome.augmented["cpu"] += 1
        if self._route.on_gpu and (handover < len(chain) or not chain):
            outcome.notes.setdefault("kept", _KEPT_ON_CPU.format(name=name))
        if self._route.stacks and (form := form_of(value)) and form.kind == "pil":
            value = TO_TENSOR[0].transform(value)
        views = itertools.count()
        return map_leaves(value, torch.Tensor, lambda tensor: self._keep(tensor, next(views)))

    def _run_link(self, link: Link, place: int, value: Any, name: str) -> Any:
        if link.op is None or form_of(value) is None:
            return link.transform(value)
        # For the whole batch at once: NumPy takes as long for one sample as for all.
        key = self._leaf, place, link.op.draws
        if key not in self._units:
            rows = list(range(len(self._job.task.indices)))
            self._units[key] = units(link.op, place, self._keys(rows, self._leaf))
        try:
            return run_twin(link.op, self._units[key][len(self._job.samples)], value)
        except SizeError as error:
            raise ValueError(f"{name}: {error}.") from None

    def _keep(self, tensor: torch.Tensor, view: int) -> Any:
        if type(tensor) not in (torch.Tensor, tv_tensors.Image) or not tensor.numel():
            return tensor
        slot, remaining = self._new_slot(), len(self._job.task.indices) - len(self._job.samples)
        self._finished.add(slot, tensor, (self._leaf, view), remaining)
        return slot


_KEPT_ON_CPU = (
    "The transforms of {name} ran on the CPU, which is far slower. The kernels take grey or RGB "
    f"pixels of uint8 or float32, at most {MAX_SENT_BYTES >> 20} MB of them unless they are still "
    "encoded, in a chain that ends in a tensor. loader.stats() counts such images."
)


def _can_send(image: Any, form: Form) -> bool:
    height, width = size_of(image)
    small = height * width * form.channels * form.dtype.itemsize <= MAX_SENT_BYTES
    return small and form.dtype in (torch.uint8, torch.float32)


def _pixels_of(image: Any) -> Any:
    if isinstance(image, torch.Tensor):
        return image.detach().permute(1, 2, 0).contiguous().numpy(force=True)
    return np.asarray(image).reshape(image.height, image.width, -1)
