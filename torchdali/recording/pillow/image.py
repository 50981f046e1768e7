"""`LazyImage` is a Pillow image with a lazy core. When it turns real, it changes its class."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MappingProxyType
from typing import Any, ClassVar

from PIL import Image, ImageFilter

from torchdali.recording.pillow import sixteen_bits
from torchdali.recording.pillow.core import LazyCore
from torchdali.recording.pillow.value import Core, Unsent, Value, of_decoded
from torchdali.recording.recorded import Lazy, Recorded, replay
from torchdali.recording.recorder import current_recorder, note_real
from torchdali.recording.stand_in import StandIn

_BLANK = {name: value for name, value in vars(Image.Image()).items() if name != "info"}


class _Exposed(Image.Image):
    """It shares all attributes with a lazy image, and lets Pillow's methods see the lazy core."""

    __slots__ = ("owner",)
    owner: LazyImage
    _im: Any
    # While a JPEG's own is unread. That never has a key on which the methods act.
    info: Any = MappingProxyType({})

    @property
    def im(self) -> Core:
        return self._im if type(self._im) is LazyCore else super().im

    @im.setter
    def im(self, core: Core) -> None:
        self._im = core if type(core) is LazyCore else LazyCore.of_real(core)

    def load(self) -> Any:
        if self._im is None:
            self.owner.load()
        return Image.Image.load(self) if self.palette else None

    def draft(self, *arguments: Any) -> Any:
        return self.owner.draft(*arguments)

    def getexif(self) -> Image.Exif:
        return self.owner.getexif()


def exposed(image: Any) -> Any:
    if not isinstance(image, LazyImage):
        return image
    twin = object.__new__(_Exposed)
    twin.__dict__, twin.owner = image.__dict__, image
    return twin


def make_real(image: Any, call: str | None = None) -> None:
    """Afterwards it is a plain Pillow image. Several threads may do this at once.

    Args:
        call: What reports are to give as the reason.
    """
    kind, state = type(image), vars(image)
    if issubclass(kind, LazyImage):
        if isinstance(core := state["_im"], LazyCore):
            if call and core.value.recorded:
                note_real(core.value.recorded.source, call)
            state["_im"] = core.real()
        _read_header(state)
        for name in ("unread_info", "jpeg", "png_file"):
            state.pop(name, None)
        image.__class__ = kind.plain


def _read_header(state: dict[str, Any]) -> None:
    """Pillow's parsing of a file costs as much as all the rest, so it waits until it is needed."""
    if (read := state.get("unread_info")) and "info" not in state:
        state["info"] = read()
    if read := state.get("unread_attributes"):
        for name, attribute in read().items():
            state.setdefault(name, attribute)
        state.pop("unread_attributes", None)


def _lazily(name: str, takes: Callable[..., bool] | None = None) -> Any:
    """Pillow's own method of that name, run on the lazy core if `takes` allows the arguments."""

    @functools.wraps(getattr(Image.Image, name))
    def method(self: LazyImage, *arguments: Any, **options: Any) -> Any:
        pillows = getattr(Image.Image, name)  # anew, as a script may have patched it
        if current_recorder() is None or (takes and not takes(*arguments, **options)):
            return pillows(self, *arguments, **options)  # which asks for `im`
        result = pillows(exposed(self), *arguments, **options)
        if isinstance(result, tuple):
            return tuple(derived(one, self) for one in result)
        return derived(result, self) if isinstance(result, Image.Image) else result

    return method


def _lazily_onto(name: str) -> Any:
    """The same for a method that writes another image into this one."""

    @functools.wraps(getattr(Image.Image, name))
    def method(self: LazyImage, *arguments: Any, **options: Any) -> None:
        if current_recorder() is not None:
            self, arguments = exposed(self), tuple(map(exposed, arguments))
            options = {key: exposed(option) for key, option in options.items()}
        getattr(Image.Image, name)(self, *arguments, **options)

    return method


def _is_pillows(name: str) -> bool:
    return getattr(getattr(Image.Image, name), "__globals__", None) is vars(Image)


# These keep the lazy core from code that may pass it on to C.
def _is_plain_conversion(mode: Any = None, *_: Any, **__: Any) -> bool:
    return mode not in ("LAB", "PA")


def _is_pillows_filter(filter: Any = None, *_: Any, **__: Any) -> bool:
    return getattr(getattr(filter, "filter", None), "__module__", "") == ImageFilter.__name__


def _is_table(lut: Any = None, *_: Any, **__: Any) -> bool:
    return not isinstance(lut, Image.ImagePointHandler)


class LazyImage(Image.Image, Lazy, metaclass=StandIn):
    """Its methods are Pillow's. Those listed at the end see the lazy core, and all others `im`."""

    plain: ClassVar[type[Image.Image]] = Image.Image
    _im: Any

    @property
    def value(self) -> Value | None:
        if self._im is None:
            self.load()
        return self._im.value if isinstance(self._im, LazyCore) else None

    @property
    def recorded(self) -> Recorded | None:
        if (value := self.value) is None:
            return None
        if isinstance(value, Unsent) and self.readonly:  # borrowed, so these are as they are now
            value = of_decoded(value.pixels().copy(), value.source.name)
        if isinstance(value, Unsent):
            value.note_real()
        elif value.recorded:
            value.is_shared = True
            if value.mode == sixteen_bits.MODE:
                return sixteen_bits.joined(value.recorded)
        return value.recorded

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__"):
            _read_header(self.__dict__)
        return object.__getattribute__(self, name)

    @property
    def im(self) -> Core:
        make_real(self)
        return self.im

    @im.setter
    def im(self, core: Core) -> None:
        self._im = core
        make_real(self)

    def load(self) -> Any:
        return Image.Image.load(exposed(self))

    def __eq__(self, other: object) -> bool:
        make_real(self)
        if isinstance(other, LazyImage):
            make_real(other)
        return self == other

    def __reduce_ex__(self, protocol: Any) -> Any:
        make_real(self)
        return self.__reduce_ex__(protocol)

    @functools.wraps(Image.Image.convert)
    def convert(self, *arguments: Any, **options: Any) -> Any:
        """Nearly every sample begins by converting RGB to RGB, for which Pillow only copies."""
        if arguments == ("RGB",) and not options and _is_pillows("convert") and _is_pillows("copy"):
            value = value_of(self)
            if value and value.recorded and value.mode == "RGB":
                return with_value(self, value)
        return self._convert(*arguments, **options)

    _convert = _lazily("convert", _is_plain_conversion)
    copy = __copy__ = _lazily("copy")
    crop = _lazily("crop")
    filter = _lazily("filter", _is_pillows_filter)
    getchannel = _lazily("getchannel")
    getpalette = _lazily("getpalette")
    point = _lazily("point", _is_table)
    reduce = _lazily("reduce")
    resize = _lazily("resize")
    split = _lazily("split")
    thumbnail = _lazily("thumbnail")
    transpose = _lazily("transpose")
    paste = _lazily_onto("paste")
    _Image__transformer = _lazily_onto("_Image__transformer")  # the last step of `transform`


def derived(result: Any, parent: Image.Image) -> Any:
    """Finishes an image that Pillow has made from an exposed one."""
    state, read = vars(result), vars(parent).get("unread_info")
    is_lazy = isinstance(state["_im"], LazyCore)
    if is_lazy:
        result.__class__ = LazyImage
    if read and "info" not in vars(parent):
        if is_lazy:
            del state["info"]
            state["unread_info"] = read
        else:
            result.info = read()
    return result


def with_value(parent: Image.Image | None, value: Value) -> LazyImage:
    """An image of that value, with the parent's `info` and palette."""
    core, inherited = LazyCore(value), {} if parent is None else vars(parent)
    palette = inherited.get("palette") if value.mode == "P" else None
    if inherited.get("info") or (value.mode == "P" and not palette):
        return derived(exposed(parent)._new(core), parent)  # type: ignore[arg-type]
    # With no `info` to copy, this takes a third of the time.
    image = object.__new__(LazyImage)
    state = image.__dict__ = dict(_BLANK, _im=core, _mode=value.mode, _size=value.size)
    state["palette"] = palette and palette.copy()
    if "unread_info" in inherited and "info" not in inherited:
        state["unread_info"] = inherited["unread_info"]
    else:
        state["info"] = {}
    return image


def value_of(image: Any) -> Value | None:
    """None for anything but a lazy image on a thread that records."""
    return image.value if isinstance(image, LazyImage) and current_recorder() else None


def loaded_value(image: Any) -> Value | None:
    """That of a lazy image, unless `load` has yet to read a file or to apply a palette."""
    if not isinstance(image, LazyImage) or (image.palette and image.palette.dirty):
        return None
    return core.value if type(core := vars(image)["_im"]) is LazyCore else None


def lazy_image(recorded: Recorded) -> Image.Image:
    """The grey or RGB image that those rows make. Their form is that of a PIL image."""
    mode, size = "L" if recorded.form.channels == 1 else "RGB", (recorded.width, recorded.height)
    value = Value(mode, size, lambda: replay(recorded).im, recorded)
    value.is_shared = True
    return with_value(None, value)
