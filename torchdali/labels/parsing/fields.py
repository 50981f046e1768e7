"""Checks the fields of a tool's JSON or XML, and blames the file for any that is not right."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from torchdali.core.errors import AnnotationError


@contextlib.contextmanager
def expected_form(path: str, cause: str, remedy: str) -> Iterator[None]:
    """Within this block, a missing key or a value of the wrong kind is a fault of the file."""
    try:
        yield
    except AnnotationError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise AnnotationError(path, f"{cause} ({detail})", remedy=remedy) from None


def finite(value: Any) -> float:
    """A number, which may be given as text. Raises ValueError or TypeError for anything else."""
    if isinstance(value, bool) or not math.isfinite(number := float(value)):
        raise ValueError(f"{value!r} is not a number")
    return number


def whole(value: Any) -> int:
    """The same for a whole number that a frame may have."""
    if not (number := finite(value)).is_integer() or abs(number) >= 2**53:
        raise ValueError(f"{value!r} is not a frame number")
    return int(number)
