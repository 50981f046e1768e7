"""The walk for a single sample, which does on the CPU what cannot wait for the batch.

It moves boxes, masks and keypoints, takes parameters from the target and records those that are
drawn. If it holds the image's pixels, it also runs each op's rows on them at once.
"""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from torchdali.core.draws import Ints, Keys, Units
from torchdali.core.fetch_context import deferring
from torchdali.pipeline import cpu
from torchdali.pipeline.form import DECODED, Form, form_of, is_image_or_clip, kind_of, size_of
from torchdali.pipeline.ops import rows_in
from torchdali.transforms.lowering.arguments import Arguments
from torchdali.transforms.lowering.containers import every_op
from torchdali.transforms.lowering.crop import Flip
from torchdali.transforms.lowering.lower import Chain, ops_of, reports
from torchdali.transforms.lowering.markers import Marker, Report
from torchdali.transforms.lowering.op import Branch, Images, Op, Parameters
from torchdali.transforms.lowering.views import Split, held
from torchdali.transforms.lowering.walk import Given, Walk, branch_keys, op_keys

_ONLY = np.zeros(1, np.int64)  # the number of its one output
_NONE: Parameters = np.empty((1, 0))
# For each parameter that `WithParams` gives: its name, its op, and its place among that op's.
ReportColumns = list[tuple[str, Op, int]]


def fresh_key() -> Keys:
    """For an image outside the loader, from torch's global generator."""
    return np.array([torch.empty((), dtype=torch.int64, device="cpu").random_().item()], np.uint64)


class SampleWalk(Walk):
    """This walk takes one image through ops, with the other arguments of its call."""

    given: Given

    def __init__(
        self, image: Any, arguments: Arguments | None, given: Given, records: bool = False
    ) -> None:
        super().__init__(np.ones(1, np.int64), np.ones(1, np.int64), DECODED, given)
        self.image = image
        self.arguments = arguments
        self._has_pixels = True
        self._records = records
        self._drawn: dict[int, list[Any]] = {}  # by the id of an op

    @property
    def needs_size(self) -> bool:
        """Without pixels, finding the size may read the file's header."""
        return self._records or (self.arguments is not None and self.arguments.has_targets)

    def leave_pixels(self, form: Form, size: tuple[int, int]) -> None:
        """From here on a back end makes the image, which has that form and size now."""
        self.image, self._has_pixels = None, False
        self.form, (self.height[0], self.width[0]) = form, size

    def call(self, transform: Callable[..., Any]) -> None:
        """The user's own object, on all the arguments."""
        arguments = self.arguments
        with deferring(None):  # a `defer` inside it has to give a finished result
            if arguments is None:
                self.image = transform(self.image)
                return
            images = [self.image] if len(arguments.images) == 1 else arguments.images
            arguments.take_again(arguments.call(transform, arguments.around(*images)))
            self.image = arguments.images[0] if len(arguments.images) == 1 else None

    def can_follow(self, ops: Branch) -> bool:
        """Whether the targets that a call has left would go through those as under torchvision."""
        arguments = self.arguments
        if not (arguments and arguments.has_targets and is_image_or_clip(self.image)):
            return True
        fit = arguments.has_size(size_of(self.image))
        return fit and all(op.takes_targets for op in every_op(ops))

    def take(self, ops: Branch, key: Keys) -> Any:
        """The image after those ops."""
        self.through(ops, _ONLY, key)
        return self.image

    def take_one(self, op: Op, key: Keys, unit: Units | None = None) -> None:
        """`key` is the op's own, and `unit` saves drawing its numbers from that."""
        self.run(op, _ONLY, key, unit)

    def report(self, columns: ReportColumns) -> dict[str, float]:
        """An op that did not run has NaN."""
        drawn = self._drawn
        return {
            name: float(drawn[id(op)][at]) if id(op) in drawn else math.nan
            for name, op, at in columns
        }

    def run(self, op: Op, outputs: Ints, keys: Keys, unit: Units | None = None) -> None:
        if isinstance(self.image, (tuple, list, dict)):  # views, which only its object takes
            self.call(op.source)
        elif isinstance(op, Split):
            start, views = (self.image, self.form, self.height.item(), self.width.item()), []
            for number, branch in enumerate(op.branches):
                self.image, self.form, self.height[0], self.width[0] = start
                views.append(self.take(branch, branch_keys(keys, number)))
            self.image = held(views, op.holder) if self._has_pixels else None
        else:
            super().run(op, outputs, keys, unit)

    def draw(self, op: Op, images: Images, keys: Keys, unit: Units | None) -> Parameters:
        if op.uses_target and keys.item() not in self.given:
            size = self.height.item(), self.width.item()
            others = self.arguments or Arguments.alone()
            self.given[keys.item()] = op.from_target(keys, size, others)
        parameters = super().draw(op, images, keys, unit)
        if self._records:
            self._drawn[id(op)] = parameters[0].tolist()
        return parameters

    def apply(self, op: Op, outputs: Ints, keys: Keys, unit: Units | None) -> None:
        if self._has_pixels:
            self._apply_to_pixels(op, keys, unit)
            return
        parameters = _NONE
        if op.uses_target or (op.moves and self.needs_size) or (self._records and op.fields):
            parameters = self.draw(op, images := self.images(_ONLY), keys, unit)
            if op.moves and self.needs_size and not isinstance(op, Flip):
                self.steps_of(op, parameters, images)  # for the size that it leaves
        self._change_targets(op, parameters)
        with contextlib.suppress(TypeError):  # after `OnGpu` the form is only a guess
            self.form = op.form_after(self.form)

    def _apply_to_pixels(self, op: Op, keys: Keys, unit: Units | None) -> None:
        image = self.image
        if isinstance(op, Marker):
            self.image = op.without_rows(image)
            return
        self.form, (self.height[0], self.width[0]) = _any_form(image), size_of(image)
        self.frames = image.shape[-4] if self.form.clip else 1
        try:
            form = op.form_after(self.form)
        except TypeError:
            if op.source is None:
                raise
            return self.call(op.source)  # which raises torchvision's own error, or knows a way
        parameters = self.draw(op, images := self.images(_ONLY), keys, unit)
        self._change_targets(op, parameters)
        self.image = self._result(op, parameters, images, form)

    def _change_targets(self, op: Op, parameters: Parameters) -> None:
        if self.arguments is not None and self.arguments.has_targets:
            op.change_targets(self.arguments, *parameters[0].tolist())

    def _result(self, op: Op, parameters: Parameters, images: Images, form: Form) -> Any:
        image, line = self.image, parameters[0].tolist()
        if op.moves and not is_image_or_clip(image):  # such as RGBA, which rows do not describe
            return op.move(image, *line)
        rows = [row for step in self.steps_of(op, parameters, images) for row in rows_in(step)]
        if not rows and form == images.form:
            return image
        result = cpu.run(image, rows, form)
        return tv_tensors.Video(result) if isinstance(image, tv_tensors.Video) else result


def _any_form(image: Any) -> Form:
    """Also for images that the kernels cannot hold, which our own transforms take too."""
    if isinstance(image, Image.Image):
        return form_of(image) or Form("pil", torch.uint8, len(image.getbands()))
    shape = image.shape
    return Form(kind_of(image), image.dtype, shape[-3] if len(shape) > 2 else 1, len(shape) > 3)


def report_columns(chain: Chain) -> ReportColumns:
    """For a chain that ends in a `Report`. A second op of one class is `Class#2`."""
    report = chain[-1].op
    assert isinstance(report, Report)
    found, seen = [], Counter[str]()
    for op in every_op(ops_of(chain[-1 - report.length :])):
        seen[name := op.name.partition("(")[0]] += 1
        name += f"#{seen[name]}" if seen[name] > 1 else ""
        found += [(f"{name}.{field}", op, at) for at, field in enumerate(op.fields)]
    return found


def run_chain(chain: Chain, image: Any, key: Keys, arguments: Arguments | None = None) -> Any:
    """A whole chain, outside the loader. What is not one grey or RGB image goes to its objects."""
    walk = SampleWalk(image, arguments, {}, reports(chain))
    for transform, op, _ in chain:
        if op and is_image_or_clip(walk.image):
            walk.take_one(op, op_keys(op, key))
        else:
            walk.call(transform)
    return (walk.image, walk.report(report_columns(chain))) if reports(chain) else walk.image
