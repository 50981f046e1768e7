"""An opened PNG is kept as its bytes, and the GPU decodes it.

The GPU gives what `convert("RGB")` would, which holds all the values of a grey or RGB image. For a
palette image it gets a copy of the file in which each index is its own grey.
"""

from __future__ import annotations

import io
from typing import IO, Any

import numpy as np
from PIL import Image, PngImagePlugin

from torchdali.media.image.png_header import PngHeader, with_indices_as_grey
from torchdali.recording.arena import Bytes
from torchdali.recording.pillow.image import exposed
from torchdali.recording.pillow.value import (
    FORMS,
    TO_GREY,
    Core,
    Size,
    Value,
    of_other_mode,
    of_source,
    with_palette,
)
from torchdali.recording.recorded import FileSource, Recorded, Source, converted_file

_MODES = "RGB", "L", "P", "RGBA", "LA", "1"  # but not 16-bit grey, which converting would clip
# Pillow decodes a smaller image in about the time that making it lazy would take.
FEWEST_PIXELS = 2048


def is_for_gpu(mode: str, size: Size) -> bool:
    return mode in _MODES and size[0] * size[1] >= FEWEST_PIXELS


class Png(FileSource):
    """This is a PNG that looks whole."""

    def __init__(self, content: Bytes, header: PngHeader, name: str) -> None:
        super().__init__(content, name)
        self.header = header
        self.tile: list[Any] | None = None  # once Pillow has parsed it

    def decode(self) -> Image.Image:
        image = self._parsed()
        image.load()
        return image

    def attributes(self, file: IO[bytes]) -> dict[str, Any]:
        """Those that Pillow would have given the image on opening it from that file."""
        image: Any = self._parsed()
        image.png.fp, self.tile = file, list(image.tile)
        return vars(image)

    def _parsed(self) -> Image.Image:
        return PngImagePlugin.PngImageFile(io.BytesIO(self.file_bytes()))

    def value(self, palette: Core) -> Value:
        header = self.header
        mode, size = header[:2]
        if mode in ("RGB", "L"):
            return of_source(self, mode, size, TO_GREY if mode == "L" else ())
        if mode != "P":
            as_rgb = Source(np.frombuffer(self.file_bytes(), np.uint8), self.name)
            return of_other_mode(self, as_rgb, mode, size)
        grey = with_indices_as_grey(self.content.data, header)
        source = _Indices(np.frombuffer(grey, np.uint8), header, self.name)
        recorded = Recorded(source, TO_GREY, FORMS["P"], size[1], size[0])
        return Value(mode, size, lambda: with_palette(source.image.im, palette), recorded, palette)


class _Indices(Png):
    """This is a palette image's file, whose greys are the indices."""

    def decode(self) -> Image.Image:
        image = super().decode()
        return image if image.mode == "L" else converted_file(image, "L")


def load_all_but_pixels(image: Any, header: PngHeader) -> None:
    """Has Pillow take the palette and the chunks after the data, with a core of one pixel."""
    image.tile, image.readonly = [], 0
    image.load_prepare()
    image.fp.seek(header.data_end - header.first_piece)  # `load_end` skips a piece of that length
    image.load_end()


def load_bare(image: Any, header: PngHeader) -> None:
    """The same for a file that has nothing after its data, and that Pillow has not parsed."""
    vars(image).update(tile=[], png=None, _text={})
    image.readonly = 0
    if header.mode == "P":
        Image.Image.load(exposed(image))
    if not vars(image)["_exclusive_fp"]:
        image.fp.seek(header.chunks[-1][1] + 8)
