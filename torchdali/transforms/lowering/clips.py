"""This is what lowering needs only for clips: timm's ops on frames, and torchvision's presets."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torchvision import transforms as v1

from torchdali.core.draws import Ints, Units
from torchdali.core.plurals import counted
from torchdali.pipeline.form import Form
from torchdali.pipeline.ops import Step
from torchdali.transforms.lowering.op import Images, Op, Parameters


@dataclass(frozen=True)
class OnFrames(Op):
    """It gives each frame of a clip the rows that an op draws for one image."""

    op: Op
    as_pil: bool  # whether that op takes PIL images, and so has Pillow's arithmetic
    takes_targets = False

    @property
    def draws(self) -> int:
        return self.op.draws

    @property
    def fields(self) -> tuple[str, ...]:
        return self.op.fields

    def draw(self, unit: Units, height: Ints, width: Ints) -> Parameters:
        return self.op.draw(unit, height, width)

    def steps(self, parameters: Parameters, images: Images) -> list[Step]:
        form = replace(images.form, kind="pil" if self.as_pil else images.form.kind, clip=False)
        if form.channels not in (1, 3) or (self.as_pil and form.dtype != torch.uint8):
            raise TypeError(
                f"{self.name} takes grey or RGB frames [T, C, H, W], and a policy takes uint8. "
                f"These have {counted(form.channels, 'channel')} of {form.dtype}. Put it earlier."
            )
        self.op.form_after(form)  # which raises for what the op does not take
        return self.op.steps(parameters, images._replace(form=form))

    def has_kernel(self, form: Form) -> bool:
        return self.op.has_kernel(replace(form, clip=False))


def channels_first(clip: torch.Tensor) -> torch.Tensor:
    """The last step of a preset. No row does it, but the loader can write a clip in any layout."""
    return clip.transpose(-4, -3)


def preset_steps(preset: Any) -> Iterable[Any]:
    """What a video model's `weights.transforms()` does."""
    yield v1.Resize(preset.resize_size, preset.interpolation, antialias=False)
    yield v1.CenterCrop(preset.crop_size)
    yield v1.ConvertImageDtype(torch.float32)
    yield v1.Normalize(preset.mean, preset.std)
    yield channels_first
