"""A lazy tensor records the calls that it knows, and turns real for every other.

torch brings each call to `__torch_function__`, and whatever gets past that to
`__torch_dispatch__`. Once a tensor has turned real, both hand its calls on to a plain tensor.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch.utils._pytree import tree_map_only
from torchvision import tv_tensors
from torchvision.tv_tensors._torch_function_helpers import (
    _FORCE_TORCHFUNCTION_SUBCLASS,
    _must_return_subclass,
)

from torchdali.pipeline.form import Form
from torchdali.recording.recorded import Lazy, Recorded, replay
from torchdali.recording.recorder import current_recorder, note_real
from torchdali.recording.stand_in import StandIn
from torchdali.recording.tensors.arrangement import Arrangement, arranged
from torchdali.recording.tensors.planes import (
    Plane,
    Unrecordable,
    image_of,
    planes_of,
    require,
    tensor_form,
)
from torchdali.recording.tensors.storage import View, dense_layout, new_view
from torchdali.recording.tensors.strides import Outcome, dense_strides

# It is called with the function that it stands for, and then with that function's arguments. It
# changes nothing before it is sure to succeed.
Handler = Callable[..., Any]
HANDLERS: dict[Any, Handler] = {}
# A handler that meets arguments it does not expect may raise any of these. The real function then
# runs, and gives either its result or its own error.
REFUSALS = Unrecordable, TypeError, ValueError, RuntimeError, LookupError, AttributeError
_CPU = torch.device("cpu")


def handles(names: str, *others: Any) -> Callable[[Handler], Handler]:
    """Registers a handler for torch's functions, methods and properties of those names."""

    def register(handler: Handler) -> Handler:
        found = [*others]
        for name in names.split():
            member = getattr(torch.Tensor, name, None)
            found.append(member if callable(member) else getattr(member, "__get__", None))
            found.append(getattr(torch, name, None))
        HANDLERS.update(dict.fromkeys(filter(callable, found), handler))
        return handler

    return register


class LazyTensor(torch.Tensor, Lazy):
    """A lazy tensor has the shape, strides and dtype of a real one on the CPU, but no values."""

    plain: ClassVar[type[torch.Tensor]]  # the class that it stands for
    lazy_view: View | None = None  # None if it was made from a real tensor, by `as_subclass`
    twin: torch.Tensor | None = None  # the real tensor, once it was needed
    has_memory = is_taking_memory = False

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options, handler = options or {}, HANDLERS.get(function)
        kinds = {cls.plain} if len(types) == 1 else {getattr(one, "plain", one) for one in types}
        kinds.discard(torch.Tensor)
        is_known = len(kinds) <= 1 and kinds <= _LAZY_CLASSES.keys()
        if handler and is_known and current_recorder() is not None:
            try:
                result = handler(function, *arguments, **options)
            except REFUSALS:
                pass
            else:
                if not kinds:
                    return result
                return as_tv_tensors_do(kinds.pop(), function, arguments, result)
        result = call_on_real(function, arguments, options)
        # `nn.Parameter` insists that `detach` keeps the class.
        return result.as_subclass(cls) if function is torch.Tensor.detach else result

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        first: Any = arguments[0] if arguments else None
        if isinstance(first, LazyTensor) and first.is_taking_memory:  # `set_` asks for the sizes
            return function(view_of(first).meta() if is_lazy(first) else real(first))
        if is_lazy(first) and current_recorder() is not None:
            if function is torch.ops.prim.device.default:
                first.take_memory()
                return _CPU
            with contextlib.suppress(*REFUSALS):
                return HANDLERS[function](function, *arguments, **options)

        def made_real(tensor: LazyTensor) -> torch.Tensor:
            twin = real(tensor)
            tensor.take_memory()
            return twin

        arguments, options = tree_map_only(LazyTensor, made_real, (arguments, options))
        with torch._C.DisableTorchFunctionSubclass():
            return function(*arguments, **options)

    def take_memory(self) -> None:
        """Points the C++ tensor at the memory that the values have, or will have.

        Code that reads memory without dispatching, as `to_dlpack` does, asks for the device before
        it takes the address, and for the sizes before it reads. The second makes the values.
        """
        if (view := self.lazy_view) is None or self.has_memory:
            return
        self.has_memory = self.is_taking_memory = True
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            self.set_(view.storage.memory(), view.offset, *view.layout[:2])
        self.is_taking_memory = False

    def as_subclass(self, cls: Any) -> Any:
        """torch does not bring this method to `__torch_function__`."""
        lazy_class = _LAZY_CLASSES.get(cls)
        if lazy_class and is_lazy(self):
            return tensor_of(view_of(self), lazy_class)
        return real(self, "as_subclass").as_subclass(lazy_class.plain if lazy_class else cls)

    # These four are asked for all the time, and `tv_tensors` has versions that go straight to C++.
    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        view = self.lazy_view
        return view.layout.shape if view and self.twin is None else real(self).shape

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return len(self.shape)

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        view = self.lazy_view
        return view.storage.dtype if view and self.twin is None else real(self).dtype

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return _CPU if self.twin is None and self.lazy_view else real(self).device

    @property
    def recorded(self) -> Recorded | None:
        """None unless it is still lazy, and is one image [C, H, W] of a dtype that kernels have."""
        try:
            view = view_of(self)
            require(len(view.layout.shape) == 3)
            image = image_of(view.upright_planes())
        except Unrecordable:
            return None
        if (form := image.form).dtype != view.storage.dtype:
            return None
        if self.plain is tv_tensors.Image:
            return image._replace(form=Form("tv_image", form.dtype, form.channels))
        return image


class TensorStandIn(StandIn, torch._C._TensorMeta):
    """This is a stand-in for a class of tensors.

    Its bases must not be stand-ins, or else v2 would take a mask for an image, and recolour it.
    """

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.plain)


class LazyPlainTensor(LazyTensor, metaclass=TensorStandIn):
    """This is a lazy `torch.Tensor`."""

    plain = torch.Tensor


_Tensor = TypeVar("_Tensor", bound=torch.Tensor)


def tv_stand_ins(base: type[_Tensor]) -> dict[type, type[_Tensor]]:
    """For each class of `tv_tensors` that holds pixels, a subclass of `base` that stands for it."""

    def wrap(cls: Any, tensor: torch.Tensor, like: Any, **options: Any) -> Any:
        return tensor.as_subclass(cls.plain)

    def stand_in(plain: type) -> Any:
        members = {"plain": plain, "wrap": classmethod(wrap)}
        return TensorStandIn(plain.__name__, (base, plain), members)

    return {one: stand_in(one) for one in (tv_tensors.Image, tv_tensors.Mask, tv_tensors.Video)}


_LAZY_CLASSES = tv_stand_ins(LazyTensor) | {torch.Tensor: LazyPlainTensor}
LazyTvImage = _LAZY_CLASSES[tv_tensors.Image]


def tensor_of(view: View, cls: type[LazyTensor] = LazyPlainTensor) -> Any:
    # The last two options bring C++ code's questions to `__torch_dispatch__`: see `take_memory`.
    tensor = torch.Tensor._make_wrapper_subclass(
        cls,
        view.layout.shape,
        dtype=view.storage.dtype,
        device=_CPU,
        dispatch_sizes_strides_policy="sizes",
        dispatch_device=True,
    )
    tensor.lazy_view = view
    return tensor


def as_tv_tensors_do(kind: type, function: Any, arguments: Sequence[Any], result: Any) -> Any:
    """Their calls give plain tensors, but for a few such as `clone`."""
    if isinstance(result, tuple) and not isinstance(result, torch.Size):
        return tuple(as_tv_tensors_do(kind, function, arguments, one) for one in result)
    if not isinstance(result, torch.Tensor):
        return result
    keeps = function in _FORCE_TORCHFUNCTION_SUBCLASS and isinstance(arguments[0], kind)
    if keeps or _must_return_subclass():
        return result if isinstance(result, kind) else result.as_subclass(kind)
    return result.as_subclass(torch.Tensor) if isinstance(result, kind) else result


def is_lazy(value: Any) -> bool:
    """Whether it is a lazy tensor that has not turned real."""
    view = value.lazy_view if isinstance(value, LazyTensor) else None
    return view is not None and not view.storage.is_real


def view_of(value: Any) -> View:
    view = value.lazy_view if isinstance(value, LazyTensor) else None
    if view is None or view.storage.is_real:
        raise Unrecordable
    return view


def real(value: Any, call: str | None = None) -> Any:
    """The real tensor behind a lazy one, which shares its changes. Anything else stays as it is.

    Args:
        call: What reports are to give as the reason.
    """
    if not isinstance(value, LazyTensor):
        return value
    if value.twin is None:
        with torch.inference_mode(False), torch._C.DisableTorchFunction():
            if (view := value.lazy_view) is None:
                with torch._C._DisableTorchDispatch():
                    twin = torch.Tensor.as_subclass(value, value.plain)
            else:
                view.storage.make_real(call)
                twin = view.storage.tensor(view.layout, view.offset)
                twin = twin if value.plain is torch.Tensor else twin.as_subclass(value.plain)
        value.twin = twin
    return value.twin


def call_on_real(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """Turns the lazy arguments real, and calls the function."""
    name = getattr(function, "__name__", None)
    if name in ("__get__", "__set__"):
        name = function.__self__.__name__

    def made_real(value: Any) -> Any:
        if isinstance(value, (list, tuple)) and any(map(_holds_lazy, value)):
            return (list if isinstance(value, list) else tuple)(map(made_real, value))
        return real(value, name)

    plain = [made_real(one) for one in arguments]
    result = function(*plain, **{key: made_real(one) for key, one in options.items()})
    return arguments[0] if plain and result is plain[0] else result


def _holds_lazy(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_holds_lazy, value))
    return isinstance(value, LazyTensor)


def result_like(view: View, planes: list[Plane], found: Outcome) -> LazyTensor:
    """A new tensor with the view's dimensions."""
    shape, _, y, x = view.layout
    return tensor_of(new_view(planes, dense_layout(shape, found.order, y, x), found.dtype))


def upright_result(planes: list[Plane], leading: tuple[int, ...], found: Outcome) -> LazyTensor:
    """A new tensor whose last two dimensions are height and width."""
    image, y = planes[0][0], len(leading)
    shape = *leading, image.height, image.width
    return tensor_of(new_view(planes, dense_layout(shape, found.order, y, y + 1), found.dtype))


def lazy_tensor(
    image: Recorded,
    channels_last: bool = False,
    kind: type = torch.Tensor,
    dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """A tensor [C, H, W] that stands for the image. One that is a single pixel thin is real.

    Args:
        dtype: One that the kernels do not have, to which the finished image is cast.
    """
    source, rows, form, height, width = image
    dtype = dtype or form.dtype
    cls = LazyTvImage if form.kind == "tv_image" else _LAZY_CLASSES[kind]
    if form.kind != "tensor":
        image = Recorded(source, rows, tensor_form(form.dtype, form.channels), height, width)
    shape, order = (form.channels, height, width), (1, 2, 0) if channels_last else (0, 1, 2)
    if height > 1 and width > 1:
        layout = dense_layout(shape, order, 1, 2)
        return tensor_of(new_view(planes_of(image), layout, dtype), cls)
    note_real(source)
    result = torch.empty_strided(shape, dense_strides(shape, order), dtype=dtype, device=_CPU)
    return result.copy_(replay(image)).as_subclass(cls.plain)


def parts_of(value: Any) -> tuple[tuple[Recorded, ...], Arrangement] | None:
    """The images that a lazy tensor is made of, and how. None if it is real, or has to turn so."""
    try:
        view = view_of(value)
        shape, _, y, x = view.layout
        return arranged(view.planes(), shape, view.storage.dtype, y, x)
    except Unrecordable:
        return None
