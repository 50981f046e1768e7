"""Labels with a row for each frame."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from torchdali.core.draws import Ints
from torchdali.core.errors import AnnotationError
from torchdali.labels import _frame_file, _text
from torchdali.labels._classes import IGNORE, ClassList, Label, class_names, number_classes
from torchdali.labels._frame_file import Reading, Track
from torchdali.labels._match import video_name
from torchdali.labels._report import examples, one_of, rate_or_none, whole_number
from torchdali.labels._table import RowCounts, Table
from torchdali.labels._walk import walk

_EXTENSIONS = (".txt", ".csv", ".tsv", ".npy")
_COMPANIONS = re.compile(r"(mapping|classes|readme|licen[cs]e)(\.txt)?", re.IGNORECASE)


def per_frame(
    folder: _text.Path | Mapping[Any, Any],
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
    """Labels from a file a video, named like it, with a row a frame: a class, or K numbers.

    `folder` may also be one such file, or a dict of video names to arrays. A video must have as
    many frames as its file has rows, give or take `tolerance`, unless `rate` gives the rows a
    second. `header` and `columns` settle what a file leaves open, and `suffix` is what follows
    the video's name in a file's name.

    With `between`, only some frames need a row, and a column has their numbers, which count from 0
    unless they are `one_based`. The frames between are "unlabelled", or "hold" the last label.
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
    reading = Reading(header, columns, known or (), rate, bool(tolerance or rate), first_frame)

    if isinstance(folder, Mapping):
        source = "labels.per_frame"
        names = list(map(video_name, folder))
        tracks = [
            _frame_file.of_array(f"the labels of {name}", array, reading)
            for name, array in zip(names, folder.values(), strict=True)
        ]
    else:
        source = os.fsdecode(folder)
        files = list(_label_files(source, suffix, classes))
        names = [name for name, _ in files]
        tracks = [_read(path, reading) for _, path in files]
    if not tracks:
        wanted = f"ends in {suffix}" if suffix else f"has no extension or {', '.join(_EXTENSIONS)}"
        remedy = f"Give each video a file that {wanted}, or pass another `suffix`."
        raise AnnotationError(source, "there are no label files", remedy=remedy)
    return table_of_tracks(source, names, tracks, known, ignore, tolerance, rate, between)


def _read(path: str, reading: Reading) -> Track:
    read = _frame_file.read_npy if path.lower().endswith(".npy") else _frame_file.read_text
    return read(path, reading)


def _label_files(folder: str, suffix: str | None, classes: Any) -> Iterator[tuple[str, str]]:
    """Each file's video name and path."""
    if not os.path.exists(folder):
        raise AnnotationError(folder, "there is no such folder", remedy="Check the path.")
    if not os.path.isdir(folder):
        name = os.path.basename(folder)
        yield _name_in(name, suffix) or os.path.splitext(name)[0], folder
        return
    class_file = os.stat(classes) if isinstance(classes, (str, os.PathLike)) else None
    for below, files in walk(folder):
        for file in files:
            name, path = _name_in(file, suffix), os.path.join(folder, below + file)
            if name and not _COMPANIONS.fullmatch(file):
                if not (class_file and os.path.samestat(class_file, os.stat(path))):
                    yield below + name, path


def _name_in(file: str, suffix: str | None) -> str:
    if suffix:
        return file[: -len(suffix)] if file.endswith(suffix) else ""
    stem, extension = os.path.splitext(file)
    return stem if extension.lower() in ("", *_EXTENSIONS) else ""


def table_of_tracks(
    source: str,
    names: list[str],
    tracks: list[Track],
    classes: Sequence[Label] | None = None,
    ignore: Any = None,
    tolerance: int = 0,
    rate: float | None = None,
    between: str | None = None,
) -> Table:
    """A row for each run of equal labels."""
    dense = any(track.rows.ndim == 2 for track in tracks)
    if dense:
        classes = _align_columns(tracks, classes)
        if ignore is not None:
            raise ValueError("`ignore` is for classes. In columns of numbers, write nan instead.")
    firsts, starts, ends = zip(*(_runs(track, between) for track in tracks), strict=True)
    counts = np.array([len(track.rows) for track in tracks])
    video = np.repeat(np.arange(len(tracks)), list(map(len, firsts)))
    first, start, end = map(np.concatenate, (firsts, starts, ends))
    runs = [track.rows[own] for track, own in zip(tracks, firsts, strict=True)]

    def blame(row: int, cause: str, remedy: str) -> AnnotationError:
        track = tracks[video[row]]
        line = None if track.lines is None else int(track.lines[first[row]])
        return AnnotationError(track.source, cause, line, remedy)

    values = None
    if dense:
        numbers = np.concatenate(runs)
        for row in np.flatnonzero((np.abs(numbers) > 3e38).any(axis=1))[:1].tolist():
            raise blame(row, "a value is too large for float32", "Write nan for no label.")
        values = numbers.astype(np.float32)
        ids = np.where(np.isnan(values).any(axis=1), IGNORE, np.arange(len(values)))
    else:
        labels = [label for run in runs for label in run.tolist()]
        ids, classes, _ = number_classes(labels, classes, None, ignore, blame)
    row_counts = RowCounts([track.source for track in tracks], counts, tolerance, rate)
    return Table(
        source,
        names,
        video,
        start / (rate or 1),
        end / (rate or 1),
        ids,
        classes or [],
        "seconds" if rate else "frames",
        values=values,
        row_counts=None if between else row_counts,
    )


def _runs(track: Track, between: str | None) -> tuple[Ints, Ints, Any]:
    """The first row of each run of equal labels, its first frame, and the frame after its last."""
    rows: Any = track.rows
    if between and track.frames is None:
        cause = "it has no column of frame numbers"
        raise AnnotationError(
            track.source, cause, remedy="Head it `Frame`, or leave `between` out."
        )
    frames = np.arange(len(rows)) if track.frames is None else track.frames
    steps, stops = np.diff(frames), frames + 1.0
    if between == "hold":
        # Rows at a steady rate are samples. Any others mark changes, and the last one stays.
        steady = len(steps) > 1 and np.ptp(steps) <= (steps[0] > 2)
        stops = np.append(frames[1:], frames[-1] + steps.max() if steady else np.inf)
    changes = (rows[1:] != rows[:-1]).reshape(len(rows) - 1, rows[:1].size).any(axis=1)
    first = np.flatnonzero(np.append(True, changes | (stops[:-1] != frames[1:])))
    return first, frames[first], stops[np.append(first[1:], len(rows)) - 1]


def _align_columns(tracks: list[Track], classes: Sequence[Label] | None) -> Sequence[Label]:
    """Puts every file's columns in one order, and names them."""
    model = next(track for track in tracks if track.rows.ndim == 2)
    width = model.rows.shape[1]
    header = next((track.header for track in tracks if track.header), None)
    names = classes or header or range(width)
    wanted = [str(name).casefold() for name in names]
    remedy = "Give every file the same columns, or pick some with `columns`."
    for track in tracks:
        if track.rows.ndim == 1 and track.rows.dtype.kind == "i":
            track.rows = track.rows[:, None].astype(np.float64)
        if track.rows.shape[1:] != (width,):
            has = "class names" if track.rows.ndim == 1 else f"{track.rows.shape[1]} columns"
            cause = f"it has {has}, where {model.source} has {width} columns of numbers"
            raise AnnotationError(track.source, cause, remedy=remedy)
    if len(names) != width:
        cause = f"it has {width} columns of numbers, and `classes` has {len(names)} names"
        remedy = "Give a name for each column. Class ids must be whole numbers."
        raise AnnotationError(model.source, cause, remedy=remedy)
    for track in tracks:
        own = [name.casefold() for name in track.header or []]
        if own and own != wanted:
            if sorted(own) != sorted(set(wanted)):
                cause = f"its columns ({examples(own)}) are not those expected ({examples(names)})"
                raise AnnotationError(track.source, cause, remedy=remedy)
            track.rows = track.rows[:, [own.index(name) for name in wanted]]
    return names
