"""`torchdali check` finds what is wrong with a data set, before a training run does."""

from __future__ import annotations

import functools
import json
import os
from collections import Counter
from typing import Any

import numpy as np
from torchvision.datasets.folder import is_image_file

from torchdali.cli.findings import Findings
from torchdali.cli.folder_data import videos_and_images
from torchdali.cli.inspection import inspect_image, inspect_video
from torchdali.cli.label_files import FORMATS, format_by_ending, reader_of
from torchdali.core.errors import UsageError
from torchdali.core.reports import collected, examples, report
from torchdali.datasets import FrameFolder, VideoFolder
from torchdali.io.processes import each_result
from torchdali.labels.companions import Companions
from torchdali.labels.keyframes import Keyframes
from torchdali.labels.label_table import Table
from torchdali.labels.matching import match
from torchdali.media.video.catalog import VideoCatalog
from torchdali.media.video.names import is_video_file


def check(
    data: str,
    labels: str | None,
    reader: str | None,
    settings: list[tuple[str, Any]],
    frame_rate: float | None,
    quick: bool,
    as_json: bool,
) -> int:
    read = _reader(labels, reader, dict(settings))
    findings, table = Findings(root := os.path.expanduser(data)), None
    with collected() as reports:
        with findings.catching():
            table = read and read()
        with findings.catching():
            paths = _find(root, table, frame_rate, findings)
            _inspect(paths, not quick, findings)
            if findings.kind == "images" and not read:
                _count_folders(root, paths, findings)
            elif findings.kind == "images" and table:
                _match_images(root, paths, table, findings)
            elif table or not read:
                _match_videos(root, table, frame_rate, findings)
    findings.add(reports)
    print(json.dumps(findings.as_json(), indent=1) if as_json else findings.as_text())
    return 0 if findings.ok else 1


def _reader(labels: str | None, name: str | None, settings: dict[str, Any]) -> Any:
    if labels is None and name is None and not settings:
        return None
    name = name or format_by_ending(labels or "")
    if labels is None or name is None:
        raise UsageError(f"Give both --labels and --format, which is one of {', '.join(FORMATS)}.")
    return reader_of(labels, name, settings)


def _find(root: str, table: Any, frame_rate: float | None, findings: Findings) -> list[str]:
    if not os.path.isdir(root):
        raise ValueError(f"{root} is not a folder. Pass the folder of the images or videos.")
    videos, images = videos_and_images(root)
    if not videos and not images:
        raise ValueError(f"{root} holds no image or video. Pass the data set's folder.")
    # Videos often have thumbnails, and images a video that shows them off.
    of_videos = len(videos) >= len(images) or _names_videos(table, videos)
    findings.kind = "videos" if of_videos else "images"
    if not of_videos and (frame_rate or _names_folders(table, root, images)):
        findings.kind = "frames"
    chosen, others = (videos, images) if of_videos else (images, videos)
    what = f"files are {'images' if of_videos else 'videos'}, and are not checked"
    report(what, others, len(videos) + len(images))
    return [os.path.join(root, file) for file in chosen]


def _tail(name: str, parts: int = 1) -> str:
    """The last parts of a path, without the extension of an image or a video."""
    name = os.path.splitext(name)[0] if is_image_file(name) or is_video_file(name) else name
    return "/".join(name.replace("\\", "/").rstrip("/").split("/")[-parts:])


def _names_of(table: Table) -> list[str]:
    return [*table.names, *(map(table.alias, table.names) if table.alias else ())]


def _names_videos(table: Any, videos: list[str]) -> bool:
    if not isinstance(table, Table) or is_image_file(table.names[0]):
        return False
    return not set(map(_tail, videos)).isdisjoint(map(_tail, _names_of(table)))


def _names_folders(table: Any, root: str, images: list[str]) -> bool:
    """Whether its names are those of folders of frames, and not of single images."""
    if not isinstance(table, Table):
        return table is not None
    if is_image_file(table.names[0]):
        return False
    whole = os.path.abspath(root)
    folders = {os.path.basename(os.path.dirname(image) or whole) for image in images}
    # Frames and their folders may both be named by numbers, but those of frames recur.
    stems, tails = Counter(map(_tail, images)), {_tail(image, 2) for image in images}
    names = [_tail(name, 2) for name in _names_of(table)]
    loose = [_tail(name) for name in names if "/" not in name or name not in tails]
    of_files = len(names) - len(loose) + sum(stems[name] == 1 for name in loose)
    return 0 < sum(name in folders for name in loose) >= of_files


def _inspect(paths: list[str], decodes: bool, findings: Findings) -> None:
    if findings.kind == "videos":
        work = functools.partial(inspect_video, VideoCatalog(paths).store, decodes)
    else:
        work = functools.partial(inspect_image, decodes)
    findings.files = len(paths)
    verdicts = each_result(work, paths, "checking", "file", delay=0)
    for path, (bad, slow, file_format) in zip(paths, verdicts, strict=True):
        if file_format:
            findings.formats[file_format, "cpu" if slow else "cuda"] += 1
        if bad or slow:
            findings.lists["bad_files" if bad else "slow_files"].append((path, bad or slow))


def _count_folders(root: str, paths: list[str], findings: Findings) -> None:
    bad = {path for path, _ in findings.lists["bad_files"]}
    tops = {path: "".join(os.path.relpath(path, root).split(os.sep)[:-1][:1]) for path in paths}
    counts, used = Counter(top for path, top in tops.items() if path not in bad), {*tops.values()}
    folders = (entry.name for entry in os.scandir(root) if entry.is_dir() and entry.name[0] != ".")
    findings.class_counts = {name: counts[name] for name in sorted(folders)}
    if used != {""} and (empty := sorted(findings.class_counts.keys() - used)):
        raise ValueError(
            f"ImageFolder refuses class folders without images ({examples(empty)}). Fill or remove "
            "them, or pass it allow_empty=True."
        )


def _match_images(root: str, paths: list[str], table: Table, findings: Findings) -> None:
    spelled = all(map(is_image_file, table.names))

    def stem(name: str) -> str:
        return os.path.splitext(name)[0] if is_image_file(name) and not spelled else name

    stems = [stem(os.path.abspath(path)) for path in paths]
    owners = match(table.source, list(map(stem, table.names)), stems, os.path.abspath(root))
    matched = {table.names[owner] for owner in owners[owners >= 0].tolist()}
    labels = (label for name, _, _, label in table.rows() if name in matched)
    counts = Counter(one for own in labels for one in (own if isinstance(own, list) else [own]))
    findings.class_counts = {str(name): counts[name] for name in table.classes}


def _match_videos(root: str, table: Any, frame_rate: float | None, findings: Findings) -> None:
    """Makes a dataset with a sample for each thing that is counted."""
    options: dict[str, Any] = {"labels": table, "on_error": "skip", "sampling": "uniform"}
    findings.counted = "videos"
    if isinstance(table, Keyframes):
        options |= {"target": "boxes", "sampling": "centered"}
        findings.counted = "boxes"
    elif isinstance(table, Table) and (table.row_counts or isinstance(table.values, np.ndarray)):
        options["target"], findings.counted = "multihot", "frames"
    elif isinstance(table, Table) and (table.start.any() or np.isfinite(table.end).any()):
        options["within_segments"], findings.counted = True, "segments"
    if findings.kind == "videos":
        dataset: Any = VideoFolder(root, 1, **options)
    else:
        dataset = FrameFolder(root, 1, frame_rate=frame_rate, **options)
    names = dataset.classes
    if isinstance(table, Table) and table.spaces:
        kinds = zip(("verb", "noun"), names, strict=True)
        names = [f"{kind} {name}" for kind, own in kinds for name in own]
    if names and not isinstance(table, Companions):
        counts = dataset.class_counts().tolist()
        findings.class_counts = dict(zip(map(str, names), counts, strict=True))
