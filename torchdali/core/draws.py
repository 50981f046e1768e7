"""A counter-based generator: every draw is a hash of where it is made, and there is no state."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

Keys = npt.NDArray[np.uint64]
Ints = npt.NDArray[np.int64]
Units = npt.NDArray[np.float64]  # in [0, 1)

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


def epoch_key(seed: int, rank: int, epoch: int) -> int:
    key = np.zeros(1, np.uint64)
    for part in (seed, rank, epoch):
        key = derive(key, np.uint64(part % 2**64))
    return int(key[0])


def image_keys(epoch: int, positions: npt.ArrayLike, leaf: npt.ArrayLike) -> Keys:
    """Keys for the `leaf`-th image of the samples at `positions` of the epoch with that key."""
    return derive(derive(np.array([epoch], np.uint64), positions), leaf)


def uniform(keys: Keys, count: int) -> Units:
    """`count` numbers in [0, 1) for each key."""
    return (derive(keys[:, None], np.arange(count)) >> _11).view(np.int64) * 2.0**-53


def below(unit: Units, limit: Ints | int) -> Ints:
    """Uniform integers in [0, limit), from numbers in [0, 1)."""
    return (unit * limit).astype(np.int64)
