"""torchvision's v2 transforms under their own names, and the few that torchvision lacks."""

from typing import Any

from torchvision.transforms import v2 as _v2

from torchdali.transforms._own import (
    ColorTwist,
    Crop,
    Jitter,
    MultiView,
    OnGpu,
    PilGaussianBlur,
    Rotate,
    Sphere,
    ThreeCrop,
    WarpAffine,
    Water,
    WithParams,
    register_lowering,
)

__all__ = [
    "ColorTwist",
    "Crop",
    "Jitter",
    "MultiView",
    "OnGpu",
    "PilGaussianBlur",
    "Rotate",
    "Sphere",
    "ThreeCrop",
    "WarpAffine",
    "Water",
    "WithParams",
    "register_lowering",
]
__all__ += [name for name in dir(_v2) if not name.startswith("_")]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(_v2, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
