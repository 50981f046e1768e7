"""A recipe is the part of a chain that a back end runs for a whole batch at once."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from torchdali.core.draws import Ints, Keys, uniform
from torchdali.core.errors import SizeError
from torchdali.pipeline import cpu
from torchdali.pipeline.form import Form
from torchdali.pipeline.ops import Code, rows_in, rows_of
from torchdali.pipeline.request import OutputGroup, Outputs
from torchdali.transforms.lowering import timm
from torchdali.transforms.lowering.containers import Container, RandomChoice, every_op
from torchdali.transforms.lowering.markers import OnBatch, Report, Subsample
from torchdali.transforms.lowering.noise import GaussianNoise
from torchdali.transforms.lowering.op import Branch, Images, Op
from torchdali.transforms.lowering.views import Variant, View, variants
from torchdali.transforms.lowering.walk import Given, Walk

_BY_FRAME = GaussianNoise, timm.RandomErasing  # they draw for each frame of a clip


class OutputShape(NamedTuple):
    """This is what is known of one view beforehand. A side that can vary is None."""

    form: Form
    height: int | None
    width: int | None


@dataclass(frozen=True)
class Recipe:
    """A recipe holds ops and the form of their input. It implements `pipeline.request.Recipe`."""

    ops: Branch
    form: Form
    given: Given | None = field(default=None, hash=False)

    @functools.cached_property
    def _variants(self) -> tuple[Variant, ...]:
        return variants(self.ops)

    def draw(self, keys: Keys, height: Ints, width: Ints, frames: int = 1) -> Outputs:
        count, views = len(keys), sum(len(one.views) for one in self._variants)
        sizes = (np.concatenate([side] * views, dtype=np.int64) for side in (height, width))
        walk, sources = Walk(next(sizes), next(sizes), self.form, self.given), np.arange(count)
        walk.frames = frames
        groups: list[OutputGroup] = []
        for ops, own in self._variants:
            walk.form, first = self.form, len(groups) * count
            outputs = np.arange(first, first + len(own) * count)
            try:
                walk.through(ops, outputs, np.concatenate([keys] * len(own)))
            except SizeError as error:
                raise SizeError(error.row % count, str(error)) from None
            for view in own:
                at = slice(len(groups) * count, (len(groups) + 1) * count)
                groups.append(
                    OutputGroup(walk.form, sources, view, walk.height[at], walk.width[at])
                )
        return Outputs(groups, rows_of(walk.steps))

    def output_forms(self) -> tuple[Form, ...] | None:
        """The form of each view, or None if the kernels cannot run the recipe.

        Such ops run one sample at a time, so that the user gets torchvision's own error.
        """
        return _output_forms(self.ops, self.form)

    def output_shapes(self) -> tuple[OutputShape, ...] | None:
        """The shape of each view, or None if the kernels cannot run the recipe."""
        return _output_shapes(self.ops, self.form)

    def output_bytes(self) -> int | None:
        return self._output_bytes

    @functools.cached_property
    def _output_bytes(self) -> int | None:
        total = 0
        for form, height, width in self.output_shapes() or ():
            if height is None or width is None:
                return None
            total += form.channels * height * width * form.dtype.itemsize
        return total or None


@functools.lru_cache(maxsize=256)
def _output_forms(ops: Branch, form: Form) -> tuple[Form, ...] | None:
    every = list(every_op(ops))
    first = next((at for at, op in enumerate(every) if isinstance(op, _BY_FRAME)), len(every))
    if any(isinstance(op, Subsample) for op in every[first:]):
        return None  # frames are dropped first, which would give the others other draws
    if any(isinstance(op, OnBatch) for op in every):
        return None  # within views, where it cannot wait for the batch
    forms: dict[int, Form] = {}
    try:
        for variant in variants(ops):
            forms |= dict.fromkeys(variant.views, _checked(variant.ops, form)[0])
    except (TypeError, ValueError, RuntimeError, IndexError):
        return None
    return tuple(forms[view] for view in sorted(forms))


def _checked(ops: Branch, form: Form) -> tuple[Form, bool]:
    """The form afterwards, and whether there are views. Raises where any branch is refused."""
    has_views = False
    for op in ops:
        # Only v2's ops take several images, and of plain tensors they change only the first.
        same_for_all = op.v2 and not op.needs_key and form.kind != "tensor"
        if has_views and not (same_for_all or isinstance(op, Report)):
            raise TypeError(f"{op.name} does not treat each view alike")
        if isinstance(op, View):
            form, has_views = _checked(op.ops, form)[0], True
        elif isinstance(op, Container):
            forms = {_checked(branch, form)[0] for branch in op.branches}
            (form,) = forms if isinstance(op, RandomChoice) else forms | {form}
        else:
            after = op.form_after(form)
            _try(op, form)
            form = after
    return form, has_views


_TRIALS = 256  # enough for a policy to show each of its moves


def _try(op: Op, form: Form) -> None:
    """torchvision's colour functions refuse some dtypes and values, which an example shows."""
    if not op.has_kernel(form):
        raise TypeError(f"{op.name} has no kernel for {form}")
    unit = uniform(np.arange(_TRIALS, dtype=np.uint64), op.draws)
    unit[0] = 0  # which applies an op however unlikely it is
    side = np.full(_TRIALS, 1 << 15)  # large enough for any crop
    steps = op.steps(op.draw(unit, side, side), Images(np.arange(_TRIALS), side, side, form))
    for step in {step.code: step for step in steps if len(step.outputs)}.values():
        if (
            Code.BRIGHTNESS <= step.code <= Code.SOLARIZE
            or Code.CONTRAST <= step.code <= Code.SHARPNESS
        ):
            cpu.run(form.example(4), rows_in(step)[:1])


@functools.lru_cache(maxsize=256)
def _output_shapes(ops: Branch, form: Form) -> tuple[OutputShape, ...] | None:
    if (forms := _output_forms(ops, form)) is None:
        return None
    heights, widths = np.tile([[3000, 4000, 90_000], [4001, 3001, 100_000]], 200)
    try:
        drawn = Recipe(ops, form).draw(np.arange(len(heights), dtype=np.uint64), heights, widths)
    except SizeError:
        return tuple(OutputShape(one, None, None) for one in forms)

    def fixed(side: Ints) -> int | None:
        return int(side[0]) if (side == side[0]).all() else None

    groups = sorted(drawn.groups, key=lambda group: group.view)
    return tuple(OutputShape(one.form, fixed(one.height), fixed(one.width)) for one in groups)
