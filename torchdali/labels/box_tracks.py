"""Turns the tracks of boxes that an annotation tool stores into a table with a row a frame."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from torchdali.core.draws import Floats, Ints
from torchdali.core.errors import AnnotationError
from torchdali.core.reports import examples
from torchdali.labels.classes import IGNORE, Label, number_classes
from torchdali.labels.intervals import ranges
from torchdali.labels.keyframes import Keyframes, keyframes_of
from torchdali.labels.label_table import Table

MAX_BOXES = 20_000_000


class BoxTrack(NamedTuple):
    """One object's boxes. Each key box stands for the frames from its own up to its `stop`.

    Over those, it moves at a steady speed towards the next key box. The last one stands still.
    """

    video: str
    number: int  # the object's id, or -1
    label: Label | None
    frames: Ints
    stops: Ints
    corners: Floats  # [keys, 5], as in `Keyframes`
    rate: float = 1  # frames a second, for a table in seconds


def with_boxes(
    table: Table,
    tracks: Callable[[], Iterable[BoxTrack]],
    names: dict[str, list[str]],
    ignore: list[Label],
) -> Table:
    """Let `table` serve `target="boxes"` too. Its `tracks` are only asked for then.

    `names` gives the table's names for each video of the tracks.
    """
    return dataclasses.replace(table, boxes=functools.partial(_boxes, table, tracks, names, ignore))


def _boxes(
    table: Table,
    find_tracks: Callable[[], Iterable[BoxTrack]],
    names: dict[str, list[str]],
    ignore: list[Label],
) -> Keyframes:
    tracks = [one._replace(video=new) for one in find_tracks() for new in names.get(one.video, ())]
    count = sum(float((one.stops - one.frames).sum(dtype=np.float64)) for one in tracks)
    if not 0 < count <= MAX_BOXES:
        cause = f'it has {count:,.0f} boxes, and target="boxes" takes 1 to {MAX_BOXES:,}'
        raise AnnotationError(table.source, cause, remedy="Choose another target or other files.")

    def blame(row: int, cause: str, remedy: str) -> AnnotationError:
        return AnnotationError(table.source, cause, remedy=remedy)

    named = [at for at, one in enumerate(tracks) if one.label is not None]
    ids = np.full(len(tracks), -1)
    if named:
        labels = [tracks[at].label for at in named]
        ids[named] = number_classes(labels, table.classes, None, ignore, blame).ids
    times, corners = map(np.concatenate, zip(*map(_every_frame, tracks), strict=True))
    owners = np.repeat(np.arange(len(tracks)), [(one.stops - one.frames).sum() for one in tracks])
    videos = list(dict.fromkeys(one.video for one in tracks))
    places = {name: at for at, name in enumerate(videos)}
    video = np.array([places[one.video] for one in tracks])[owners]
    # A frame with an ignored box has no label, as for the other targets.
    moments = video + 1j * times
    kept = ~np.isin(moments, moments[ids[owners] == IGNORE])
    if not kept.any():
        raise blame(0, f"every frame has a box of {examples(ignore)}", "Check `ignore`.")
    persons = np.array([one.number for one in tracks])
    people = kept, corners, ids[owners], persons[owners]
    rows = (column[kept] for column in (video, times, *people))
    return keyframes_of(table.source, videos, table.classes, *rows, unit=table.unit)


def _every_frame(track: BoxTrack) -> tuple[Floats, Floats]:
    keys, frames = ranges(track.frames, track.stops)
    following = np.minimum(keys + 1, len(track.frames) - 1)
    share = (frames - track.frames[keys]) / np.maximum(
        track.frames[following] - track.frames[keys], 1
    )
    change = track.corners[following] - track.corners[keys]
    change[:, 4] = (change[:, 4] + 180) % 360 - 180  # the short way round
    return frames / track.rate, track.corners[keys] + share[:, None] * change
