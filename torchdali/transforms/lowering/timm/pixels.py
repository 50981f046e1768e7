"""These ops are timm's conversions to tensors, and its erasing."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchdali.core.draws import Floats, Ints, Units, below, derive, seeds, uniform
from torchdali.pipeline.form import DTYPES, Form
from torchdali.pipeline.ops import Code, Step
from torchdali.transforms.lowering.convert import FromPil
from torchdali.transforms.lowering.noise import BOX_DRAWS, erased_boxes
from torchdali.transforms.lowering.op import Effect, Images, Op, Parameters, columns
from torchdali.transforms.lowering.settings import bounds
from torchdali.transforms.lowering.timm.reading import Lowerings, require

_BOX = "top", "left", "height", "width", "seed"


@dataclass(frozen=True)
class RandomErasing(Effect):
    """It fills several random boxes with zeros or with noise."""

    area: tuple[float, float]  # of all boxes together
    ratio: tuple[float, float]
    counts: tuple[int, int]  # the fewest boxes, and the most
    mode: str
    splits: int
    by_frame: bool = False  # whether frames that share its boxes each get noise of their own
    dtypes = DTYPES

    @property
    def value_names(self) -> tuple[str, ...]:
        return tuple(f"{name}_{n}" for n in range(self.counts[1]) for name in _BOX)

    @property
    def value_draws(self) -> int:
        return 1 + self.counts[1] * (BOX_DRAWS + 1)

    def values(self, unit: Units, height: Ints, width: Ints) -> Floats:
        fewest, most = self.counts
        count = (fewest + below(unit[:, :1], most - fewest + 1)).repeat(most, 0)
        each, parts = unit[:, 1:].reshape(len(count), -1), np.maximum(count, 1)
        share = self.area[0] / parts, self.area[1] / parts
        boxes = erased_boxes(each[:, 1:], share, self.ratio, *np.repeat([height, width], most, 1))
        boxes *= np.arange(len(count))[:, None] % most < count
        return np.hstack([boxes, seeds(each[:, :1])]).reshape(len(unit), -1)

    def form_after(self, form: Form) -> Form:
        if form.kind == "pil":
            raise TypeError("timm's RandomErasing takes a tensor. Put it after the conversion.")
        return form

    def steps(self, parameters: Parameters, images: Images) -> list[Step]:
        """timm takes a clip for a batch: each frame draws, and the first split is spared."""
        if not images.form.clip:
            return super().steps(parameters, images)
        spared = images.frames // self.splits if self.splits > 1 else 0
        clips, frames = np.mgrid[: len(parameters), spared : images.frames].reshape(2, -1)
        keys = derive(parameters[clips, len(_BOX)].astype(np.uint64), frames)
        drawn = self.draw(uniform(keys, self.draws), images.height[clips], images.width[clips])
        own = drawn[:, 0].nonzero()[0]
        return self.applied(drawn[own, 1:], images.among(clips[own]), frames[own])

    def applied(self, values: Floats, images: Images, frames: Ints | None = None) -> list[Step]:
        """With `frames`, each line of `values` is for that frame alone."""
        if self.mode != "const" and not images.form.dtype.is_floating_point:
            raise TypeError(f"timm's RandomErasing takes floats in mode {self.mode!r}.")
        boxes = values.reshape(-1, len(_BOX))
        used = boxes[:, 2].nonzero()[0]
        lines = used // self.counts[1]
        erased, only = images.among(lines), 0 if frames is None else frames[lines] + 1
        if self.mode == "const":
            return [self.step(Code.ERASE, erased, columns(*boxes[used, :4].T, 0, 0, 0, only))]
        values = columns(*boxes[used].T, self.mode == "pixel", self.by_frame, only)
        return [self.step(Code.ERASE_NOISE, erased, values)]


def _lower_erasing(t: Any) -> Op:
    counts = operator.index(t.min_count), operator.index(t.max_count)
    area, ratio = bounds((t.min_area, t.max_area)), bounds(list(map(math.exp, t.log_aspect_ratio)))
    require(0 <= counts[0] <= counts[1] and counts[1] and min(area) >= 0)
    mode = "pixel" if t.per_pixel else "rand" if t.rand_color else "const"
    settings = area, ratio, counts, mode, operator.index(t.num_splits)
    return RandomErasing("RandomErasing", False, *settings, probability=float(t.probability))


def _convert(transform: Any, dtype: torch.dtype, scale: bool) -> Op:
    require(dtype in DTYPES)
    name = type(transform).__name__
    return FromPil(name, False, dtype, scale, name.startswith("Maybe"))


LOWERINGS: Lowerings = {
    "transforms.MaybePILToTensor": ("", lambda t: _convert(t, torch.uint8, False)),
    "transforms.MaybeToTensor": ("", lambda t: _convert(t, torch.get_default_dtype(), True)),
    "transforms.ToTensor": ("dtype", lambda t: _convert(t, t.dtype, False)),
    "random_erasing.RandomErasing": (
        "probability min_area max_area log_aspect_ratio min_count max_count num_splits mode "
        "rand_color per_pixel device",
        _lower_erasing,
    ),
}
