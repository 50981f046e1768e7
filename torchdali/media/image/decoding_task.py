"""The task of a decoding process that decodes image files with Pillow. It imports no NumPy."""

from __future__ import annotations

import functools
import io
import os
import pickle
import stat
import sys
import warnings
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from PIL import Image

from torchdali.media.decoding_process import BLOCK_BYTES, Parent
from torchdali.media.image import jpeg_limits, pillow_setup, pixels, webp

_ALIGNMENT = 256
# A TIFF is read at once, or else libtiff maps the file and takes a page fault for every 64 KB, and
# Pillow makes dozens of system calls for the tags. A large one may have many pages that go unused.
_TIFF_STARTS, _MOST_READ_AT_ONCE = (b"II", b"MM"), 4 << 20

# A file's bytes, its path, or the path, offset and size of a part of another file.
Source = bytes | bytearray | pickle.PickleBuffer | str | tuple[str, int, int]


class Picture(NamedTuple):
    """Where a decoded file's pixels are, and what else was learnt of it."""

    offset: int
    width: int
    height: int
    pixel_bytes: int
    format: str
    is_clipped: bool
    prefix: bytes = b""
    warnings: tuple[tuple[str, type[Warning], str, int], ...] = ()  # text, kind, file and line

    @property
    def end(self) -> int:
        return self.offset + self.width * self.height * self.pixel_bytes


class ImageTask(NamedTuple):
    """Files to decode. The reply is a list of `Picture` or None, for as many as fit the block."""

    setup: bytes  # a pickled `Setup`
    folder: str  # where relative paths start
    sources: list[Source]
    exif_transpose: bool

    @property
    def library(self) -> str:
        return "PIL"

    @property
    def fits_the_block(self) -> bool:
        return False

    def run(self, parent: Parent) -> list[Picture | None]:
        formats = _set_up(self.setup)
        pictures: list[Picture | None] = []
        offset = 0
        for source in self.sources:
            try:
                picture = self._decode(parent, formats, source, offset)
            except Exception:
                pictures.append(None)
                continue
            if picture is None:
                break
            pictures.append(picture)
            offset = -(-picture.end // _ALIGNMENT) * _ALIGNMENT
            if 2 * offset - picture.offset > BLOCK_BYTES:  # another like it would not fit
                break
        return pictures

    def _decode(
        self, parent: Parent, formats: list[str], source: Source, offset: int
    ) -> Picture | None:
        """None if it has to wait for an empty block."""
        with warnings.catch_warnings(record=True) as caught, self._open(parent, source) as file:
            warnings.simplefilter("always")
            prefix = file.read(pillow_setup.PREFIX_BYTES)
            if "WEBP" in formats and (still := webp.read_bare(prefix, file)):
                if offset and offset + still.byte_count > BLOCK_BYTES:
                    return None
                if still.decode_to(parent.room(offset, still.byte_count)):
                    return Picture(offset, *still.size, webp.PIXEL_BYTES, "WEBP", False, prefix)
            with Image.open(file, formats=formats) as image:
                most = pixels.PIXEL_BYTES.get(image.mode, 4) * image.width * image.height
                if offset and offset + most > BLOCK_BYTES:
                    return None
                jpeg_limits.check_image(image, "")
                name, is_clipped = pixels.format_of(image), pixels.is_deep_grey(image)
                ready = self._write(image, functools.partial(parent.room, offset))
        given = tuple((str(one.message), one.category, one.filename, one.lineno) for one in caught)
        step = pixels.PIXEL_BYTES[ready.mode]
        return Picture(offset, ready.width, ready.height, step, name, is_clipped, prefix, given)

    def _write(self, image: Any, room: Callable[[int], memoryview]) -> Image.Image:
        """Puts the pixels in the block, and gives an image of their size and mode."""
        if image.format == "WEBP" and not self.exif_transpose and hasattr(image, "_get_next"):
            # libwebp gives four bytes a pixel. Loading would only copy those, in a tenth more time.
            size = pixels.byte_count(image)
            room(size)[:size] = image._get_next()[0]
            return image
        pixels.load(image, self.exif_transpose)
        ready = pixels.for_kernels(image)
        pixels.copy_to(ready, room(pixels.byte_count(ready)))
        return ready

    def _open(self, parent: Parent, source: Source) -> IO[bytes]:
        if not isinstance(source, (str, tuple)):
            return io.BytesIO(source)
        path = os.path.join(self.folder, source if isinstance(source, str) else source[0])
        status = os.stat(path)
        # A path such as /dev/fd/5 means something else here than in the parent.
        if not stat.S_ISREG(status.st_mode) or os.path.samestat(
            status, os.fstat(parent.memory_number)
        ):
            raise OSError(path)
        if isinstance(source, str):
            buffered = open(path, "rb")
            if status.st_size > _MOST_READ_AT_ONCE or buffered.peek()[:2] not in _TIFF_STARTS:
                return buffered
            with buffered:
                return io.BytesIO(os.pread(buffered.fileno(), status.st_size, 0))
        with open(path, "rb", buffering=0) as file:
            data = os.pread(file.fileno(), source[2], source[1])
        if len(data) < source[2]:
            raise OSError(path)
        return io.BytesIO(data)


@functools.lru_cache(maxsize=1)
def _set_up(setup: bytes) -> list[str]:
    """Sets Pillow up as the script has, and gives the formats to try."""
    formats = pillow_setup.adopt(pickle.loads(setup))
    if avif := sys.modules.get("PIL.AvifImagePlugin"):  # the other cores have files too
        vars(avif)["DEFAULT_MAX_THREADS"] = avif.DEFAULT_MAX_THREADS or 1
    return formats
