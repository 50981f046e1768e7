"""The keyed random generator, in which each number is a hash of where it is drawn.

It has no state, so a sample's draws do not depend on workers, batches or what came before.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

Keys = npt.NDArray[np.uint64]
Ints = npt.NDArray[np.int64]
Floats = npt.NDArray[np.float64]
Units = Floats  # in [0, 1)

_GOLDEN, _MIX_1, _MIX_2 = np.array(
    [0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64
)
_1, _11, _27, _30, _31 = np.array([1, 11, 27, 30, 31], np.uint64)


def derive(keys: Keys, counters: npt.ArrayLike) -> Keys:
    """The `counters`-th outputs of the SplitMix64 sequences that `keys` seed."""
    x = keys + (np.array(counters, ndmin=1).astype(np.uint64) + _1) * _GOLDEN
    x ^= x >> _30
    x *= _MIX_1
    x ^= x >> _27
    x *= _MIX_2
    x ^= x >> _31
    return x


def key_of(*parts: int) -> Keys:
    """One key that depends on all those numbers, in their order."""
    key = np.zeros(1, np.uint64)
    for part in parts:
        key = derive(key, np.uint64(part % 2**64))
    return key


def epoch_key(seed: int, rank: int, epoch: int) -> int:
    return int(key_of(seed, rank, epoch)[0])


def image_keys(epoch: int, positions: npt.ArrayLike, leaf: npt.ArrayLike) -> Keys:
    """Keys for the `leaf`-th image of the samples at `positions` of the epoch with that key."""
    return derive(derive(np.array([epoch], np.uint64), positions), leaf)


def uniform(keys: Keys, count: int) -> Units:
    """`count` numbers in [0, 1) for each key."""
    return (derive(keys[:, None], np.arange(count)) >> _11).view(np.int64) * 2.0**-53


def below(unit: Units, limit: Ints | int) -> Ints:
    """Uniform integers in [0, limit), from numbers in [0, 1)."""
    return (unit * limit).astype(np.int64)


def between(unit: Units, bounds: tuple[Any, Any]) -> Floats:
    return bounds[0] + (bounds[1] - bounds[0]) * unit


def chosen(unit: Units, weights: tuple[float, ...]) -> Ints:
    """Numbers of weights, each as often as its weight says."""
    ends = np.cumsum(weights)
    return ends.searchsorted(unit * ends[-1], side="right")


def seeds(unit: Units) -> Floats:
    """For noise. They are whole numbers, which travel with the other parameters."""
    return np.floor(unit * 2.0**53)


def unit_noise(seed: float, count: int) -> Units:
    return uniform(np.array([seed], np.uint64), count)[0]


def normal_noise(seed: float, count: int) -> npt.NDArray[np.float32]:
    """The same noise as the kernels make from that seed."""
    bits = derive(np.array([seed], np.uint64), np.arange(count))
    high, low = np.divmod(bits, np.uint64(1 << 32))
    return normal(1 - (high + 0.5) * 2.0**-32, low * 2.0**-32).astype(np.float32)


def normal(first: Units, second: Units) -> Floats:
    return np.sqrt(-2 * np.log(1 - first)) * np.cos(second * (2 * np.pi))


_GAMMA_ATTEMPTS = 6  # each succeeds 19 times in 20
DIRICHLET_DRAWS = 3 * _GAMMA_ATTEMPTS + 1  # for each share


def dirichlet(unit: Units, concentration: float) -> Floats:
    """A row of shares for each row, from gamma variates by Marsaglia and Tsang's method."""
    unit = unit.reshape(len(unit), -1, DIRICHLET_DRAWS)
    first, second, test = np.split(unit[..., 1:], 3, -1)
    shape, x = concentration + 2 / 3, normal(first, second)
    cube = np.maximum(1 + x / np.sqrt(9 * shape), 1e-9) ** 3
    good = np.log(1 - test) < x * x / 2 + shape * (1 - cube + np.log(cube))
    taken = np.take_along_axis(cube, good.argmax(-1)[..., None], -1)[..., 0]
    # As logarithms, since a small concentration gives variates that underflow.
    logarithms = np.log(taken) + np.log(1 - unit[..., 0]) / concentration
    shares = np.exp(logarithms - logarithms.max(1, keepdims=True))
    return shares / shares.sum(1, keepdims=True)
