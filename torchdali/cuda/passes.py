"""Fusing a batch's steps into as few kernel passes as will hold them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from torchdali.core.draws import Ints
from torchdali.cuda.pillow_order import vertical_first
from torchdali.native.abi import CONSTANTS, STRUCTS
from torchdali.transforms._steps import Crop, Flip, Math, Pad, Resample, Step


@dataclass
class Pass:
    """One launch. Its items still lack their source and target."""

    settings: npt.NDArray[Any]  # TdPass
    items: npt.NDArray[Any]  # TdItem
    on_bytes: bool  # its result fits uint8; else float32 holds it for the next pass
    continues: bool = False  # it is the second pass of a resize


def dtype_code(dtype: torch.dtype) -> int:
    return CONSTANTS[str(dtype).removeprefix("torch.").upper()]


class _Axis:
    """A window on one axis: TdAxis, and the window's length."""

    def __init__(self, length: Ints) -> None:
        self.length = self.extent = length
        self.offset: Ints | int = 0
        self.base: Ints | int = 0
        self.step: Ints | int = 1

    def crop(self, start: Ints, length: Ints) -> None:
        self.offset, self.length = self.offset + self.step * start, length

    def flip(self, chosen: npt.NDArray[np.bool_]) -> None:
        self.offset = np.where(chosen, self._last(), self.offset)
        self.step = np.where(chosen, -self.step, self.step)

    def pad(self, before: Ints, after: Ints) -> None:
        """The window so far becomes all there is, so it must not hold padding yet."""
        self.base, self.extent = np.minimum(self.offset, self._last()), self.length
        self.offset = self.offset - self.base - self.step * before
        self.length = self.length + before + after

    def write(self, target: npt.NDArray[Any]) -> None:
        for name in ("offset", "step", "extent", "base"):
            target[name] = getattr(self, name)

    def _last(self) -> Ints:
        return self.offset + self.step * (self.length - 1)


class _Stage:
    """Steps that fuse: crops, flips and math anywhere, round one pad and then one resample."""

    def __init__(self, height: Ints, width: Ints, dtype: torch.dtype) -> None:
        self.y, self.x = self._source = _Axis(height), _Axis(width)
        self.dtype = self._source_dtype = dtype
        self._program: list[tuple[int, int, Any]] = []
        self._pad: Pad | None = None
        self._resample: Resample | None = None
        self._fill_at = self._filter_at = 0

    def take(self, step: Step) -> bool:
        """False if the step needs a new stage."""
        if isinstance(step, Crop):
            self.y.crop(step.top, step.height)
            self.x.crop(step.left, step.width)
        elif isinstance(step, Flip):
            (self.y if step.vertical else self.x).flip(step.chosen)
        elif isinstance(step, Pad):
            return self._take_pad(step)
        elif len(self._program) == CONSTANTS["MAX_INSTRUCTIONS"]:
            return False
        elif isinstance(step, Math):
            self._append(step.operation, step.dtype, step.operand)
        else:
            return self._take_resample(step)
        return True

    def _append(self, operation: str, dtype: torch.dtype, operand: tuple[float, ...]) -> None:
        three = operand * (3 // len(operand))
        self._program.append((CONSTANTS[operation.upper()], dtype_code(dtype), three))
        self.dtype = dtype

    def _take_pad(self, pad: Pad) -> bool:
        if not (pad.left | pad.top | pad.right | pad.bottom).any():
            return True
        if self._pad or self._resample:
            return False
        self.y.pad(pad.top, pad.bottom)
        self.x.pad(pad.left, pad.right)
        self._pad = pad
        self._fill_at = self._filter_at = len(self._program)
        return True

    def _take_resample(self, resample: Resample) -> bool:
        if self._resample or (self._program and resample.arithmetic != "float"):
            return False
        self._resample, self._filter_at = resample, len(self._program)
        self.y, self.x = _Axis(resample.height), _Axis(resample.width)
        if resample.arithmetic == "float" and resample.dtype != torch.float32:
            operation = "round" if resample.dtype == torch.uint8 else "multiply"
            self._append(operation, resample.dtype, (1.0,))
        return True

    def passes(self) -> list[Pass]:
        on_bytes = self.dtype == torch.uint8
        source_y, source_x = self._source
        if self._resample is None:
            fixed = self._source_dtype == torch.uint8 and self._filter_at == 0
            settings = self._settings("COPY", fixed, self._program, self._filter_at)
            items = _items(source_y, source_x, np.zeros_like(self.x.length, bool), None)
            return [Pass(settings, items, on_bytes)]

        resample, name = self._resample, _filter_name(self._resample)
        fixed = resample.arithmetic != "float"
        vertical = np.zeros_like(self.x.length, bool)
        if resample.arithmetic == "pillow":
            vertical = vertical_first(
                source_y.length, source_x.length, resample.height, resample.width
            )
        before, after = self._program[: self._filter_at], self._program[self._filter_at :]
        first = _items(source_y, source_x, vertical, (self.y, self.x))
        second = _items(_Axis(first["height"]), _Axis(first["width"]), ~vertical, (self.y, self.x))
        settings = self._settings(name, fixed, after, 0)
        settings["fill_at"] = 0
        return [
            Pass(self._settings(name, fixed, before, len(before)), first, fixed),
            Pass(settings, second, on_bytes, continues=True),
        ]

    def _settings(
        self, filter_name: str, fixed: bool, program: list[Any], filter_at: int
    ) -> npt.NDArray[Any]:
        settings = np.zeros((), STRUCTS["TdPass"])
        settings["filter"], settings["fixed_point"] = CONSTANTS[filter_name], fixed
        settings["filter_at"], settings["length"] = filter_at, len(program)
        if program:
            settings["program"][: len(program)] = program
        if self._pad:
            settings["border"] = CONSTANTS[self._pad.mode.upper()]
            settings["fill"], settings["fill_at"] = self._pad.fill, self._fill_at
        return settings


def _filter_name(resample: Resample) -> str:
    name = resample.interpolation.upper().replace("-", "_")
    if name.startswith("NEAREST"):
        return "NEAREST_PILLOW" if resample.arithmetic == "pillow" else name
    return f"{name}_ANTIALIAS" if resample.antialias else name


def _items(
    y: _Axis, x: _Axis, vertical: npt.NDArray[np.bool_], resized: tuple[_Axis, _Axis] | None
) -> npt.NDArray[Any]:
    """Reads through `y` and `x`, and makes the filtered axis into its window of `resized`."""
    items = np.zeros(len(vertical), STRUCTS["TdItem"])
    y.write(items["y"])
    x.write(items["x"])
    new_y, new_x = resized or (_Axis(y.length), _Axis(x.length))
    items["vertical"] = vertical
    items["in_size"] = np.where(vertical, y.length, x.length)
    items["out_size"] = np.where(vertical, new_y.extent, new_x.extent)
    items["first"] = np.where(vertical, new_y.offset, new_x.offset)
    items["step"] = np.where(vertical, new_y.step, new_x.step)
    items["height"] = np.where(vertical, new_y.length, y.length)
    items["width"] = np.where(vertical, x.length, new_x.length)
    return items


def fuse(steps: list[Step], height: Ints, width: Ints, dtype: torch.dtype) -> list[Pass]:
    passes: list[Pass] = []
    stage = _Stage(height, width, dtype)
    for step in steps:
        if not stage.take(step):
            passes += stage.passes()
            stage = _Stage(stage.y.length, stage.x.length, stage.dtype)
            stage.take(step)
    return passes + stage.passes()
