"""A layer is one move that a policy applies to an image. All layers of a batch are drawn at once.

A layer's values are a move's number, or -1 for none, its argument and its filter.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from PIL import Image

from torchdali.core.draws import Floats, Ints, Units, below, between, normal
from torchdali.pipeline.form import Form
from torchdali.pipeline.ops import Code, Step, Style
from torchdali.transforms.lowering import matrices
from torchdali.transforms.lowering.op import Images, by_number
from torchdali.transforms.lowering.timm.move import TOP_LEVEL, WARPS, Move

Moves = tuple[Move, ...]
NAMES = "op", "argument", "filter"
DRAWS = 5  # for each layer

_CODES = {
    **dict.fromkeys(WARPS, Code.AFFINE),
    **dict.fromkeys(("color", "desaturate"), Code.SATURATION),
    **dict.fromkeys(("gaussian_blur", "gaussian_blur_rand"), Code.PILLOW_BLUR),
    "auto_contrast": Code.AUTOCONTRAST,
}
# The functions that need more than a code and their argument.
_FUNCTIONS = *WARPS, "desaturate", "posterize", "solarize_add", "gaussian_blur_rand"
_ROTATE, _DESATURATE, _POSTERIZE, _SOLARIZE_ADD, _RANDOM_BLUR = range(
    len(WARPS) - 1, len(_FUNCTIONS)
)
# Of the other warps: the coefficient that is the argument, and whether that is a share of a side.
_COEFFICIENT = np.array([1, 2, 2, 3, 5, 5])
_OF_WIDTH, _OF_HEIGHT = WARPS.index("translate_x_rel"), WARPS.index("translate_y_rel")
_ADDED_BELOW = 128


class _MoveArrays(NamedTuple):
    """This holds the moves as arrays, each with a place for each move."""

    numbers: Floats  # a row for each of a move's numbers and of its scale's
    functions: Ints  # places in `_FUNCTIONS`, or past its end
    filter_counts: Ints
    filters: Ints


@functools.lru_cache(maxsize=64)
def _arrays(moves: Moves) -> _MoveArrays:
    numbers = [(m.probability, m.magnitude, m.deviation, m.limit, *m.scale) for m in moves]
    functions = [(*_FUNCTIONS, move.function).index(move.function) for move in moves]
    counts = np.array([len(move.filters) for move in moves])
    filters = [np.resize(move.filters, counts.max()) for move in moves]
    return _MoveArrays(np.array(numbers, float).T, np.array(functions), counts, np.array(filters))


def drawn(moves: Moves, numbers: Ints, unit: Units) -> Floats:
    """The values of layers that have chosen those moves, from DRAWS numbers for each."""
    table, shape = _arrays(moves), (len(numbers), len(NAMES) * numbers.shape[1])
    numbers, (chance, first, second, side, which) = numbers.ravel(), unit.reshape(-1, DRAWS).T
    probability, magnitude, deviation, limit, *scale = table.numbers[:, numbers]
    start, gain, signed, whole, low, high = scale

    even = np.isinf(deviation)
    noise = normal(first, second) * np.where(even, 0, deviation)
    magnitude = np.maximum(
        np.minimum(np.where(even, magnitude * first, magnitude + noise), limit), 0
    )
    term = magnitude / TOP_LEVEL * gain
    term = np.where(whole, np.trunc(term), np.where(side < signed / 2, -term, term))
    argument = np.maximum(np.minimum(start + term, high), low)
    # That function draws the radius itself, so here it is a plain blur with that radius.
    blurs = table.functions[numbers] == _RANDOM_BLUR
    argument = np.where(blurs, between(side, (0.1, 2 * argument)), argument)

    filters = table.filters[numbers, below(which, table.filter_counts[numbers])]
    numbers = np.where(chance < probability, numbers, -1)
    return np.stack([numbers, argument, filters], 1).reshape(shape)


@functools.lru_cache(maxsize=64)
def _kinds(moves: Moves, form: Form) -> tuple[list[tuple[Code, Style]], Ints]:
    """The kinds of row that the moves come to, and a place among those for each move and filter."""
    kinds: dict[tuple[Code, Style], int] = {}
    places = np.zeros((len(moves), len(Image.Resampling)), np.int64)
    for number, move in enumerate(moves):
        # Pillow reads a number, a name or a tuple differently in each mode.
        fill = Image.new(form.example().mode, (1, 1), move.fill or 0).convert("RGB").tobytes()
        for filter in move.filters:
            name = Image.Resampling(filter).name.lower()
            style = Style("pillow", form.dtype, form.channels, name, tuple(fill))
            kind = _CODES.get(move.function) or Code[move.function.upper()], style
            places[number, filter] = kinds.setdefault(kind, len(kinds))
    return list(kinds), places


def steps_of(moves: Moves, values: Floats, images: Images) -> list[Step]:
    """One for each layer and kind of row, whatever the number of images."""
    rows, layers = (values[:, :: len(NAMES)] >= 0).nonzero()
    if not len(rows):
        return []
    kinds, places = _kinds(moves, images.form)
    numbers, argument, filters = values.reshape(len(values), -1, len(NAMES))[rows, layers].T
    numbers, (outputs, height, width, *_) = numbers.astype(np.int64), images.among(rows)
    settings = _settings(_arrays(moves).functions[numbers], argument, height, width)
    order = layers * len(kinds) + places[numbers, filters.astype(np.int64)]
    return [
        Step(*kinds[place % len(kinds)], outputs[own], settings[own])
        for place, own in by_number(order)
    ]


def _settings(functions: Ints, argument: Floats, height: Ints, width: Ints) -> Floats:
    """The values of each layer's row."""
    settings = np.zeros((len(argument), 8))
    first = np.where(functions == _DESATURATE, np.clip(1 - argument, 0, 1), argument)
    settings[:, 0] = np.where(functions == _POSTERIZE, np.clip(argument, 0, 8), first)
    settings[:, 1] = np.where(functions == _SOLARIZE_ADD, _ADDED_BELOW, argument)  # or a radius

    side = np.where(functions == _OF_WIDTH, width, np.where(functions == _OF_HEIGHT, height, 1))
    own = (functions < _ROTATE).nonzero()[0]
    settings[own, :6] = 1, 0, 0, 0, 1, 0
    settings[own, _COEFFICIENT[functions[own]]] = (argument * side)[own]
    own = (functions == _ROTATE).nonzero()[0]
    settings[own, :6] = matrices.rotation(argument[own], (width[own] / 2, height[own] / 2))
    settings[own, 6], settings[own, 7] = True, argument[own]
    return settings
