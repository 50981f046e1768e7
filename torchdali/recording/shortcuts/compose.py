"""This shortcut takes v1's commonest transforms through a `Compose` with no image between them.

Each step below is that transform's `forward`, with dice in place of torch's random tensors and a
draft in place of the image. Any other transform is called as ever.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.nn.modules import module
from torchvision.transforms import functional, transforms

from torchdali.pipeline.ops import Code
from torchdali.recording.shortcuts.dice import CROP_BOX_SKIPS, Dice, as_float32, is_range, own_dice
from torchdali.recording.shortcuts.draft import Draft
from torchdali.recording.shortcuts.functions import (
    ENHANCING_SKIPS,
    MEASURING_SKIPS,
    RESIZED_CROP_SKIPS,
)
from torchdali.recording.shortcuts.guard import guard, shortcut

# It gives False, before it has drawn anything, where the transform itself has to be called.
Step = Callable[[Any, Draft, Dice], bool]
_steps: dict[type, tuple[Step, Callable[[], bool]]] = {}

_ADJUSTMENTS = Code.BRIGHTNESS, Code.CONTRAST, Code.SATURATION, Code.HUE
_METHODS = "forward", "get_params", "_compiled_call_impl"


@shortcut("transforms.Compose.__call__")
def _compose(compose: Any, image: Any) -> Any:
    draft = Draft(image)
    _run(compose.transforms, draft, own_dice())
    return draft.result()


def _run(chain: Iterable[Any], draft: Draft, dice: Dice) -> None:
    for transform in chain:
        if not _take_step(transform, draft, dice):
            draft.call(transform)


def _take_step(transform: Any, draft: Draft, dice: Dice) -> bool:
    """False also where calling the transform would run a hook, or a method set on the object."""
    if (known := _steps.get(type(transform))) is None:
        return False
    (step, is_unpatched), own = known, transform.__dict__
    if (
        own.get("_forward_hooks")
        or own.get("_forward_pre_hooks")
        or not own.keys().isdisjoint(_METHODS)
    ):
        return False
    if module._global_forward_hooks or module._global_forward_pre_hooks:
        return False
    return is_unpatched() and dice.are_fair() and step(transform, draft, dice)


def _step_of(kind: type, skips: str) -> Callable[[Step], Step]:
    """Registers the step for that very class. `skips` is as for `shortcut`."""
    names = (name for name in ("__call__", "forward", "get_params") if hasattr(kind, name))
    methods = " ".join(f"transforms.{kind.__name__}.{name}" for name in names)

    def register(step: Step) -> Step:
        _steps[kind] = step, guard(f"{methods} {skips}")
        return step

    return register


@_step_of(transforms.RandomApply, "torch.rand")
def _maybe_apply(transform: Any, draft: Draft, dice: Dice) -> bool:
    if type(transform.p) is not float:
        return False
    if not as_float32(transform.p) < dice.rand():
        _run(transform.transforms, draft, dice)
    return True


@_step_of(
    transforms.RandomResizedCrop, f"functional.resized_crop {CROP_BOX_SKIPS} {RESIZED_CROP_SKIPS}"
)
def _crop(transform: Any, draft: Draft, dice: Dice) -> bool:
    if not is_range(transform.ratio):
        return False
    _, height, width = draft.get_dimensions()
    box = dice.crop_box(height, width, transform.scale, transform.ratio)
    size, how, antialias = transform.size, transform.interpolation, transform.antialias
    if not draft.resized_crop(*box, size, how, antialias):
        draft.call(functional.resized_crop, *box, size, how, antialias)
    return True


@_step_of(
    transforms.RandomHorizontalFlip,
    "torch.rand functional.hflip on_pil.hflip Image.Image.transpose",
)
def _maybe_flip(transform: Any, draft: Draft, dice: Dice) -> bool:
    if type(transform.p) is not float:
        return False
    if dice.rand() < as_float32(transform.p) and not draft.hflip():
        draft.call(functional.hflip)
    return True


@_step_of(
    transforms.ColorJitter,
    "functional.adjust_brightness functional.adjust_contrast functional.adjust_saturation "
    "functional.adjust_hue on_pil.adjust_brightness on_pil.adjust_contrast "
    f"on_pil.adjust_saturation on_pil.adjust_hue torch.empty {ENHANCING_SKIPS}",
)
def _jitter(transform: Any, draft: Draft, dice: Dice) -> bool:
    order = torch.randperm(4).tolist()
    ranges = transform.brightness, transform.contrast, transform.saturation, transform.hue
    factors = [None if one is None else dice.uniform(one[0], one[1]) for one in ranges]
    for number in order:
        code, factor = _ADJUSTMENTS[number], factors[number]
        if factor is not None and not draft.adjust(code, factor):
            draft.call(getattr(functional, f"adjust_{code.name.lower()}"), factor)
    return True


@_step_of(
    transforms.RandomGrayscale,
    f"torch.rand {MEASURING_SKIPS} functional.rgb_to_grayscale on_pil.to_grayscale "
    "Image.Image.convert",
)
def _maybe_grey(transform: Any, draft: Draft, dice: Dice) -> bool:
    if type(transform.p) is not float:
        return False
    channels = draft.get_dimensions()[0]
    if dice.rand() < as_float32(transform.p) and not draft.rgb_to_grayscale():
        draft.call(functional.rgb_to_grayscale, channels)
    return True


@_step_of(transforms.ToTensor, "functional.to_tensor")
def _to_tensor(transform: Any, draft: Draft, dice: Dice) -> bool:
    return draft.to_tensor()


@_step_of(transforms.Normalize, "functional.normalize on_tensor.normalize")
def _normalize(transform: Any, draft: Draft, dice: Dice) -> bool:
    return draft.normalize(transform.mean, transform.std)


def _forward(transform: Any, image: Any) -> Any:
    """For a random transform that is called outside a `Compose`."""
    draft = Draft(image)
    return draft.result() if _take_step(transform, draft, own_dice()) else NotImplemented


for _name in ("RandomApply", "RandomHorizontalFlip", "ColorJitter", "RandomGrayscale"):
    shortcut(f"transforms.{_name}.forward")(_forward)
