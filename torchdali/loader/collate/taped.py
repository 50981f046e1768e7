"""Taped tensors are what a `collate_fn` gets in the places of images. Their ops go to a tape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import torch

from torchdali.recording.tensors.tensor import TensorStandIn, as_tv_tensors_do, tv_stand_ins


class Taped(torch.Tensor):
    """This is a tensor on a tape, whose values are not known unless it has turned real."""

    plain: ClassVar[type[torch.Tensor]]  # the class that it stands for
    tape: Any
    number: int

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, op: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        taped = found([*arguments, *options.values()], Taped)
        return taped[0].tape.call(op, arguments, options, taped)

    def value(self, call: str | None = None) -> torch.Tensor:
        """`call` is what reports are to give as the reason."""
        return self.tape.value_of(self.number, call)

    def as_subclass(self, kind: Any) -> Any:
        if kind not in CLASSES:
            return self.value("as_subclass").as_subclass(kind)
        return self.tape.tensor_for(self.number, CLASSES[kind])

    def new(self, *sizes: Any, **options: Any) -> Any:
        if len(sizes) > 2 and not options:
            return self.new_empty(sizes)
        return torch.empty(0, dtype=self.dtype, device="cpu").new(*sizes, **options)

    @property
    def data(self) -> torch.Tensor:
        return self.as_subclass(torch.Tensor).detach()

    @data.setter
    def data(self, tensor: torch.Tensor) -> None:
        other = tensor if isinstance(tensor, Taped) else self.tape.input(0, tensor)
        torch.Tensor.data.__set__(self, other)  # type: ignore[attr-defined]
        self.tape, self.number = other.tape, other.number

    def __deepcopy__(self, memo: Any) -> Any:
        return self.clone()


class TapedTensor(Taped, metaclass=TensorStandIn):
    """This is a taped `torch.Tensor`."""

    plain = torch.Tensor


class _TapedTvTensor(Taped):
    """This is the base of the taped classes that stand for those of `tv_tensors`."""

    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*arguments, **options or {})
        return as_tv_tensors_do(cls.plain, function, arguments, result)


CLASSES: dict[type, type[Taped]] = {**tv_stand_ins(_TapedTvTensor), torch.Tensor: TapedTensor}


def _of_value(name: str) -> Any:
    return lambda tensor, *rest, **options: getattr(tensor.value(name), name)(*rest, **options)


# These reach a tensor's memory without an op.
for _method in (
    "__dlpack__ __reduce_ex__ __repr__ apply_ data_ptr numpy share_memory_ storage tolist "
    "untyped_storage"
).split():
    setattr(Taped, _method, _of_value(_method))


def mapped(values: Any, kinds: Any, change: Callable[[Any], Any]) -> Any:
    """As `map_leaves`, for an op's arguments or results. That is too slow for each image's ops."""
    if isinstance(values, kinds):
        return change(values)
    if isinstance(values, (tuple, list)):
        return type(values)([mapped(one, kinds, change) for one in values])
    return values


def found(values: Any, kinds: Any) -> list[Any]:
    leaves: list[Any] = []
    mapped(values, kinds, leaves.append)
    return leaves
