"""torchvision's v2 transforms, under their own names. The loader lowers them as they are."""

from typing import Any

from torchvision.transforms import v2 as _v2

__all__ = [name for name in dir(_v2) if not name.startswith("_")]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(_v2, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
