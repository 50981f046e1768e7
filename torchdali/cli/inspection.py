"""Examines one image or video for `torchdali check`, to tell whether it is bad or slow to load."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchdali.core.errors import DecodeError
from torchdali.core.plurals import counted
from torchdali.cuda.nvdec import refusal
from torchdali.media.image import jpeg_coding, pillow, pixels
from torchdali.media.video import demux, indexer, pyav
from torchdali.media.video.index import INCOMPLETE, Video, plan
from torchdali.media.video.index_store import IndexStore
from torchdali.native.abi import CONSTANTS

_LEAST_SIDES = {"h264": (48, 16), "hevc": (144, 144), "vp9": (128, 128)}  # of an H100's NVDEC
_LONG_GOP = 300  # encoders leave at most 250 frames between keyframes by default


class Verdict(NamedTuple):
    """Why a file cannot be loaded, or why it is slow. Both are None for a sound, fast one."""

    bad: str | None = None
    slow: str | None = None
    format: str | None = None  # of a sound image


def inspect_image(decodes: bool, path: str) -> Verdict:
    try:
        with warnings.catch_warnings(), pillow.opened(path, path) as image:
            warnings.simplefilter("ignore")  # of Pillow's, on large images and odd metadata
            slow = _why_pillow(path, image)
            if decodes:
                image.convert("RGB")
    except DecodeError as error:
        return Verdict(bad=error.cause)
    return Verdict(slow=slow and f"Pillow decodes it: {slow}", format=pixels.format_of(image))


def _why_pillow(path: str, image: Any) -> str | None:
    if image.format not in ("JPEG", "MPO", "PNG"):
        return f"it is {image.format}"
    if image.format == "PNG" and image.get_format_mimetype() == "image/apng":
        return "it is an animated PNG"
    if os.path.getsize(path) > CONSTANTS["MAX_FILE_BYTES"]:
        return "it is over 64 MB"
    return None if image.format == "PNG" else jpeg_coding.why_for_pillow(Path(path).read_bytes())


def inspect_video(store: IndexStore, decodes: bool, path: str) -> Verdict:
    try:
        with demux.blamed_on(path := os.path.join(os.getcwd(), path)):
            video = store.current(path) or indexer.index(path, for_many_clips=False)
        if flaws := video.oddities & INCOMPLETE:
            usable = len(video.ticks) - len(video.lost_frames)
            return Verdict(bad=f"{flaws.description}; {counted(usable, 'frame')} can be used")
        frame = np.empty(video.format.nbytes, np.uint8)
        for run in plan(video, np.arange(len(video.ticks))) if decodes else ():
            shape = len(run.frames), len(frame)
            pyav.decode(run, np.lib.stride_tricks.as_strided(frame, shape, (0, 1)))
    except DecodeError as error:
        return Verdict(bad=error.cause)
    if reason := _why_pyav(video):
        return Verdict(slow=f"PyAV decodes it: {reason}")
    if np.diff(video.entry_frames, append=len(video.ticks)).max() > _LONG_GOP:
        return Verdict(slow=f"its keyframes are over {_LONG_GOP} frames apart")
    return Verdict()


def _why_pyav(video: Video) -> str | None:
    if reason := refusal(video.coding):
        return reason
    form, (width, height) = video.format, _LEAST_SIDES[video.codec]
    if video.codec == "h264" and form.depth > 8:
        return "it is H.264 of over 8 bits, which most GPUs do not take"
    if form.width < width or form.height < height:
        return f"it is {video.codec} under {width}x{height}, which most GPUs do not take"
    if not video.coding.starts_exactly:
        return "not all its keyframes promise exact frames"
    return None
