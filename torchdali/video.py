"""`Video`, which tells a video's length and times, and gives any of its frames as tensors."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from torchdali.core.arguments import one_of
from torchdali.core.draws import Ints
from torchdali.core.errors import DecodeError
from torchdali.core.fetch_context import is_loading
from torchdali.core.plurals import counted
from torchdali.datasets.video.videos import margin_of
from torchdali.loader import options
from torchdali.loader.gpu_collate import GpuCollate
from torchdali.media.video.clip import LAYOUTS, EncodedClip, laid_out
from torchdali.media.video.index import seconds as in_seconds
from torchdali.recording.frames import lazy_frames
from torchdali.recording.recorder import current_recorder

_BYTES_AT_ONCE = 128 << 20  # of the frames that iteration decodes together


class Video:
    """A video file as a sequence of uint8 RGB frames, which are decoded when you ask for them.

    `len(video)` is the number of frames, and `video[i]` is one frame of shape `[3, H, W]`. A slice
    or a list of numbers gives `[T, 3, H, W]`. Each call decodes from a keyframe, so ask for a
    clip's frames in one call. In a dataset under our loader, the GPU decodes and transforms them
    later, with the whole batch.

    Args:
        source: A path, the file's bytes, a binary file or a one-dimensional uint8 array.
        device: The device that frames are decoded to. It has no effect in a dataset under our
            loader, or in any loader's worker.
        layout: The order of the dimensions: `"TCHW"`, `"CTHW"` or `"THWC"`. A single frame has no
            `T`.

    Raises:
        DecodeError: If the file is missing or is not a video. On indexing, if a frame is damaged.
        ValueError: If `layout` is not known, or `device` is neither the CPU nor a CUDA device.
        IndexError: On indexing, if the video has no such frame.

    Example:
        >>> video = td.Video("video.mp4")
        >>> len(video), video[0:32:2].shape
        (70, torch.Size([16, 3, 144, 160]))
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | bytes | IO[bytes] | Any,
        device: torch.device | str | int = "cpu",
        layout: str = "TCHW",
    ) -> None:
        self.device = (
            torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        )
        one_of("the type of device", self.device.type, ("cpu", "cuda"))
        self.layout = one_of("layout", layout, LAYOUTS)
        (first := EncodedClip(source, [0])).open()
        assert first.video is not None
        self._index = first.video

    def __len__(self) -> int:
        return len(self._index.ticks)

    @property
    def duration(self) -> float:
        """The seconds from the first frame until the last one leaves the screen.

        Example:
            >>> td.Video("video.mp4").duration
            2.8
        """
        return in_seconds(np.array(self._index.end), *self._index.time_base).item()

    @property
    def fps(self) -> float:
        """The average number of frames a second.

        Example:
            >>> td.Video("video.mp4").fps
            25.0
        """
        numerator, denominator = self._index.time_base
        return len(self) * int(denominator) / (int(self._index.end) * int(numerator))

    @property
    def size(self) -> tuple[int, int]:
        """The `(width, height)` of the frames, after any rotation that the file asks for.

        Example:
            >>> td.Video("video.mp4").size
            (160, 144)
        """
        height, width = self._index.format.upright_size
        return width, height

    @property
    def codec(self) -> str:
        """FFmpeg's name for the video's codec.

        Example:
            >>> td.Video("video.mp4").codec
            'h264'
        """
        return self._index.codec

    @property
    def timestamps(self) -> torch.Tensor:
        """Each frame's time in seconds from the first, as a float64 tensor on the CPU.

        Example:
            >>> td.Video("video.mp4").timestamps[:3].tolist()
            [0.0, 0.04, 0.08]
        """
        return torch.from_numpy(self._index.timestamps)

    def __getitem__(self, key: Any) -> torch.Tensor:
        count = len(self)
        if isinstance(key, slice):
            return self._frames(np.arange(*key.indices(count)))
        numbers = _as_array(key)
        if (
            isinstance(key, tuple)
            or numbers.ndim > 1
            or (numbers.size and numbers.dtype.kind not in "iu")
        ):
            raise TypeError(
                f"A Video takes a frame's number, a slice or a list of integers, not {key!r}. "
                "For times, use video.at(seconds)."
            )
        for number in numbers[(numbers < -count) | (numbers >= count)][:1].tolist():
            has = counted(count, "frame")
            raise IndexError(f"{self._index.path} has {has}, so no frame {number}.")
        return self._frames(numbers.astype(np.int64) % count)

    def at(self, seconds: Any) -> torch.Tensor:
        """Decode the frames that are on screen at the given times.

        Args:
            seconds: A time from the first frame, or a list, array or tensor of times.

        Returns:
            One frame for one time, and otherwise a clip with a frame for each, in the video's
            `layout`.

        Raises:
            IndexError: If a time is before 0, or is not before `duration`.
            TypeError: If `seconds` is not a number or a flat list of numbers.

        Example:
            >>> td.Video("video.mp4").at([1.0, 1.5]).shape
            torch.Size([2, 3, 144, 160])
        """
        times, stamps = _as_array(seconds), self._index.timestamps
        if times.ndim > 1 or times.dtype.kind not in "iuf":
            raise TypeError(
                f"Video.at takes a number of seconds or a list of them, not {seconds!r}."
            )
        # A float32 is often a little less than the timestamp that it stands for.
        rounding = 1.5 * np.spacing(times) if times.dtype == np.float32 else 0
        times = times.astype(np.float64)
        for time in times[~((times >= 0) & (times < self.duration))][:1].tolist():
            raise IndexError(
                f"{self._index.path} lasts {self.duration:g} s, so it has no frame at {time:g} s."
            )
        return self._frames(stamps.searchsorted(times + rounding + margin_of(stamps), "right") - 1)

    def __iter__(self) -> Iterator[torch.Tensor]:
        width, height = self.size
        step = max(_BYTES_AT_ONCE // (3 * width * height), 1)
        for start in range(0, len(self), step):
            yield from self[start : start + step].unbind(self.layout.index("T"))

    def _frames(self, numbers: Ints) -> torch.Tensor:
        """For an array of valid numbers, or for one alone."""
        frames = self._decoded(EncodedClip.of_video(self._index, np.ravel(numbers), "TCHW"))
        frames = laid_out(frames, self.layout)
        return frames if np.ndim(numbers) else frames.select(self.layout.index("T"), 0)

    def _decoded(self, clip: EncodedClip) -> torch.Tensor:
        if lost := self._index.error_for(clip.frames):  # now, while the dataset can still catch it
            raise lost
        # A dataset never touches CUDA, whether or not this batch of it is recorded.
        in_dataset = is_loading() or get_worker_info() is not None
        device = torch.device("cpu") if in_dataset else self.device
        if not len(clip):
            device = options.current_device(device, "auto") if device.type == "cuda" else device
            return torch.empty(0, 3, *self.size[::-1], dtype=torch.uint8, device=device)
        if (recorder := current_recorder()) is not None and min(self.size) > 1:
            recorder.opened += len(clip)
            return lazy_frames(clip)
        if device.type == "cpu":
            return clip.decode()
        try:
            return GpuCollate(device=device, collate_fn=list, seed=0)([clip])[0]
        except DecodeError as error:
            raise DecodeError(error.path, error.cause, None, error.remedy) from None  # of no sample

    def __repr__(self) -> str:
        (width, height), frames = self.size, counted(len(self), "frame")
        return f"Video({self._index.path}, {frames} of {width}x{height}, {self.codec})"


def _as_array(values: Any) -> Any:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)
