"""These functions find the rows for the calls that Pillow makes on one core.

Each takes a recorded value and the call's arguments, and gives the resulting value. Where there
are no such rows it gives None, or raises TypeError or ValueError. The real call is then made at
once, so bad arguments get Pillow's own errors. What is kept for later is a copy of the arguments.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from operator import index
from typing import Any

import numpy as np
from PIL import Image

from torchdali.pipeline.limits import can_run
from torchdali.pipeline.operands import Operand, operand_of
from torchdali.pipeline.ops import COLOUR_SPACES, Code, Row, Style
from torchdali.recording.pillow import sixteen_bits
from torchdali.recording.pillow.value import (
    FORMS,
    MAX_SENT_PIXELS,
    STYLES,
    TO_GREY,
    Core,
    Size,
    Value,
    image_of,
    of_decoded,
    with_palette,
)

_RESAMPLINGS = {int(one): one.name.lower() for one in Image.Resampling}
EVERY_LEVEL = Image.frombytes("L", (256, 1), bytes(range(256))).im
_X, _Y, _SWAP = Code.FLIP_X, Code.FLIP_Y, Code.TRANSPOSE
_TRANSPOSITIONS: dict[int, tuple[Code, ...]] = {
    Image.Transpose.FLIP_LEFT_RIGHT: (_X,),
    Image.Transpose.FLIP_TOP_BOTTOM: (_Y,),
    Image.Transpose.ROTATE_90: (_SWAP, _Y),
    Image.Transpose.ROTATE_180: (_X, _Y),
    Image.Transpose.ROTATE_270: (_SWAP, _X),
    Image.Transpose.TRANSPOSE: (_SWAP,),
    Image.Transpose.TRANSVERSE: (_SWAP, _X, _Y),
}


@functools.lru_cache(maxsize=256)
def style_of(mode: str, resample: int = 0, fill: tuple[float, ...] = (0.0,) * 3) -> Style:
    return STYLES[mode]._replace(interpolation=_RESAMPLINGS[resample], fill=fill)


def floats(values: Sequence[Any], kind: str = "f") -> tuple[float, ...]:
    """As Pillow's C code reads them: "f" for single precision, "d" for double."""
    layout = f"{len(values)}{kind}"
    return struct.unpack(layout, struct.pack(layout, *values))


def placed(value: Value, left: int, top: int, size: Size, fill: tuple[float, ...]) -> list[Row]:
    """The rows that put an image at that place on a canvas, whose edges may cut it."""
    (width, height), rows = value.size, []
    inside = min(top + height, size[1]) - max(top, 0), min(left + width, size[0]) - max(left, 0)
    if inside != (height, width):
        rows.append(Row(Code.CROP, STYLES[value.mode], (max(-top, 0), max(-left, 0)), inside))
    if inside != size[::-1]:
        margins = max(top, 0), max(left, 0), 0
        rows.append(Row(Code.PAD, style_of(value.mode, 0, fill), margins, size[::-1]))
    return rows


def is_cropped_at_once(value: Value, area: int) -> bool:
    """Cutting a small area out of decoded pixels is cheaper than sending them all."""
    assert value.recorded
    if value.recorded.rows or value.recorded.source.is_encoded:
        return False
    return value.size[0] * value.size[1] >= max(2 * area, MAX_SENT_PIXELS // 16)


def crop(value: Value, box: tuple[int, int, int, int]) -> Value | None:
    left, top, right, bottom = box
    size, recorded = (right - left, bottom - top), value.recorded
    assert recorded
    if is_cropped_at_once(value, size[0] * size[1]):
        return of_decoded(value.pixels().crop(box), recorded.source.name)
    return value.then(placed(value, -left, -top, size, (0.0,) * 3), lambda core: core.crop(box))


def resize(value: Value, size: Size, resample: int, box: Sequence[float]) -> Value | None:
    (width, height), resample, whole = map(index, size), index(resample), (0, 0, *value.size)
    box = whole if type(box) is tuple and box == whole else floats(box)
    if len(box) != 4 or not any(box):
        return None
    values = (1,) if box == whole else (1, *box)
    row = Row(Code.RESIZE, style_of(value.mode, resample), values, (height, width))
    if value.mode == sixteen_bits.MODE and can_run(row, FORMS[value.mode], *value.size[::-1]):
        across, down = floats((box[2] - box[0], box[3] - box[1]))
        matrix = across / width, 0, box[0], 0, down / height, box[1]
        row = sixteen_bits.affine_row(row.style, matrix, (height, width))
    return value.then([row], lambda core: core.resize((width, height), resample, box))


def reduce(value: Value, factor: Size, box: Sequence[int]) -> Value | None:
    (across, down), (left, top, right, bottom) = map(index, factor), map(index, box)
    if value.mode == "P" or min(across, down) < 1:
        return None
    style, height, width = STYLES[value.mode], bottom - top, right - left
    rows = [Row(Code.REDUCE, style, (across, down), (-(-height // down), -(-width // across)))]
    if (left, top, right, bottom) != (0, 0, *value.size):
        rows.insert(0, Row(Code.CROP, style, (top, left), (height, width)))
    return value.then(rows, lambda core: core.reduce((across, down), (left, top, right, bottom)))


def transpose(value: Value, method: int) -> Value | None:
    method, style = index(method), STYLES[value.mode]
    codes = _TRANSPOSITIONS[method]
    rows = [Row(code, style, (), value.size if code is _SWAP else None) for code in codes]
    return value.then(rows, lambda core: core.transpose(method))


def convert(value: Value, mode: str, dither: int = 0) -> Value | None:
    recorded, start, dither = value.recorded, None, index(dither)
    assert recorded
    rows: Sequence[Row]
    if value.mode == "P" and mode not in ("RGB", "L"):  # Pillow does it, as a part of decoding
        is_decoding = recorded.rows in ((), TO_GREY)
        name = recorded.source.name
        return of_decoded(value.pixels().convert(mode, dither), name) if is_decoding else None
    if value.mode == "P":
        colours = image_of(with_palette(EVERY_LEVEL, value.palette).convert(mode))
        rows = [lookup_row(mode, b"".join(band.tobytes() for band in colours.split()))]
    elif (value.mode, mode) == ("L", "RGB"):
        rows = ()
        if recorded.rows is TO_GREY:  # a grey file, whose rows start from RGB in any case
            start = recorded._replace(rows=())
    elif (value.mode, mode) == ("RGB", "L"):
        rows = TO_GREY
    elif (value.mode, mode) == ("YCbCr", "L"):
        rows = [Row(Code.CHANNEL, STYLES["RGB"], (0,))]
    elif value.mode == "RGB":
        rows = [Row(Code.FROM_RGB, STYLES["RGB"], (COLOUR_SPACES.index(mode),))]
    elif mode == "RGB":
        rows = [Row(Code.TO_RGB, STYLES["RGB"], (COLOUR_SPACES.index(value.mode),))]
    else:
        return None
    return value.then(rows, lambda core: core.convert(mode, dither), mode, start)


def getband(value: Value, band: int) -> Value | None:
    band = index(band)
    if not 0 <= band < FORMS[value.mode].channels:
        return None
    if FORMS[value.mode].channels == 1:
        return value.then((), lambda core: core.getband(band))
    row = Row(Code.CHANNEL, STYLES[value.mode], (band,))
    return value.then([row], lambda core: core.getband(band), "L")


def lookup_row(mode: str, table: bytes) -> Row:
    """For 256 values a band."""
    if table == table[:256] * 3:
        table = table[:256]
    operand = Operand(table, False, (len(table) // 256, 1, 256))
    return Row(Code.LOOKUP, STYLES[mode], operand=operand)


def point(value: Value, levels: list[int], mode: str | None) -> Value | None:
    if mode not in (None, value.mode) or len(levels) != 256 * FORMS[value.mode].channels:
        return None
    try:
        table = bytes(levels)
    except ValueError:
        if max(map(abs, levels)) >= 1 << 31:
            return None
        table = bytes(min(max(level, 0), 255) for level in levels)
    return value.then([lookup_row(value.mode, table)], lambda core: core.point(list(table), mode))


def _blur(code: Code, name: str, value: Value, radii: Sequence[float]) -> Value | None:
    across, down = floats(radii)
    if value.mode not in ("L", "RGB"):
        return None
    row = Row(code, STYLES[value.mode], (across, down))
    return value.then([row], lambda core: getattr(core, name)((across, down)))


gaussian_blur = functools.partial(_blur, Code.PILLOW_BLUR, "gaussian_blur")
box_blur = functools.partial(_blur, Code.BOX_BLUR, "box_blur")


def convolve_row(mode: str, size: Size, scale: float, offset: float, weights: Any) -> Row:
    operand = operand_of(np.reshape(weights, size))
    return Row(Code.CONVOLVE, STYLES[mode], floats((scale, offset)), operand=operand)


def convolve(value: Value, size: Size, scale: float, offset: float, weights: Any) -> Value | None:
    (width, height), weights = map(index, size), floats(weights)
    if value.mode == "P":
        return None
    row = convolve_row(value.mode, (width, height), scale, offset, weights)
    return value.then([row], lambda core: core.filter((width, height), *row.values, weights))


def changed(core: Core, name: str, *arguments: Any) -> Core:
    """The core, after a call that works in place."""
    getattr(core, name)(*arguments)
    return core
