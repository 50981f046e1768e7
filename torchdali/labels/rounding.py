"""Recognises borders that are a frame's time, but have lost digits on their way into a table.

Frame 2 of a 30 fps video is at 0.0666... s. Printed as 0.067, it is after that frame, and a segment
that starts there would start a frame late.
"""

from __future__ import annotations

import numpy as np

from torchdali.core.draws import Floats
from torchdali.labels.label_table import Table

TICK = 12e-6  # seconds, of MPEG's 90 kHz clock
_NOISE = 1e-9  # of sums in float64
_NTSC_DRIFT = 1.01e-6
_FLOAT32_STEPS = 1.5  # a product with a rounded frame duration is off by more than half a step


def rounding_errors(table: Table) -> Floats:
    """How far each row's start, end and point event may be from the time that was meant.

    The result is [3, rows], in seconds. A table of hundredths or coarser is taken as it stands.
    """
    columns = np.array((table.start, table.end, table.moments()))
    start, end, moments = columns = np.where(np.abs(columns) < 1e30, columns, 0)
    if table.rate and table.rate % 1 and abs((table.rate * 1.001 + 0.5) % 1 - 0.5) < 2e-4:
        # A rate of 29.97 stands for 30000/1001, and the difference grows with time.
        return _NTSC_DRIFT * np.abs(columns) + 5e-4
    if (np.abs(columns - columns.round(2)) <= _NOISE).all():
        return np.zeros_like(columns)
    of_start = _errors(start)
    of_end = of_start + _errors(np.maximum(end - start, 0)) if table.summed_ends else _errors(end)
    # Some tools cut digits off, which would put a point into the frame before its own.
    return np.array((of_start, of_end, 2 * _errors(moments)))


def _errors(times: Floats) -> Floats:
    printed, narrow = _half_digit(times, _NOISE), times.astype(np.float32)
    if (np.abs(narrow - times) > printed + _NOISE).any():
        return printed
    spacing = np.spacing(np.abs(narrow)).astype(np.float64)
    return _half_digit(times, spacing / 2 + _NOISE) + _FLOAT32_STEPS * spacing


def _half_digit(times: Floats, noise: Floats | float) -> Floats:
    """Half a unit of each time's last decimal, which is the third or a later one."""
    halves = np.zeros(len(times))
    for decimals in range(8, 2, -1):
        halves[np.abs(times - times.round(decimals)) <= noise] = 0.5 * 10.0**-decimals + _NOISE
    return halves


def snapped_to_steps(times: Floats, errors: Floats, steps: Floats) -> Floats:
    """Move each time to the nearest multiple of its step, if that is within its error."""
    nearest = np.rint(np.where(np.abs(times) < 1e30, times, 0) / steps) * steps
    return np.where(np.abs(times - nearest) <= errors, nearest, times)


def snapped_to_stamps(times: Floats, errors: Floats, stamps: Floats) -> Floats:
    """Move each time to the nearest of the sorted timestamps, if that is within its error."""
    after = np.minimum(stamps.searchsorted(times), len(stamps) - 1)
    earlier, later = stamps[np.maximum(after - 1, 0)], stamps[after]
    nearest = np.where(times - earlier < later - times, earlier, later)
    return np.where(np.abs(times - nearest) <= errors, nearest, times)
