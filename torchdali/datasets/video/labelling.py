"""Assigns labels to a dataset's videos, from any of the forms that `labels=` accepts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchdali.core.draws import Ints
from torchdali.core.errors import AnnotationError
from torchdali.core.plurals import counted
from torchdali.datasets.video.scan import Listing
from torchdali.labels.classes import as_label, number_classes
from torchdali.labels.companions import Companions
from torchdali.labels.frame_table import frame_table
from torchdali.labels.label_table import Table
from torchdali.labels.make_table import whole_videos
from torchdali.labels.matching import match
from torchdali.labels.parsing.frame_file import ReadOptions, of_array
from torchdali.media.video.names import video_name

_SOURCE = "`labels`"


@dataclass
class Labelling:
    """A dataset's labels, which are a table, a list of Python objects, or neither.

    `owners` has each video's position among the table's names or the objects, or -1.
    """

    owners: Ints
    table: Table | None = None
    objects: list[Any] | None = None


def labelling_of(labels: Any, listing: Listing, per_frame: bool) -> Labelling:
    paths = listing.paths
    owners = np.arange(len(paths))
    if labels is None:
        ids = listing.class_ids()
        if ids is not None:
            classes = listing.subfolders
            table = whole_videos("the class folders", classes, np.arange(len(classes)), classes)
            return Labelling(ids, table)
        if per_frame:
            raise ValueError("Targets for each frame need class folders or `labels`.")
        return Labelling(owners)
    if isinstance(labels, Table):
        traits = labels.alias, labels.is_split
        return Labelling(match(labels.source, labels.names, *listing.absolute(), *traits), labels)
    if isinstance(labels, Companions):
        return Labelling(_companions_of(labels, listing))

    names = paths
    if _is_by_name(labels):
        pairs = list(labels.items())
        names, objects = [video_name(name) for name, _ in pairs], [label for _, label in pairs]
        owners = match(_SOURCE, names, *listing.absolute())
    elif callable(labels):
        objects = list(map(labels, paths))
    else:
        objects = _in_order(labels, len(paths))
    if per_frame:
        return Labelling(owners, _as_table(names, objects))
    return Labelling(owners, objects=objects)


def _companions_of(companions: Companions, listing: Listing) -> Ints:
    """A list of paths is a split, and the other splits' companions are no strays."""
    paths, root = listing.absolute()
    return match(
        companions.source, companions.names, paths, root, has_spares=listing.folder is None
    )


def _is_by_name(labels: Any) -> bool:
    """A dict, or a pandas Series with names for its index."""
    if hasattr(labels, "iloc") and not hasattr(labels, "columns"):
        return any(isinstance(key, (str, os.PathLike)) for key in labels.index[:1])
    return isinstance(labels, Mapping)


def _in_order(labels: Any, count: int) -> list[Any]:
    refused = isinstance(labels, (str, bytes, os.PathLike, set, frozenset))
    if refused or not isinstance(labels, Iterable) or hasattr(labels, "columns"):
        raise TypeError(
            f"`labels` is a list, a dict, a callable or a table, not a {type(labels).__name__}. "
            "To read a file or rows, use a function of torchdali.labels."
        )
    objects = list(labels)
    if len(objects) != count:
        raise ValueError(
            f"The dataset got {counted(count, 'video')} and {counted(len(objects), 'label')}. Give "
            "one label a video, in the same order, or a dict from video names to labels."
        )
    return objects


def _as_table(names: list[str], objects: list[Any]) -> Table:
    """Each object is a video's class, or its labels with a row a frame."""

    def blame(row: int, cause: str, remedy: str) -> AnnotationError:
        return AnnotationError(f"the label of {names[row]}", cause, remedy=remedy)

    if as_label(objects[0]) is not None:
        ids, classes, _ = number_classes(objects, None, None, None, blame)
        return whole_videos(_SOURCE, names, ids, classes)
    options = ReadOptions(None, None, (), None, loose=False)
    sequences = [
        of_array(f"the labels of {name}", rows, options)
        for name, rows in zip(names, objects, strict=True)
    ]
    return frame_table(_SOURCE, names, sequences)
