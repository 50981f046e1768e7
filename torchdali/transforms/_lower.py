"""A tree of torchvision's transform objects, flattened into a chain of ops."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torchvision import transforms as v1
from torchvision.transforms import _presets, v2

from torchdali.transforms import _convert, _crop, _resize
from torchdali.transforms._op import Lowering, Op


class Link(NamedTuple):
    transform: Callable[[Any], Any]
    op: Op | None  # None for a callable that has no kernel

    @property
    def name(self) -> str:
        if self.op:
            return self.op.name
        return getattr(self.transform, "__name__", type(self.transform).__name__)


Chain = tuple[Link, ...]


class Wrapper:
    """A callable that means the same as its `transform`."""

    def __init__(self, transform: Callable[[Any], Any] | None) -> None:
        self.transform = transform


def _preset(preset: Any) -> Iterable[Any]:
    if getattr(preset, "resize_size", None) is not None:
        yield v1.Resize(preset.resize_size, preset.interpolation, antialias=preset.antialias)
    if hasattr(preset, "crop_size"):
        yield v1.CenterCrop(preset.crop_size)
    yield v2.PILToTensor()
    yield v1.ConvertImageDtype(torch.float32)
    if hasattr(preset, "mean"):
        yield v1.Normalize(preset.mean, preset.std)


# Both tables are keyed on exact type: a subclass may override anything.
_CONTAINERS: dict[type, Callable[[Any], Iterable[Any]]] = {
    v1.Compose: lambda compose: compose.transforms,
    v2.Compose: lambda compose: compose.transforms,
    torch.nn.Sequential: iter,
    torch.nn.Identity: lambda _: (),
    v2.Identity: lambda _: (),
    _presets.ImageClassification: _preset,
    _presets.SemanticSegmentation: _preset,
    _presets.ObjectDetection: _preset,
}
_LOWERINGS: dict[type, tuple[Lowering, bool]] = {
    getattr(module, name): (lowering, module is v2)
    for family in (_convert, _crop, _resize)
    for name, lowering in family.LOWERINGS.items()
    for module in (v1, v2)
    if hasattr(module, name)
}
_MUTABLE = frozenset({list, dict, OrderedDict})
_METHODS = frozenset({"forward", "transform", "make_params", "get_params"})


def _is_altered(transform: Any) -> bool:
    """Whether a hook or a patched method makes this object differ from its class."""
    own = vars(transform)
    hooks = own.get("_forward_hooks") or own.get("_forward_pre_hooks")
    return bool(hooks) or not _METHODS.isdisjoint(own)


def lower(transform: Any, read: list[Any] | None = None) -> Chain:
    """`read` collects the objects whose attributes the result depends on."""
    if transform is None:
        return ()
    kind, wrapped = type(transform), isinstance(transform, Wrapper)
    known = (kind in _CONTAINERS or kind in _LOWERINGS) and not _is_altered(transform)
    if not (wrapped or known):
        return (Link(transform, None),)
    if read is not None:
        read.append(transform)
    if kind in _LOWERINGS:
        lowering, is_v2 = _LOWERINGS[kind]
        return (Link(transform, lowering(transform, is_v2)),)
    children = [transform.transform] if wrapped else _CONTAINERS[kind](transform)
    return tuple(link for child in children for link in lower(child, read))


class Lowered:
    """A chain that can tell whether its transform has changed, far faster than lowering again."""

    def __init__(self, transform: Any) -> None:
        read: list[Any] = []
        self.chain = lower(transform, read)
        self._live = [vars(one) for one in read]
        self._copies = [
            {name: item.copy() if type(item) in _MUTABLE else item for name, item in own.items()}
            for own in self._live
        ]

    def is_current(self) -> bool:
        try:
            return self._live == self._copies
        except (RuntimeError, ValueError):  # an array was replaced, and has no plain equality
            return False


def first_lowered(chain: Chain) -> int:
    """Where the part after the last unknown callable starts."""
    return max((at + 1 for at, link in enumerate(chain) if link.op is None), default=0)


def ops_of(chain: Chain) -> tuple[Op, ...]:
    return tuple(link.op for link in chain if link.op)


TO_TENSOR = lower(v2.PILToTensor())
