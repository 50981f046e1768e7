"""Arithmetic on many half-open ranges of whole numbers at once, without a loop over them."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from torchdali.core.draws import Ints


def ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Expand ranges into their numbers. Returns which range each number is in, and the numbers."""
    sizes = stops - starts
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return owners, np.arange(len(owners)) + (stops - np.cumsum(sizes))[owners]


def distinct(*parts: Ints) -> Ints:
    """The numbers in any of the parts, sorted. `np.unique` hashes first, which takes far longer."""
    numbers = np.sort(np.concatenate(parts))
    return numbers[np.append(True, numbers[1:] != numbers[:-1])]


def highest_cover(first: Ints, stop: Ints, ranks: Ints, size: int) -> Ints:
    """For each number below `size`, the highest rank among the ranges that hold it, or -1.

    A range is the union of two blocks whose length is a power of two. Blocks hand their rank down
    to their halves, so the time does not depend on how much the ranges overlap.
    """
    best = np.full(size, -1, np.int64)
    levels = np.frexp(np.maximum(stop - first, 0))[1] - 1
    for level in range(levels.max(initial=-1), -1, -1):
        own, length = np.flatnonzero(levels == level), 1 << level
        np.maximum.at(best, first[own], ranks[own])
        np.maximum.at(best, stop[own] - length, ranks[own])
        if half := length // 2:
            best[half:] = np.maximum(best[half:], best[:-half])
    return best


def union(first: Ints, stop: Ints, keys: Ints) -> tuple[Ints, Ints, Ints]:
    """Join the ranges of one key that overlap or touch. They come back by key, then in order."""
    if not len(first):
        return first, stop, keys
    order = np.lexsort((first, keys))
    first, stop, keys = first[order], stop[order], keys[order]
    is_new_key = np.append(True, keys[1:] != keys[:-1])
    shift = np.cumsum(is_new_key) * (stop.max() + 1)
    reach = np.maximum.accumulate(stop + shift) - shift
    starts = np.flatnonzero(is_new_key | np.append(True, first[1:] > reach[:-1]))
    return first[starts], reach[np.append(starts[1:], len(first)) - 1], keys[starts]


def within(first: Ints, stop: Ints, lows: Ints, highs: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Cut ranges to the parts that lie in windows, which are in order and do not overlap.

    Returns each part's first number, its stop, the range that it is from and its window.
    """
    owners, windows = ranges(highs.searchsorted(first, "right"), lows.searchsorted(stop))
    cut = np.maximum(first[owners], lows[windows]), np.minimum(stop[owners], highs[windows])
    return *cut, owners, windows


def runs_of_columns(flags: npt.NDArray[np.bool_]) -> tuple[Ints, Ints, Ints]:
    """The first row, the stop and the column of each run of true values, by their first row."""
    columns, edges = np.nonzero(np.diff(flags, axis=0, prepend=False, append=False).T)
    order = np.argsort(edges[::2], kind="stable")
    return edges[::2][order], edges[1::2][order], columns[::2][order]


def covered_below(first: Ints, stop: Ints, limits: Ints) -> Ints:
    """For each limit, how many numbers below it the ranges hold, counting each range's own."""

    def distances(edges: Ints) -> Ints:
        edges = np.sort(edges)
        counts = edges.searchsorted(limits)
        return counts * limits - np.append(0, np.cumsum(edges))[counts]

    return distances(first) - distances(stop)
