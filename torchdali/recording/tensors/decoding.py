"""These handlers stand for torchvision's functions that decode an image into a tensor."""

from __future__ import annotations

import functools
import io
import os
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.io import ImageReadMode

from torchdali.core.errors import DecodeError
from torchdali.io.cached_files import MAX_READ_BYTES
from torchdali.media.image import jpeg_limits
from torchdali.media.image.jpeg_header import JpegHeader, jpeg_header
from torchdali.media.image.png_header import PngHeader, has_right_crcs, png_header
from torchdali.pipeline.ops import Code, Row, Style
from torchdali.recording.pillow.png import FEWEST_PIXELS
from torchdali.recording.pillow.value import MAX_SENT_PIXELS
from torchdali.recording.recorded import Recorded, Source
from torchdali.recording.recorder import current_recorder, note_real, recording
from torchdali.recording.tensors.planes import require, tensor_form
from torchdali.recording.tensors.tensor import lazy_tensor

# A file's rows start from RGB, and a grey one's three channels are alike.
_ONE_CHANNEL = (Row(Code.CHANNEL, Style("v1", torch.uint8, 3), (0,)),)
# By the file's mode and the mode asked for. torchvision's grey of a colour file is not Pillow's.
_CHANNELS = {
    ("RGB", ImageReadMode.UNCHANGED): 3,
    ("RGB", ImageReadMode.RGB): 3,
    ("L", ImageReadMode.UNCHANGED): 1,
    ("L", ImageReadMode.GRAY): 1,
    ("L", ImageReadMode.RGB): 3,
}


def decode_image(
    function: Any,
    given: Any,
    mode: Any,
    apply_exif_orientation: Any,
) -> Any:
    """A file that the GPU decodes stays encoded. Any other goes on as a source of pixels."""
    recorder = current_recorder()
    assert recorder is not None
    is_path = isinstance(given, (str, os.PathLike))
    name, data = (os.fsdecode(given), _read(given)) if is_path else ("<bytes>", _bytes_of(given))
    wanted = ImageReadMode[mode.upper()] if isinstance(mode, str) else mode
    if (image := _encoded(data, name, wanted, apply_exif_orientation)) is not None:
        result = lazy_tensor(image, channels_last=True)
    elif cause := jpeg_limits.excess(data):
        raise DecodeError(name, cause)
    else:
        with recording(None):
            pixels = function(given, mode=mode, apply_exif_orientation=apply_exif_orientation)
        result = _decoded(pixels, name)
        recorder.decoded[None] += 1
    recorder.opened += 1
    return result


def decode_png(function: Any, given: Any, mode: Any, apply_exif_orientation: Any) -> Any:
    require(_bytes_of(given).startswith(b"\x89PNG"))
    return decode_image(function, given, mode, apply_exif_orientation)


def decode_jpeg(
    function: Any, given: Any, mode: Any, device: Any, apply_exif_orientation: Any
) -> Any:
    require(str(device) == "cpu" and isinstance(given, (list, torch.Tensor)) and len(given))
    for one in given if isinstance(given, list) else [given]:
        require(isinstance(one, torch.Tensor) and _bytes_of(one[:1]) != b"\x89")  # as PNGs begin
    if isinstance(given, list):
        return [decode_image(function, one, mode, apply_exif_orientation) for one in given]
    return decode_image(function, given, mode, apply_exif_orientation)


def _read(path: Any) -> bytes:
    """Nothing for a file that is torchvision's to read, or to complain of."""
    try:
        if not 0 < os.stat(path).st_size <= MAX_READ_BYTES:  # a pipe's size is 0
            return b""
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _bytes_of(tensor: Any) -> bytes:
    require(type(tensor) is torch.Tensor and tensor.dtype == torch.uint8 and tensor.ndim == 1)
    fits = tensor.is_contiguous() and len(tensor) <= MAX_READ_BYTES
    return tensor.numpy().tobytes() if fits else b""


def _encoded(data: bytes, name: str, mode: Any, may_turn: bool) -> Recorded | None:
    header = _of_jpeg(data, may_turn) or _of_png(data, may_turn)
    if header is None or (channels := _CHANNELS.get((header.mode, mode))) is None:
        return None
    source, rows = Source(np.frombuffer(data, np.uint8), name), _ONE_CHANNEL * (channels == 1)
    return Recorded(source, rows, tensor_form(torch.uint8, channels), *header.size[::-1])


def _of_jpeg(data: bytes, may_turn: bool) -> JpegHeader | None:
    header = jpeg_header(data)
    if header is None or (may_turn and b"Exif" in data[: header.scan]):
        return None
    return header if _decoders_agree() else None


def _of_png(data: bytes, may_turn: bool) -> PngHeader | None:
    """Unlike Pillow, torchvision keeps 16 bits, and checks the CRC of every chunk."""
    header = png_header(data)
    if header is None or header.depth != 8 or header.size[0] * header.size[1] < FEWEST_PIXELS:
        return None
    if header.has(b"tRNS") or (may_turn and header.has(b"eXIf")):
        return None
    return header if header.mode in ("RGB", "L") and has_right_crcs(data, header) else None


@functools.cache
def _decoders_agree() -> bool:
    """Ours gives the pixels of Pillow's, but torchvision may be built with another JPEG library."""
    noise = np.random.default_rng(0).integers(0, 256, (19, 21, 3), np.uint8)
    with recording(None), io.BytesIO() as file:
        Image.fromarray(noise).save(file, "JPEG", subsampling="4:2:0")
        data = torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8)
        theirs = torch.ops.image.decode_image(data, ImageReadMode.RGB.value, False)
        return np.array_equal(theirs.permute(1, 2, 0).numpy(), np.asarray(Image.open(file)))


def _decoded(pixels: torch.Tensor, name: str) -> torch.Tensor:
    if pixels.ndim != 3 or pixels.dtype != torch.uint8 or len(pixels) not in (1, 3):
        reason = "decoding an image that is not 8-bit grey or RGB"
    elif pixels[0].numel() > MAX_SENT_PIXELS:
        reason = "decoding a large image that the GPU does not decode"
    elif not (interleaved := pixels.permute(1, 2, 0)).is_contiguous():
        reason = "decoding an image that its EXIF data turns"
    else:
        form = tensor_form(torch.uint8, len(pixels))
        image = Recorded(Source(interleaved.numpy(), name), (), form, *pixels.shape[1:])
        return lazy_tensor(image, channels_last=True)
    note_real(Source(pixels.numpy(), name), reason)
    return pixels
