"""A draft collects the rows of several of torchvision's functions, and makes one result of them."""

from __future__ import annotations

import math
from typing import Any

import torch
from PIL import Image
from torchvision.transforms import functional
from torchvision.transforms.functional import InterpolationMode, pil_modes_mapping

from torchdali.pipeline import cpu
from torchdali.pipeline.limits import can_run, has_runnable_size
from torchdali.pipeline.ops import Code, Row
from torchdali.recording.pillow import calls
from torchdali.recording.pillow.image import LazyImage, loaded_value, with_value
from torchdali.recording.pillow.value import FORMS, STYLES, TO_GREY, Core, image_of
from torchdali.recording.recorded import Recorded
from torchdali.recording.recorder import recording
from torchdali.recording.replacements import Function
from torchdali.recording.tensors import lazy_tensor, scaling
from torchdali.recording.tensors.planes import tensor_form
from torchdali.recording.tensors.tensor import REFUSALS

_FORM, _STYLE, _OF_FLOATS = FORMS["RGB"], STYLES["RGB"], tensor_form(torch.float32, 3)
_FLIPS = {mode: Row(Code.FLIP_X, STYLES[mode]) for mode in ("RGB", "L", "P")}
_TO_FLOATS = Row(Code.DIVIDE, _STYLE._replace(dtype=torch.float32), (255, 255, 255))
_RESIZE_STYLES = {  # Pillow never blends a palette's indices
    (mode, how): calls.style_of(mode, 0 if mode == "P" else number)
    for mode in _FLIPS
    for how, number in pil_modes_mapping.items()
}
_MAX_ASPECT = 64  # some releases of Pillow resize a far narrower image in two steps


class Draft:
    """A draft stands for what a chain of calls has made of any input so far.

    Each method that is named like one of torchvision's functions adds that function's rows, and
    says whether it could. That takes a lazy RGB image, and plain arguments for which torchvision
    and Pillow would check and change nothing. Those that only move pixels also take a mask, of mode
    L or P. `call` always works.
    """

    __slots__ = "_height", "_input", "_is_image", "_keeps_info", "_rows", "_value", "_width"

    def __init__(self, start: Any) -> None:
        self._begin(start)

    def _begin(self, start: Any) -> None:
        value = loaded_value(start)
        if value is not None and value.mode in _FLIPS and value.can_go_on():
            self._value, (self._width, self._height) = value, value.size
            self._is_image = self._keeps_info = True
        else:
            self._is_image = False
        self._input = start
        self._rows: list[Row] = []  # if there are any and it is no image, it is a tensor

    def _load(self) -> bool:
        """Reads an opened file, for a call that would begin so. True if there is an image then."""
        if not (self._is_image or self._rows) and isinstance(self._input, LazyImage):
            if self._input.value is not None:
                self._begin(self._input)
        return self._is_image

    def call(self, function: Function, *arguments: Any, **options: Any) -> None:
        self._begin(function(self.result(), *arguments, **options))

    def result(self) -> Any:
        if not (rows := self._rows):
            return self._input
        value = self._value
        assert value.recorded
        source, every_row = value.recorded.source, (*value.recorded.rows, *rows)
        if not self._is_image:
            value.is_shared = True
            return lazy_tensor(Recorded(source, every_row, _OF_FLOATS, self._height, self._width))

        form = FORMS[value.mode]

        def replayed(core: Core) -> Core:
            with recording(None):
                return cpu.run(image_of(core), rows, form).im

        recorded = Recorded(source, every_row, form, self._height, self._width)
        after = value.followed_by(recorded, replayed, value.mode)
        return with_value(self._input if self._keeps_info else None, after)

    def get_dimensions(self) -> Any:
        if self._is_image or self._rows:
            return FORMS[self._value.mode].channels, self._height, self._width
        return functional.get_dimensions(self._input)

    def resized_crop(
        self, top: Any, left: Any, height: Any, width: Any, size: Any, how: Any, antialias: Any
    ) -> bool:
        if type(how) is not InterpolationMode or antialias is False:
            return False
        if type(size) not in (tuple, list) or len(size) != 2:
            return False
        box, size = (height, width), tuple(size)
        if {*map(type, (top, left, *box, *size))} != {int}:
            return False
        if box == size or not 0 < height <= _MAX_ASPECT * width or not self._load():
            return False
        if not (0 <= top <= self._height - height and 0 <= left <= self._width - width):
            return False
        if not has_runnable_size(*size) or height * width > (Image.MAX_IMAGE_PIXELS or math.inf):
            return False
        if not self._rows and calls.is_cropped_at_once(self._value, height * width):
            return False
        mode = self._value.mode
        if box != (self._height, self._width):
            self._rows.append(Row(Code.CROP, STYLES[mode], (top, left), box))
        self._rows.append(Row(Code.RESIZE, _RESIZE_STYLES[mode, how], (1,), size))
        self._height, self._width = size
        return True

    def hflip(self) -> bool:
        if self._load():
            self._rows.append(_FLIPS[self._value.mode])
        return self._is_image

    def adjust(self, code: Code, factor: float) -> bool:
        """For brightness, contrast, saturation and hue. The first three take a float32."""
        row = Row(code, _STYLE, (factor,))
        if not (self._can_turn_grey() and can_run(row, _FORM, self._height, self._width)):
            return False
        self._rows.append(row)
        self._keeps_info &= code is Code.SATURATION  # the others start from a new image
        return True

    def rgb_to_grayscale(self) -> bool:
        """With three channels."""
        if not self._can_turn_grey():
            return False
        self._rows += TO_GREY
        self._keeps_info = False
        return True

    def _can_turn_grey(self) -> bool:
        """Pillow would also convert a transparent colour."""
        return self._is_rgb() and "transparency" not in vars(self._input).get("info", ())

    def _is_rgb(self) -> bool:
        return self._is_image and self._value.mode == "RGB"

    def to_tensor(self) -> bool:
        """Where the default dtype is float32."""
        if not self._is_rgb() or self._height == 1 or self._width == 1:
            return False
        self._rows.append(_TO_FLOATS)
        self._is_image = False
        return True

    def normalize(self, mean: Any, std: Any) -> bool:
        """In place or not, as nothing else has the tensor yet."""
        if self._is_image or not self._rows:
            return False
        try:
            self._rows += scaling.normalizing_rows("v1", torch.float32, 3, mean, std)
        except REFUSALS:
            return False
        return True
