"""What datasets of clips share, whether their videos are files or folders of frames."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from torchdali.core.pending import labelled, sample_units
from torchdali.datasets._labelling import labelling_of
from torchdali.datasets._sampling import Sampling
from torchdali.datasets._scan import Listing, Root
from torchdali.datasets._spans import Clip, Spans
from torchdali.datasets._targets import ObjectTargets, TableTargets
from torchdali.datasets._videos import Source, Videos
from torchdali.labels._report import one_of, rate_or_none, report
from torchdali.labels._table import Table
from torchdali.labels._timeline import Timeline
from torchdali.media.clip import BLACK, LAYOUTS


class ClipDataset(Dataset[tuple[Any, ...]]):
    def __init__(
        self,
        root: Root,
        clip_len: int = 16,
        stride: int = 1,
        step: int | None = None,
        fps: float | None = None,
        sampling: str = "sliding",
        clips_per_video: int = 1,
        jitter: bool = False,
        pad: str | None = "edge",
        labels: Any = None,
        target: str | Callable[[Any, dict[str, Any]], Any] = "clip",
        transform: Callable[[Any], Any] | None = None,
        layout: str = "TCHW",
        info: bool = False,
        audio: None = None,
        *,
        target_transform: Callable[[Any], Any] | None = None,
        within_segments: bool | None = None,
        on_error: str | None = None,
    ) -> None:
        if audio is not None:
            raise ValueError(f"audio={audio!r} is not supported: clips have no sound. Pass None.")
        if target == "boxes":
            raise ValueError('target="boxes" is not supported. Use "clip", "frame" or "multihot".')
        self._make_target = target if callable(target) else None
        kinds = ("clip", "frame", "multihot")
        kind = "clip" if callable(target) else one_of("target", target, kinds)
        self._sampling = Sampling(sampling, clip_len, stride, step, clips_per_video, jitter, pad)
        fps = rate_or_none("fps", fps)
        one_of("on_error", on_error, (None, "raise", "skip"))
        within_segments = _cuts_segments(within_segments, labels)
        self.root = root if isinstance(root, (str, os.PathLike)) else None
        self.transform = transform
        self.target_transform = target_transform
        self.layout = one_of("layout", layout, LAYOUTS)
        self._info = bool(info)
        self._by_frame = self._info or kind != "clip"  # something in a sample has a row a frame
        if fps is not None:
            self._needs_seconds("`fps`")
        if isinstance(labels, Table) and labels.is_timed:
            self._needs_seconds("Labels in seconds")

        listing = self._find(root)
        labelling = labelling_of(labels, listing, per_frame=kind != "clip")
        wanted = np.flatnonzero(labelling.owners >= 0)
        source = self._open(listing, wanted.tolist())
        usable = _usable(source, on_error)
        self.paths = [listing.paths[number] for number in wanted[usable].tolist()]
        self._videos = Videos(source, usable, self.paths)

        owners = labelling.owners[wanted[usable]]
        timeline = Timeline(labelling.table, owners, self._videos) if labelling.table else None
        self._spans = Spans(self._videos, timeline, within_segments, self._sampling, fps)
        self._targets: TableTargets | ObjectTargets
        if timeline:
            self._targets = TableTargets(timeline, self._spans, kind, self.clip_len)
        else:
            self._targets = ObjectTargets(labelling.objects, owners, self._spans)

    def _find(self, root: Root) -> Listing:
        raise NotImplementedError

    def _open(self, listing: Listing, numbers: list[int]) -> Source:
        raise NotImplementedError

    def _needs_seconds(self, what: str) -> None:
        """Raises where frames have no known times."""

    @property
    def clip_len(self) -> int:
        return self._sampling.clip_len

    @property
    def _runs_user_code(self) -> bool:
        return self.target_transform is not None or self._make_target is not None

    @functools.cached_property
    def classes(self) -> list[Any]:
        """The classes in the order of their ids, or the names of the label columns."""
        return self._targets.classes()

    @functools.cached_property
    def targets(self) -> list[Any]:
        """Every sample's target, before `target_transform` and a callable `target`."""
        targets = self._targets.every(fixed_clips=not self._sampling.draws)
        if targets is None:
            raise AttributeError(
                "This dataset has no fixed `targets`: its clips are drawn anew each epoch, and "
                "their targets depend on the draw. Use class_counts(), or another `sampling`."
            )
        return targets

    def class_counts(self) -> torch.Tensor:
        """For each of `classes`, its samples where each has one fixed label, else its frames."""
        return torch.from_numpy(self._targets.counts(fixed_clips=not self._sampling.draws))

    def __len__(self) -> int:
        return self._spans.total

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        index, total = operator.index(index), self._spans.total
        if not -total <= index < total:
            raise IndexError(f"index {index} is outside a dataset of {total} clips")
        index %= total
        span = self._spans.span_of(index)
        if error := self._videos.error(self._spans.video.item(span)):
            raise error._detached(index)
        draws = self._sampling.draws
        clip = self._spans.clip(span, index, sample_units(draws) if draws else None)
        frames = clip.frames
        if self._sampling.pad == "zeros":
            frames = np.where(clip.valid, frames, BLACK)

        info = self._describe(clip, frames) if self._info or self._make_target else {}
        target = functools.cache(functools.partial(self._target_of, clip, info))
        with labelled(target):
            video = self._videos.clip(clip.video, frames, self.layout)._through(self.transform)
        return (video, target(), info) if self._info else (video, target())

    def _target_of(self, clip: Clip, info: dict[str, Any]) -> Any:
        target = self._targets.target(clip)
        if self._make_target is not None:
            target = self._make_target(target, info)
        return target if self.target_transform is None else self.target_transform(target)

    def _describe(self, clip: Clip, frames: Any) -> dict[str, Any]:
        stamps = self._videos.timestamps(clip.video) if clip.stamps is None else clip.stamps
        return {
            "path": self.paths[clip.video],
            "video_index": clip.video,
            "frame_index": torch.from_numpy(frames),
            "timestamps": torch.from_numpy(np.where(frames == BLACK, -1.0, stamps[frames])),
            "valid": torch.from_numpy(clip.valid),
            "labelled": torch.from_numpy(self._targets.labelled(clip)),
        }

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({len(self):,} clips of {self.clip_len} frames, "
            f"from {len(self.paths):,} videos)"
        )


def _cuts_segments(within_segments: bool | None, labels: Any) -> bool:
    table = labels if isinstance(labels, Table) else None
    if within_segments is None:
        return table is not None and table.trimmed
    if within_segments and (table is None or table.values is not None):
        raise ValueError(
            "within_segments=True needs segments with a class each. Pass `labels` from "
            "torchdali.labels.segments, file_list, or per_frame with one class a row."
        )
    return bool(within_segments)


def _usable(source: Source, on_error: str | None) -> Any:
    """The numbers of the videos that stay in the dataset."""
    errors = [error for _, error in sorted(source.errors.items())]
    count = len(source.frame_counts)
    if errors and (on_error == "raise" or (on_error == "skip" and len(errors) == count)):
        raise errors[0]._detached()
    causes = [f"{error.path} ({error.cause})" for error in errors]
    if on_error == "skip":
        report("videos cannot be read, and are left out", causes, count)
        return np.flatnonzero(source.frame_counts > 0)
    remedy = 'Each is one sample that raises DecodeError; on_error="skip" leaves them out.'
    report("videos cannot be read", causes, count, remedy)
    return np.arange(count)
