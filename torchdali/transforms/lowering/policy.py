"""These ops are RandAugment and its kin: each image draws moves, each with a magnitude."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torchvision.transforms import autoaugment, v2

from torchdali.core.draws import DIRICHLET_DRAWS, Floats, Ints, Units, below, dirichlet
from torchdali.pipeline.ops import Code, Step
from torchdali.transforms.lowering import matrices
from torchdali.transforms.lowering.colour import threshold_for
from torchdali.transforms.lowering.op import Images, Lowering, by_number
from torchdali.transforms.lowering.warp import Sampling, sampling

_WARPS = "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"
_BLENDS = "Brightness", "Color", "Contrast", "Sharpness"
MOVES = "Identity", *_WARPS, *_BLENDS, "Posterize", "Solarize", "AutoContrast", "Equalize", "Invert"
_SHEAR_X, _, _SHIFT_X, _SHIFT_Y, _ROTATE = map(MOVES.index, _WARPS)


class Space(NamedTuple):
    """A space names the moves and magnitudes of one of torchvision's classes."""

    kind: Any
    bins: int
    all_ops: bool = True


@functools.lru_cache(maxsize=4096)
def _table(space: Space, side: int) -> tuple[Ints, Floats, Any]:
    """Its moves. By move, the magnitudes on an image of that side, and whether they have signs."""
    policy = space.kind() if space.all_ops else space.kind(all_ops=False)
    if isinstance(policy, v2.Transform):
        makers = policy._AUGMENTATION_SPACE if space.all_ops else policy._PARTIAL_AUGMENTATION_SPACE
        entries = {name: (make(space.bins, side, side), s) for name, (make, s) in makers.items()}
    elif isinstance(policy, autoaugment.TrivialAugmentWide):
        entries = policy._augmentation_space(space.bins)
    else:
        entries = policy._augmentation_space(space.bins, (side, side))
    magnitudes, signed = np.zeros((len(MOVES), space.bins)), np.zeros(len(MOVES), bool)
    for name, (values, has_sign) in entries.items():
        magnitudes[MOVES.index(name)] = 0 if values is None else values.tolist()
        signed[MOVES.index(name)] = has_sign
    return np.array([MOVES.index(name) for name in entries]), magnitudes, signed


@dataclass(frozen=True)
class _Policy(Sampling):
    """This is the policies' base. Its values are pairs of a place in MOVES and a magnitude."""

    space: Space
    moves = takes_targets = False

    @property
    def length(self) -> int:
        """The most moves of an image."""
        raise NotImplementedError

    @property
    def value_names(self) -> tuple[str, ...]:
        return tuple(f"{name}_{n}" for n in range(self.length) for name in ("move", "magnitude"))

    def any_move(self, unit: Units) -> Ints:
        moves = _table(self.space, 0)[0]
        return moves[below(unit, len(moves))]

    def pairs(self, moves: Ints, levels: Any, sign: Units, height: Ints, width: Ints) -> Floats:
        """From matrices with a column for each of an image's moves."""
        _, table, signed = _table(self.space, 0)
        levels = np.broadcast_to(levels, moves.shape)
        magnitudes = table[moves, levels]
        for move, sides in ((_SHIFT_X, width), (_SHIFT_Y, height)):
            rows, places = (moves == move).nonzero()
            wanted = zip(sides[rows].tolist(), levels[rows, places].tolist(), strict=True)
            magnitudes[rows, places] = [
                _table(self.space, s)[1][move, level] for s, level in wanted
            ]
        magnitudes[signed[moves] & (sign < 0.5)] *= -1
        return np.stack([moves, magnitudes], 2).reshape(len(moves), -1)

    def applied(self, values: Floats, images: Images) -> list[Step]:
        steps = []
        for moves, magnitudes in zip(values.T[::2], values.T[1::2], strict=True):
            warps = (moves >= _SHEAR_X) & (moves <= _ROTATE)
            for move, own in by_number(np.where(warps, _SHEAR_X, moves)):
                some = images.among(own)
                if move == _SHEAR_X:
                    row = _warps(moves[own], magnitudes[own], some)
                    steps.append(self.sampled(Code.AFFINE, row, some))
                elif move:
                    steps.append(self._colour(MOVES[move], magnitudes[own], some))
        return steps

    def _colour(self, name: str, magnitudes: Floats, images: Images) -> Step:
        if name in _BLENDS:
            magnitudes = 1 + magnitudes
        elif name == "Solarize":
            scaled = self.v2 and images.form.dtype == torch.uint8
            magnitudes = threshold_for(magnitudes * (255 if scaled else 1), images.form)
        code = Code.SATURATION if name == "Color" else Code[name.upper()]
        return self.step(code, images, magnitudes[:, None])


def _warps(moves: Floats, magnitudes: Floats, images: Images) -> Floats:
    """Shears keep the corner in its place, and rotations the centre."""
    height, width, pillow = images.height, images.width, images.form.kind == "pil"
    slant_x, slant_y, x, y, angle = (
        moves == np.arange(_SHEAR_X, _ROTATE + 1)[:, None]
    ) * magnitudes
    shear = np.degrees(np.arctan(slant_x)), np.degrees(np.arctan(slant_y))
    corner = matrices.pivot((0, 0), height, width, pillow)
    others = matrices.affine(np.zeros_like(x), (np.trunc(x), np.trunc(y)), 1, shear, corner)
    rotations = matrices.rotation(angle, matrices.pivot(None, height, width, pillow))
    rotates = moves == _ROTATE
    return np.column_stack([np.where(rotates[:, None], rotations, others), rotates, angle])


@dataclass(frozen=True)
class RandAugment(_Policy):
    """It draws each of its moves evenly from the space."""

    count: int
    level: int | None  # None draws one, as TrivialAugmentWide does

    @property
    def length(self) -> int:
        return self.count

    @property
    def value_draws(self) -> int:
        return 3 * self.count

    def values(self, unit: Units, height: Ints, width: Ints) -> Floats:
        move, level, sign = unit[:, 0::3], unit[:, 1::3], unit[:, 2::3]
        levels = below(level, self.space.bins) if self.level is None else self.level
        return self.pairs(self.any_move(move), levels, sign, height, width)


@dataclass(frozen=True)
class AutoAugment(_Policy):
    """It draws one of its lists of moves, in which each has a probability."""

    policies: tuple[tuple[tuple[int, float, int], ...], ...]  # of move, probability and level

    @property
    def length(self) -> int:
        return len(self.policies[0])

    @property
    def value_draws(self) -> int:
        return 1 + 2 * self.length

    def values(self, unit: Units, height: Ints, width: Ints) -> Floats:
        policy = np.array(self.policies)[below(unit[:, 0], len(self.policies))]
        moves = np.where(unit[:, 1::2] < policy[..., 1], policy[..., 0], 0).astype(np.int64)
        return self.pairs(moves, policy[..., 2].astype(np.int64), unit[:, 2::2], height, width)


@dataclass(frozen=True)
class AugMix(_Policy):
    """It mixes chains of moves. Its values are the weights, the image's first, then the pairs."""

    severity: int
    chains: int
    depth: int | None  # None draws one of up to three
    alpha: float

    @property
    def length(self) -> int:
        return self.chains * (self.depth or 3)

    @property
    def value_names(self) -> tuple[str, ...]:
        return *(f"weight_{n}" for n in range(1 + self.chains)), *super().value_names

    @property
    def value_draws(self) -> int:
        return (2 + self.chains) * DIRICHLET_DRAWS + self.chains + 3 * self.length

    def values(self, unit: Units, height: Ints, width: Ints) -> Floats:
        ends = np.cumsum([2 * DIRICHLET_DRAWS, self.chains * DIRICHLET_DRAWS, self.chains])
        outer, inner, depths, rest = np.split(unit, ends, 1)
        kept, mixed = np.hsplit(dirichlet(outer, self.alpha), 2)
        moves = self.any_move(rest[:, 0::3])
        if self.depth is None:
            moves *= (np.arange(3) <= below(depths, 3)[..., None]).reshape(moves.shape)
        levels = below(rest[:, 1::3], self.severity)
        pairs = self.pairs(moves, levels, rest[:, 2::3], height, width)
        return np.hstack([kept, mixed * dirichlet(inner, self.alpha), pairs])

    def applied(self, values: Floats, images: Images) -> list[Step]:
        images = images._replace(form=replace(images.form, kind="tensor"))  # as torchvision does
        style, outputs = self.style(images.form), images.outputs
        floats = style._replace(dtype=torch.float32)
        steps = [Step(Code.KEEP, style, outputs, (0,))]
        steps.append(Step(Code.MULTIPLY, floats, outputs, values[:, [0, 0, 0]]))
        for number, pairs in enumerate(np.hsplit(values[:, 1 + self.chains :], self.chains), 1):
            steps += Step(Code.KEEP, floats, outputs, (1,)), Step(Code.RECALL, style, outputs, (0,))
            steps += super().applied(pairs, images)
            steps.append(Step(Code.MIX, floats, outputs, values[:, number, None]))
        return [*steps, Step(Code.MULTIPLY, style, outputs, (1, 1, 1))]


def _rand_augment(t: Any) -> tuple[Any, ...]:
    return Space(type(t), t.num_magnitude_bins), t.num_ops, t.magnitude


def _auto_augment(transform: Any) -> tuple[Any, ...]:
    given = getattr(transform, "_policies", None) or transform.policies
    length = max(map(len, given))
    moves = [[(MOVES.index(name), p, level or 0) for name, p, level in one] for one in given]
    padded = tuple((*one, *[(0, 0, 0)] * (length - len(one))) for one in moves)
    return Space(type(transform), 10), padded


def _aug_mix(t: Any) -> tuple[Any, ...]:
    space, depth = Space(type(t), t._PARAMETER_MAX, t.all_ops), max(t.chain_depth, 0) or None
    return space, t.severity, t.mixture_width, depth, t.alpha


LOWERINGS: dict[str, Lowering] = {
    "RandAugment": sampling(RandAugment, _rand_augment),
    "TrivialAugmentWide": sampling(
        RandAugment, lambda t: (Space(type(t), t.num_magnitude_bins), 1, None)
    ),
    "AutoAugment": sampling(AutoAugment, _auto_augment),
    "AugMix": lambda t, v2: sampling(AugMix, _aug_mix)(t, v2) if t.mixture_width > 0 else None,
}
