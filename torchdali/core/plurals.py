"""Writes a number with its noun, for the messages that count things."""

from __future__ import annotations

from typing import Any


def counted(number: Any, noun: str) -> str:
    """Such as "1 video", "1,200 videos" or "2 classes". `noun` is singular, and regular."""
    ending = "es" if noun.endswith(("s", "x", "ch")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else ending}"
