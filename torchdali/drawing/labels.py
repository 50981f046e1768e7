"""`draw_labels` matches labels to videos as a dataset does, and pictures some of those."""

from __future__ import annotations

import dataclasses
import os
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from torchdali.core.arguments import rate_or_none, whole_number
from torchdali.core.draws import Ints
from torchdali.core.errors import AnnotationError, DecodeError
from torchdali.core.plurals import counted
from torchdali.core.reports import collected
from torchdali.datasets.video.frame_folder import find_frame_folders, open_frame_folders
from torchdali.datasets.video.labelling import labelling_of
from torchdali.datasets.video.scan import Listing, Root, folder_or_paths
from torchdali.datasets.video.video_folder import find_videos
from torchdali.datasets.video.videos import VideoSet, VideoSource
from torchdali.drawing import sheet
from torchdali.drawing.bands import Boxes, Layer, some_borders
from torchdali.labels.label_table import Table
from torchdali.media.video.catalog import VideoCatalog

_AROUND = 0.5  # seconds from a border to its outer frames, since neighbours often look alike
_AROUND_FRAMES = 10  # the same where frames have no times


def draw_labels(
    videos: Root,
    labels: Any = None,
    predictions: Any = None,
    *,
    count: int = 6,
    borders: int = 2,
    seed: int = 0,
    frame_rate: float | None = None,
) -> Image.Image:
    """Draw a timeline of each video's labels, with the frames at some changes of class.

    The picture shows a wrong offset or unit at a glance. Only the pictured videos are opened.

    Args:
        videos: A folder or a list of videos, or of folders of frames.
        labels: Classes, in any form that `VideoFolder` takes. By default they are the class
            folders.
        predictions: Classes to draw under those, such as the result of `labels.to_segments`. Ids
            stand for the classes of `labels`. Only videos that have both are pictured.
        count: How many videos to picture. They are chosen at random.
        borders: For how many changes of class in each video to show the frames.
        seed: The seed of the choice of videos.
        frame_rate: The frames a second of folders of frames, which labels in seconds need.

    Returns:
        A PIL image, which a notebook shows by itself.

    Raises:
        AnnotationError: If the labels fit no video.
        ValueError: If the labels are masks or paired clips, or if they need a `frame_rate`.

    Example:
        >>> td.draw_labels("videos", td.labels.table("events.csv")).save("labels.png")
    """
    count, borders = whole_number("count", count), whole_number("borders", borders, 0)
    frame_rate = rate_or_none("frame_rate", frame_rate)
    # What a dataset would warn of goes on the sheet.
    with collected() as reports:
        listing, are_folders = _find(videos, frame_rate)
        given = [labels] if predictions is None else [labels, predictions]
        tables, owners = zip(*(_matched(one, listing) for one in given), strict=True)
        labelled = np.flatnonzero((np.array(owners) >= 0).all(axis=0))
        if not len(labelled):
            remedy = "Pass the predictions for videos that have labels."
            raise AnnotationError(tables[1].source, "none of its videos has labels", remedy=remedy)
        chosen = np.sort(np.random.default_rng(seed % 2**64).permutation(labelled)[:count])
        clock = _open(listing, chosen, are_folders, frame_rate)
        if not clock.has_times and any(table.is_timed for table in tables):
            raise ValueError(
                "Labels in seconds cannot be used without the frames' times. Pass the frame rate "
                "at which they were extracted."
            )
        tables = tables[0], *(_with_background(one, tables[0]) for one in tables[1:])
        layers = [Layer(one, own[chosen], clock) for one, own in zip(tables, owners, strict=True)]
    paths, root = listing.absolute()
    boxes = Boxes(tables[0], owners[0][chosen], clock)
    classes = [name for name in tables[0].classes if isinstance(name, str)]
    panels = [
        _panel(os.path.relpath(paths[number], root), clock, video, layers, boxes, classes, borders)
        for video, number in enumerate(chosen.tolist())
    ]
    title = f"{tables[0].source}: {len(chosen):,} of {counted(len(labelled), 'labelled video')}"
    problems = [one.summary().replace(os.path.join(root, ""), "") for one in reports]
    return sheet.painted(title, list(dict.fromkeys(problems)), panels)


def _find(videos: Root, frame_rate: float | None) -> tuple[Listing, bool]:
    """The videos, and whether they are folders of frames."""
    root = folder_or_paths(videos)
    if isinstance(root, list):
        return Listing(root), os.path.isdir(root[0])
    if frame_rate is None:
        try:
            return find_videos(root), False
        except FileNotFoundError:
            pass
    return find_frame_folders(root, None), True


def _matched(labels: Any, listing: Listing) -> tuple[Table, Ints]:
    labelling = labelling_of(labels, listing, per_frame=True)
    if labelling.table is None:
        raise ValueError("Masks and paired clips have no timeline. Pass labels that are classes.")
    return labelling.table, labelling.owners


def _with_background(predicted: Table, truth: Table) -> Table:
    """Predictions that were saved as segments have no rows for the truth's background."""
    are_classes = predicted.values is None and truth.values is None and not predicted.spaces
    if not are_classes or truth.background < 0 or predicted.background >= 0:
        return predicted
    classes, name = list(predicted.classes), truth.classes[truth.background]
    if all(isinstance(one, int) for one in classes):
        name = truth.background
    classes += [] if name in classes else [name]
    return dataclasses.replace(predicted, classes=classes, background=classes.index(name))


def _open(listing: Listing, chosen: Ints, are_folders: bool, rate: float | None) -> VideoSet:
    paths = [listing.paths[number] for number in chosen.tolist()]
    source: VideoSource = (
        open_frame_folders(listing, chosen.tolist(), rate, None)
        if are_folders
        else VideoCatalog(paths)
    )
    return VideoSet(source, np.arange(len(paths)), paths)


def _panel(
    name: str,
    videos: VideoSet,
    video: int,
    layers: list[Layer],
    boxes: Boxes,
    classes: list[str],
    borders: int,
) -> sheet.Panel:
    if error := videos.error(video):
        return sheet.Panel(name, np.zeros(1), True, {}, None, [], f"cannot be read: {error.cause}")
    stamps = videos.timestamps(video)
    truth = layers[0].bands(video)
    predicted = layers[1].bands(video, classes) if layers[1:] else None
    edges = np.append(stamps, max(videos.durations[video], stamps[-1] + 1e-3))
    panel = sheet.Panel(name, edges, videos.has_times, truth, predicted, [])
    last, around = len(stamps) - 1, _AROUND if videos.has_times else _AROUND_FRAMES
    wanted: dict[int | None, Any] = {}
    for border in some_borders(truth, len(stamps), borders):
        before, after = stamps.searchsorted(stamps[border] + np.array([-around, around]) - 1e-6)
        wanted[border] = min(before, border - 1), border - 1, border, min(after, last)
    if borders and not wanted:
        wanted[None] = np.linspace(0, last, 4)
    try:
        for place, frames in wanted.items():
            pictures = _pictures(videos, video, np.unique(frames).astype(np.int64), boxes)
            panel.strips.append(sheet.Strip(place, pictures))
    except DecodeError as damage:
        return panel._replace(problem=f"cannot be decoded: {damage.cause}")
    return panel


def _pictures(videos: VideoSet, video: int, frames: Ints, boxes: Boxes) -> dict[int, Image.Image]:
    pixels = videos.clip(video, frames, "TCHW").decode().permute(0, 2, 3, 1).numpy()
    scale = sheet.THUMBNAIL / max(pixels.shape[1:3])
    height, width = (max(round(side * scale), 1) for side in pixels.shape[1:3])
    pictures = {}
    for frame, own in zip(frames.tolist(), pixels, strict=True):
        pictures[frame] = picture = Image.fromarray(own).resize((width, height))
        for corners in boxes.corners(video, frame, picture.size).reshape(-1, 2, 2):
            ImageDraw.Draw(picture).rectangle(np.sort(corners, 0).ravel().tolist(), None, "yellow")
    return pictures
