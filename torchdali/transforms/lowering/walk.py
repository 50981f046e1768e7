"""The walk takes images through ops in order, draws their parameters and collects their steps."""

from __future__ import annotations

import numpy as np

from torchdali.core.draws import Ints, Keys, Units, derive, uniform
from torchdali.core.errors import SizeError
from torchdali.pipeline.form import Form
from torchdali.pipeline.ops import Step
from torchdali.transforms.lowering.containers import Container
from torchdali.transforms.lowering.op import Branch, Images, Op, Parameters, by_number
from torchdali.transforms.lowering.views import View

# By the key of an op for one image, the parameters that it has taken from that image's target.
Given = dict[int, list[float]]
_FIRST_BRANCH = 1 << 20  # keys a branch apart from its op's own numbers


def op_keys(op: Op, keys: Keys) -> Keys:
    return keys if op.counter is None else derive(keys, op.counter)


def branch_keys(keys: Keys, numbers: Ints | int) -> Keys:
    return derive(keys, _FIRST_BRANCH + numbers)


def units(op: Op, keys: Keys) -> Units:
    """From the op's own keys."""
    return uniform(keys, op.draws) if op.draws else np.empty((len(keys), 0))


class Walk:
    """A walk keeps the size of each output, and the form of those that it is at.

    Without `given`, ops that use the target draw examples.
    """

    def __init__(self, height: Ints, width: Ints, form: Form, given: Given | None) -> None:
        self.height, self.width, self.form = height, width, form
        self.given = given
        self.frames = 1  # of each clip
        self.steps: list[Step] = []

    def through(self, ops: Branch, outputs: Ints, keys: Keys) -> None:
        for op in ops:
            self.run(op, outputs, op_keys(op, keys))

    def run(self, op: Op, outputs: Ints, keys: Keys, unit: Units | None = None) -> None:
        """`keys` are the op's own, and `unit` saves drawing its numbers from them."""
        if isinstance(op, View):
            numbers = np.repeat(op.numbers, len(keys) // len(op.numbers))
            self.through(op.ops, outputs, branch_keys(keys, numbers))
        elif isinstance(op, Container):
            for numbers in self.draw(op, self.images(outputs), keys, unit).T:
                form = self.form
                for number, own in by_number(numbers):
                    self.form = form
                    self.through(op.branches[number], outputs[own], branch_keys(keys[own], number))
        else:
            self.apply(op, outputs, keys, unit)

    def apply(self, op: Op, outputs: Ints, keys: Keys, unit: Units | None) -> None:
        """For an op that holds no others."""
        images = self.images(outputs)
        self.steps += self.steps_of(op, self.draw(op, images, keys, unit), images)
        self.form = op.form_after(self.form)

    def images(self, outputs: Ints) -> Images:
        return Images(outputs, self.height[outputs], self.width[outputs], self.form, self.frames)

    def draw(self, op: Op, images: Images, keys: Keys, unit: Units | None) -> Parameters:
        if op.uses_target and self.given is not None:
            return np.array([self.given[key] for key in keys.tolist()])
        try:
            return op.draw(units(op, keys) if unit is None else unit, images.height, images.width)
        except SizeError as error:
            raise SizeError(int(images.outputs[error.row]), str(error)) from None

    def steps_of(self, op: Op, parameters: Parameters, images: Images) -> list[Step]:
        """Also takes over the sizes that the steps leave."""
        steps = op.steps(parameters, images)
        for step in steps:
            if step.size is not None:
                self.height[step.outputs], self.width[step.outputs] = step.size
                shorter = np.minimum(self.height, self.width)
                if shorter[at := shorter.argmin()] < 1:
                    problem = f"{op.name} leaves no pixels of it. Change the size, or leave it out"
                    raise SizeError(int(at), problem)
        return steps
