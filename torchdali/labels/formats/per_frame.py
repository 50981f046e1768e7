"""Reads a folder with a label file for each video, and a row in it for each frame."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from torchdali.core.arguments import one_of, rate_or_none, whole_number
from torchdali.core.errors import AnnotationError
from torchdali.io.walk import walk
from torchdali.labels.classes import ClassList, Label, class_names
from torchdali.labels.frame_table import frame_table
from torchdali.labels.label_table import Table
from torchdali.labels.parsing import frame_file, text_file
from torchdali.labels.parsing.frame_file import LabelSequence, ReadOptions
from torchdali.labels.published import is_class_list_or_note
from torchdali.media.video.names import video_name

_EXTENSIONS = (".txt", ".csv", ".tsv", ".npy")


def per_frame(
    folder: text_file.Path | Mapping[Any, Any],
    *,
    classes: ClassList = None,
    ignore: Label | Iterable[Label] | None = None,
    tolerance: int = 0,
    rate: float | None = None,
    header: bool | None = None,
    columns: str | int | Sequence[str | int] | None = None,
    suffix: str | None = None,
    between: str | None = None,
    one_based: bool = False,
) -> Table:
    """Read labels from a file for each video, which has a row for each frame.

    A row holds one class, or a number for each of several columns. A dataset refuses a file that
    does not have as many rows as its video has frames.

    Args:
        folder: A folder of `.txt`, `.csv`, `.tsv` or `.npy` files that are named like their videos.
            It may also be one such file, or a dict from the videos' names to arrays.
        classes: The classes in the order of their ids, as a list, a dict of names to ids, or a file
            of either. By default whole numbers are their own ids, and names are sorted.
        ignore: A label, or several, whose frames count as unlabelled.
        tolerance: How many rows more or fewer than its video's frames a file may have.
        rate: The rows a second, if there is not one for each frame.
        header: Whether the files have a header. By default their first rows decide.
        columns: The names or positions of the columns that hold labels.
        suffix: What follows the video's name in a file's name. Only such files are read.
        between: With this, only some frames need a row, and a column has their numbers. The frames
            between are `"unlabelled"`, or `"hold"` the last label.
        one_based: With `between`, whether the first frame is number 1.

    Returns:
        A `Table` with a row for each run of equal labels.

    Raises:
        AnnotationError: If there are no label files, or one is damaged or ambiguous.
        ValueError: If `between` is given with `rate` or `tolerance`, or `one_based` without it.

    Example:
        >>> td.labels.per_frame({"clip0": ["rest", "rest", "walk"]}).rows()
        [('clip0', 0.0, 2.0, 'rest'), ('clip0', 2.0, 3.0, 'walk')]
    """
    tolerance = whole_number("tolerance", tolerance, least=0)
    rate = rate_or_none("rate", rate)
    known = class_names(classes)
    columns = [columns] if isinstance(columns, (str, int)) else columns
    if columns is not None and not len(columns):
        raise ValueError("`columns` is empty. Name at least one column, or leave it out.")
    header = one_of("header", header, (None, True, False))
    between = one_of("between", between, (None, "unlabelled", "hold"))
    if (rate or tolerance) if between else one_based:
        raise ValueError("`one_based` goes with `between`, and `rate` and `tolerance` do not.")
    first_frame = int(one_based) if between else None
    options = ReadOptions(header, columns, known or (), rate, bool(tolerance or rate), first_frame)

    if isinstance(folder, Mapping):
        source = "labels.per_frame"
        names = list(map(video_name, folder))
        sequences = [
            frame_file.of_array(f"the labels of {name}", array, options)
            for name, array in zip(names, folder.values(), strict=True)
        ]
    else:
        source = os.fsdecode(folder)
        files = list(_label_files(source, suffix, classes))
        names = [name for name, _ in files]
        sequences = [_read(path, options) for _, path in files]
    if not sequences:
        wanted = f"ends in {suffix}" if suffix else f"has no extension or {', '.join(_EXTENSIONS)}"
        remedy = f"Give each video a file that {wanted}, or pass another `suffix`."
        raise AnnotationError(source, "there are no label files", remedy=remedy)
    return frame_table(source, names, sequences, known, ignore, tolerance, rate, between)


def _read(path: str, options: ReadOptions) -> LabelSequence:
    read = frame_file.read_npy if path.lower().endswith(".npy") else frame_file.read_text
    return read(path, options)


def _label_files(folder: str, suffix: str | None, classes: Any) -> Iterator[tuple[str, str]]:
    """Each file's video name and path."""
    if not os.path.exists(folder):
        raise AnnotationError(folder, "there is no such folder", remedy="Check the path.")
    if not os.path.isdir(folder):
        name = os.path.basename(folder)
        yield _name_in(name, suffix) or os.path.splitext(name)[0], folder
        return
    for below, files in walk(folder):
        for file in files:
            name, path = _name_in(file, suffix), os.path.join(folder, below + file)
            if name and not is_class_list_or_note(path, classes):
                yield below + name, path


def _name_in(file: str, suffix: str | None) -> str:
    if suffix:
        return file[: -len(suffix)] if file.endswith(suffix) else ""
    stem, extension = os.path.splitext(file)
    return stem if extension.lower() in ("", *_EXTENSIONS) else ""
