"""Reads the class id of each pixel from a mask, which is an image file or a video."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import numpy.typing as npt

from torchdali.core.draws import Ints
from torchdali.core.errors import AnnotationError
from torchdali.io.stamp import Stamp
from torchdali.media.image import pillow
from torchdali.media.video import demux
from torchdali.media.video.clip import EncodedClip
from torchdali.media.video.index import Oddity, Video

_PALETTE = (
    "Pass the classes' grey levels or colours as `palette`, and each pixel takes the nearest."
)


def of_file(path: str, palette: Ints | None) -> npt.NDArray[Any]:
    """Return the ids in an image file, as [H, W]."""
    with pillow.opened(path, path) as image:
        has_ids = len(image.getbands()) == 1 and palette is None
        is_lossy = image.format == "JPEG"
        pixels = np.asarray(image if has_ids else image.convert("RGB"))
        alpha = image.getchannel("A").getextrema() if "A" in image.getbands() else (0, 0)
    if alpha[0] != alpha[1] and (pixels == pixels[0, 0]).all():
        raise AnnotationError(path, "its mask is in its alpha", remedy="Save that channel as grey.")
    if is_lossy and palette is None:
        raise AnnotationError(path, "JPEG does not keep class ids", remedy=_PALETTE)
    if pixels.dtype.kind == "f":
        raise AnnotationError(path, "it holds floats", remedy="Save class ids as PNG.")
    return pixels if has_ids else _of_colours(path, pixels.transpose(2, 0, 1), palette)


def of_video(video: Video, frames: Ints, palette: Ints | None) -> npt.NDArray[Any]:
    """Return the ids in some frames of a video, as [T, H, W]."""
    check_video(video, palette)
    pixels = EncodedClip.of_video(video, frames, "TCHW").decode().numpy()
    return _of_colours(video.path, pixels.swapaxes(0, 1), palette)


def check_video(video: Video, palette: Ints | None) -> None:
    if Oddity.CHANGING in video.oddities:
        cause, remedy = Oddity.CHANGING.description, "Save the masks in one size and format."
        raise AnnotationError(video.path, cause, remedy=remedy)
    if palette is not None:
        return
    if video.format.depth and not video.format.full_range:
        cause = "it is YUV of limited range, which does not keep class ids"
    elif video.codec == "mjpeg":
        cause = "JPEG does not keep class ids"
    elif _bits(video.path, video.stamp) > 8:
        cause = "it has over 8 bits, and class ids do not survive scaling to 8"
    else:
        return
    raise AnnotationError(video.path, cause, remedy=_PALETTE)


@functools.lru_cache(maxsize=4096)
def _bits(path: str, stamp: Stamp) -> int:
    with demux.blamed_on(path), demux.opened(path) as stream:
        return stream.codec_context.format.components[0].bits


def _of_colours(path: str, planes: npt.NDArray[np.uint8], palette: Ints | None) -> Any:
    red, green, blue = planes
    if palette is None:
        if not (np.array_equal(red, green) and np.array_equal(red, blue)):
            raise AnnotationError(path, "it has colours, which are no class ids", remedy=_PALETTE)
        return red
    # Masks are long runs of few colours, so only those are compared with the palette.
    packed = (red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue).ravel()
    starts = np.append(0, np.flatnonzero(packed[1:] != packed[:-1]) + 1)
    colours, places = np.unique(packed[starts], return_inverse=True)
    channels = colours[:, None] >> np.array([16, 8, 0]) & 255
    nearest = ((palette**2).sum(1) - 2 * channels @ palette.T).argmin(1).astype(np.int16)
    return np.repeat(nearest[places], np.diff(starts, append=len(packed))).reshape(red.shape)
