"""Small image files with which a decoder is tried out, and the pixels that it should give."""

from __future__ import annotations

import io
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from torchdali.cuda.jpeg_decoder import LAYOUTS

# The layouts that only our own decoder takes, each with a mode and what Pillow saves it with.
_OTHERS: list[tuple[str, str, dict[str, Any]]] = [
    ("SEQUENTIAL", "CMYK", {"format": "JPEG", "quality": 90}),
    ("PROGRESSIVE", "RGB", {"format": "JPEG", "quality": 90, "progressive": True}),
    ("PNG", "RGB", {"format": "PNG"}),
    ("PNG", "P", {"format": "PNG"}),
]


def _saved(mode: str, **options: Any) -> bytes:
    """A picture of odd size, with detail in every plane."""
    coarse = np.random.default_rng(0).integers(32, 224, (12, 12, 3), np.uint8)
    Image.fromarray(coarse).resize((75, 75)).convert(mode).save(file := io.BytesIO(), **options)
    return file.getvalue()


def trial_jpeg(layout: str) -> bytes:
    """A plain baseline JPEG with that layout."""
    mode, subsampling = "L" if layout == "GREY" else "RGB", {"422": 1, "440": 1, "420": 2}
    file = _saved(mode, format="JPEG", quality=90, subsampling=subsampling.get(layout, 0))
    if layout != "440":
        return file
    # Pillow cannot write 4:4:0. A square 4:2:2 file has as many blocks, so it is relabelled.
    return file.replace(b"\x00\x4b\x03\x01\x21", b"\x00\x4b\x03\x01\x12", 1)


def trial_files(layouts: Collection[str]) -> list[tuple[str, bytes]]:
    """Files of one size for those layouts, each after its layout's name."""
    plain = [(layout, trial_jpeg(layout)) for layout in LAYOUTS if layout in layouts]
    return plain + [(name, _saved(mode, **how)) for name, mode, how in _OTHERS if name in layouts]


def pillow_pixels(files: Iterable[bytes]) -> npt.NDArray[np.uint8]:
    """What a decoder should make of them, as [N, H, W, 3], whatever the user's pixel limit."""
    opened = (
        (PngImageFile if file[1:4] == b"PNG" else JpegImageFile)(io.BytesIO(file)) for file in files
    )
    return np.stack([np.array(image.convert("RGB")) for image in opened])
