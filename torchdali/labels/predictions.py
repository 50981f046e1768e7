"""Turns a model's classes for each frame back into a table of segments."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch

from torchdali.core.arguments import rate_or_none
from torchdali.core.draws import Floats, Ints
from torchdali.core.errors import AnnotationError
from torchdali.core.plurals import counted
from torchdali.labels import intervals
from torchdali.labels.classes import IGNORE, ClassList, Label, class_names, number_classes
from torchdali.labels.label_table import Table
from torchdali.media.video.names import video_name

_SOURCE = "labels.to_segments"


def to_segments(
    frame_classes: Any,
    timestamps: Any = None,
    *,
    video: Any = "video",
    classes: ClassList = None,
    background: Label | None = None,
) -> Table:
    """Turn a class for each frame, such as a model predicts, into a table of segments.

    Args:
        frame_classes: A class id or name for each frame, of shape `[N]`, with -100 for none. It may
            also be `[N, C]` and true for each class that a frame has, or a dict of either by the
            videos' names.
        timestamps: Each frame's time in seconds, or the frames a second. For a dict of videos, pass
            a dict by the same names, a list in the same order, or one rate. By default the table
            counts in frames.
        video: The name of the video, where there is only one.
        classes: The classes in the order of their ids, such as `dataset.classes`.
        background: The class that gets no rows.

    Returns:
        A `Table` with a row for each run of frames that have one class.

    Raises:
        AnnotationError: If the classes are scores, or the timestamps do not fit them.

    Example:
        >>> frames = torch.tensor([0, 1, 1, 0])
        >>> td.labels.to_segments(frames, 2, classes=["rest", "walk"], background="rest").rows()
        [('video', 0.5, 1.5, 'walk')]
    """
    if not isinstance(frame_classes, Mapping):
        frame_classes = {video: frame_classes}
        timestamps = timestamps if _is_shared(timestamps) else [timestamps]
    if not frame_classes:
        raise AnnotationError(_SOURCE, "there are no videos", remedy="Pass at least one.")
    names, known = list(map(video_name, frame_classes)), class_names(classes)
    clocks = _clocks(frame_classes, timestamps)
    owners: list[int] = []
    starts, ends, labels = [], [], []
    for number, (name, own) in enumerate(zip(names, frame_classes.values(), strict=True)):
        values = _checked(name, own, known)
        frames, borders = _borders(name, clocks[number], len(values))
        first, stop, found = _runs(values[frames])
        owners += [number] * len(found)
        starts.append(borders[first])
        ends.append(borders[stop])
        labels += found

    def blame(row: int, cause: str, remedy: str) -> AnnotationError:
        return AnnotationError(_SOURCE, f"in {names[owners[row]]}, {cause}", remedy=remedy)

    ids, known, base = number_classes(labels, known, background, IGNORE, blame)
    # Without a background, a frame in no row is unlabelled anyway.
    columns = np.array(owners, np.int64), np.concatenate(starts), np.concatenate(ends), ids
    owner, start, end, ids = (column[ids != base] for column in columns)
    unit = "frames" if timestamps is None else "seconds"
    return Table(_SOURCE, names, owner, start, end, ids, known, unit, base)


def _is_shared(timestamps: Any) -> bool:
    return timestamps is None or isinstance(timestamps, Real)


def _clocks(videos: Mapping[Any, Any], timestamps: Any) -> list[Any]:
    """Each video's timestamps or rate."""
    if _is_shared(timestamps):
        return [timestamps] * len(videos)
    if isinstance(timestamps, Mapping):
        timestamps = [timestamps[name] for name in videos if name in timestamps]
    if len(clocks := list(timestamps)) != len(videos):
        cause = f"it got {counted(len(videos), 'video')}, and timestamps for {len(clocks):,}"
        raise AnnotationError(_SOURCE, cause, remedy="Give those of each video, or one rate.")
    return clocks


def _array(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)


def _checked(name: str, value: Any, classes: Any) -> Any:
    values = _array(value)
    is_whole = values.dtype.kind != "f" or (values == np.floor(values)).all()
    if values.ndim == 1 and is_whole:
        return values.astype(np.int64) if values.dtype.kind in "bf" else values
    if values.ndim == 2 and ((values == 0) | (values == 1)).all():
        if classes is None or len(classes) == values.shape[1]:
            return values != 0
    cause = f"the classes of {name} have shape {list(values.shape)} and type {values.dtype}"
    remedy = (
        "Give a class a frame, such as scores.argmax(1), or a column for each class that is true "
        "or false, such as scores > 0."
    )
    raise AnnotationError(_SOURCE, cause, remedy=remedy)


def _borders(name: str, clock: Any, count: int) -> tuple[Ints, Floats]:
    """The frames that are no repeats, and their times with the end of the last."""
    if _is_shared(clock):
        return np.arange(count), np.arange(count + 1) / (rate_or_none("A rate", clock) or 1)
    times = _array(clock)
    remedy = "Give the rising time of each frame, in seconds from 0, and leave padding out."
    if times.shape != (count,) or times.dtype.kind not in "iuf":
        cause = f"{name} has {counted(count, 'frame')}, and timestamps of shape {list(times.shape)}"
        raise AnnotationError(_SOURCE, cause, remedy=remedy)
    if not (np.isfinite(times).all() and (np.diff(times.astype(float), prepend=0) >= 0).all()):
        raise AnnotationError(_SOURCE, f"the timestamps of {name} do not rise", remedy=remedy)
    frames = np.flatnonzero(np.diff(times.astype(float), prepend=-1) > 0)
    times = times[frames]
    # In their own type, by which a timeline knows how they were rounded.
    end = times[-1:] + (times[-1:] - times[-2]) if len(times) > 1 else np.inf
    return frames, np.append(times, end).astype(np.float64)


def _runs(values: Any) -> tuple[Ints, Ints, list[Any]]:
    """Each run's first frame, its stop and its label, by their start."""
    if values.ndim == 2:
        first, stop, ids = intervals.runs_of_columns(values)
        return first, stop, ids.tolist()
    first = np.flatnonzero(np.append(True, values[1:] != values[:-1])[: len(values)])
    return first, np.append(first, len(values))[1:], values[first].tolist()
