"""Labels that are pixels: for each video, another video or a folder of images with its frames."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from torchdali.core.draws import Ints
from torchdali.core.errors import AnnotationError
from torchdali.core.plurals import counted
from torchdali.core.secrets import local_path
from torchdali.io.walk import walk
from torchdali.labels.classes import Label
from torchdali.labels.parsing import text_file
from torchdali.media.video.names import FRAME_EXTENSIONS, is_video_file, video_name

Places = text_file.Path | Mapping[Any, text_file.Path]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Companions:
    """The files that accompany a dataset's videos. By default, each gives a second clip."""

    source: str
    names: list[str]  # of the videos that they belong to
    paths: list[str]
    are_folders: bool

    def __repr__(self) -> str:
        videos = counted(len(self.names), "video")
        return f"<{type(self).__name__.lower()} of {videos}, from {self.source}>"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Masks(Companions):
    """Companions whose pixels are class ids, with the settings that say how to read them."""

    classes: Sequence[Label]
    palette: Ints | None  # [classes, 3]
    ignore: int | None
    first: int | None


def find_companions(root: Places, taker: str) -> tuple[str, list[str], list[str], bool]:
    """List the files under `root`, as the fields of `Companions`. Errors name `taker`."""
    if isinstance(root, Mapping):
        paths = [os.path.abspath(local_path(path)) for path in root.values()]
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
        videos += [below + file for file in files if is_video_file(file)]
        if any(file.lower().endswith(FRAME_EXTENSIONS) for file in files):
            folders.append(below[:-1])
    # Videos often have thumbnails, and folders of frames the odd preview video.
    names = max(videos, [one for one in folders if one] or folders[: not videos], key=len)
    if not names:
        raise AnnotationError(source, "it holds no video and no image", remedy=remedy)
    paths = [os.path.abspath(os.path.join(source, name)) for name in names]
    names = [name or os.path.basename(path) for name, path in zip(names, paths, strict=True)]
    return source, names, paths, os.path.isdir(paths[0])
