"""Clips from folders of frames."""

from __future__ import annotations

import fnmatch
import os
from typing import Any

import numpy as np

from torchdali.core.draws import Ints
from torchdali.core.errors import DecodeError
from torchdali.datasets._clips import ClipDataset
from torchdali.datasets._frame_names import Listed, Numbered, in_natural_order
from torchdali.datasets._scan import Listing, Root, folder_or_paths, is_subfolder
from torchdali.datasets._videos import Source
from torchdali.labels._report import rate_or_none, report
from torchdali.labels._table import Floats
from torchdali.labels._walk import walk
from torchdali.media.clip import BLACK, EncodedClip

_EXTENSIONS = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".ppm", ".pgm", ".tif", ".tiff")


class FrameFolder(ClipDataset):
    """`VideoFolder`, with all its arguments, for videos that are each a folder of images.

    Frames are in natural order, from any first number. `frame_rate` gives them their timestamps,
    and `pattern`, such as "img_*.jpg", picks them from among a folder's files.
    """

    def __init__(
        self,
        root: Root,
        *arguments: Any,
        frame_rate: float | None = None,
        pattern: str | None = None,
        **options: Any,
    ) -> None:
        self._frame_rate = rate_or_none("frame_rate", frame_rate)
        self._pattern = pattern
        super().__init__(root, *arguments, **options)

    def _needs_seconds(self, what: str) -> None:
        if self._frame_rate is None:
            raise ValueError(
                f"{what} cannot be used without the frames' times. Pass `frame_rate`, the rate "
                "at which they were extracted."
            )

    def _frames_among(self, files: list[str]) -> Numbered | Listed | None:
        if self._pattern is None:
            names = [file for file in files if file.lower().endswith(_EXTENSIONS)]
        else:
            names = fnmatch.filter(files, self._pattern)
        return in_natural_order(names) if names else None

    def _find(self, root: Root) -> Listing:
        folder = folder_or_paths(root)
        if isinstance(folder, list):
            return Listing(folder)
        tree = [(below, self._frames_among(files)) for below, files in walk(folder)]
        found = {below[:-1]: frames for below, frames in tree if frames}
        if not found:
            wanted = self._pattern or ", ".join(_EXTENSIONS)
            raise FileNotFoundError(
                f"{folder} holds no folder of frames ({wanted}). For video files, use VideoFolder."
            )
        if list(found) == [""]:
            return Listing([folder], details=[found[""]])
        # Pictures beside the folders of videos, such as a class's cover, make no video.
        holders = {"", *(below.rpartition("/")[0] for below in found)}
        strays = [os.path.join(folder, below) for below in found if below in holders]
        what = "folders hold images beside folders of frames, and are not taken as videos"
        report(what, strays, len(found), "To choose the videos, pass a list of their folders.")
        videos = {below: frames for below, frames in found.items() if below not in holders}
        return Listing(
            [os.path.join(folder, below) for below in videos],
            folder,
            [below[:-1] for below, _ in tree if is_subfolder(below) and below[:-1] not in videos],
            list(videos.values()),
        )

    def _open(self, listing: Listing, numbers: list[int]) -> Source:
        paths = [listing.paths[number] for number in numbers]
        found = [
            listing.details[number] if listing.details else self._list(path)
            for number, path in zip(numbers, paths, strict=True)
        ]
        flaws = [
            f"{path} ({flaw})"
            for path, frames in zip(paths, found, strict=True)
            if isinstance(frames, Listed) and (flaw := frames.flaw())
        ]
        remedy = "Frames count by their order, not their numbers. `pattern` picks one series."
        report("folders have gaps in their frames, or several series", flaws, len(paths), remedy)
        return _Frames(paths, found, self._frame_rate or 1.0)

    def _list(self, path: str) -> Numbered | Listed | DecodeError:
        remedy = 'Extract the frames again, or pass on_error="skip".'
        try:
            frames = self._frames_among(next(walk(path))[1])
        except OSError as error:
            return DecodeError(path, f"it cannot be listed ({error.strerror})", None, remedy)
        return frames or DecodeError(path, "the folder holds no frames", None, remedy)


class _Frames:
    """What a catalog is to video files."""

    def __init__(self, paths: list[str], found: list[Any], rate: float) -> None:
        here = os.getcwd()
        self._folders = [os.path.join(here, path, "") for path in paths]
        self._found, self._rate = found, rate
        self.errors = {at: one for at, one in enumerate(found) if isinstance(one, DecodeError)}
        counts = [0 if at in self.errors else one.frames for at, one in enumerate(found)]
        self.frame_counts: Ints = np.array(counts, np.int64)
        self.durations: Floats = self.frame_counts / rate
        self.steps: Floats = np.full(len(found), 1 / rate)

    def timestamps(self, number: int) -> Floats:
        return np.arange(self.frame_counts[number]) / self._rate

    def clip(self, number: int, frames: Ints, layout: str) -> EncodedClip:
        folder, name = self._folders[number], self._found[number].name
        files = [None if frame == BLACK else folder + name(frame) for frame in frames.tolist()]
        return EncodedClip._of_files(files, layout)
