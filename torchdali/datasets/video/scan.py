"""Holds the result of searching a folder for videos, and derives classes from its subfolders."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from torchdali.core.draws import Ints
from torchdali.core.reports import report
from torchdali.core.secrets import local_path

Root = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass
class Listing:
    """The paths of a dataset's videos, and the folders that they were found in."""

    paths: list[str]
    folder: str | None = None  # None for a list of paths
    subfolders: list[str] = field(default_factory=list)  # those directly in it that are no video
    details: list[Any] = field(default_factory=list)  # what a dataset's scan learnt of each video

    def absolute(self) -> tuple[list[str], str]:
        """The paths, and the folder that they are named from."""
        here = os.path.join(os.getcwd(), "")
        paths = [path if path[:1] == os.sep else here + path for path in self.paths]
        if self.folder is not None and ".." not in self.folder:
            return paths, os.path.join(here, self.folder)
        paths = [os.path.normpath(path) if "/." in path else path for path in paths]
        if self.folder is not None:
            return paths, os.path.abspath(self.folder)
        return paths, os.path.commonpath(
            [os.path.dirname(path) for path in (min(paths), max(paths))]
        )

    def class_ids(self) -> Ints | None:
        """Each video's place in `subfolders`, or -1. None where there are no class folders."""
        if self.folder is None or not self.subfolders:
            return None
        cut = len(os.path.join(self.folder, ""))
        id_of = {name: number for number, name in enumerate(self.subfolders)}
        ids = np.array([id_of.get(path[cut:].partition("/")[0], -1) for path in self.paths])
        if (ids < 0).all():
            return None
        loose = [self.paths[number] for number in np.flatnonzero(ids < 0).tolist()]
        remedy = "Move them into one, or pass `labels`."
        report("videos are in no class folder, and are left out", loose, len(ids), remedy)
        sizes = np.bincount(ids[ids >= 0], minlength=len(self.subfolders))
        empty = [self.subfolders[number] for number in np.flatnonzero(sizes == 0).tolist()]
        report("class folders hold no video, but keep their class id", empty, len(sizes))
        return ids


def folder_or_paths(root: Root) -> str | list[str]:
    """A folder to search, or the videos themselves."""
    if isinstance(root, (str, bytes, os.PathLike)):
        path = os.path.expanduser(local_path(root))
        if not os.path.exists(path):
            raise FileNotFoundError(f"{path} does not exist. Give a folder or a list of videos.")
        return path if os.path.isdir(path) else [path]
    if isinstance(root, (set, frozenset)):
        raise TypeError("A set of paths has another order in each process. Pass sorted(paths).")
    try:
        paths = list(map(local_path, root))
    except TypeError as error:
        raise TypeError(
            f"`root` is a folder or a list of paths ({error}). Labels go in `labels`."
        ) from None
    if not paths:
        raise ValueError("The list of videos is empty. Give a folder or at least one path.")
    return paths


def is_subfolder(below: str) -> bool:
    return below.count("/") == 1
