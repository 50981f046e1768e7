"""Checks of the arguments that users pass, each raising an error that names the bad value."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from numbers import Real
from typing import Any

from torchdali.core.plurals import counted


def one_of(name: str, value: Any, allowed: Sequence[Any]) -> Any:
    """Return `value` if it is one of `allowed`, in type as well as in value."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in allowed):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
    return value


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """Return `value` as an `int`, if it is an integer of at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return operator.index(value)


def rate_or_none(name: str, value: Any) -> float | None:
    """Return `value` as a positive `float`, or None if it is None."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < 1e9:
        raise ValueError(f"{name} must be a positive number, or None, not {value!r}.")
    return float(value)


def sample_index(index: Any, length: int, unit: str = "sample") -> int:
    """Return a dataset's index counted from 0, which may be given counted from the end."""
    if not -length <= (index := operator.index(index)) < length:
        raise IndexError(f"index {index} is outside a dataset of {counted(length, unit)}")
    return index % length
