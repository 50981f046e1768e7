"""Op rows: the concrete steps that turn a source's pixels into an output.

A row is one step for one output, with all its numbers filled in, such as "crop at (12, 40) to
200x180". The rows of a batch are one matrix of float64, laid out as `TdRow` in csrc/torchdali.h.
An output's rows run in the order in which they stand there.
"""

from __future__ import annotations

import enum
import functools
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from torchdali.core.draws import Floats, Ints
from torchdali.pipeline.form import DTYPES
from torchdali.pipeline.operands import NO_OPERANDS, Buffer, Operand, operand_at


class Code(enum.IntEnum):
    """A code says what a row does. The comment after each lists the row's values."""

    # Geometry. The row's size is that of the result.
    CROP = 0  # top, left; the box lies within the image
    PAD = 1  # top, left, place in BORDERS
    FLIP_X = 2
    FLIP_Y = 3
    TRANSPOSE = 4  # rows become columns
    RESIZE = 5  # whether to antialias; for Pillow, its `box`, or zeros for the whole image
    # Arithmetic in float32, with one value for each of three channels, or else with the operand.
    # The result is cast to the row's dtype as torch casts, so multiplying by 1 changes the dtype.
    ADD = 6
    SUBTRACT = 7
    DIVIDE = 8
    MULTIPLY = 9
    CLAMP = 10  # the lowest and the highest value, which may be infinite
    # Changes that need only their own pixel.
    BRIGHTNESS = 11  # factor
    SATURATION = 12  # factor
    HUE = 13  # share of a turn
    GREYSCALE = 14
    FROM_RGB = 15  # place in COLOUR_SPACES. Later rows take the three channels as if they were RGB.
    TO_RGB = 16  # the same
    INVERT = 17
    POSTERIZE = 18  # bits
    SOLARIZE = 19  # threshold
    SOLARIZE_ADD = 20  # what is added, and the threshold below which it is
    LOOKUP = 21  # of bytes in the operand, [1 or 3, 1, 256]; the result has the row's dtype
    PERMUTE = 22  # the channel that each channel takes
    CHANNEL = 23  # the one channel that is left
    MATRIX = 24  # three rows of three, and an offset
    ERASE = 25  # top, left, height, width, and whether each channel is spared; writes the operand
    # if it has one, and else the fill
    ERASE_NOISE = 26  # top, left, height, width, a seed, whether each pixel has noise of its own,
    # and whether each frame has, for which its number is added to the seed
    # If value 7 of those two is not 0, they change only that frame of a clip, counted from 1.
    NOISE = 27  # seed, mean, sigma, whether to clip
    MIX = 28  # weight; adds the weighted image to kept image 1
    BLEND = 29  # weight, number of a kept image; blends from that one to this
    MERGE = 30  # a channel, number of a kept image; puts this image's channel into that one
    # Changes that need statistics of the whole image.
    CONTRAST = 31  # factor
    AUTOCONTRAST = 32
    EQUALIZE = 33
    # Filters.
    SHARPNESS = 34  # factor
    CONVOLVE = 35  # scale and offset of Pillow's Kernel, whose weights are the operand
    GAUSSIAN_BLUR = 36  # sigma, radius in x, radius in y
    PILLOW_BLUR = 37  # the radii of Pillow's GaussianBlur, in x and y
    BOX_BLUR = 38  # those of its BoxBlur
    REDUCE = 39  # the factors of Pillow's `reduce`, in x and y. The row has the new size.
    # Warps. Value 8 says whether a fill was given, and the row may have a new size.
    AFFINE = 40  # six coefficients that map the result to the source; 1 and the angle, if it
    # only rotates about the centre, so that the CPU can take the libraries' exact short cuts
    PERSPECTIVE = 41  # the eight
    QUAD = 42  # x and y of the four corners, as Pillow takes them
    ELASTIC = 43  # seed, sigma in x and y, pixels for a unit of the noise in x and y
    JITTER = 44  # seed, degree
    WATER = 45  # amplitude, frequency and phase for x, then for y
    SPHERE = 46
    # Two images can be put aside, for MIX, BLEND and MERGE.
    KEEP = 47  # 0 or 1
    RECALL = 48  # the same


ARITHMETICS = "pillow", "v1", "v2"
PILLOW_FILTERS = "box", "hamming", "lanczos", "mks2013", "mks2021"  # only for Pillow's resize
INTERPOLATIONS = "nearest", "nearest-exact", "bilinear", "bicubic", *PILLOW_FILTERS
BORDERS = "constant", "edge", "reflect", "symmetric"
COLOUR_SPACES = "HSV", "YCbCr"

# The columns of the matrix. A height of 0 says that the size stays as it is, and an operand at
# offset -1 that there is none.
OUTPUT, HEIGHT, WIDTH, OPERAND, CODE, ARITHMETIC, DTYPE, CHANNELS, INTERPOLATION, FILL = range(10)
VALUES = FILL + 3
VALUE_COUNT = 10
ROW_WIDTH = VALUES + VALUE_COUNT
_ZEROS = (0,) * VALUE_COUNT


class Style(NamedTuple):
    """A style says how a row computes. An op has the same one for all images of a batch."""

    arithmetic: str  # whose results it matches, one of ARITHMETICS
    dtype: torch.dtype  # of its result
    channels: int = 3  # of the image that it gets
    interpolation: str = "nearest"
    fill: tuple[float, ...] = (0.0, 0.0, 0.0)


class Step(NamedTuple):
    """A step is one row for each of many outputs, in the columns in which NumPy draws them."""

    code: Code
    style: Style
    outputs: Ints
    values: Any = ()  # an array with a line for each output, or one tuple for them all
    size: tuple[Any, Any] | None = None  # heights and widths afterwards, if it changes them


class Row(NamedTuple):
    """A row as Python objects, which is how it is recorded and how the CPU back end reads it."""

    code: Code
    style: Style
    values: tuple[float, ...] = ()  # those that are left out at the end are 0
    size: tuple[int, int] | None = None  # height and width afterwards, if it changes them
    operand: Operand | None = None

    def with_all_values(self) -> Row:
        code, style, values, size, operand = self
        return Row(code, style, (*values, *_ZEROS[len(values) :]), size, operand)


@functools.lru_cache(maxsize=1024)
def _template(code: Code, style: Style) -> Floats:
    row = np.zeros(ROW_WIDTH)
    row[OPERAND], row[CODE], row[ARITHMETIC] = -1, code, ARITHMETICS.index(style.arithmetic)
    row[DTYPE], row[CHANNELS] = DTYPES.index(style.dtype), style.channels
    row[INTERPOLATION], row[FILL:VALUES] = INTERPOLATIONS.index(style.interpolation), style.fill
    return row


def rows_of(steps: Sequence[Step]) -> Floats:
    """The matrix of those steps' rows."""
    rows, start = np.empty((sum(len(step.outputs) for step in steps), ROW_WIDTH)), 0
    for code, style, outputs, values, size in steps:
        own = rows[start : start + len(outputs)]
        own[:] = _template(code, style)
        own[:, OUTPUT] = outputs
        if count := len(values) if isinstance(values, tuple) else values.shape[1]:
            own[:, VALUES : VALUES + count] = values
        if size is not None:
            own[:, HEIGHT], own[:, WIDTH] = size
        start += len(outputs)
    return rows


@functools.lru_cache(maxsize=1024)
def _packed_style(code: Code, style: Style) -> bytes:
    return _template(code, style)[CODE:VALUES].tobytes()


# By the number of values, what packs a row's first columns, its packed style and those values.
_PACK = [
    struct.Struct(f"{CODE}d{8 * (VALUES - CODE)}s{count}d{8 * (VALUE_COUNT - count)}x").pack
    for count in range(VALUE_COUNT + 1)
]


def matrix_of(rows_of_outputs: Iterable[Iterable[Row]]) -> tuple[Floats, Buffer]:
    """The matrix of each output's rows, and the buffer that holds each of their operands once."""
    matrix, operands = bytearray(), bytearray()
    offsets: dict[Operand | None, int] = {None: -1}
    for output, rows in enumerate(rows_of_outputs):
        for code, style, values, size, operand in rows:
            height, width = size or (0, 0)
            if (offset := offsets.get(operand)) is None:
                assert operand is not None
                offset = offsets[operand] = len(operands)
                operands += operand.packed()
            packed = _packed_style(code, style)
            matrix += _PACK[len(values)](output, height, width, offset, packed, *values)
    return np.frombuffer(matrix).reshape(-1, ROW_WIDTH), np.frombuffer(operands, np.uint8)


@functools.lru_cache(maxsize=1024)
def _code_and_style(*columns: float) -> tuple[Code, Style]:
    """Undoes `_template`."""
    code, arithmetic, dtype, channels, interpolation = map(int, columns[:-3])
    names = ARITHMETICS[arithmetic], DTYPES[dtype], channels, INTERPOLATIONS[interpolation]
    return Code(code), Style(*names, columns[-3:])


def rows_by_output(matrix: Floats, count: int, operands: Buffer = NO_OPERANDS) -> list[list[Row]]:
    """The rows of each of `count` outputs."""
    found: list[list[Row]] = [[] for _ in range(count)]
    for row in matrix.tolist():
        code, style = _code_and_style(*row[CODE:VALUES])
        size = (int(row[HEIGHT]), int(row[WIDTH])) if row[HEIGHT] else None
        operand = operand_at(operands, int(row[OPERAND])) if row[OPERAND] >= 0 else None
        found[int(row[OUTPUT])].append(Row(code, style, tuple(row[VALUES:]), size, operand))
    return found


def rows_in(step: Step) -> list[Row]:
    """A step's rows without the matrix, which costs more than it saves for a single image."""
    code, style, outputs, values, size = step
    lines = [values] * len(outputs) if isinstance(values, tuple) else values.tolist()
    sizes: Any = [None] * len(outputs)
    if size is not None:
        sides = ([side] * len(outputs) if isinstance(side, int) else side.tolist() for side in size)
        sizes = zip(*sides, strict=True)
    return [Row(code, style, tuple(line), own) for line, own in zip(lines, sizes, strict=True)]
