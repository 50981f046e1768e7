"""Frames of a video can be lazy too. Each is a source of its own, as an opened image is."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from PIL import Image

from torchdali.media.video.clip import EncodedClip
from torchdali.media.video.index import Video
from torchdali.recording.recorded import Recorded, Source
from torchdali.recording.tensors.planes import planes_of, tensor_form
from torchdali.recording.tensors.storage import dense_layout, new_view
from torchdali.recording.tensors.tensor import tensor_of


class Frame(Source):
    """This is one frame of a clip. If it turns real, the whole clip is decoded, and only once."""

    def __init__(self, video: Video, number: int, pixels: Callable[[], torch.Tensor]) -> None:
        self.name, self.video, self.number = video.path, video, number
        self._pixels, self._image = pixels, None

    @property
    def is_encoded(self) -> bool:
        return True

    @property
    def content(self) -> npt.NDArray[Any]:
        return np.asarray(self.image)

    def decode(self) -> Image.Image:
        return Image.fromarray(self._pixels().permute(1, 2, 0).numpy())


def lazy_frames(clip: EncodedClip) -> torch.Tensor:
    """A lazy uint8 tensor [T, 3, H, W] for a clip of a video file, at least 2 pixels each way."""
    assert clip.video is not None
    decoded = functools.cache(clip.decode)
    size, form = clip.frame_size(), tensor_form(torch.uint8, 3)
    planes = []
    for place, number in enumerate(clip.frames.tolist()):
        frame = Frame(clip.video, number, functools.partial(_one_of, decoded, place))
        planes += planes_of(Recorded(frame, (), form, *size))
    layout = dense_layout((len(clip), 3, *size), (0, 1, 2, 3), 2, 3)
    return tensor_of(new_view(planes, layout, torch.uint8))


def _one_of(decoded: Callable[[], torch.Tensor], place: int) -> torch.Tensor:
    return decoded()[place]


def in_clips(images: Sequence[Recorded]) -> list[list[Recorded]]:
    """The images in order, in runs that are frames of one video with the same rows, or else alone.

    A back end takes each such run as one clip.
    """
    runs: list[list[Recorded]] = []
    for image in images:
        if runs and _go_together(runs[-1][0], image):
            runs[-1].append(image)
        else:
            runs.append([image])
    return runs


def _go_together(first: Recorded, other: Recorded) -> bool:
    if not (isinstance(first.source, Frame) and isinstance(other.source, Frame)):
        return False
    return first.source.video is other.source.video and first[1:] == other[1:]


def clip_of(frames: Sequence[Any]) -> EncodedClip:
    """The clip that shows those `Frame`s of one video."""
    return EncodedClip.of_video(frames[0].video, np.array([one.number for one in frames]), "TCHW")
