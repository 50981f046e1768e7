"""An op is a lowered transform: it draws parameters for many images, and turns them into steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torchvision.transforms import functional as v1_functional
from torchvision.transforms.v2 import functional as v2_functional

from torchdali.core.draws import Floats, Ints, Keys, Units
from torchdali.pipeline.form import DTYPES, Form
from torchdali.pipeline.ops import Code, Step, Style
from torchdali.transforms.lowering.arguments import Arguments

Parameters = npt.NDArray[Any]  # a line for each image, of integers or floats
_FIRST_FIXED = 1 << 21  # keys the ops that draw nothing apart from those that do


class Images(NamedTuple):
    """These are the images that reach an op: their outputs' numbers, their sizes and their form."""

    outputs: Ints
    height: Ints
    width: Ints
    form: Form
    frames: int = 1  # of each clip

    def among(self, places: Any) -> Images:
        outputs, height, width, form, frames = self
        return Images(outputs[places], height[places], width[places], form, frames)


@dataclass(frozen=True)
class Op:
    """An op is a snapshot of a transform's settings, which can be compared, hashed and pickled."""

    name: str
    v2: bool
    # The user's own object or function. It stays in its process, since it may not pickle.
    source: Any = field(default=None, compare=False, repr=False, kw_only=True)
    # Its part of each image's key, which `numbered` sets. None for an op that needs no key.
    counter: int | None = field(default=None, kw_only=True)

    moves: ClassVar[bool] = False  # whether boxes, masks and keypoints have to follow it
    takes_targets: ClassVar[bool] = True  # else torchvision refuses those
    nests: ClassVar[bool] = True  # whether it can be inside a container
    uses_target: ClassVar[bool] = False  # whether its parameters come from `from_target`
    dtypes: ClassVar[tuple[torch.dtype, ...]] = DTYPES  # those that its kernels take

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "source": None}

    @property
    def draws(self) -> int:
        """How many uniform numbers `draw` takes for each image."""
        return 0

    @property
    def is_random(self) -> bool:
        return self.draws > 0

    @property
    def needs_key(self) -> bool:
        return self.is_random or self.uses_target

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of its parameters."""
        return ()

    @property
    def functional(self) -> Any:
        return v2_functional if self.v2 else v1_functional

    def draw(self, unit: Units, height: Ints, width: Ints) -> Parameters:
        """With torchvision's distribution. An op that uses the target gives unlike examples."""
        return np.empty((len(unit), 0), np.int64)

    def from_target(self, key: Keys, size: tuple[int, int], arguments: Arguments) -> list[float]:
        """One image's parameters, from the other arguments of its call."""
        raise NotImplementedError

    def steps(self, parameters: Parameters, images: Images) -> list[Step]:
        """Raises where torchvision would refuse such images."""
        return []

    def form_after(self, form: Form) -> Form:
        """Raises TypeError for a form that is left to the user's own object."""
        return replace(form, kind="tensor") if form.kind == "tv_image" and not self.v2 else form

    def has_kernel(self, form: Form) -> bool:
        """Else only the CPU back end runs its rows."""
        return form.dtype in self.dtypes

    def move(self, target: Any, *parameters: Any) -> Any:
        """For an op that `moves`: torchvision's function, with one image's parameters."""
        raise NotImplementedError

    def change_targets(self, arguments: Arguments, *parameters: Any) -> None:
        """Does to an image's boxes, masks and keypoints what torchvision does."""
        if self.moves:
            arguments.change(lambda target: self.move(target, *parameters))

    def style(self, form: Form) -> Style:
        if form.kind == "pil":
            return Style("pillow", form.dtype, form.channels)
        return self.tensor_style(form)

    def tensor_style(self, form: Form) -> Style:
        """For what torchvision computes on a tensor even if it is given a PIL image."""
        return Style("v2" if self.v2 else "v1", form.dtype, form.channels)

    def step(self, code: Code, images: Images, values: Any = (), size: Any = None) -> Step:
        return Step(code, self.style(images.form), images.outputs, values, size)


Branch = tuple[Op, ...]
# Takes the transform and whether it is v2's. Gives None where its settings have no kernel.
Lowering = Callable[[Any, bool], Op | None]


def numbered(ops: Iterable[Op]) -> Branch:
    """With their counters. A random op's is the number of random ops before it.

    So two chains draw alike whatever fixed ops stand between their random ones, as under torch.
    """
    found, counters = [], {True: 0, False: _FIRST_FIXED}
    for op in ops:
        if op.needs_key:
            counter = counters[op.is_random]
            counters[op.is_random] += 1
            op = op if op.counter == counter else replace(op, counter=counter)
        found.append(op)
    return tuple(found)


@dataclass(frozen=True)
class Effect(Op):
    """An effect is an op with a probability. Its first parameter says whether it is applied."""

    probability: float = field(default=1.0, kw_only=True)
    dtypes: ClassVar[tuple[torch.dtype, ...]] = torch.uint8, torch.float32

    @property
    def value_names(self) -> tuple[str, ...]:
        """The names of its other parameters."""
        return ()

    @property
    def value_draws(self) -> int:
        return len(self.value_names)

    def values(self, unit: Units, height: Ints, width: Ints) -> Floats:
        return unit

    def applied(self, values: Floats, images: Images) -> list[Step]:
        """The steps for the images that it is applied to."""
        raise NotImplementedError

    @property
    def draws(self) -> int:
        return self.value_draws + (self.probability < 1)

    @property
    def fields(self) -> tuple[str, ...]:
        return "applied", *self.value_names

    def draw(self, unit: Units, height: Ints, width: Ints) -> Parameters:
        values = self.values(unit[:, : self.value_draws], height, width)
        parameters = np.ones((len(unit), 1 + values.shape[1]))
        parameters[:, 1:] = values
        if self.probability < 1:
            parameters[:, 0] = unit[:, -1] < self.probability
        return parameters

    def steps(self, parameters: Parameters, images: Images) -> list[Step]:
        places = parameters[:, 0].nonzero()[0]
        if len(places) == len(parameters):
            return self.applied(parameters[:, 1:], images)
        return self.applied(parameters[places, 1:], images.among(places)) if len(places) else []


def columns(*values: Any) -> Floats:
    """A matrix with those columns. The first is an array, and the others may be numbers."""
    matrix = np.empty((len(values[0]), len(values)))
    for at, column in enumerate(values):
        matrix[:, at] = column
    return matrix


def by_number(numbers: Any) -> Iterator[tuple[int, Any]]:
    """Each number from 0 up that occurs, and an index of the places that have it."""
    if len(numbers) == 1:  # a single sample, for which sorting costs more than all else
        if (number := int(numbers[0])) >= 0:
            yield number, slice(None)
        return
    numbers = numbers.astype(np.int64) + 1
    order, start = numbers.argsort(kind="stable"), 0
    for number, count in enumerate(np.bincount(numbers).tolist(), -1):
        if count and number >= 0:
            yield number, order[start : start + count]
        start += count
