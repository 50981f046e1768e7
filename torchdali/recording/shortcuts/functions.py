"""These are the shortcuts for single functions, which v2, timm and users' own code call too."""

from __future__ import annotations

import functools
from typing import Any

from torchdali.pipeline.ops import Code
from torchdali.recording.shortcuts.dice import CROP_BOX_SKIPS, as_float32, is_range, own_dice
from torchdali.recording.shortcuts.draft import Draft
from torchdali.recording.shortcuts.guard import shortcut

MEASURING_SKIPS = "functional.get_dimensions on_pil.get_dimensions"
RESIZED_CROP_SKIPS = (
    f"functional.crop functional.resize {MEASURING_SKIPS} on_pil.crop on_pil.resize "
    "functional._compute_resized_output_size Image.Image.crop Image.Image.resize"
)
ENHANCING_SKIPS = (
    "ImageEnhance.Brightness.__init__ ImageEnhance.Contrast.__init__ ImageEnhance.Color.__init__ "
    "ImageEnhance.Brightness.enhance ImageEnhance.Contrast.enhance ImageEnhance.Color.enhance "
    "Image.blend Image.new Image.Image.convert"
)


@shortcut("transforms.RandomResizedCrop.get_params", f"{CROP_BOX_SKIPS} {MEASURING_SKIPS}")
def _crop_box(image: Any, scale: Any, ratio: Any) -> Any:
    if not ((dice := own_dice()).are_fair() and is_range(ratio)):
        return NotImplemented
    _, height, width = Draft(image).get_dimensions()
    return dice.crop_box(height, width, scale, ratio)


@shortcut("functional.resized_crop", RESIZED_CROP_SKIPS)
def _resized_crop(image: Any, *arguments: Any) -> Any:
    draft = Draft(image)
    return draft.result() if draft.resized_crop(*arguments) else NotImplemented


@shortcut("functional.hflip", "on_pil.hflip Image.Image.transpose")
@shortcut("on_pil.hflip", "Image.Image.transpose")
def _flip(image: Any) -> Any:
    draft = Draft(image)
    return draft.result() if draft.hflip() else NotImplemented


def _enhance(code: Code, image: Any, factor: Any) -> Any:
    draft = Draft(image)
    is_added = type(factor) is float and draft.adjust(code, as_float32(factor))
    return draft.result() if is_added else NotImplemented


for _code in (Code.BRIGHTNESS, Code.CONTRAST, Code.SATURATION):
    _register = shortcut(f"on_pil.adjust_{_code.name.lower()}", ENHANCING_SKIPS)
    _register(functools.partial(_enhance, _code))
