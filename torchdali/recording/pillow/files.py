"""Opening a file gives a lazy image, through the openers that Pillow's plugins have registered.

A file that the GPU decodes is kept as its bytes. Any other is decoded by Pillow when and where it
would be without recording, and goes on as a source of pixels.
"""

from __future__ import annotations

import abc
import functools
import io
import os
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from PIL import (
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    ImageFile,
    ImagePalette,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from torchdali.io.cached_files import MAX_READ_BYTES
from torchdali.media.image import jpeg_limits
from torchdali.media.image.jpeg_header import JpegHeader, jpeg_header
from torchdali.media.image.pixels import format_of
from torchdali.media.image.png_header import (
    START_BYTES,
    PngHeader,
    bare_palette,
    mode_and_size,
    png_header,
)
from torchdali.recording.arena import Arena, Bytes
from torchdali.recording.pillow.core import LazyCore
from torchdali.recording.pillow.image import LazyImage, make_real
from torchdali.recording.pillow.png import Png, is_for_gpu, load_all_but_pixels, load_bare
from torchdali.recording.pillow.value import TO_GREY, of_decoded, of_other_mode, of_source
from torchdali.recording.recorded import FileSource, Source
from torchdali.recording.recorder import current_recorder, note_decoded, recording
from torchdali.recording.replacements import replace
from torchdali.recording.stand_in import StandIn

_FILE_CLASSES = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    WebPImagePlugin.WebPImageFile,
    BmpImagePlugin.BmpImageFile,
    PpmImagePlugin.PpmImageFile,
    TiffImagePlugin.TiffImageFile,
    GifImagePlugin.GifImageFile,
)
# Pillow asks for these in loading or closing any file, which is no reason to parse its header.
_BEFORE_PARSING = {"_im": None, "palette": None, "_fp": None, "map": None}


class _Jpeg(FileSource):
    """This is a JPEG that the GPU decodes. Pillow parses it at most once, if anything asks."""

    def __init__(self, content: Bytes, header: JpegHeader, name: str) -> None:
        super().__init__(content, name)
        self.header = header
        self._attributes: dict[str, Any] = {}
        self._undecoded: Image.Image | None = None

    def attributes(self) -> dict[str, Any]:
        """Those that Pillow gives the image on opening it."""
        if not self._attributes:
            self._undecoded = self._parsed()
            self._attributes = dict(vars(self._undecoded))
        return self._attributes

    @property
    def tile(self) -> list[Any]:
        return self.attributes()["tile"]

    def info(self) -> dict[Any, Any]:
        return self.attributes()["info"].copy()

    def decode(self) -> Image.Image:
        self.attributes()
        image, self._undecoded = self._undecoded or self._parsed(), None
        image.load()
        return image

    def _parsed(self) -> Image.Image:
        return JpegImagePlugin.JpegImageFile(io.BytesIO(self.file_bytes()))


class LazyFile(LazyImage):
    """An opened file is of a class that derives from this one and from its plugin's class."""

    jpeg: _Jpeg | None = None
    png_file: Png | None = None
    fp: Any
    filename: Any
    tile: list[Any]

    def load(self) -> Any:
        if self._im is None:
            # Pillow has errors of its own for a closed file.
            is_open = self.fp is not None and not getattr(self.fp, "closed", False)
            if is_open and self.jpeg and self._is_as_opened(self.jpeg):
                self._take_jpeg(self.jpeg)
            elif is_open and self.png_file and self._is_as_opened(self.png_file):
                self._take_png(self.png_file)
            else:
                self._decode()
        return super().load()

    def _is_as_opened(self, file: _Jpeg | Png) -> bool:
        """`draft` changes what is decoded."""
        has_other_tile = "tile" in vars(self) and self.tile != file.tile
        return (self.mode, self.size) == file.header[:2] and not has_other_tile

    def _take_jpeg(self, jpeg: _Jpeg) -> None:
        """Leaves the image and its file as decoding would."""
        if self.mode == "CMYK":  # which is rare, so its bytes are copied out of the arena
            as_rgb = Source(jpeg.content.copy(), jpeg.name)
            value = of_other_mode(jpeg, as_rgb, self.mode, self.size)
        else:
            value = of_source(jpeg, self.mode, self.size, TO_GREY if self.mode == "L" else ())
        self._im = LazyCore(value)
        self.tile, self.readonly = [], 0
        if not self._exclusive_fp:
            blocks = -(-jpeg.header.end // ImageFile.MAXBLOCK)
            self.fp.seek(min(blocks * ImageFile.MAXBLOCK, jpeg.content.size))
        self._let_go_of_file()

    def _take_png(self, file: Png) -> None:
        """Likewise."""
        lazy_class, is_parsed = type(self), "png" in vars(self)
        if is_parsed:
            make_real(self)
        self._im = Image.core.new(self.mode, (1, 1))
        try:
            (load_all_but_pixels if is_parsed else load_bare)(self, file.header)
        finally:
            palette = self._im.crop((0, 0, 1, 1))  # some releases have put a whole core there
            self._im, self.__class__ = LazyCore(file.value(palette)), lazy_class
        self._let_go_of_file()

    def _let_go_of_file(self) -> None:
        if self._exclusive_fp and self._close_exclusive_fp_after_loading:
            self.fp.close()
        self.fp = None

    def _decode(self) -> None:
        lazy_class, name = type(self), _name(self.fp, self.filename)
        if not self.jpeg:
            jpeg_limits.check_image(self, name)
        make_real(self)
        with recording(None):
            self.load()
        note_decoded(format_of(self))
        self._im = LazyCore(of_decoded(self._im, name, bool(self.readonly)))
        self.__class__ = lazy_class

    def seek(self, frame: int) -> None:
        make_real(self)
        self.seek(frame)


class _LikeItsFileClass(StandIn, abc.ABCMeta):
    """Pillow's file classes are abstract base classes, in some releases."""


@functools.cache
def _lazy_class(plain: Any) -> Any:
    return _LikeItsFileClass(plain.__name__, (LazyFile, plain), {"plain": plain})


def _name(file: Any, filename: Any) -> str:
    name = filename or getattr(file, "name", None)
    return os.fsdecode(name) if isinstance(name, (str, bytes)) else "<bytes>"


def _content_of(file: IO[bytes], arena: Arena | None) -> Bytes:
    """All of a file that is at its start, or as much as the GPU's decoders take."""
    if type(file) is not io.BufferedReader or type(file.raw) is not io.FileIO:
        return np.frombuffer(file.read(MAX_READ_BYTES), np.uint8)
    # `read` would allocate as much as it is asked for, and copy what it has buffered.
    size = os.fstat(descriptor := file.fileno()).st_size
    if size > MAX_READ_BYTES:
        size = 0
    content = arena.read(descriptor, size) if arena else None
    return np.frombuffer(os.pread(descriptor, size, 0), np.uint8) if content is None else content


def _open(factory: Callable[..., Any], file: IO[bytes], filename: Any) -> Image.Image:
    image = factory(file, filename)
    image.__class__ = _lazy_class(image.__class__)
    return image


def _unparsed(plain: Any, file: IO[bytes], filename: Any, header: JpegHeader | PngHeader) -> Any:
    """An opened image that still lacks most attributes. The caller says where they come from."""
    image = object.__new__(_lazy_class(plain))
    vars(image).update(_BEFORE_PARSING, _mode=header.mode, _size=header.size)
    image.fp, image.filename, image.readonly = file, filename, 1
    return image


def _open_jpeg(factory: Callable[..., Any], file: IO[bytes], filename: Any) -> Image.Image:
    arena = recorder.arena if (recorder := current_recorder()) else None
    content = _content_of(file, arena)
    header = jpeg_header(content.data)
    jpeg = header and _Jpeg(content, header, _name(file, filename))
    if jpeg and arena:
        arena.lend_to(jpeg)
    if not jpeg or jpeg.header.has_more_pictures:  # which gives it another class
        file.seek(0)
        image: Any = _open(factory, file, filename)
    else:
        file.seek(jpeg.header.scan)
        image = _unparsed(JpegImagePlugin.JpegImageFile, file, filename, jpeg.header)
        image.unread_info, image.unread_attributes = jpeg.info, jpeg.attributes
    image.jpeg = jpeg
    return image


def _open_png(factory: Callable[..., Any], file: IO[bytes], filename: Any) -> Image.Image:
    png = _png_of(file, filename)
    palette = bare_palette(png.content.data, png.header) if png else None
    if png is None or palette is None:
        file.seek(0)
        image: Any = _open(factory, file, filename)
        if png:
            png.tile = list(image.tile)
    else:
        file.seek(png.header.data_start)
        image = _unparsed(factory, file, filename, png.header)
        image.unread_attributes = functools.partial(png.attributes, file)
        vars(image).update(info={}, _fp=file)
        if png.header.mode == "P":
            image.palette = ImagePalette.raw("RGB", palette)
    image.png_file = png
    return image


def _png_of(file: IO[bytes], filename: Any) -> Png | None:
    """None if Pillow is to decode it."""
    if not (found := mode_and_size(file.read(START_BYTES))) or not is_for_gpu(*found):
        return None
    file.seek(0)
    # The GPU gets a copy of a file in any other mode.
    recorder = current_recorder() if found[0] in ("RGB", "L") else None
    arena = recorder.arena if recorder else None
    content = _content_of(file, arena)
    header = png_header(content.data)
    png = Png(content, header, _name(file, filename)) if header else None
    if png and arena:
        arena.lend_to(png)
    return png


_OPENERS: dict[Any, Callable[..., Image.Image]] = {
    JpegImagePlugin.jpeg_factory: _open_jpeg,
    PngImagePlugin.PngImageFile: _open_png,
}


def _opener(registered: tuple[Callable[..., Any], Any]) -> tuple[Callable[..., Any], Any]:
    factory, accept = registered
    open_lazily = _OPENERS.get(factory, _open)

    def opener(file: IO[bytes], filename: Any) -> Image.Image:
        if (recorder := current_recorder()) is None:
            return factory(file, filename)
        image = open_lazily(factory, file, filename)
        recorder.opened += 1
        return image

    vars(opener)["__wrapped__"] = factory
    return opener, accept


for _file_class in _FILE_CLASSES:
    replace(Image.OPEN, _file_class.format, _opener)
