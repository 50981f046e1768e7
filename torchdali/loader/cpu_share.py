"""The CPU's share of a batch's chains: all of them without a GPU, else what has no kernel.

It is done inside the call to `defer(transform)`. So users' callables see the state of their own
sample, and no decoded image waits for the rest of its batch.
"""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from torchdali.core.draws import Units, image_keys, uniform
from torchdali.core.errors import DecodeError
from torchdali.core.outcome import Outcome
from torchdali.core.pending import Pending, deferring
from torchdali.loader.job import Task
from torchdali.media.clip import EncodedClip
from torchdali.media.encoded import EncodedImage
from torchdali.transforms._lower import Chain, Lowered, first_lowered, ops_of
from torchdali.transforms._op import DECODED, DECODED_FRAME, Form, Op, SizeError, form_of, size_of
from torchdali.transforms._trace import Recipe, result_form, run_twin, units

# Sending more decoded bytes than this costs more than shrinking the image in the worker, and
# a few batches of such images would fill the memory.
MAX_SENT_BYTES = 4 << 20
_MAX_SENT_CLIP_BYTES = 32 << 20
_USUAL_LEAVES = 16
_SAMPLING_LEAF = 1 << 29  # keys a dataset's own draws apart from any image's

ENCODED = EncodedImage, EncodedClip

_KEPT_ON_CPU = (
    "The transforms of {name} ran on the CPU, which is far slower. The kernels take grey or RGB "
    f"pixels of uint8 or float32, at most {MAX_SENT_BYTES >> 20} MB an image or "
    f"{_MAX_SENT_CLIP_BYTES >> 20} MB a clip unless they are still encoded, in a chain that ends "
    "in a tensor. loader.stats() counts such samples."
)
_RESEEDED = (
    "The dataset seeds torch's generator itself. So that its seeds keep their effect, its random "
    "transforms run on the CPU, at the speed of torch's loader."
)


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


class CpuShare:
    def __init__(self, task: Task, route: Route, reseeded: bool = False) -> None:
        self.task = task
        self.route = route
        self.outcome = Outcome()
        self.reseeded = reseeded  # the dataset has been seen to call torch.manual_seed
        self._seed = torch.initial_seed()
        self._row: int | None = None
        self._calls = self._samplings = 0
        self._lowered: dict[int, tuple[Any, Lowered]] = {}
        self._units: dict[tuple[int, int, int], Units] = {}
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

    def defer(self, transform: Any, image: Any) -> Pending | None:
        """None if `image` is not one image or encoded clip."""
        # A dataset may change its transform from one sample to the next.
        if (known := self._lowered.get(id(transform))) is None or not known[1].is_current():
            known = self._lowered[id(transform)] = transform, Lowered(transform)
        chain = known[1].chain
        self.reseeded = self.reseeded or torch.initial_seed() != self._seed
        if isinstance(image, Pending):
            keyed = image._position, image._leaf, image._name, image._done, image._layout
            return self._advance(Pending(image._value, image._chain + chain, *keyed))
        # The dataset may close or overwrite its image before the batch is complete.
        if isinstance(image, (torch.Tensor, np.ndarray)):
            return self.start(
                image.copy() if isinstance(image, np.ndarray) else image.clone(), chain
            )
        if not isinstance(image, (*ENCODED, Image.Image)):
            return None
        pending = self.start(image, chain)
        if pending._value is image and isinstance(image, Image.Image):
            pending._value = image.copy()
        return pending

    def start(self, image: Any, chain: Chain) -> Pending:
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
        return self._advance(pending)

    def recipe_number(self, pending: Pending) -> int | None:
        """Of the recipe with which the kernels can take over from here, if they can."""
        value, chain = pending._value, pending._chain
        if not self.route.on_gpu:
            return None
        if isinstance(value, ENCODED):
            form = DECODED_FRAME if pending._layout else DECODED
        elif pending._done < len(chain) and (found := _form_to_send(pending)):
            form = found
        else:
            return None
        key = id(chain), pending._done, form
        if (known := self._numbers.get(key)) is None:
            recipe = self.route.recipe(chain, pending._done, form)
            number = self.recipes.setdefault(recipe, len(self.recipes)) if recipe else None
            known = self._numbers[key] = chain, number  # holding the chain keeps its id unique
        return known[1]

    def _advance(self, pending: Pending) -> Pending:
        """Runs the chain until the kernels can take over, or to its end."""
        chain, outcome = pending._chain, self.outcome
        own_draws = self.reseeded and any(link.op and link.op.draws for link in chain)
        if not own_draws and self.recipe_number(pending) is not None:
            return pending
        start = time.perf_counter()
        if isinstance(pending._value, ENCODED):
            try:
                pending._value = pending._value._decode(outcome.notes)
                outcome.decoded["cpu"] += 1
            except DecodeError as error:
                pending._value = error._detached()
        if isinstance(pending._value, DecodeError):
            return pending

        while pending._done < len(chain) and (own_draws or self.recipe_number(pending) is None):
            transform, op = chain[pending._done]
            if op is None or own_draws or form_of(pending._value, bool(pending._layout)) is None:
                with deferring(None):  # a `defer` inside it has to give a finished result
                    pending._value = transform(pending._value)
            else:
                pending._value = self._run_twin(op, pending)
            pending._done += 1

        handover = first_lowered(chain)
        if handover:
            outcome.notes.setdefault(*_fallback_note(chain, handover))
        if own_draws:
            outcome.notes.setdefault("reseeded", _RESEEDED)
        elif self.route.on_gpu and handover < pending._done == len(chain):
            outcome.notes.setdefault("kept", _KEPT_ON_CPU.format(name=pending._name))
        outcome.seconds["cpu"] += time.perf_counter() - start
        return pending

    def _run_twin(self, op: Op, pending: Pending) -> Any:
        task, place, leaf = self.task, pending._done, pending._leaf
        row, count = pending._position - task.position, len(task.indices)
        if 0 <= row < count and leaf < _USUAL_LEAVES:
            # For the whole batch at once: NumPy takes as long for one sample as for all.
            if (key := (leaf, place, op.draws)) not in self._units:
                keys = image_keys(task.key, task.position + np.arange(count), leaf)
                self._units[key] = units(op, place, keys)
            unit = self._units[key][row]
        else:
            unit = units(op, place, image_keys(task.key, pending._position, leaf))[0]
        try:
            return run_twin(op, unit, pending._value)
        except SizeError as error:
            raise ValueError(f"{pending._name}: {error}.") from None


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
