"""The base class of `VideoFolder` and `FrameFolder`, which makes samples of videos and labels."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from torchdali.core.arguments import one_of, rate_or_none, sample_index, whole_number
from torchdali.core.errors import DecodeError
from torchdali.core.fetch_context import labelled, sample_units
from torchdali.core.plurals import counted
from torchdali.core.reports import report
from torchdali.datasets.video.anchored import BalancedSpans, EventSpans
from torchdali.datasets.video.batched import InfoWithAudio
from torchdali.datasets.video.dense import MaskTargets, dense_targets, open_companions
from torchdali.datasets.video.kept_frames import KeptFrames
from torchdali.datasets.video.labelling import labelling_of
from torchdali.datasets.video.sampling import ClipSampling, WholeSampling
from torchdali.datasets.video.scan import Listing, Root
from torchdali.datasets.video.sound import MAX_RATE, sound_of
from torchdali.datasets.video.spans import Clip, KeyframeSpans, Spans
from torchdali.datasets.video.spatial import BoxTargets, SpatialTargets
from torchdali.datasets.video.targets import ObjectTargets, SpaceTargets, TableTargets, targets_of
from torchdali.datasets.video.videos import VideoSet, VideoSource
from torchdali.labels.companions import Companions, Masks
from torchdali.labels.keyframes import Keyframes
from torchdali.labels.label_table import Table
from torchdali.labels.timeline import Timeline
from torchdali.media.video.clip import BLACK, LAYOUTS, EncodedClip


class ClipDataset(Dataset[tuple[Any, ...]]):
    """A map-style dataset of clips. Subclasses say how its videos are found and opened."""

    def __init__(
        self,
        root: Root,
        clip_len: int | None = 16,
        stride: int = 1,
        step: int | None = None,
        fps: float | None = None,
        sampling: str = "sliding",
        clips_per_video: int | None = 1,
        jitter: bool | int = False,
        pad: str | None = "edge",
        labels: Any = None,
        target: str | Callable[[Any, dict[str, Any]], Any] = "clip",
        transform: Callable[[Any], Any] | None = None,
        layout: str = "TCHW",
        info: bool = False,
        audio: int | None = None,
        *,
        target_transform: Callable[[Any], Any] | None = None,
        within_segments: bool | None = None,
        on_error: str | None = None,
    ) -> None:
        self._make_target = target if callable(target) else None
        if target == "boxes" and isinstance(labels, Table) and labels.boxes:
            labels = labels.boxes()
        kind = _kind_of(target, labels)
        if kind == "boxes" and (sampling not in ("sliding", "centered") or step is not None):
            raise ValueError(
                'With target="boxes" there is one clip round each keyframe. Leave `sampling` and '
                "`step` out."
            )
        self._audio = _audio_rate(audio)
        if kind == "boxes" and clip_len is None:
            raise ValueError('With target="boxes" a clip lies round a keyframe. Pass a clip_len.')
        placing = stride, step, clips_per_video, jitter, pad
        self._sampling = (
            WholeSampling(sampling, *placing)
            if clip_len is None
            else ClipSampling(sampling, clip_len, *placing)
        )
        self._fps = fps = rate_or_none("fps", fps)
        one_of("on_error", on_error, (None, "raise", "skip"))
        within_segments = _cuts_segments(within_segments, labels, sampling)
        self.root = root if isinstance(root, (str, os.PathLike)) else None
        self.transform = transform
        self.target_transform = target_transform
        self.layout = one_of("layout", layout, LAYOUTS)
        self._info = bool(info or audio)
        self._has_frame_targets = kind not in ("clip", "boxes") or isinstance(labels, Masks)
        self._kept = KeptFrames()
        if audio is not None:
            self._needs_sound()
        if fps is not None:
            self._needs_seconds("`fps`")
        if isinstance(labels, Table) and labels.is_timed:
            self._needs_seconds("Labels in seconds")

        listing = self._find(root)
        labelling = labelling_of(labels, listing, per_frame=kind != "clip")
        wanted = np.flatnonzero(labelling.owners >= 0)
        source = self._open(listing, wanted.tolist())
        owners, sources = labelling.owners[wanted], [source]
        if isinstance(labels, Companions):
            sources.append(open_companions(labels, owners))
        usable = _usable(sources, on_error)
        self.paths = [listing.paths[number] for number in wanted[usable].tolist()]
        self.video_set = videos = VideoSet(source, usable, self.paths)

        owners, table = owners[usable], labelling.table
        self.label_row_count = len(table.video) if table else 0
        timeline = Timeline(table, owners, videos) if table else None
        make_spans = _maker_of_spans(kind, sampling, table)
        self.clip_spans = spans = make_spans(videos, timeline, within_segments, self._sampling, fps)
        self._targets: TableTargets | SpaceTargets | ObjectTargets | SpatialTargets
        if isinstance(labels, Companions):
            others = VideoSet(sources[1], usable, [labels.paths[one] for one in owners.tolist()])
            self._targets = dense_targets(labels, videos, others)
        elif isinstance(table, Keyframes):
            self._targets = BoxTargets(table, spans, self._sampling.clip_len)
        elif table and timeline:
            self._targets = targets_of(table, timeline, spans, kind)
        else:
            self._targets = ObjectTargets(labelling.objects, owners, spans)

    def _find(self, root: Root) -> Listing:
        raise NotImplementedError

    def _open(self, listing: Listing, numbers: list[int]) -> VideoSource:
        raise NotImplementedError

    def _needs_seconds(self, what: str) -> None:
        """Raises where frames have no known times."""

    def _needs_sound(self) -> None:
        """Raises where there is none."""

    @property
    def clip_len(self) -> int | None:
        """The number of frames in a clip, or None for whole videos or segments."""
        return None if isinstance(self._sampling, WholeSampling) else self._sampling.clip_len

    def clip_lengths(self) -> torch.Tensor:
        """Find each sample's number of frames before the transform, without decoding.

        Returns:
            An int64 tensor with a number for each sample.

        Example:
            >>> td.datasets.VideoFolder("videos", clip_len=None, stride=2).clip_lengths()
            tensor([35, 35, 35])
        """
        if self.clip_len is None:
            return torch.from_numpy(self.clip_spans.clip_lengths())
        return torch.full((len(self),), self.clip_len, device="cpu")

    @property
    def needs_workers(self) -> bool:
        """Whether a sample runs the user's code, or has more to do than to choose its frames."""
        has_work = self._audio or isinstance(self._targets, (BoxTargets, MaskTargets))
        return bool(has_work) or self.target_transform is not None or self._make_target is not None

    def explain_lines(self, host: str) -> list[tuple[str, str]]:
        """Return this dataset's own lines of `explain()`. `host` says where CPU work runs."""
        lines = (
            [("audio", f"{self._audio:,} samples a second, PyAV, {host}")] if self._audio else []
        )
        if isinstance(self._targets, SpatialTargets):
            where = f", {host}" if isinstance(self._targets, (BoxTargets, MaskTargets)) else ""
            lines.append(("target", self._targets.description + where))
        return lines

    @functools.cached_property
    def classes(self) -> list[Any]:
        """The classes in the order of their ids, or the names of the label columns.

        Example:
            >>> td.datasets.VideoFolder("videos").classes
            ['class0', 'class1', 'class2']
        """
        return self._targets.classes()

    @functools.cached_property
    def targets(self) -> list[Any]:
        """The list of every sample's target, before `target_transform` and a callable `target`.

        Raises:
            AttributeError: If the targets depend on where random clips fall.

        Example:
            >>> td.datasets.VideoFolder("videos", sampling="uniform").targets
            [0, 1, 2]
        """
        kept = functools.partial(self._kept.places, self.transform)
        targets = self._targets.every(not self._sampling.draws, kept)
        if targets is None:
            raise AttributeError(
                "This dataset has no fixed `targets`: its clips are drawn anew each epoch, and "
                "their targets depend on the draw. Use class_counts(), or another `sampling`."
            )
        return targets

    def class_counts(self) -> torch.Tensor:
        """Count how often each class occurs, without decoding.

        Returns:
            An int64 tensor with a count for each of `classes`. It counts samples where each has one
            fixed label, boxes for `target="boxes"`, and otherwise frames.

        Example:
            >>> clips = td.datasets.VideoFolder("videos", sampling="random", clips_per_video=4)
            >>> clips.class_counts()
            tensor([4, 4, 4])
        """
        return torch.from_numpy(self._targets.counts(fixed_clips=not self._sampling.draws))

    def timestamps(self, video_index: int) -> torch.Tensor:
        """Give the times of all the frames of one video.

        Args:
            video_index: The video's place in `paths`.

        Returns:
            A float64 tensor of seconds from the first frame.

        Raises:
            IndexError: If there is no such video.
            DecodeError: If that video cannot be opened.

        Example:
            >>> td.datasets.VideoFolder("videos").timestamps(0)[:3].tolist()
            [0.0, 0.04, 0.08]
        """
        video = sample_index(video_index, len(self.paths), "video")
        if error := self.video_set.error(video):
            raise error.detached()
        return torch.tensor(self.video_set.timestamps(video), device="cpu")

    def __len__(self) -> int:
        return self.clip_spans.total

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        index = sample_index(index, self.clip_spans.total, "clip")
        span = self.clip_spans.span_of(index)
        if error := self.video_set.error(self.clip_spans.video.item(span)):
            raise error.detached(index)
        draws = self._sampling.draws
        clip = self.clip_spans.clip(span, index, sample_units(draws) if draws else None)
        has_info = self._info or self._make_target is not None
        if has_info or self._has_frame_targets:
            clip = clip._replace(kept=self._kept.places(self.transform, len(clip.frames)))
        frames = clip.frames
        if self._sampling.pad == "zeros":
            frames = np.where(clip.valid, frames, BLACK)

        try:
            info = self._describe(clip, frames) if has_info else {}
            sample = self._pair(clip, self.video_set.clip(clip.video, frames, self.layout), info)
        except DecodeError as error:
            raise error.detached(index) from error.__cause__
        if self._has_frame_targets and self.target_transform is None:
            rows = len(sample[1]) if isinstance(self._targets, SpatialTargets) else None
            self._kept.check(self.transform, sample[0], len(frames), rows)
        return (*sample, info) if self._info else sample

    def _pair(self, clip: Clip, video: EncodedClip, info: dict[str, Any]) -> tuple[Any, Any]:
        if isinstance(self._targets, SpatialTargets):
            pixels, target = self._targets.through(clip, video, self.transform)
            change = self.target_transform
            return pixels, target if change is None else self._targets.changed(target, change)
        targets = self._targets
        known: list[Any] = []

        def label() -> Any:
            """A transform may ask for it first."""
            if not known:
                target = targets.target(clip)
                target = target if self._make_target is None else self._make_target(target, info)
                known.append(
                    target if (change := self.target_transform) is None else change(target)
                )
            return known[0]

        with labelled(label):
            pixels = video.through(self.transform)
        return pixels, label()

    def _describe(self, clip: Clip, frames: Any) -> dict[str, Any]:
        spans = self.clip_spans
        stamps = self.video_set.timestamps(clip.video) if clip.stamps is None else clip.stamps
        kept = slice(None) if clip.kept is None else clip.kept
        frames = frames[kept]
        info = {
            "path": self.paths[clip.video],
            "video_index": clip.video,
            "frame_index": torch.from_numpy(frames),
            "timestamps": torch.from_numpy(np.where(frames == BLACK, -1.0, stamps[frames])),
            "valid": torch.from_numpy(clip.valid[kept]),
            "labelled": torch.from_numpy(self._targets.labelled(clip)[kept]),
            "segment_index": spans.table_row.item(clip.span) if spans.of_rows else -1,
        }
        if self._audio is None:
            return info
        return InfoWithAudio(info | sound_of(clip, spans, self.video_set, self._audio))

    def __repr__(self) -> str:
        length = "any length" if self.clip_len is None else counted(self.clip_len, "frame")
        return (
            f"{type(self).__name__}({counted(len(self), 'clip')} of {length}, "
            f"from {counted(len(self.paths), 'video')})"
        )


def _kind_of(target: Any, labels: Any) -> str:
    kinds = "clip", "frame", "multihot", "segments", "boxes"
    kind = "clip" if callable(target) else one_of("target", target, kinds)
    if (kind == "boxes") != isinstance(labels, Keyframes):
        raise ValueError(
            'target="boxes" takes labels from torchdali.labels.ava, cvat or label_studio, and '
            "those of ava take no other target."
        )
    if isinstance(labels, Companions) and target not in ("clip", "frame"):
        raise ValueError("Masks and paired clips are targets as they are. Leave `target` out.")
    return kind


def _audio_rate(audio: Any) -> int | None:
    if audio is not None and whole_number("audio, in samples a second,", audio, 1000) > MAX_RATE:
        raise ValueError(f"audio is in samples a second, at most {MAX_RATE:,}, not {audio!r}.")
    return audio and int(audio)


def _maker_of_spans(kind: str, sampling: str, table: Table | None) -> Callable[..., Spans]:
    if sampling not in ("events", "balanced"):
        return KeyframeSpans if kind == "boxes" else Spans
    if table is None:
        raise ValueError(
            f"sampling={sampling!r} places clips by their classes, so it needs class folders or "
            "`labels` from a function of torchdali.labels, such as segments or per_frame."
        )
    if sampling == "events":
        return EventSpans
    if table.spaces:
        raise ValueError(
            'sampling="balanced" evens out one set of classes, and these labels have two. Read '
            'one of them, as with label="verb".'
        )
    return functools.partial(BalancedSpans, kind=kind)


def _cuts_segments(within_segments: bool | None, labels: Any, sampling: str) -> bool:
    """Whether spans come from the table's rows."""
    if sampling == "events":
        if within_segments:
            raise ValueError(
                'With sampling="events" a clip shows what is round its event too. For clips '
                'inside segments, keep within_segments=True and pass sampling="random".'
            )
        return True
    table = labels if isinstance(labels, Table) else None
    if isinstance(table, Keyframes):
        return True
    if within_segments is None:
        return table is not None and table.trimmed
    if within_segments and (table is None or isinstance(table.values, np.ndarray)):
        raise ValueError(
            "within_segments=True needs segments with a class each. Pass `labels` from "
            "torchdali.labels.segments, file_list, or per_frame with one class a row."
        )
    return bool(within_segments)


def _usable(sources: list[VideoSource], on_error: str | None) -> Any:
    """The numbers of the videos that stay in the dataset. Each has a file in every source."""
    bad = {number: error for source in sources[::-1] for number, error in source.errors.items()}
    errors, count = [error for _, error in sorted(bad.items())], len(sources[0].frame_counts)
    if errors and (on_error == "raise" or (on_error == "skip" and len(errors) == count)):
        raise errors[0].detached()
    causes = [f"{error.path} ({error.cause})" for error in errors]
    if on_error == "skip":
        report("videos cannot be read, and are left out", causes, count, topic="unreadable")
        return np.setdiff1d(np.arange(count), list(bad))
    remedy = 'Each is one sample that raises DecodeError; on_error="skip" leaves them out.'
    report("videos cannot be read", causes, count, remedy, "unreadable")
    return np.arange(count)
