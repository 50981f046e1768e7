"""The CPU's share of a batch's chains: all of them without a GPU, else what has no kernel.

It is done inside the call to `defer(transform)`. So users' callables see the state of their own
sample, and no decoded image waits for the rest of its batch.
"""

from __future__ import annotations

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.tv_tensors import Mask

from torchdali.core.draws import Keys, Units, derive, image_keys, uniform
from torchdali.core.errors import DecodeError
from torchdali.core.outcome import Outcome
from torchdali.core.pending import Pending
from torchdali.core.tree import leaves_of, map_leaves
from torchdali.loader.job import Task
from torchdali.loader.route import Outline, Route
from torchdali.media.clip import ENCODED, EncodedClip
from torchdali.media.encoded import EncodedImage
from torchdali.media.mask import EncodedMask
from torchdali.transforms._beside import Beside
from torchdali.transforms._lower import NOTHING, Chain, Lowered, ops_of
from torchdali.transforms._op import DECODED, DECODED_FRAME, Form, Op, SizeError, form_of, size_of
from torchdali.transforms._trace import Recipe, units
from torchdali.transforms._walk import Unseen, Walk

# Sending more decoded bytes than this costs more than shrinking the image in the worker, and
# a few batches of such images would fill the memory.
MAX_SENT_BYTES = 4 << 20
_MAX_SENT_CLIP_BYTES = 32 << 20
_USUAL_LEAVES = 16
_SAMPLING_LEAF = 1 << 29  # keys a dataset's own draws apart from any image's

_IMAGES = Pending, *ENCODED, Image.Image, torch.Tensor, np.ndarray

_KEPT_ON_CPU = (
    "The transforms of {name} ran on the CPU, which is far slower. The kernels take grey or RGB "
    f"pixels of uint8 or float32, at most {MAX_SENT_BYTES >> 20} MB an image or "
    f"{_MAX_SENT_CLIP_BYTES >> 20} MB a clip unless they are still encoded, in a chain that ends "
    "in a tensor. docs/transforms.md has the other limits, and loader.stats() counts such samples."
)
_RESEEDED = (
    "The dataset seeds torch's generator itself. So that its seeds keep their effect, its random "
    "transforms run on the CPU, at the speed of torch's loader."
)


class CpuShare:
    def __init__(self, task: Task, route: Route, reseeded: bool = False) -> None:
        self.task = task
        self.route = route
        self.outcome = Outcome()
        self.reseeded = reseeded  # the dataset has been seen to call torch.manual_seed
        self._seed = torch.initial_seed()
        self._row: int | None = None
        self._calls = self._samplings = 0
        self._lowered: dict[tuple[int, ...], tuple[Any, Lowered]] = {}
        self._outlines: dict[int, Outline] = {}
        self._draws: dict[tuple[int, int, int], tuple[Keys, Units]] = {}
        self._ends: dict[tuple[int, int], int] = {}
        self.targets: dict[int, torch.Tensor] = {}  # by id, those that are to go to the device
        # Hashing a recipe costs as much as the rest of a sample, so each gets a number.
        self.recipes: dict[Recipe, int] = {}
        self._numbers: dict[tuple[int, int, Form], tuple[Chain, int | None]] = {}

    def begin_sample(self, row: int) -> None:
        self._row, self._calls, self._samplings = row, 0, 0

    def sample_units(self, count: int) -> Units:
        row, call = self._place(self._samplings)
        self._samplings += 1
        keys = image_keys(self.task.key, self.task.position + row, _SAMPLING_LEAF + call)
        return uniform(keys, count)[0]

    def _place(self, calls: int) -> tuple[int, int]:
        """The sample that the next call is for, and the call's number within that sample."""
        # A dataset that answers a whole batch at once is taken to go through it in order.
        number, row = divmod(calls, len(self.task.indices))
        return (row, number) if self._row is None else (self._row, calls)

    def defer(self, transform: Any, inputs: tuple[Any, ...]) -> Any:
        """What `transform` gives, with the image pending. None unless `inputs` hold one image."""
        self.reseeded = self.reseeded or torch.initial_seed() != self._seed
        if len(inputs) > 1 or not isinstance(image := inputs[0], _IMAGES):
            return self._defer_among_others(transform, inputs)
        chain = self._chain_of(transform)
        if isinstance(image, Pending):
            return self._advance(self._extended(image, chain))
        return self._start_on_copy(image, chain)

    def _extended(self, pending: Pending, chain: Chain) -> Pending:
        """An op's place keys its draws, so a second extension starts where the first has ended."""
        key = pending._position, pending._leaf
        gap = NOTHING * (self._ends.get(key, 0) - len(pending._chain))
        self._ends[key] = len(whole := pending._chain + gap + chain)
        return dataclasses.replace(pending, _chain=whole)

    def _defer_among_others(self, transform: Any, inputs: tuple[Any, ...]) -> Any:
        errors: list[DecodeError] = []  # raising one would end a dataset that is a generator

        def attempt(function: Callable[[Any], Any], argument: Any) -> Any:
            try:
                return function(argument)
            except DecodeError as error:
                errors.append(error._detached())

        def decoded(encoded: EncodedMask) -> Any:
            mask = attempt(encoded._decode, self.outcome.notes)
            return Mask([[[0]]], dtype=torch.uint8, device="cpu") if mask is None else mask

        beside = Beside(map_leaves(inputs, EncodedMask, decoded), (Pending, *ENCODED))
        if len(beside.images) != 1 or isinstance(image := beside.images[0], Pending):
            return None
        if isinstance(image, torch.Tensor) and not form_of(image):
            return None
        fits = not beside.has_targets or beside.has_size(attempt(_size, image))
        chain = self._chain_of(transform, beside.arity, False, beside.has_targets)
        if errors:
            return beside.around(self.start(errors[0], chain))
        if not fits:
            return None
        if self.outline(chain).takes_arrays and leaves_of(beside.tree, np.ndarray):
            return None
        result = self._start_on_copy(image, chain, beside)
        if len(beside.images) != 1:  # an unknown callable has seen to that
            return beside.around(*beside.images)
        self.targets.update((id(one), one) for one in beside.targets())
        return beside.around(result)

    def _chain_of(self, transform: Any, *call: Any) -> Chain:
        # A dataset may change its transform from one sample to the next.
        key = id(transform), *call
        if (known := self._lowered.get(key)) is None or not known[1].is_current():
            known = self._lowered[key] = transform, Lowered(transform, *call)
        return known[1].chain

    def outline(self, chain: Chain) -> Outline:
        if (known := self._outlines.get(id(chain))) is None:
            known = self._outlines[id(chain)] = Outline(chain)
        return known

    def _start_on_copy(self, image: Any, chain: Chain, beside: Beside | None = None) -> Any:
        """The dataset may close or overwrite its image before the batch is complete."""
        if isinstance(image, (torch.Tensor, np.ndarray)):
            image = image.copy() if isinstance(image, np.ndarray) else image.clone()
        result = self.start(image, chain, beside)
        pending = result if isinstance(result, Pending) else result[0]
        if pending._value is image and isinstance(image, Image.Image):
            pending._value = image.copy()
        return result

    def start(self, image: Any, chain: Chain, beside: Beside | None = None) -> Any:
        """A pending image, in a pair with its parameters if the chain reports those."""
        row, leaf = self._place(self._calls)
        self._calls += 1
        name = image._name if isinstance(image, ENCODED) else f"sample {self.task.indices[row]}"
        pending = Pending(image, chain, self.task.position + row, leaf, name)
        if isinstance(image, EncodedClip):
            pending._layout = image._layout
            try:
                image._open()
            except DecodeError as error:
                pending._value = error._detached()
        return self._advance(pending, beside)

    def recipe_number(self, pending: Pending) -> int | None:
        """Of the recipe with which the kernels can take over from here, if they can."""
        value, chain = pending._value, pending._chain
        if not self.route.on_gpu:
            return None
        if isinstance(value, ENCODED):
            form = DECODED_FRAME if pending._layout else DECODED
        elif pending._done < self.outline(chain).end and (found := _form_to_send(pending)):
            form = found
        else:
            return None
        key = id(chain), pending._done, form
        if (known := self._numbers.get(key)) is None:
            recipe = self.route.recipe(chain, pending._done, form)
            number = self.recipes.setdefault(recipe, len(self.recipes)) if recipe else None
            known = self._numbers[key] = chain, number  # holding the chain keeps its id unique
        return known[1]

    def _advance(self, pending: Pending, beside: Beside | None = None) -> Any:
        """Does all that the CPU has to."""
        outline = self.outline(pending._chain)
        own_draws, pending._views = self.reseeded and outline.is_random, outline.views
        early = not own_draws and self.recipe_number(pending) is not None
        if early and not (outline.needs_walk or (beside and beside.has_targets)):
            return pending

        start = time.perf_counter()
        pending._given = dict(pending._given or ())
        walk = Walk(None, beside, pending._given, outline.reports)
        try:
            if not early:
                self._run_with_pixels(pending, walk, own_draws)
            # Only now, since an unknown callable may make them.
            pending._has_targets = beside is not None and beside.has_targets
            if (outline.needs_walk or pending._has_targets) and pending._done < len(pending._chain):
                self._run_without_pixels(pending, walk)
        except SizeError as error:
            raise ValueError(f"{pending._name}: {error}.") from None
        except _BadImage as failure:
            pending._value = failure.args[0]
        self.outcome.seconds["cpu"] += time.perf_counter() - start
        return (pending, walk.report(outline.ops)) if outline.reports else pending

    def _run_with_pixels(self, pending: Pending, walk: Walk, own_draws: bool) -> None:
        """Runs the chain until the kernels can take over, or to its end."""
        chain, outcome, outline = pending._chain, self.outcome, self.outline(pending._chain)
        if isinstance(pending._value, DecodeError):
            raise _BadImage(pending._value)
        if isinstance(pending._value, ENCODED):
            pending._value = _or_bad_image(pending._value._decode, outcome.notes)
            outcome.decoded["cpu"] += 1

        walk.image, by_objects = pending._value, own_draws
        # Without one image, nothing can wait for the batch.
        while pending._done < (len(chain) if walk.image is None else outline.end):
            if not by_objects and self.recipe_number(pending) is not None:
                break
            transform, op, _ = chain[pending._done]
            if op is None or by_objects or form_of(walk.image, bool(pending._layout)) is None:
                walk.call(transform)
                by_objects = by_objects or not walk.can_follow(ops_of(chain[pending._done :]))
            else:
                self._run(walk, op, pending, pending._done)
            pending._value = walk.image
            pending._done += 1

        if isinstance(pending._value, (tuple, list, dict)):
            pending._views = pending._value
        if handover := outline.handover:
            outcome.notes.setdefault(*_fallback_note(chain, handover))
        if own_draws:
            outcome.notes.setdefault("reseeded", _RESEEDED)
        elif self.route.on_gpu and handover < pending._done >= outline.end:
            outcome.notes.setdefault("kept", _KEPT_ON_CPU.format(name=pending._name))

    def _run_without_pixels(self, pending: Pending, walk: Walk) -> None:
        value, layout = pending._value, pending._layout
        while isinstance(value, (tuple, list, dict)):  # views, which wait for the batch
            value = next(iter(value.values() if isinstance(value, dict) else value))
        form = form_of(value, bool(layout)) or (DECODED_FRAME if layout else DECODED)
        walk.image = Unseen(functools.partial(_or_bad_image, _size, value), form)
        for place, link in enumerate(pending._chain[pending._done :], pending._done):
            assert link.op is not None
            self._run(walk, link.op, pending, place)

    def _run(self, walk: Walk, op: Op, pending: Pending, place: int) -> None:
        task, leaf = self.task, pending._leaf
        row, count = pending._position - task.position, len(task.indices)
        if not (0 <= row < count and leaf < _USUAL_LEAVES):
            return walk.run(
                op, derive(image_keys(task.key, pending._position, leaf), place), (place,)
            )
        # For the whole batch at once: NumPy takes as long for one sample as for all.
        if (drawn := self._draws.get(name := (leaf, place, op.draws))) is None:
            keys = derive(image_keys(task.key, task.position + np.arange(count), leaf), place)
            drawn = self._draws[name] = keys, units(op, keys)
        walk.run(op, drawn[0][row : row + 1], (place,), drawn[1][row : row + 1])


class _BadImage(Exception):
    """Holds the image's own DecodeError. One from a user's callable is the dataset's to raise."""


def _or_bad_image(function: Callable[[Any], Any], argument: Any) -> Any:
    try:
        return function(argument)
    except DecodeError as error:
        raise _BadImage(error._detached()) from None


def _size(image: Any) -> tuple[int, int]:
    if isinstance(image, EncodedClip):
        return image._size()
    return image.size[::-1] if isinstance(image, EncodedImage) else size_of(image)


def _fallback_note(chain: Chain, handover: int) -> tuple[str, str]:
    unknown = ", ".join(dict.fromkeys(link.name for link in chain if link.op is None))
    return unknown, (
        f"torchdali has no kernel for {unknown}, so decoding and the first {handover} of "
        f"{len(chain)} transforms run on the CPU, at about the speed of torch's loader. Use enough "
        "workers, or move that step to batch_transform. loader.explain() shows the plan."
    )


def _form_to_send(pending: Pending) -> Form | None:
    value = pending._value
    form = form_of(value, bool(pending._layout))
    if form is None or form.dtype not in (torch.uint8, torch.float32):
        return None
    if pending._layout:
        return form if value.nbytes <= _MAX_SENT_CLIP_BYTES else None
    height, width = size_of(value)
    return form if height * width * form.channels * form.dtype.itemsize <= MAX_SENT_BYTES else None
