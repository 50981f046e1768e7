"""`EncodedClip`, which carries a choice of frames from a dataset to the loader's decoder."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable
from typing import IO, Any, TypeGuard

import numpy as np
import torch
from torch.utils._pytree import register_pytree_node

from torchdali.core.draws import Ints
from torchdali.core.errors import DecodeError
from torchdali.core.fetch_context import current_fetch
from torchdali.core.plurals import counted
from torchdali.core.secrets import local_path
from torchdali.core.tree import map_leaves
from torchdali.media.image.encoded import EncodedImage, data_and_name
from torchdali.media.video import readers
from torchdali.media.video.index import Video, plan
from torchdali.media.video.lone_videos import video_at, video_of
from torchdali.media.video.yuv import to_rgb

LAYOUTS = ("TCHW", "CTHW", "THWC")
BLACK = -1  # in place of a frame's number
_LONGEST_PATH = 4096


class EncodedClip:
    """Some frames of a video, which are left for the loader to decode.

    Pass it to a transform from `defer`, which gets uint8 RGB of shape `[T, 3, H, W]`. A bad file,
    or a frame that the video lacks, raises `DecodeError` only when the clip is used.

    Args:
        path: The video's path, its bytes, a binary file or a one-dimensional uint8 array.
        frame_indices: The numbers of the frames, counted from 0. They may repeat and come in any
            order.

    Raises:
        ValueError: If `frame_indices` is empty, or holds anything but integers from 0 up.

    Example:
        >>> transform = td.defer(v2.CenterCrop(32))
        >>> transform(td.EncodedClip("video.mp4", range(0, 16, 2))).shape
        torch.Size([8, 3, 32, 32])
    """

    files: list[str] | None = None  # for a clip of images, what `frames` counts in
    video: Video | None = None
    data: Any = None  # the video's bytes, if it came as those
    layout = "TCHW"

    def __init__(
        self, path: str | os.PathLike[str] | bytes | IO[bytes] | Any, frame_indices: Iterable[int]
    ) -> None:
        if isinstance(path, (str, os.PathLike)) or _is_path_in_bytes(path):
            self.name = os.path.join(os.getcwd(), local_path(path))
        else:
            self.data, self.name = data_and_name(path, "EncodedClip")
        frames = np.array([*frame_indices])
        if frames.ndim != 1 or frames.dtype.kind not in "iu" or frames.min() < 0:
            raise ValueError(
                f"{self.name}: frame_indices must be one or more integers from 0 up, "
                f"not {frames.tolist()}."
            )
        self.frames = frames.astype(np.int64)

    @classmethod
    def of_video(cls, video: Video, frames: Ints, layout: str) -> EncodedClip:
        """Make a clip of a video that is indexed already."""
        clip = cls.__new__(cls)
        clip.name, clip.video, clip.layout = video.path, video, layout
        clip.frames = np.array(frames, np.int64)
        return clip

    @classmethod
    def of_files(cls, paths: list[str | None], layout: str) -> EncodedClip:
        """None stands for a black frame."""
        numbers = {path: at for at, path in enumerate(dict.fromkeys(filter(None, paths)))}
        clip = cls.__new__(cls)
        clip.files, clip.layout = list(numbers), layout
        clip.name = os.path.dirname(clip.files[0])
        clip.frames = np.array([numbers[path] if path else BLACK for path in paths])
        return clip

    def __len__(self) -> int:
        return len(self.frames)

    def __repr__(self) -> str:
        return f"EncodedClip({self.name}, {counted(len(self), 'frame')})"

    def frame_size(self) -> tuple[int, int]:
        """(height, width)."""
        self.open()
        if self.video is not None:
            return self.video.format.upright_size
        assert self.files is not None
        return EncodedImage.unread(self.files[0], False).size[::-1]

    def picked(self, places: Ints) -> EncodedClip:
        """Make a clip of the frames at those places in this one."""
        frames, files = self.frames[places], self.files
        if files is not None and frames.max() != BLACK:
            return self.of_files([None if at == BLACK else files[at] for at in frames], self.layout)
        clip = copy.copy(self)
        clip.frames = frames
        return clip

    def through(self, transform: Callable[[Any], Any] | None) -> Any:
        """A pending leaf under our loader, and the finished result anywhere else."""
        if (fetch := current_fetch()) is not None:
            return fetch.defer(transform, (self,))
        video = self.decode()
        return laid_out(video if transform is None else transform(video), self.layout)

    def open(self) -> None:
        """Finds the index of a video that came as a path or as bytes."""
        if self.files is not None:
            return
        if self.video is None:
            data = self.data
            self.video = video_at(self.name) if data is None else video_of(data, self.name)
        if (last := self.frames.max()) >= (count := len(self.video.ticks)):
            remedy = 'Ask for frames that it has, or pass on_error="skip".'
            cause = f"it has {counted(count, 'frame')}, so no frame {last}"
            raise DecodeError(self.name, cause, None, remedy)

    def decode(self, notes: dict[str, str] | None = None) -> torch.Tensor:
        """Decode the frames on the CPU, to uint8 `[T, 3, H, W]`."""
        self.open()
        if self.video is None:
            return self._decode_files(notes)
        if error := self.video.error_for(self.frames):
            raise error
        form = self.video.format
        pixels = np.zeros((len(self), 3, *form.upright_size), np.uint8)
        for run in plan(self.video, np.unique(self.frames[self.frames != BLACK])):
            frames = np.empty((len(run.frames), form.nbytes), np.uint8)
            readers.decode(run, frames)
            for number, frame in zip(run.frames, frames, strict=True):
                first, *repeats = np.flatnonzero(self.frames == number)
                to_rgb(frame, form, pixels[first])
                pixels[repeats] = pixels[first]
        return torch.from_numpy(pixels)

    def _decode_files(self, notes: dict[str, str] | None) -> torch.Tensor:
        assert self.files is not None
        images = [np.asarray(EncodedImage.unread(one, False).decode(notes)) for one in self.files]
        check_sizes(self.files, [image.shape[:2] for image in images])
        images.append(np.zeros_like(images[0]))
        frames = [images[number].transpose(2, 0, 1) for number in self.frames]
        return torch.from_numpy(np.array(frames, order="C"))


ENCODED = EncodedImage, EncodedClip

# As for EncodedImage: a v2 transform that is called without `defer` gets the decoded clip.
register_pytree_node(
    EncodedClip, lambda clip: ([clip.decode()], None), lambda leaves, _: next(iter(leaves))
)


def check_sizes(files: list[str], sizes: list[tuple[int, ...]]) -> None:
    """Raise a `DecodeError` for the first file whose size is not that of the clip's first."""
    for file, (height, width) in zip(files, sizes, strict=True):
        if (height, width) != sizes[0]:
            other = f"{os.path.basename(files[0])} of the same clip is {sizes[0][1]}x{sizes[0][0]}"
            raise DecodeError(file, f"it is {width}x{height}, but {other}")


def laid_out(value: Any, layout: str) -> Any:
    """With the last four dimensions of each tensor taken from TCHW to `layout`."""

    def permuted(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.ndim < 4:
            return tensor
        sources = ["TCHW".index(name) - 4 for name in layout]
        return tensor.movedim(sources, [-4, -3, -2, -1]).contiguous()

    return value if layout == "TCHW" else map_leaves(value, torch.Tensor, permuted)


def _is_path_in_bytes(value: Any) -> TypeGuard[bytes]:
    return isinstance(value, bytes) and len(value) < _LONGEST_PATH and os.path.isfile(value)
