"""What a lowered transform is, and the forms of image that the kernels take."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import functional as v1_functional
from torchvision.transforms.v2 import functional as v2_functional

from torchdali.core.draws import Ints, Units
from torchdali.transforms._steps import Step

DTYPES = (torch.uint8, torch.float32, torch.float16, torch.bfloat16)

Kind = Literal["pil", "tensor", "tv_image"]
KINDS: dict[Kind, type] = {"pil": Image.Image, "tensor": torch.Tensor, "tv_image": tv_tensors.Image}


@dataclass(frozen=True)
class Form:
    """All that decides which arithmetic torchvision uses on an image."""

    kind: Kind
    dtype: torch.dtype
    channels: int

    def example(self) -> Any:
        if self.kind == "pil":
            return Image.new("RGB" if self.channels == 3 else "L", (2, 2))
        tensor = torch.zeros(self.channels, 2, 2, dtype=self.dtype, device="cpu")
        return tv_tensors.Image(tensor) if self.kind == "tv_image" else tensor


DECODED = Form("pil", torch.uint8, 3)
DECODED_FRAME = Form("tensor", torch.uint8, 3)


def kind_of(image: Any) -> Kind:
    if isinstance(image, Image.Image):
        return "pil"
    return "tv_image" if isinstance(image, tv_tensors.Image) else "tensor"


def form_of(value: Any, clip: bool = False) -> Form | None:
    """None for anything but one grey or RGB image or clip, of a dtype that the kernels have."""
    if isinstance(value, Image.Image) and not clip:
        return Form("pil", torch.uint8, len(value.mode)) if value.mode in ("RGB", "L") else None
    if type(value) not in (torch.Tensor, tv_tensors.Image) or value.ndim != 3 + clip:
        return None
    if value.shape[-3] not in (1, 3) or value.dtype not in DTYPES or not value.numel():
        return None
    return Form(kind_of(value), value.dtype, value.shape[-3])


def size_of(image: Any) -> tuple[int, int]:
    """(height, width)."""
    return image.size[::-1] if isinstance(image, Image.Image) else tuple(image.shape[-2:])


class SizeError(ValueError):
    """An op does not fit the image in row `row`."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


@dataclass(frozen=True)
class Op:
    """A snapshot of a transform's settings. Equal ops share a launch."""

    name: str
    v2: bool
    draws: ClassVar[int] = 0  # how many uniform numbers `draw` takes for each image

    @property
    def functional(self) -> Any:
        return v2_functional if self.v2 else v1_functional

    def draw(self, unit: Units, height: Ints, width: Ints) -> Ints:
        """A row of parameters for each image, with torchvision's distribution."""
        return np.empty((len(unit), 0), np.int64)

    def twin(self, image: Any, *parameters: int) -> Any:
        """torchvision's own function, called with one row of parameters."""
        raise NotImplementedError

    def steps(self, parameters: Ints, height: Ints, width: Ints, form: Form) -> list[Step]:
        raise NotImplementedError

    def form_after(self, form: Form) -> Form:
        return replace(form, kind="tensor") if form.kind == "tv_image" and not self.v2 else form


@dataclass(frozen=True)
class PixelOp(Op):
    """An op with no parameters. Its twin, run on an example, tells the form of its result."""

    def form_after(self, form: Form) -> Form:
        return _probe(self, form)


@functools.lru_cache(maxsize=256)
def _probe(op: PixelOp, form: Form) -> Form:
    after = form_of(op.twin(form.example()))
    if after is None:
        raise TypeError(f"the kernels cannot hold the result of {op.name}")
    return after


# Takes the transform and whether it is v2's. Gives None where its settings have no kernel.
Lowering = Callable[[Any, bool], Op | None]


def sides(size: Any) -> tuple[int, ...]:
    return tuple(map(int, size)) if np.iterable(size) else (int(size),)


def pair(size: Any) -> tuple[int, int]:
    both = sides(size)
    return both[0], both[-1]


def label(name: str, size: tuple[int, ...]) -> str:
    return f"{name}({size[0] if len(set(size)) == 1 else ', '.join(map(str, size))})"
