"""Drawing the parameters of a run of ops: into steps for the kernels, or for one CPU twin."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchdali.core.draws import Ints, Keys, Units, derive, uniform
from torchdali.transforms._op import Form, Op, PixelOp, SizeError, size_of
from torchdali.transforms._steps import Flip, Math, Step, size_after


@dataclass(frozen=True)
class Recipe:
    """The end of a chain, as the kernels get it."""

    ops: tuple[Op, ...]
    first: int  # the place of ops[0] in the whole chain, which is part of each draw's key
    form: Form  # of the input


@dataclass
class Trace:
    steps: list[Step]
    height: Ints
    width: Ints
    form: Form


def units(op: Op, place: int, keys: Keys) -> Units:
    """The random numbers of the op at this place in its chain."""
    return uniform(derive(keys, place), op.draws) if op.draws else np.empty((len(keys), 0))


def trace(recipe: Recipe, keys: Keys, height: Ints, width: Ints) -> Trace:
    steps: list[Step] = []
    form = recipe.form
    for place, op in enumerate(recipe.ops, recipe.first):
        parameters = op.draw(units(op, place, keys), height, width)
        for step in op.steps(parameters, height, width, form):
            steps.append(step)
            if isinstance(step, (Flip, Math)):
                continue
            height, width = size_after(step, height, width)
            smaller = np.minimum(height, width)
            if smaller.min() < 1:
                problem = f"{op.name} leaves no pixels of it. Change the size, or leave it out"
                raise SizeError(int(smaller.argmin()), problem)
        form = op.form_after(form)
    return Trace(steps, height, width, form)


@functools.lru_cache(maxsize=256)
def result_form(recipe: Recipe) -> Form | None:
    """The form that the recipe ends in, or None where torchvision refuses it on its input.

    A refused recipe is left to the CPU twins, so that the user gets torchvision's own error.
    """
    form = recipe.form
    side = np.array([1 << 15])  # large enough for any crop
    try:
        for op in recipe.ops:
            op.steps(op.draw(np.zeros((1, op.draws)), side, side), side, side, form)
            form = op.form_after(form)
    except (TypeError, ValueError, RuntimeError):
        return None
    return form


@functools.lru_cache(maxsize=256)
def fixed_sides(recipe: Recipe) -> tuple[int | None, int | None]:
    """The result's height and width, or None for one that depends on the image."""
    heights, widths = np.array([[3000, 4000, 90_000], [4001, 3001, 100_000]])
    try:
        traced = trace(recipe, np.arange(3, dtype=np.uint64), heights, widths)
    except SizeError:
        return None, None
    height, width = (
        int(s[0]) if (s == s[0]).all() else None for s in (traced.height, traced.width)
    )
    return height, width


def run_twin(op: Op, unit: Units, image: Any) -> Any:
    if isinstance(op, PixelOp):
        return op.twin(image)
    height, width = (np.array([side]) for side in size_of(image))
    return op.twin(image, *op.draw(unit[None], height, width)[0].tolist())
