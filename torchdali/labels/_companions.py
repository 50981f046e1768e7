"""Dense targets: for each video, another video or a folder of images with the same frames."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from torchdali.core.draws import Ints
from torchdali.core.errors import AnnotationError
from torchdali.labels import _text
from torchdali.labels._classes import ClassList, Label, class_names
from torchdali.labels._match import FRAME_EXTENSIONS, is_video_name, video_name
from torchdali.labels._report import whole_number
from torchdali.labels._walk import walk

Places = _text.Path | Mapping[Any, _text.Path]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Companions:
    """As they are, they give paired clips."""

    source: str
    names: list[str]  # of the videos that they belong to
    paths: list[str]
    are_folders: bool

    def __repr__(self) -> str:
        return f"<{type(self).__name__.lower()} of {len(self.names):,} videos, from {self.source}>"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Masks(Companions):
    classes: Sequence[Label]
    palette: Ints | None  # [classes, 3]
    ignore: int | None
    first: int | None


def paired(root: Places) -> Companions:
    """A second clip as the target, such as the same video at a higher resolution.

    `root` has a video or a folder of frames for each video, named like it, or is a dict from names
    to those. Both clips go through the transform with the same draws.
    """
    return Companions(*_find(root, "labels.paired"))


def masks(
    root: Places,
    classes: ClassList = None,
    *,
    palette: Sequence[int] | Sequence[Sequence[int]] | None = None,
    ignore: int | None = None,
    first: int | None = None,
) -> Masks:
    """A class id for each pixel of each frame, from a folder of PNGs or a video for each video.

    A pixel's id is its palette index or grey level, or else the position of the nearest of the
    levels or RGB colours in `palette`. `ignore` is the id that means no label. Where only some
    frames have a file, `first` is the number in the name of the first frame's.
    """
    colours = None if palette is None else _colours(palette)
    ignore = None if ignore is None else whole_number("ignore", ignore, least=0)
    if colours is not None and ignore is not None and ignore >= len(colours):
        raise ValueError(f"With a `palette`, `ignore` is a position in it, and {ignore} is none.")
    first = None if first is None else whole_number("first", first, least=0)
    names = class_names(classes) or []
    return Masks(*_find(root, "labels.masks"), names, colours, ignore, first)


def _colours(palette: Any) -> Ints:
    try:
        colours = np.array([np.broadcast_to(one, 3) for one in palette])
        sound = colours.dtype.kind in "iu" and 0 <= colours.min() <= colours.max() <= 255
    except (TypeError, ValueError):
        sound = False
    if not sound or len(np.unique(colours, axis=0)) < len(colours):
        raise ValueError(
            f"palette must list distinct grey levels or RGB colours from 0 to 255, not {palette!r}."
        )
    return colours.astype(np.int64)


def _find(root: Places, taker: str) -> tuple[str, list[str], list[str], bool]:
    if isinstance(root, Mapping):
        paths = [os.path.abspath(os.fsdecode(path)) for path in root.values()]
        kinds = {os.path.isdir(path) for path in paths if os.path.exists(path)}
        if len(kinds) != 1:
            cause = "its paths are videos and folders both" if kinds else "none of its paths exists"
            raise AnnotationError(taker, cause, remedy="Give all videos, or all folders of images.")
        return taker, list(map(video_name, root)), paths, kinds.pop()
    source = os.path.expanduser(os.fsdecode(root))
    remedy = "Pass a folder with a video, or a folder of images, for each video."
    if not os.path.isdir(source):
        raise AnnotationError(source, "there is no such folder", remedy=remedy)
    videos, folders = [], []
    for below, files in walk(source):
        videos += [below + file for file in files if is_video_name(file)]
        if any(file.lower().endswith(FRAME_EXTENSIONS) for file in files):
            folders.append(below[:-1])
    # Videos often have thumbnails, and folders of frames the odd preview video.
    names = max(videos, [one for one in folders if one] or folders[: not videos], key=len)
    if not names:
        raise AnnotationError(source, "it holds no video and no image", remedy=remedy)
    paths = [os.path.abspath(os.path.join(source, name)) for name in names]
    names = [name or os.path.basename(path) for name, path in zip(names, paths, strict=True)]
    return source, names, paths, os.path.isdir(paths[0])
