"""How a training framework takes part in a loader, without the loader knowing of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Protocol


class Driver(Protocol):
    """Answers a loader's calls in its place, while a framework trains on it."""

    def iterate(self) -> Iterator[Any]: ...

    def save(self) -> dict[str, Any]: ...

    def load(self, state: Mapping[str, Any]) -> None: ...


class Hook(Protocol):
    """What a loader asks each framework."""

    def driver_of(self, loader: Any) -> Driver | None:
        """None unless the framework trains on that loader."""


# `torchdali.integrations` fills this. Each new loader takes a copy, so unpickling it imports them.
HOOKS: list[Hook] = []
