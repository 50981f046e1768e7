"""`EncodedImage`, which carries an image's file or bytes from a dataset to the loader's decoder."""

from __future__ import annotations

import contextlib
import os
import stat
import warnings
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import register_pytree_node

from torchdali.core.errors import DecodeError
from torchdali.core.secrets import local_path, shown
from torchdali.io import cached_files
from torchdali.io.cached_files import Encoded
from torchdali.io.ram_cache import active_cache
from torchdali.io.remote import DamagedArchive, Remote
from torchdali.io.urls import is_url
from torchdali.media.image import pillow
from torchdali.media.image.jpeg_size import jpeg_size


class EncodedImage:
    """An image file that is left for the loader to decode.

    It stands in for `Image.open(source).convert("RGB")`. Pass it to a transform from `defer`, or
    return it from your dataset to get a uint8 `[3, H, W]` tensor. Its bytes are read at once, so a
    buffer or a file may be reused. A bad file raises `DecodeError` only when the image is used.

    Args:
        source: A path, bytes, a binary file, a one-dimensional uint8 array or tensor, or an
            undecoded image of Hugging Face's `datasets`.
        exif_transpose: Whether to turn the image upright, as its EXIF orientation says. By default
            only Hugging Face's images are turned, as `datasets` does.

    Raises:
        TypeError: If `source` is none of those.

    Example:
        >>> transform = td.defer(v2.Compose([v2.CenterCrop(32), v2.ToImage()]))
        >>> transform(td.EncodedImage("photo.jpg")).shape
        torch.Size([3, 32, 32])
    """

    mode = "RGB"
    decoded_format: str | None = None  # that of its file, once `decode` has seen it
    _size: tuple[int, int] | None = None

    def __init__(
        self,
        source: str | os.PathLike[str] | bytes | IO[bytes] | Any,
        exif_transpose: bool | None = None,
    ) -> None:
        is_cell = isinstance(source, Mapping)
        self.exif_transpose = is_cell if exif_transpose is None else bool(exif_transpose)
        self.data, self.name = data_and_name(source, "EncodedImage")

    @classmethod
    def unread(cls, source: Encoded, exif_transpose: bool, name: str | None = None) -> EncodedImage:
        """Of a source that stays as it is. Only a path needs no name."""
        image = cls.__new__(cls)
        image.exif_transpose = exif_transpose
        image.data, image.name = source, name or str(source)
        return image

    @property
    def size(self) -> tuple[int, int]:
        """The `(width, height)` in pixels, which is read from the header alone.

        Raises:
            DecodeError: If the file has no header that can be read.

        Example:
            >>> td.EncodedImage("photo.jpg").size
            (64, 48)
        """
        if self._size is None and not self.exif_transpose:
            self._size = jpeg_size(self.data)
        if self._size is None:
            width, height, orientation = pillow.header(self.data, self.name, self.exif_transpose)
            self._size = (height, width) if orientation > 4 else (width, height)
        return self._size

    @property
    def width(self) -> int:
        """The width in pixels.

        Example:
            >>> td.EncodedImage("photo.jpg").width
            64
        """
        return self.size[0]

    @property
    def height(self) -> int:
        """The height in pixels.

        Example:
            >>> td.EncodedImage("photo.jpg").height
            48
        """
        return self.size[1]

    def convert(self, mode: str) -> EncodedImage | Image.Image:
        """Give the image in one of Pillow's modes.

        Args:
            mode: A mode such as `"RGB"` or `"L"`.

        Returns:
            This same object for `"RGB"`. For any other mode, a PIL image that is decoded on the
            CPU.

        Raises:
            DecodeError: If the file has to be decoded and is bad.

        Example:
            >>> td.EncodedImage("photo.jpg").convert("L").mode
            'L'
        """
        return self if mode == "RGB" else self.decode(mode=mode)

    def decode(self, notes: dict[str, str] | None = None, mode: str = "RGB") -> Image.Image:
        """Warnings go into `notes`, or are given at once if there is none."""
        own: dict[str, str] = {}
        image, self.decoded_format = pillow.decode(
            self.data, self.name, self.exif_transpose, own if notes is None else notes, mode
        )
        for topic, text in own.items():
            if topic not in _warned:
                _warned.add(topic)
                warnings.warn(text, stacklevel=3)
        return image

    def __enter__(self) -> EncodedImage:
        return self

    def __exit__(self, *exception: object) -> None:
        return None

    def __repr__(self) -> str:
        return f"EncodedImage({shown(self.name)})"


_warned: set[str] = set()

# v2 transforms flatten their input, and would pass a type that they do not know through unchanged.
# One that is called without `defer` gets the decoded image instead.
register_pytree_node(
    EncodedImage, lambda image: ([image.decode()], None), lambda leaves, _: next(iter(leaves))
)


def data_and_name(source: Any, taker: str) -> tuple[Encoded, str]:
    """What to keep of a source, and what errors call it."""
    if isinstance(source, Mapping):
        return _of_record(source, taker)
    if isinstance(source, (str, os.PathLike)):
        path = local_path(source)
        try:
            return _path_or_bytes(path), path
        except (OSError, ValueError):  # the decoder reports the cause, under `on_error`
            return path, path
    data = np.frombuffer(_bytes_of(source, taker), np.uint8)
    name = getattr(source, "name", None)
    return data, shown(name) if isinstance(name, str) else f"<{data.size} bytes>"


def _of_record(record: Mapping[str, Any], taker: str) -> tuple[Encoded, str]:
    content, path = record.get("bytes"), record.get("path")
    if content is None and path is None:
        raise TypeError(
            f'{taker} takes a dict with "bytes" or a "path", and this one, with the keys '
            f"{list(record)}, has neither. Pass the row's image column."
        )
    if content is None:
        path = os.fsdecode(path or "")
        return _fetched(path) if is_url(path) else data_and_name(path, taker)
    data, name = data_and_name(content, taker)
    return data, shown(os.fsdecode(path)) if path else name


def _fetched(url: str) -> tuple[Encoded, str]:
    """What cannot be had is kept as a path, which the decoder then reports as missing."""
    name = shown(url)
    try:
        return np.frombuffer(Remote(url, {}).whole(), np.uint8), name
    except FileNotFoundError:
        return name, name
    except DamagedArchive:
        return name, f"{name} (its archive is damaged)"


def _path_or_bytes(path: str) -> Encoded:
    """The path stands only for what is no image, so that decoding it reports why."""
    absolute = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    cache = active_cache()
    if cache is not None and cached_files.stamp_if_unchanged(absolute, cache):
        if isinstance(data := cached_files.through(absolute, cache), np.ndarray):
            return data
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        return absolute
    if status.st_size > cached_files.MAX_READ_BYTES:
        try:
            pillow.header(absolute, path, False)
        except DecodeError:
            return absolute
    with open(path, "rb", buffering=0) as file:
        return np.frombuffer(file.readall(), np.uint8)


def _bytes_of(source: Any, taker: str) -> bytes:
    if hasattr(source, "read"):
        with contextlib.suppress(AttributeError, OSError):  # a stream cannot be rewound
            source.seek(0)
        source = source.read()
    if isinstance(source, torch.Tensor):
        source = source.numpy(force=True)
    if isinstance(source, (bytes, bytearray, memoryview)):
        return bytes(source)
    if isinstance(source, np.ndarray) and source.dtype == np.uint8 and source.ndim == 1:
        return source.tobytes()
    raise TypeError(
        f"{taker} takes a path, bytes, a binary file or a 1-D uint8 array, not "
        f"{type(source).__name__}. Pass decoded pixels straight to defer(transform)."
    )
